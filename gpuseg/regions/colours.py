"""Bands of any number, type and range as a few planes of integers, in which distance means difference.

One conversion is chosen from a sample of the image, and serves all its tiles. Only + - * / and sqrt touch the pixels,
and products of matrices are of whole numbers, so every device gives the same bits.
"""

import itertools
from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from gpuseg.backends import Array, Backend, on_gpu
from gpuseg.core.box import Box
from gpuseg.core.source import Source

SPREAD = 128
"""The standard deviation of the bulk of an image's lightness."""
MOST_COLOURS = 16

_F = np.float32
_LIMIT = 32_000
_KNEE = (
    0.1  # Tones follow the square root from this far below the bulk, which spaces dark ones as the eye does.
)
_STEPS = 1024  # Of a tone, and of a weight.
_OPPONENTS = np.array([[0.3, 0.6, 0.1], [2.5, -2.5, 0], [1.25, 1.25, -2.5]])
_MOST_BOOST = 3
_SAMPLE_PIXELS = 1 << 14
_WINDOW_PIXELS = 1 << 12
_READ_VALUES = 1 << 24


class Picture(NamedTuple):
    """An image or a volume, and which of it counts."""

    source: Source
    mask: Source | None = None

    def blocks(self, backend: Backend, window: Box) -> Iterator[tuple[Box, Array, Array]]:
        """Pieces of ``window`` that suit the device: each with its (*shape, C) pixels, and which are valid."""
        n_channels = self.source.n_channels
        block_pixels = max(4 * backend.grain.block_pixels // max(n_channels, 4), 1024)
        for slab in window.split(_READ_VALUES // n_channels, window.shape):
            pixels = self.source.read(slab)
            mask = None if self.mask is None else self.mask.read(slab)[..., 0]
            for block in slab.split(block_pixels, slab.shape):
                key = block.within(slab).slices
                values = backend.to_device(pixels[key])
                yield (
                    block,
                    values,
                    _valid(backend.xp, values, mask if mask is None else backend.to_device(mask[key])),
                )

    def count_valid(self, backend: Backend) -> int:
        if self.mask is None and self.source.dtype.kind != "f":
            return self.source.bounds.size
        return int(sum(valid.sum() for _, _, valid in self.blocks(backend, self.source.bounds)))


def _valid(xp: Array, pixels: Array, mask: Array | None) -> Array:
    valid = xp.ones(pixels.shape[:-1], bool) if mask is None else (mask > 0) | (mask < 0)
    if pixels.dtype.kind == "f" and not (finite := xp.isfinite(pixels)).all():
        valid &= finite.all(axis=-1)
    return valid


class Conversion(NamedTuple):
    """Colours are ``weights @ tones((bands - low) / span)``."""

    low: np.ndarray
    """(C,) float64."""
    span: np.ndarray
    """(C,) float64."""
    weights: np.ndarray
    """(n_colours, C) float64, whole numbers."""

    def read(self, backend: Backend, picture: Picture, window: Box) -> tuple[Array, Array]:
        """(n_colours + 1, *shape) int16 with the last plane left empty, and which pixels are valid."""
        xp = backend.xp
        features = xp.empty((len(self.weights) + 1, *window.shape), np.int16)
        all_valid = xp.empty(window.shape, bool)
        dtype = picture.source.dtype
        exact = _F if dtype.itemsize <= 2 else np.float64
        low, span = (backend.to_device(values[:, None], exact) for values in (self.low, self.span))
        weights = backend.to_device(self.weights)
        for block, pixels, valid in picture.blocks(backend, window):
            bands = pixels.reshape(block.size, -1).T.astype(exact, order="C")
            with np.errstate(over="ignore", invalid="ignore"):
                bands -= low
                bands /= span
                tones = _tones(xp, bands.astype(_F, copy=False))
            colours = weights @ tones.astype(np.float64)
            colours *= 1 / _STEPS
            key = block.within(window).slices
            features[:-1, *key] = xp.rint(colours.clip(-_LIMIT, _LIMIT)).reshape(-1, *block.shape)
            all_valid[key] = valid
        return features, all_valid


def _tones(xp: Array, bands: Array) -> Array:
    """Float32 bands, with their bulk in 0..1, as whole numbers. NaN becomes a number too."""
    bands = xp.fmin(xp.fmax(bands, _F(-1e4)), _F(1e8))
    tones = xp.sqrt(xp.maximum(bands, _F(0)) + _F(_KNEE))
    tones += xp.minimum(bands, _F(0))
    tones -= _F(0.7)  # The middle of the bulk, which leaves the most room on both sides.
    tones *= _F(_STEPS)
    return xp.rint(tones)


def choose_conversion(backend: Backend, picture: Picture, is_large: bool) -> Conversion:
    """Three bands of like range are red, green and blue. Others each get their own range, and are decorrelated."""
    sample = _sample(backend, picture, is_large)
    if len(sample) == 0 or (sample == sample[0]).all():
        sample = _extremes(backend, picture)
    ordered = np.sort(sample, axis=0)
    low, high = ordered[len(sample) // 1000], ordered[~(len(sample) // 1000)]
    is_sparse = low == high
    low, high = np.where(is_sparse, ordered[0], low), np.where(is_sparse, ordered[-1], high)
    varies = high > low
    span = np.where(varies, high - low, np.median((high - low)[varies]) if varies.any() else 1)

    is_rgb = (
        len(low) in (3, 4) and not varies[3:].any() and high[:3].max() - low[:3].min() < 4 * span[:3].min()
    )
    if is_rgb:
        span[:3] = high[:3].max() - low[:3].min()
        low[:3] = low[:3].min()
    span[span == 0] = 1
    tones = _tones(np, ((sample - low) / span).clip(0, 1).astype(_F)).astype(np.float64)
    if is_rgb:
        axes = np.eye(len(low))
        axes[:3, :3] = _OPPONENTS
        spread = tones[:, :3].std()
    else:
        axes, spread = _principal_axes(tones)
    return Conversion(low, span, np.rint(axes * (SPREAD * _STEPS / max(spread, _STEPS / 32))))


def _principal_axes(tones: np.ndarray) -> tuple[np.ndarray, float]:
    """The leading axes as rows, the weaker ones stretched, and the spread along the first."""
    centred = tones - np.rint(tones.mean(axis=0))
    variances, axes = np.linalg.eigh(centred.T @ centred / len(tones))
    variances = np.maximum(variances[::-1][:MOST_COLOURS], 1)
    boost = np.minimum((variances[0] / variances) ** 0.25, _MOST_BOOST)
    return axes.T[::-1][:MOST_COLOURS] * boost[:, None], float(np.sqrt(variances[0]))


def _sample(backend: Backend, picture: Picture, is_large: bool) -> np.ndarray:
    """(n, C) float64: valid pixels from all over a small image, or from windows spread over a large one."""
    source, mask = picture
    windows = list(_spread_windows(source.bounds)) if is_large else [source.bounds]
    found = []
    for window in windows:
        stride = max(round((len(windows) * window.size / _SAMPLE_PIXELS) ** (1 / window.ndim)), 1)
        key = (slice(None, None, stride),) * window.ndim
        for slab in window.split(_READ_VALUES // source.n_channels, window.shape):
            pixels = _on_host(backend, source.read(slab)[key])
            valid = _valid(
                np, pixels, None if mask is None else _on_host(backend, mask.read(slab)[key][..., 0])
            )
            found.append(pixels[valid].astype(np.float64))
    return np.concatenate(found)


def _spread_windows(bounds: Box) -> Iterator[Box]:
    side = round(_WINDOW_PIXELS ** (1 / bounds.ndim))
    count = 6 if bounds.ndim == 2 else 3
    starts = [
        sorted({length * (2 * i + 1) // (2 * count) // side * side for i in range(count)})
        for length in bounds.shape
    ]
    for start in itertools.product(*starts):
        yield Box.whole((side,) * bounds.ndim).moved(start).overlap(bounds)


def _extremes(backend: Backend, picture: Picture) -> np.ndarray:
    """(2, C): the least and the greatest valid value of each band in the whole image, or zeros."""
    found = []
    for _, pixels, valid in picture.blocks(backend, picture.source.bounds):
        bands = pixels.reshape(valid.size, -1).T.astype(np.float64, order="C")
        if not valid.all():
            bands = bands[:, valid.ravel()]
        if bands.size:
            found += [backend.to_host(bands.min(axis=1)), backend.to_host(bands.max(axis=1))]
    values = np.array(found or [np.zeros(picture.source.n_channels)])
    return np.stack([values.min(axis=0), values.max(axis=0)])


def _on_host(backend: Backend, array: Array) -> np.ndarray:
    return backend.to_host(backend.to_device(array)) if on_gpu(array) else array
