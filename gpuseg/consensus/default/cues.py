"""What the merging of regions reads from each pixel."""

from typing import NamedTuple

import numpy as np

from gpuseg.backends import Array, Backend
from gpuseg.backends.primitives.blur import blur
from gpuseg.consensus.default.colour import mean_and_spread
from gpuseg.ops.felzenszwalb import half_gaussian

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
    """(B, 2, h, w) uint16: the evidence for a boundary before the right and the lower neighbour."""
    bins: Array
    """(B, h, w) uint8: each pixel's bin in a histogram of colour and texture that is fitted to its image."""
    lightness: Array
    """(B, h, w) uint8."""
    grey: np.ndarray
    """(B,) on the host: whether the image has next to no colour."""


def find_cues(backend: Backend, planes: Array) -> Cues:
    """The cues of (B, 3, h, w) opponent planes."""
    xp = backend.xp
    holes = _F(0) * planes[:, :1]  # Added to a plane, it keeps no data out of the blur.
    left, right, above, below = _steps(backend, planes)
    gradient = _F(0.5) * _length(backend, left + right, above + below) + holes
    rough = _length(backend, _ripple(backend, left, right), _ripple(backend, above, below)) + holes
    texture = _F(10) * xp.sqrt(blur(backend, rough, [half_gaussian(_TEXTURE_SIGMA)])[:, 0])
    bins, grey = _bins(backend, xp.concatenate([planes, texture], axis=1))
    lightness = _whole(backend, planes[:, 0] * _F(2.55), 255, np.uint8)
    return Cues(_contrast(backend, gradient), bins, lightness, grey)


def _contrast(backend: Backend, gradient: Array) -> Array:
    """How far the gradient stands out from its surround, plus how fast that surround changes."""
    xp = backend.xp
    surround = blur(backend, gradient, [half_gaussian(_SURROUND_SIGMA)])[:, 0] + _F(_QUIET)
    left, right, above, below = _steps(backend, surround)
    change = _F(0.5) * _length(backend, left + right, above + below)
    strength = ((gradient + _F(_CHANGE_WEIGHT) * change) / surround)[:, 0]
    halves = _whole(backend, (strength + _F(0.25)) * _F(CONTRAST_UNIT / 2), 0x7FFF, np.uint16)
    pairs = xp.stack([halves, halves], axis=1)
    pairs[:, 0, :, :-1] += halves[:, :, 1:]
    pairs[:, 1, :-1] += halves[:, 1:]
    return pairs


def _bins(backend: Backend, axes: Array) -> tuple[Array, np.ndarray]:
    moments = backend.xp.stack(mean_and_spread(backend, axes.reshape(-1, *axes.shape[2:]), unit=100))
    mean, spread = backend.to_host(moments).reshape(2, len(axes), 4)
    grey = spread[:, 1:3].max(axis=1) < 1
    n_bins = np.where(grey[:, None], _GREY_BINS, _COLOUR_BINS)
    gain = n_bins / 2 / _REACH / (spread + 1)
    scaling = np.array([gain, n_bins / 2 - mean * gain, n_bins - 1, n_bins.cumprod(axis=1) // n_bins], _F)
    gain, offset, top, stride = backend.to_device(scaling[..., None, None])
    places = _whole(backend, axes * gain + offset, top, np.uint8) * stride.astype(np.uint8)
    return places[:, 0] + places[:, 1] + places[:, 2] + places[:, 3], grey


def _whole(backend: Backend, values: Array, top: Array, dtype: type) -> Array:
    """``values`` rounded down into 0..top, and 0 for NaN."""
    return backend.xp.minimum(backend.xp.fmax(values, _F(0)), top).astype(dtype)


def _steps(backend: Backend, planes: Array) -> tuple[Array, Array, Array, Array]:
    """The differences to the left of, right of, above and below each pixel; 0 off the image or into no data."""
    xp = backend.xp
    n_images, n_planes, height, width = planes.shape
    across = xp.zeros((n_images, n_planes, height, width + 1), _F)
    down = xp.zeros((n_images, n_planes, height + 1, width), _F)
    xp.subtract(planes[..., 1:], planes[..., :-1], out=across[..., 1:-1])
    xp.subtract(planes[:, :, 1:], planes[:, :, :-1], out=down[:, :, 1:-1])
    across, down = (xp.where(xp.isnan(steps), _F(0), steps) for steps in (across, down))
    return across[..., :-1], across[..., 1:], down[:, :, :-1], down[:, :, 1:]


def _ripple(backend: Backend, before: Array, after: Array) -> Array:
    """The height of a one-pixel peak or dip. It is 0 across a clean edge, which must not pass for texture."""
    xp = backend.xp
    return xp.maximum(xp.maximum(xp.minimum(before, -after), xp.minimum(-before, after)), _F(0))


def _length(backend: Backend, across: Array, down: Array) -> Array:
    """(B, 1, h, w): the length of a change in all planes, with those after the first counted twice."""
    squares = across * across + down * down
    total = squares[:, :1]
    for plane in range(1, squares.shape[1]):
        total = total + _F(4) * squares[:, plane : plane + 1]
    return backend.xp.sqrt(total)
