"""The walker's graph of a pixel grid."""

from collections.abc import Sequence

import numpy as np

from gpuseg.backends.base import Array
from gpuseg.backends.cuda.backend import CudaBackend
from gpuseg.backends.primitives.elimination import Graph


def grid_rows(backend: CudaBackend, nodes: Array, n_nodes: int, weights: Sequence[Array]) -> Graph:
    xp = backend.xp
    lengths = xp.zeros(n_nodes + 1, np.int32)
    backend.launch_over("grid_graph.row_lengths", nodes.size, nodes, *weights, lengths, *nodes.shape)
    indptr = xp.cumsum(lengths, dtype=np.int32)
    n_edges = int(indptr[-1])
    graph = Graph(indptr, xp.empty(n_edges, np.int32), xp.empty(n_edges, np.float64))
    backend.launch_over("grid_graph.grid_rows", nodes.size, nodes, *weights, *graph, *nodes.shape)
    return graph
