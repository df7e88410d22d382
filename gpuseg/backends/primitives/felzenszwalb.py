"""Felzenszwalb and Huttenlocher's graph segmentation, exactly."""

import numpy as np

from gpuseg.backends.base import Array, Backend
from gpuseg.backends.primitives import primitive

DIRECTIONS = (
    *((0, 0, 1), (0, 1, 0), (0, 1, 1), (0, 1, -1)),
    *((1, 0, 0), (1, 0, 1), (1, 0, -1), (1, 1, 0), (1, -1, 0)),
    *((1, 1, 1), (1, 1, -1), (1, -1, 1), (1, -1, -1)),
)
"""The (z, y, x) steps from a voxel to its later neighbours. An image has the first four."""


@primitive
def partition(
    backend: Backend, images: Array, scales: np.ndarray, min_sizes: np.ndarray, diagonals: bool = True
) -> tuple[Array, Array]:
    """Segment (G, C, [Z,] H, W) float32 images once for each of the (G, K) host ``scales`` and ``min_sizes``.

    Returns (G, K, [Z,] H, W) int32 labels, from 0 by first pixel, and their (G, K) int32 counts. A pixel that is
    NaN in every channel has no edges and gets -1.

    Edges are numbered by pixel, then as in ``DIRECTIONS``; without ``diagonals`` they run along the axes
    only. An edge's cost is the float32 Euclidean distance, summed in channel order, and 0 where the
    square is under 1e-30. Edges are taken by cost, then by number. One joins two regions if its cost is strictly
    below ``last + scale / size`` of both, in float32, where ``last`` is the cost of the region's latest join. A
    second pass in the same order joins wherever a side has fewer than ``min_size`` pixels.
    """
