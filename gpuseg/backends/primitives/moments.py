"""The sums over each region's pixels from which its measurements follow.

Row ``i`` of a result is the region with the label ``first + i``. Pixels with a lower label are in no region, and no
label reaches ``first + n_rows``.
"""

from typing import NamedTuple

import numpy as np

from gpuseg.backends.base import Array, Backend
from gpuseg.backends.primitives import primitive

LOW, HIGH, ORIGIN, SUM, SQUARES = range(5)
AXIS_PAIRS = {2: ((0, 1),), 3: ((0, 1), (0, 2), (1, 2))}
STEP = 6
"""Outlines are counted in sixths of a step between two pixels."""


class Moments(NamedTuple):
    """All float64. The variables of a pixel are its coordinates, and then its channels.

    Sums are of the differences from an origin inside the region, so they are exact for whole numbers, and a
    variance loses nothing to a large mean.
    """

    counts: Array
    """(n_rows,). The rest of a row without pixels is undefined."""
    spreads: Array
    """(n_rows, n_variables, 5): ``LOW``, ``HIGH``, ``ORIGIN``, ``SUM`` and ``SQUARES``."""
    products: Array
    """(n_rows, n_pairs): the sum of the products of two coordinates, for each of ``AXIS_PAIRS``."""


@primitive
def sum_moments(
    backend: Backend, labels: Array, first: int, n_rows: int, corner: tuple[int, ...], values: Array
) -> Moments:
    """Of (H, W) or (Z, H, W) int32 ``labels`` that start at ``corner``, with (*labels.shape, C) ``values``.

    C may be 0. A region's origin is its first pixel. Sums of fractions depend on their order in the last bits.
    """


@primitive
def sum_outlines(backend: Backend, labels: Array, first: int, n_rows: int, inner: tuple[slice, ...]) -> Array:
    """(n_rows, 3) int64: the :func:`outline_steps` of the ``inner`` pixels of (H, W) int32 ``labels``.

    A pixel is on the outline if one of its four neighbours has another label, or is outside the array.
    """


def outline_steps() -> np.ndarray:
    """What a pixel adds to its outline, as sixths of a step down, across and diagonally: (45, 3) int64.

    Its row is ``vertical + 3 * horizontal + 9 * diagonal``, which count its neighbours on the same outline. For square
    pixels this is the estimator of Benkrid and Crookes, as in ``skimage.measure.perimeter``.
    """
    steps = np.zeros((5, 3, 3, 3), np.int64)
    for diagonal, horizontal, vertical in np.ndindex(5, 3, 3):
        straight = horizontal + vertical
        if straight in (2, 3) and diagonal <= 2:
            step = (STEP * vertical // straight, STEP * horizontal // straight, 0)
        elif straight == 1 and diagonal in (1, 2):
            step = (STEP // 2 * vertical, STEP // 2 * horizontal, STEP // 2)
        elif (straight, diagonal) in ((0, 2), (1, 3)):
            step = (0, 0, STEP)
        else:
            continue
        steps[diagonal, horizontal, vertical] = step
    return steps.reshape(-1, 3)
