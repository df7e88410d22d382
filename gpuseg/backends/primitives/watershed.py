"""The watershed of a height map, by steepest ascent."""

import itertools
import math
from collections.abc import Sequence

import numpy as np

from gpuseg.backends.base import Array, Backend
from gpuseg.backends.primitives import primitive

_STEEPEST = 256


@primitive
def find_basins(backend: Backend, heights: Array, moves: np.ndarray) -> tuple[Array, Array]:
    """Number the pixels of (H, W) or (Z, H, W) uint16 ``heights`` by the peak that they climb to.

    A pixel takes the first of the steepest ``moves`` that rise, or else the first that is level and leads to a lower
    index. Pixels of height 0 belong to nothing, and those on the faces of the array stay where they are: a pixel's
    move depends on its neighbours alone, so a path that leaves a tile ends where the next tile takes it up.

    Returns the int32 basins, -1 at height 0, and the rising flat index of each one's peak, as int64.
    """


def climbing_moves(shape: Sequence[int], spacing: Sequence[float]) -> np.ndarray:
    """(n_moves, 4) int32: to the neighbours across a face or an edge, in an array of ``shape``.

    A row has the flat offset, those of two pixels of which one must have a height for the move to be open, and the
    factor that turns a rise into a slope.
    """
    strides = [math.prod(shape[axis + 1 :]) for axis in range(len(shape))]
    moves = []
    for steps in itertools.product((-1, 0, 1), repeat=len(shape)):
        parts = [step * stride for step, stride in zip(steps, strides, strict=True) if step]
        if 1 <= len(parts) <= 2:
            length = math.hypot(*(size for step, size in zip(steps, spacing, strict=True) if step))
            moves.append((sum(parts), parts[0], parts[-1], math.ceil(_STEEPEST * min(spacing) / length)))
    return np.array(moves, np.int32)
