"""What the merging of regions reads from each pixel."""

import numpy as np

from gpuseg.backends import Array, Backend
from gpuseg.backends.primitives.blur import blur
from gpuseg.consensus.default.colour import mean_and_spread
from gpuseg.ops.felzenszwalb import half_gaussian

_F = np.float32
CONTRAST_UNIT = 1024
_SURROUND_SIGMA = 6
_QUIET = 2  # Gradients well under this do not stand out, however flat their surround.
_TEXTURE_WEIGHT = 8
_BINS = (10, 5, 5)
_BIN_REACH = (2.2, 1.2, 1.2)  # In standard deviations from the image's mean.


def contrast(backend: Backend, planes: Array) -> Array:
    """(B, 3, h, w) -> (B, 2, h, w) uint16: the sign of a boundary before the right and the lower neighbour.

    It adds how far the gradient stands out from its surround to how fast the surround's texture changes.
    """
    xp = backend.xp
    slopes = _squared_slope(backend, planes)
    gradient = xp.sqrt(slopes[:, 0] + _F(4) * (slopes[:, 1] + slopes[:, 2]))
    gradient += _F(0) * planes[:, 0]  # Keeps no data out of the surround.
    surround = blur(backend, gradient[:, None], [half_gaussian(_SURROUND_SIGMA)])[:, 0, 0] + _F(_QUIET)
    strength = (gradient + _F(_TEXTURE_WEIGHT) * xp.sqrt(_squared_slope(backend, surround))) / surround
    halves = _whole(backend, (strength + _F(0.25)) * _F(CONTRAST_UNIT / 2), 0x7FFF).astype(np.uint16)
    pairs = xp.stack([halves, halves], axis=1)
    pairs[:, 0, :, :-1] += halves[:, :, 1:]
    pairs[:, 1, :-1] += halves[:, 1:]
    return pairs


def colour_bins(backend: Backend, planes: Array) -> Array:
    """(B, h, w) uint8: each pixel's bin in a colour histogram that is fitted to its image."""
    bins = backend.xp.zeros(planes[:, 0].shape, np.uint8)
    for c, (n_bins, reach) in enumerate(zip(_BINS, _BIN_REACH, strict=True)):
        mean, spread = mean_and_spread(backend, planes[:, c], unit=100)
        places = (planes[:, c] - mean) * (_F(n_bins / 2 / reach) / (spread + _F(1))) + _F(n_bins / 2)
        bins = bins * np.uint8(n_bins) + _whole(backend, places, n_bins - 1).astype(np.uint8)
    return bins


def lightness(backend: Backend, planes: Array) -> Array:
    """(B, h, w) uint8."""
    return _whole(backend, planes[:, 0] * _F(2.55), 255).astype(np.uint8)


def _whole(backend: Backend, values: Array, top: int) -> Array:
    """``values`` clipped to 0..top, and 0 for NaN."""
    return backend.xp.fmin(backend.xp.fmax(values, _F(0)), _F(top))


def _squared_slope(backend: Backend, planes: Array) -> Array:
    """Of central differences along the last two axes. A step off the image or into no data counts as 0."""
    xp = backend.xp
    across, down = xp.zeros_like(planes), xp.zeros_like(planes)
    for total, values in ((across, planes), (down.swapaxes(-1, -2), planes.swapaxes(-1, -2))):
        steps = values[..., 1:] - values[..., :-1]
        steps = xp.where(xp.isnan(steps), _F(0), steps)
        total[..., 1:] = steps
        total[..., :-1] += steps
    return (across * across + down * down) * _F(0.25)
