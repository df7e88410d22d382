"""Any number of channels as a lightness of about 0..100 and two colour axes in the same unit.

Only + - * / and sqrt touch the pixels, and sums are of whole numbers, so every device gives the same bits.
"""

from collections.abc import Sequence

import numpy as np

from gpuseg.backends import Array, Backend
from gpuseg.backends.primitives.variation import STEPS_PER_UNIT, mean_and_spread
from gpuseg.consensus.resample import Shape
from gpuseg.core.box import Box
from gpuseg.ops.gaussian import smooth

_F = np.float32
_TONE_RANGE = 4  # Standard deviations each way. Highlights and shadows beyond it do not flatten the rest.


def opponent_planes(backend: Backend, planes: Array, shapes: Sequence[Shape]) -> Array:
    """(B, C, *grid) float32 images of ``shapes``, padded with NaN -> (B, 3, *grid).

    Three channels are taken for red, green and blue. Among any other number, the constant ones, such as an opaque
    alpha, are passed over.
    """
    xp = backend.xp
    if planes.shape[1] not in (1, 3):
        spans = _extremes(backend, planes.reshape(-1, planes[0, 0].size))[1]
        varying = backend.to_host(spans).reshape(planes.shape[:2]) > 0
        if (varying != varying[0]).any():
            singles = (opponent_planes(backend, planes[i : i + 1], [shape]) for i, shape in enumerate(shapes))
            return xp.concatenate(list(singles))
        planes = planes.take(backend.to_device(np.flatnonzero(varying[0]).tolist() or [0]), axis=1)
    if planes.shape[1] in (1, 3):
        return _from_light(backend, _stretched(backend, planes))
    return xp.stack([_from_bands(backend, bands, shape) for bands, shape in zip(planes, shapes, strict=True)])


def _from_light(backend: Backend, stretched: Array) -> Array:
    """(B, 1 or 3, *grid) -> (B, 3, *grid). The square root spaces dark tones more as the eye does."""
    xp = backend.xp
    tones = (xp.sqrt(stretched + _F(0.1)) - _F(0.1**0.5)) * _F(100 / (1.1**0.5 - 0.1**0.5))
    red, green, blue = (tones[:, c % tones.shape[1]] for c in range(3))
    redder = red - green
    bluer = blue - green
    return xp.stack([green + _F(0.3) * redder + _F(0.1) * bluer, redder, _F(0.5) * redder - bluer], axis=1)


def _extremes(backend: Backend, values: Array) -> tuple[Array, Array]:
    """The lowest value that is not NaN in each row, and the distance to the highest. No value is negative."""
    xp = backend.xp
    low = xp.fmin(values, np.finfo(_F).max).min(axis=1, keepdims=True)
    return low, xp.fmax(values, _F(0)).max(axis=1, keepdims=True) - low


def _stretched(backend: Backend, planes: Array) -> Array:
    """Each item with its bulk on 0..1, and its highlights and shadows not far outside."""
    xp = backend.xp
    values = planes.reshape(len(planes), -1)
    low, span = _extremes(backend, values)
    values = (values - low) / xp.where(span > 0, span, _F(1))
    mean, spread = mean_and_spread(backend, values, 1)[..., None]
    reach = _F(_TONE_RANGE) * xp.maximum(spread, _F(1 / STEPS_PER_UNIT))
    low = xp.maximum(mean - reach, _F(0))
    high = xp.minimum(mean + reach, _F(1))
    return xp.minimum(xp.maximum((values - low) / (high - low), _F(-0.1)), _F(2)).reshape(planes.shape)


def _from_bands(backend: Backend, bands: Array, shape: Shape) -> Array:
    """(C, *grid) -> (3, *grid)."""
    bands = _stretched(backend, bands)
    values = bands.reshape(len(bands), -1)
    values -= mean_and_spread(backend, values, 1)[0, :, None]
    projection = _projection(backend, backend.to_device(bands[(..., *Box.whole(shape).slices)]))
    planes = backend.xp.zeros((3, values.shape[1]), _F)
    for band, weights in zip(values, backend.to_device(projection, _F), strict=True):
        planes += weights[:, None] * band
    planes[0] += _F(50)
    return planes.reshape(3, *bands.shape[1:])


def _projection(backend: Backend, bands: Array) -> np.ndarray:
    """(C, 3) weights: the principal axes of centred bands, dealt in turn to three planes.

    The bands are smoothed first, so that an axis of pure noise counts for little.
    """
    xp = backend.xp
    blurred = smooth(backend, bands[None], [3], None)[0, 0, ..., ::2, ::2].reshape(len(bands), -1)
    steps = xp.rint(xp.where(xp.isnan(blurred), _F(0), blurred) * _F(STEPS_PER_UNIT)).astype(np.float64)
    variances, axes = np.linalg.eigh(backend.to_host(steps @ steps.T) / (steps.shape[1] * STEPS_PER_UNIT**2))
    variances = np.maximum(variances[::-1], 1e-8)
    axes = axes[:, ::-1]
    # The first axis gets the spread of a photograph's lightness.
    axes = axes * np.where(axes.sum(axis=0) < 0, -20, 20) * variances**0.25 / variances[0] ** 0.75
    return np.stack([axes[:, plane::3].sum(axis=1) for plane in range(3)], axis=1)
