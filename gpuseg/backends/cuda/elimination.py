"""Launches ``elimination.cu``."""

import numpy as np

from gpuseg.backends.base import Array
from gpuseg.backends.cuda.backend import CudaBackend, ceil_div
from gpuseg.backends.primitives.elimination import Graph

_SLACK = 4
_THREADS = 1024


def absorption(backend: CudaBackend, graph: Graph, starts: np.ndarray, n_seeds: int) -> Array:
    xp = backend.xp
    n_graphs, n_nodes = len(starts) - 1, int(starts[-1])
    probabilities = xp.empty((n_nodes, n_seeds), np.float32)
    firsts, state = backend.to_device(starts, np.int32), xp.empty((8, n_nodes), np.int32)
    given = len(graph.columns) + _SLACK * n_nodes
    capacity = 4 * given
    while True:  # The fill is known only afterwards; this pool is enough for all but grid-like graphs.
        if capacity >= 2**31:
            raise MemoryError(f"eliminating {n_nodes:,} nodes takes too many entries")
        pool = (xp.empty(capacity, np.int32), xp.empty(capacity, np.float64))
        used = xp.full(1, given, np.uint64)
        backend.launch(
            "elimination.eliminate", n_graphs, _THREADS, *graph, firsts, *pool, state, used, capacity, n_nodes
        )
        if backend.to_host(used)[0] <= capacity:
            break
        capacity *= 4
    grid = (n_graphs, ceil_div(n_seeds, 32))
    backend.launch(
        "elimination.substitute", grid, _THREADS, firsts, *pool, state, probabilities, n_nodes, n_seeds
    )
    return probabilities
