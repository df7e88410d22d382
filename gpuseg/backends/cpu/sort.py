"""The CPU twin of ``sort.cu``: a stable radix sort of edges by cost."""

import numpy as np

from gpuseg.backends.jit import jit

_L = np.uint64


def sort_edges(costs: np.ndarray, numbers: np.ndarray, room: np.ndarray | None = None) -> np.ndarray:
    """uint32 costs and numbers -> uint64 ``cost << 32 | number``, by rising cost and otherwise as given.

    ``room`` is uint64 work space of at least twice their length, which then holds the result.
    """
    n = len(costs)
    # NumPy asks for huge pages, and Numba does not.
    ordered, spare = (np.empty(n, _L), np.empty(n, _L)) if room is None else room[: 2 * n].reshape(2, n)
    _radix_sort(costs, numbers, ordered, spare)
    return ordered


@jit
def _radix_sort(costs: np.ndarray, numbers: np.ndarray, ordered: np.ndarray, spare: np.ndarray) -> None:
    low, middle, high = np.zeros(1024, np.uint32), np.zeros(1024, np.uint32), np.zeros(4096, np.uint32)
    for cost in costs:
        low[_L(cost & 1023)] += 1
        middle[_L(cost >> 10 & 1023)] += 1
        high[_L(cost >> 20)] += 1
    for places in (low, middle, high):
        total = 0
        for digit in range(len(places)):
            places[digit], total = total, total + places[digit]
    for i in range(len(costs)):
        lowest = _L(costs[i] & 1023)
        place = low[lowest]
        low[lowest] = place + 1
        ordered[place] = _L(costs[i]) << _L(32) | _L(numbers[i])
    _scatter(ordered, middle, _L(42), spare)
    _scatter(spare, high, _L(52), ordered)


@jit
def _scatter(items: np.ndarray, places: np.ndarray, shift: np.uint64, out: np.ndarray) -> None:
    mask = _L(len(places) - 1)
    for item in items:
        digit = item >> shift & mask
        place = places[digit]
        places[digit] = place + 1
        out[place] = item
