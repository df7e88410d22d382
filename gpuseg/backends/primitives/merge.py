"""Greedy merging of each member's regions by their appearance."""

import numpy as np

from gpuseg.backends.base import Array, Backend
from gpuseg.backends.primitives import primitive
from gpuseg.backends.primitives.regions import Borders

N_BINS = 256


@primitive
def merge_regions(
    backend: Backend,
    regions: Array,
    starts: np.ndarray,
    touching: Borders,
    bins: Array,
    lightness: Array,
    limits: np.ndarray,
    floors: np.ndarray,
) -> Array:
    """Join each member's cheapest pair of neighbours again and again, and return (B, M, L, *grid) int32 stages.

    ``regions`` is (B, M, *grid) int32, numbered through the batch, with -1 for no data; the host array
    ``starts`` has each member's first number. ``touching`` holds their borders, with the contrast summed.
    ``bins`` and ``lightness`` are (B, *grid) uint8. Stage l of member m is taken when the cheapest join costs
    more than ``limits[b, m, l]`` or at most ``floors[b, m, l]`` regions are left; both are host arrays. A region is
    labelled by its lowest part, counted from the member's first. Ties go to the lowest pair.

    The cost, which every device computes to the same bits, is::

        contrast^3 * sqrt(size * variance * unlike^3 / sqrt(step * length / sqrt(size)))

    ``contrast`` is the mean along the border and ``length`` its length. ``size`` is ``a b / (a + b)`` of the
    areas. ``unlike`` is 0.03 + the squared Hellinger distance between the histograms of ``bins``. Of the
    lightness, ``variance`` is 64 + the two variances and ``step`` is 160 + the squared difference of the means:
    together they forgive a difference that is only shading.
    """
