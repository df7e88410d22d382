"""From an image's channels to the scaled, finite planes that the filters read."""

from collections.abc import Sequence
from itertools import pairwise
from typing import NamedTuple

import numpy as np

from gpuseg.backends import Array, Backend
from gpuseg.backends.primitives.multiscale import Layer, expand, mix, smooth

MAX_BANDS = 8
HALVING = (0.27068, 0.21675, 0.11128, 0.03663)
"""A Gaussian of sigma 1.5."""
FILL_LEVELS = 5
FILL_REACH = 160
"""Pixels further than this from a hole have no say in how it is filled."""
_SENTINEL = 1e30  # Values beyond it stand for no data in files that do not declare them.
_LIMIT = 1e6  # Squares of scaled values stay finite in float32.


class Scaling(NamedTuple):
    """``(value - offset) * gain``, for each channel. It is fixed in training."""

    offset: np.ndarray
    gain: np.ndarray


def measure_scaling(pixels: np.ndarray) -> Scaling:
    """The scaling that puts most of ``pixels``, (n, C) and finite, into 0..1."""
    n_channels = pixels.shape[1]
    if pixels.dtype == np.uint8:
        return Scaling(np.zeros(n_channels), np.full(n_channels, 1 / 255))
    pixels = pixels.astype(np.float64)
    ordinary = (np.abs(pixels) < _SENTINEL).all(axis=1)
    pixels = pixels[ordinary] if ordinary.any() else pixels
    low, high = np.percentile(pixels, (1, 99), axis=0, method="nearest")
    # A few bright objects on an all but flat ground are no outliers, and must stay well below the limit.
    usual = high - low
    full = np.ptp(pixels, axis=0)
    spans = np.where(full < 1e3 * usual, usual, full)
    spans[spans == 0] = spans.max() or np.abs(low).max() or 1
    return Scaling(low, 1 / spans)


def count_bands(n_channels: int) -> int:
    """The number of planes that follow the brightness and get filters of their own."""
    return {1: 0, 3: 2}.get(n_channels, min(n_channels, MAX_BANDS))


def channel_names(n_channels: int) -> list[str]:
    return [f"channel {number}" for number in range(1, n_channels + 1)]


def band_names(n_channels: int) -> list[str]:
    """The planes that :func:`mix_bands` puts after the brightness."""
    if n_channels == 3:
        return ["red less blue", "green less brightness"]
    n_bands = count_bands(n_channels)
    if n_channels <= MAX_BANDS:
        return channel_names(n_bands)
    ends = [band * n_channels // n_bands for band in range(n_bands + 1)]
    return [f"channels {start + 1} to {stop}" for start, stop in pairwise(ends)]


def scale_channels(backend: Backend, pixels: Array, scaling: Scaling) -> Array:
    """(B, H, W, C) of any type -> (C, B, H, W) float32."""
    xp = backend.xp
    exact = np.result_type(pixels.dtype, np.float32)
    channels = xp.empty((pixels.shape[3], *pixels.shape[:3]), exact)
    channels[...] = pixels.transpose(3, 0, 1, 2)
    with np.errstate(over="ignore"):
        if scaling.offset.any():
            channels -= backend.to_device(scaling.offset.astype(exact).reshape(-1, 1, 1, 1))
        channels = channels.astype(np.float32, copy=False) if _fits_float32(scaling) else channels
        channels *= backend.to_device(scaling.gain.astype(channels.dtype).reshape(-1, 1, 1, 1))
    if pixels.dtype.kind == "f" or pixels.dtype.itemsize > 2:
        xp.clip(channels, -_LIMIT, _LIMIT, out=channels)
    return channels.astype(np.float32, copy=False)


def _fits_float32(scaling: Scaling) -> bool:
    return bool(((scaling.gain > 1e-30) & (scaling.gain < 1e30)).all())


def mix_bands(backend: Backend, channels: Array) -> Array:
    """The channels' mean, then the bands: two opponent colours for RGB, else channels or runs of them."""
    n_bands = count_bands(len(channels))
    return mix(backend, channels, n_bands) if n_bands else channels


def enlarge(backend: Backend, layers: Sequence[Layer], shape: tuple[int, ...]) -> Array:
    """The planes of all ``layers`` on the grid of ``shape``, (B, H, W)."""
    out = backend.xp.empty((sum(len(layer.planes) for layer in layers), *shape), np.float32)
    expand(backend, layers, out)
    return out


def fill_holes(backend: Backend, channels: Array, valid: Array) -> Array:
    """Give each pixel without data a mean of the nearest that have it, so that filters see no edge."""
    xp = backend.xp
    pyramid = [xp.concatenate([xp.where(valid, channels, np.float32(0)), valid[None].astype(np.float32)])]
    for _ in range(FILL_LEVELS):
        pyramid.append(smooth(backend, pyramid[-1], HALVING, 2))
    filled = None
    for level in reversed(pyramid):
        sums = level[:-1]
        weights = level[-1]
        coarser = np.float32(0.5) if filled is None else enlarge(backend, [Layer(filled, 1)], weights.shape)
        filled = xp.where(weights > 0, sums / xp.maximum(weights, np.float32(1e-30)), coarser)
    return filled
