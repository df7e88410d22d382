"""Each row chooses its moves in vectors; then the paths are followed, each only once."""

import numpy as np

from gpuseg.backends.base import Backend
from gpuseg.backends.jit import jit

_NOTHING = -1
_PEAK = -2
_FIRST_BASIN = -3  # While paths are followed, basin i stands as _FIRST_BASIN - i among the pointers.


def find_basins(backend: Backend, heights: np.ndarray, moves: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    width = heights.shape[-1]
    climbs = np.zeros(heights.shape[:-1], bool)
    climbs[(slice(1, -1),) * climbs.ndim] = True
    pointers = np.empty(heights.size, np.int32)
    spans = backend.spans(climbs.size, backend.grain.sweep_pixels // width)
    backend.map(lambda span: _point_uphill(heights.ravel(), climbs.ravel(), moves, *span, pointers), spans)
    peaks = np.flatnonzero(pointers == _PEAK)
    pointers[peaks] = _FIRST_BASIN - np.arange(len(peaks))
    _follow(pointers)
    return pointers.reshape(heights.shape), peaks


@jit
def _point_uphill(
    heights: np.ndarray, climbs: np.ndarray, moves: np.ndarray, start: int, stop: int, pointers: np.ndarray
) -> None:
    width = len(heights) // len(climbs)
    n_inner = width - 2
    # A choice is its slope, and in the low bits how early its move comes. Staying ranks in the middle of the moves.
    choices = np.empty(width, np.int32)
    offsets = np.zeros(32, np.int32)
    for index in range(len(moves)):
        offsets[31 - 2 * (moves[index, 0] > 0) - index] = moves[index, 0]
    stay = 31 - len(moves) // 2
    for row in range(start, stop):
        first = row * width
        choices[:] = stay
        inner = choices[1:]
        for index in range(len(moves) if climbs[row] else 0):
            own = heights[first + 1 :]
            target = heights[first + 1 + moves[index, 0] :]
            one = heights[first + 1 + moves[index, 1] :]
            other = heights[first + 1 + moves[index, 2] :]
            factor = np.int32(32 * moves[index, 3])
            rank = np.int32(31 - 2 * (moves[index, 0] > 0) - index)
            for x in range(n_inner):
                choice = np.int32(np.int32(np.int32(target[x]) - np.int32(own[x])) * factor + rank)
                inner[x] = max(inner[x], choice if one[x] | other[x] else np.int32(0))
        line = heights[first : first + width]
        out = pointers[first : first + width]
        for x in range(width):
            offset = offsets[choices[x] & 31]
            moved = first + x + offset if offset else _PEAK
            out[x] = moved if line[x] else _NOTHING


@jit
def _follow(pointers: np.ndarray) -> None:
    for pixel in range(len(pointers)):
        end = pointers[pixel]
        while end >= 0:
            end = pointers[np.uint32(end)]
        at = pixel
        while at >= 0:
            following = pointers[np.uint32(at)]
            pointers[np.uint32(at)] = end
            at = following
    for pixel in range(len(pointers)):
        pointers[pixel] = max(_FIRST_BASIN - pointers[pixel], _NOTHING)
