"""Bands of any number, type and range as a few planes of integers, in which distance means difference.

One conversion is chosen from a sample of the image, and serves all its tiles.
"""

import itertools
from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from gpuseg.backends import Array, Backend, on_gpu
from gpuseg.backends.primitives.tones import KNEE, MOST_COLOURS, mix_tones
from gpuseg.core.box import Box
from gpuseg.core.source import Source

SPREAD = 128
"""The standard deviation of the bulk of an image's lightness."""

_OPPONENTS = np.array([[0.3, 0.6, 0.1], [2.5, -2.5, 0], [1.25, 1.25, -2.5]])
_LIKE_RANGES = 4  # Red, green and blue each span over one part in this many of their common range.
_MOST_BOOST = 3
_LEAST_SPREAD = 1 / 32
_STEPS = 1024  # Of a sampled tone. Sums of whole numbers do not depend on their order.
_SAMPLE_PIXELS = 1 << 14
_WINDOW_PIXELS = 1 << 12
_READ_VALUES = 1 << 24


class Picture(NamedTuple):
    """An image or a volume, and a mask that is nonzero where it counts. NaN and infinity do not count either."""

    source: Source
    mask: Source | None = None

    def slabs(self, window: Box) -> Iterator[Box]:
        """Pieces that are read at once. Each follows the last in the raster order of ``window``'s pixels."""
        return window.split(_READ_VALUES // self.source.n_channels, window.shape)

    def valid_pixels(self, backend: Backend, window: Box, stride: int = 1) -> Iterator[np.ndarray]:
        """(n, C) host arrays, of every ``stride``-th pixel along each axis."""

        def read(source: Source, slab: Box) -> np.ndarray:
            values = source.read(slab)[(slice(None, None, stride),) * slab.ndim]
            values = backend.to_host(backend.to_device(values)) if on_gpu(values) else values
            return values.reshape(-1, source.n_channels)

        for slab in self.slabs(window):
            pixels = read(self.source, slab)
            if self.mask is not None:
                pixels = pixels[_nonzero(read(self.mask, slab))]
            if pixels.dtype.kind == "f" and not (finite := np.isfinite(pixels)).all():
                pixels = pixels[finite.all(axis=1)]
            yield pixels

    def count_valid(self, backend: Backend) -> int:
        if self.mask is None and self.source.dtype.kind != "f":
            return self.source.bounds.size
        return sum(map(len, self.valid_pixels(backend, self.source.bounds)))


def _nonzero(mask: Array) -> Array:
    """Of its first channel, and not where that is NaN."""
    return (mask[..., 0] > 0) | (mask[..., 0] < 0)


class Conversion(NamedTuple):
    """The arguments of ``mix_tones``."""

    ranges: np.ndarray
    weights: np.ndarray

    def read(self, backend: Backend, picture: Picture, window: Box) -> tuple[Array, Array]:
        """(n_colours + 1, *shape) int16 with the last plane left empty, and which pixels are valid."""
        colours = backend.xp.empty((len(self.weights) + 1, window.size), np.int16)
        valid = backend.xp.empty(window.size, bool)
        ranges, weights = map(backend.to_device, self)
        start = 0
        for slab in picture.slabs(window):
            pixels = backend.to_device(picture.source.read(slab)).reshape(slab.size, -1)
            step = max(backend.grain.sweep_pixels // pixels.shape[1], 1)
            for at in range(0, slab.size, step):
                block = pixels[at : at + step].astype(np.float64)
                mix_tones(backend, block, ranges, weights, colours, valid, start + at)
            if picture.mask is not None:
                valid[start : start + slab.size] &= _nonzero(
                    backend.to_device(picture.mask.read(slab))
                ).ravel()
            start += slab.size
        return colours.reshape(-1, *window.shape), valid.reshape(window.shape)


def choose_conversion(backend: Backend, picture: Picture, is_large: bool) -> Conversion:
    """Three bands of like range are red, green and blue. Others each get their own range, and are decorrelated."""
    sample = _sample(backend, picture, is_large)
    if (sample == sample[:1]).all():
        sample = np.concatenate([sample, _extremes(backend, picture)])
    low, high = _bulk(sample)
    varies = high > low
    span = np.where(varies, high - low, np.median((high - low)[varies]) if varies.any() else 1)

    common = high[:3].max() - low[:3].min()
    is_rgb = len(low) in (3, 4) and not varies[3:].any() and 0 < common < _LIKE_RANGES * span[:3].min()
    if is_rgb:
        span[:3] = common
        low[:3] = low[:3].min()
    tones = np.rint(np.sqrt(((sample - low) / span).clip(0, 1) + KNEE) * _STEPS)
    axes, spread = _opponent_axes(tones) if is_rgb else _principal_axes(tones)
    weights = axes * (SPREAD / max(spread / _STEPS, _LEAST_SPREAD))
    return Conversion(np.stack([low, 1 / span]), np.ascontiguousarray(weights.round(3), np.float32))


def _bulk(sample: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Each band's range without its outliers, or with them if nothing else varies."""
    ordered = np.sort(sample, axis=0)
    n_outliers = len(sample) // 1000
    low, high = ordered[n_outliers], ordered[-1 - n_outliers]
    return np.where(low < high, low, ordered[0]), np.where(low < high, high, ordered[-1])


def _opponent_axes(tones: np.ndarray) -> tuple[np.ndarray, float]:
    """Lightness, two axes of hue and any alpha as rows, and the spread of the tones."""
    axes = np.eye(tones.shape[1])
    axes[:3, :3] = _OPPONENTS
    return axes, float(np.ascontiguousarray(tones[:, :3]).std())


def _principal_axes(tones: np.ndarray) -> tuple[np.ndarray, float]:
    """The leading axes as rows, the weaker ones stretched, and the spread along the first."""
    centred = tones - np.rint(tones.mean(axis=0))
    variances, axes = np.linalg.eigh(centred.T @ centred / len(tones))
    variances = np.maximum(variances[::-1][:MOST_COLOURS], 1)
    boost = np.minimum((variances[0] / variances) ** 0.25, _MOST_BOOST)
    return axes.T[::-1][:MOST_COLOURS] * boost[:, None], float(np.sqrt(variances[0]))


def _sample(backend: Backend, picture: Picture, is_large: bool) -> np.ndarray:
    """(n, C) float64: valid pixels from all over a small image, or from windows spread over a large one."""
    bounds = picture.source.bounds
    windows = list(_spread_windows(bounds)) if is_large else [bounds]
    stride = max(round((len(windows) * windows[0].size / _SAMPLE_PIXELS) ** (1 / bounds.ndim)), 1)
    found = [pixels for window in windows for pixels in picture.valid_pixels(backend, window, stride)]
    return np.concatenate(found, dtype=np.float64)


def _spread_windows(bounds: Box) -> Iterator[Box]:
    """They start at multiples of their side, so that each lies in one chunk of a usual file."""
    side = round(_WINDOW_PIXELS ** (1 / bounds.ndim))
    places = (np.arange(6) + 0.5) / 6 if bounds.ndim == 2 else (np.arange(3) + 0.5) / 3
    starts = [sorted({int(length * place) // side * side for place in places}) for length in bounds.shape]
    for start in itertools.product(*starts):
        yield Box.whole((side,) * bounds.ndim).moved(start).overlap(bounds)


def _extremes(backend: Backend, picture: Picture) -> np.ndarray:
    """(2, C) float64: the least and the greatest valid value of each band in the whole image, or zeros."""
    found = []
    for pixels in picture.valid_pixels(backend, picture.source.bounds):
        if len(pixels):
            bands = np.ascontiguousarray(pixels.T)
            found += [bands.min(axis=1), bands.max(axis=1)]
    values = np.array(found or [np.zeros(picture.source.n_channels)], np.float64)
    return np.stack([values.min(axis=0), values.max(axis=0)])
