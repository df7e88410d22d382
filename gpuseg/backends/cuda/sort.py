"""Launches ``sort.cu``."""

import numpy as np

from gpuseg.backends.base import Array
from gpuseg.backends.cuda.backend import CudaBackend, ceil_div

_DIGITS = 256
_TILE = 12 * _DIGITS


def sort_edges(backend: CudaBackend, costs: Array) -> tuple[Array, Array]:
    """Sort each row of uint32 ``costs`` stably, overwriting it; returns the costs and their former positions."""
    xp = backend.xp
    n_lists, length = costs.shape
    if costs.size >= 2**31:
        raise MemoryError(f"{costs.size:,} edges are too many for one sort")
    grid = (ceil_div(length, _TILE), n_lists)
    counts = xp.empty(n_lists * _DIGITS * grid[0], np.int32)
    spare_costs, edges, spare_edges = (xp.empty_like(costs) for _ in range(3))
    for shift in range(0, 32, 8):
        backend.launch("sort.count_digits", grid, _DIGITS, costs, counts, length, shift)
        ends = xp.cumsum(counts, dtype=np.int32)
        given = (costs, edges if shift else None, ends)
        backend.launch("sort.scatter_digits", grid, _DIGITS, *given, spare_costs, spare_edges, length, shift)
        costs, spare_costs, edges, spare_edges = spare_costs, costs, spare_edges, edges
    return costs, edges
