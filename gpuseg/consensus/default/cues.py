"""What the merging of regions reads from each pixel."""

from typing import NamedTuple

import numpy as np

from gpuseg.backends import Array, Backend
from gpuseg.backends.primitives.regions import neighbour_slices
from gpuseg.backends.primitives.variation import gradient_and_ripple, mean_and_spread
from gpuseg.ops.gaussian import smooth

_F = np.float32
CONTRAST_UNIT = 1024
_TEXTURE_SIGMA = 0.7
_SURROUND_SIGMA = 6
_QUIET = 2  # Gradients well under this do not stand out, however flat their surround.
_CHANGE_WEIGHT = 8
# The histogram's bins for lightness, the two colour axes and texture, and their reach in standard deviations.
_COLOUR_BINS = (5, 4, 4, 3)
_GREY_BINS = (16, 1, 1, 8)
_REACH = (2, 1.2, 1.2, 1.6)


class Cues(NamedTuple):
    contrast: Array
    """(B, ndim, *grid) uint16: the evidence for a boundary before the next pixel along x, y and z."""
    bins: Array
    """(B, *grid) uint8: each pixel's bin in a histogram of colour and texture that is fitted to its image."""
    lightness: Array
    """(B, *grid) uint8."""
    grey: np.ndarray
    """(B,) on the host: whether the image has next to no colour."""


def find_cues(backend: Backend, planes: Array) -> Cues:
    """The cues of (B, 3, *grid) opponent planes."""
    xp = backend.xp
    gradient, ripple = gradient_and_ripple(backend, planes)
    texture = _F(10) * xp.sqrt(smooth(backend, ripple, [_TEXTURE_SIGMA], None)[:, 0])
    bins, grey = _bins(backend, xp.concatenate([planes, texture], axis=1))
    lightness = _whole(backend, planes[:, 0] * _F(2.55), 255, np.uint8)
    return Cues(_contrast(backend, gradient), bins, lightness, grey)


def _contrast(backend: Backend, gradient: Array) -> Array:
    """How far the gradient stands out from its surround, plus how fast that surround changes."""
    xp = backend.xp
    surround = smooth(backend, gradient, [_SURROUND_SIGMA], None)[:, 0] + _F(_QUIET)
    change = gradient_and_ripple(backend, surround)[0]
    strength = ((gradient + _F(_CHANGE_WEIGHT) * change) / surround)[:, 0]
    halves = _whole(backend, (strength + _F(0.25)) * _F(CONTRAST_UNIT / 2), 0x7FFF, np.uint16)
    pairs = xp.stack([halves] * (halves.ndim - 1), axis=1)
    for direction, (own, following) in enumerate(neighbour_slices(halves.ndim - 1)):
        pairs[:, direction][own] += halves[following]
    return pairs


def _bins(backend: Backend, axes: Array) -> tuple[Array, np.ndarray]:
    moments = mean_and_spread(backend, axes.reshape(-1, *axes.shape[2:]), unit=100)
    mean, spread = backend.to_host(moments).reshape(2, len(axes), 4)
    grey = spread[:, 1:3].max(axis=1) < 1
    n_bins = np.where(grey[:, None], _GREY_BINS, _COLOUR_BINS)
    gain = n_bins / 2 / _REACH / (spread + 1)
    offset = n_bins / 2 - mean * gain
    stride = n_bins.cumprod(axis=1) // n_bins
    gain, offset, top, stride = backend.to_device(np.array([gain, offset, n_bins - 1, stride], _F)[..., None])
    places = _whole(backend, axes.reshape(len(axes), 4, -1) * gain + offset, top, np.uint8)
    places *= stride.astype(np.uint8)
    bins = places[:, 0] + places[:, 1] + places[:, 2] + places[:, 3]
    return bins.reshape(len(axes), *axes.shape[2:]), grey


def _whole(backend: Backend, values: Array, top: Array, dtype: type) -> Array:
    """``values`` rounded down into 0..top, and 0 for NaN."""
    return backend.xp.minimum(backend.xp.fmax(values, _F(0)), top).astype(dtype)
