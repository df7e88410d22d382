"""The shape of objects: the depth of their pixels, and what their moments say."""

import math
from collections.abc import Sequence
from typing import Any

import numpy as np

from gpuseg.backends import Array, Backend
from gpuseg.backends.primitives.distance import squared_distances
from gpuseg.backends.primitives.moments import HIGH, LOW, ORIGIN, SQUARES, SUM, Moments
from gpuseg.regions.measure_properties import Properties
from gpuseg.regions.measure_sums import Sums, about, count_axes, taken

BALL_VOLUME = {2: math.pi, 3: 4 / 3 * math.pi}
PIXEL_VARIANCE = 1 / 12
MAX_DEPTH = 1024
_STEP_WEIGHT = 64  # The squared length of a step along the finest axis. Those of the others are rounded.


def pixel_shape(spacing: Sequence[float] | None, ndim: int) -> tuple[float, ...]:
    """The last ``ndim`` sizes of a pixel, in units of the smallest."""
    if not spacing or len(spacing) < ndim:
        return (1.0,) * ndim
    return tuple(size / min(spacing[-ndim:]) for size in spacing[-ndim:])


def depth_map(backend: Backend, inside: Array, spacing: Sequence[float], limit: float = MAX_DEPTH) -> Array:
    """The float32 distance from the nearest pixel that is not ``inside``, in pixels of the finest axis."""
    weights = tuple(round(_STEP_WEIGHT * min(size / min(spacing), MAX_DEPTH) ** 2) for size in spacing)
    squares = squared_distances(backend, inside, weights, round(_STEP_WEIGHT * min(limit, MAX_DEPTH) ** 2))
    depths = squares.astype(np.float32)
    depths *= np.float32(1 / _STEP_WEIGHT)
    return backend.xp.sqrt(depths, out=depths)


def united(xp: Any, moments: Moments, first: Array, second: Array) -> Moments:
    """The moments of each pair of fragments together."""
    one = taken(moments, first)
    other = about(taken(moments, second), one.spreads[..., ORIGIN])
    spreads = one.spreads
    spreads[..., LOW] = xp.minimum(spreads[..., LOW], other.spreads[..., LOW])
    spreads[..., HIGH] = xp.maximum(spreads[..., HIGH], other.spreads[..., HIGH])
    spreads[..., SUM : SQUARES + 1] += other.spreads[..., SUM : SQUARES + 1]
    return Moments(one.counts + other.counts, spreads, one.products + other.products)


def ellipse_fill(xp: Any, moments: Moments) -> Array:
    """The size of each fragment over that of the ellipse with its moments: 1 for an ellipse, and else less."""
    ndim = count_axes(moments)
    matrix = Properties(xp, Sums(None, moments), (1,) * ndim).covariance
    yy = matrix[-2][-2] + PIXEL_VARIANCE
    xx = matrix[-1][-1] + PIXEL_VARIANCE
    yx = matrix[-2][-1]
    determinant = yy * xx - yx * yx
    if ndim == 3:
        zz, zy, zx = matrix[0]
        determinant = (zz + PIXEL_VARIANCE) * determinant + 2 * zy * zx * yx - zy * zy * xx - zx * zx * yy
    return moments.counts / (BALL_VOLUME[ndim] * (ndim + 2) ** (ndim / 2) * xp.sqrt(determinant))
