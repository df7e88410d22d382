"""What the moments of fragments say of their shape."""

import math
from collections.abc import Sequence
from typing import Any

from gpuseg.backends import Array
from gpuseg.backends.primitives.moments import HIGH, LOW, ORIGIN, SQUARES, SUM, Moments
from gpuseg.regions.measure_properties import Properties
from gpuseg.regions.measure_sums import Sums, about, count_axes, taken

BALL_VOLUME = {2: math.pi, 3: 4 / 3 * math.pi}
PIXEL_VARIANCE = 1 / 12


def pixel_shape(spacing: Sequence[float] | None, ndim: int) -> tuple[float, ...]:
    """The last ``ndim`` sizes of a pixel, in units of the smallest."""
    if not spacing or len(spacing) < ndim:
        return (1.0,) * ndim
    return tuple(size / min(spacing[-ndim:]) for size in spacing[-ndim:])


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
