"""Any number of channels as a lightness of about 0..100 and two colour axes in the same unit.

Only + - * / and sqrt touch the pixels, and sums are of whole numbers, so every device gives the same bits.
"""

import numpy as np

from gpuseg.backends import Array, Backend
from gpuseg.backends.primitives.blur import blur
from gpuseg.ops.felzenszwalb import half_gaussian

_F = np.float32
_GRID = 4096
_OUTLIER = 4  # Standard deviations; values beyond it, such as hot pixels, do not set the range.


def opponent_planes(backend: Backend, planes: Array) -> Array:
    """(B, C, h, w) float32 -> (B, 3, h, w). Three channels are taken for red, green and blue."""
    xp = backend.xp
    if planes.shape[1] not in (1, 3):
        return xp.concatenate([_from_bands(backend, bands) for bands in planes])
    # The square root spaces dark tones more as the eye does.
    tones = (xp.sqrt(_stretched(backend, planes) + _F(0.1)) - _F(0.1**0.5)) * _F(100 / (1.1**0.5 - 0.1**0.5))
    red, green, blue = (tones[:, c % tones.shape[1]] for c in range(3))
    redder, bluer = red - green, blue - green
    return xp.stack([green + _F(0.3) * redder + _F(0.1) * bluer, redder, _F(0.5) * redder - bluer], axis=1)


def mean_and_spread(backend: Backend, planes: Array, unit: float = 1) -> tuple[Array, Array]:
    """The mean and standard deviation of each item's values, shaped to broadcast; 0 where all are NaN.

    Values of about ``unit`` are rounded to whole steps first, so the order of the sums does not matter.
    """
    xp = backend.xp
    steps = xp.rint(planes.reshape(len(planes), -1) * _F(_GRID / unit))
    missing = xp.isnan(steps)
    steps = xp.where(missing, _F(0), steps)
    count = xp.maximum(steps.shape[1] - missing.sum(axis=1), 1)
    mean = steps.sum(axis=1, dtype=np.float64) / count
    spread = xp.sqrt(xp.maximum((steps * steps).sum(axis=1, dtype=np.float64) / count - mean * mean, 0))
    shape = (len(planes),) + (1,) * (planes.ndim - 1)
    return (mean * (unit / _GRID)).astype(_F).reshape(shape), (spread * (unit / _GRID)).astype(_F).reshape(
        shape
    )


def _extremes(backend: Backend, planes: Array) -> tuple[Array, Array]:
    """Each item's lowest and highest value that is not NaN, shaped to broadcast. No value is negative."""
    xp, axes = backend.xp, tuple(range(1, planes.ndim))
    low = xp.fmin(planes, np.finfo(_F).max).min(axis=axes, keepdims=True)
    return low, xp.maximum(xp.fmax(planes, _F(0)).max(axis=axes, keepdims=True), low)


def _stretched(backend: Backend, planes: Array) -> Array:
    """Each item with its bulk on 0..1, and outliers not far outside."""
    xp = backend.xp
    low, high = _extremes(backend, planes)
    planes = (planes - low) / xp.where(high > low, high - low, _F(1))
    mean, spread = mean_and_spread(backend, planes)
    reach = _F(_OUTLIER) * xp.maximum(spread, _F(1 / _GRID))
    low, high = xp.maximum(mean - reach, _F(0)), xp.minimum(mean + reach, _F(1))
    return xp.minimum(xp.maximum((planes - low) / (high - low), _F(-0.1)), _F(2))


def _from_bands(backend: Backend, bands: Array) -> Array:
    """(C, h, w) -> (1, 3, h, w). Constant bands, such as an opaque alpha, are passed over."""
    xp = backend.xp
    low, high = _extremes(backend, bands)
    varying = np.flatnonzero(backend.to_host(high > low))
    bands = bands[backend.to_device(varying)] if len(varying) else bands[:1]
    if len(bands) in (1, 3):
        return opponent_planes(backend, bands[None])
    bands = _stretched(backend, bands)
    bands -= mean_and_spread(backend, bands)[0]
    planes = xp.zeros((3, *bands.shape[1:]), _F)
    for band, weights in zip(bands, backend.to_device(_projection(backend, bands), _F), strict=True):
        planes += weights[:, None, None] * band
    planes[0] += _F(50)
    return planes[None]


def _projection(backend: Backend, bands: Array) -> np.ndarray:
    """(C, 3) weights: the principal axes of centred bands, dealt in turn to three planes.

    The bands are smoothed first, so that an axis of pure noise counts for little.
    """
    xp = backend.xp
    smooth = blur(backend, bands[None], [half_gaussian(3)])[0, 0, :, ::2, ::2].reshape(len(bands), -1)
    steps = xp.rint(xp.where(xp.isnan(smooth), _F(0), smooth) * _F(_GRID)).astype(np.float64)
    variances, axes = np.linalg.eigh(backend.to_host(steps @ steps.T) / (steps.shape[1] * _GRID**2))
    variances, axes = np.maximum(variances[::-1], 1e-8), axes[:, ::-1]
    # The first axis gets the spread of a photograph's lightness.
    axes = axes * np.where(axes.sum(axis=0) < 0, -20, 20) * variances**0.25 / variances[0] ** 0.75
    return np.stack([axes[:, plane::3].sum(axis=1) for plane in range(3)], axis=1)
