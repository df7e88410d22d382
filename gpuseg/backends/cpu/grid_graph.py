"""The walker's graph of a pixel grid."""

from collections.abc import Sequence

import numpy as np

from gpuseg.backends.base import Backend
from gpuseg.backends.jit import jit
from gpuseg.backends.primitives.elimination import Graph
from gpuseg.backends.primitives.grid_graph import EXCLUDED

_NO_EDGE = (np.int32(EXCLUDED), 0.0)


def grid_rows(backend: Backend, nodes: np.ndarray, n_nodes: int, weights: Sequence[np.ndarray]) -> Graph:
    room = 2 * sum(along.size for along in weights)
    graph = Graph(np.zeros(n_nodes + 1, np.int32), np.empty(room, np.int32), np.empty(room))
    _fill_rows(nodes, *weights, *graph)
    return Graph(graph.indptr, graph.columns[: graph.indptr[-1]], graph.weights[: graph.indptr[-1]])


@jit
def _fill_rows(
    nodes: np.ndarray,
    deep: np.ndarray,
    down: np.ndarray,
    across: np.ndarray,
    indptr: np.ndarray,
    columns: np.ndarray,
    weights: np.ndarray,
) -> None:
    depth, height, width = nodes.shape
    end = 0
    for z in range(depth):
        for y in range(height):
            for x in range(width):
                if nodes[z, y, x] < 0:
                    continue
                start = end
                for column, weight in (
                    (nodes[z - 1, y, x], deep[z - 1, y, x]) if z > 0 else _NO_EDGE,
                    (nodes[z, y - 1, x], down[z, y - 1, x]) if y > 0 else _NO_EDGE,
                    (nodes[z, y, x - 1], across[z, y, x - 1]) if x > 0 else _NO_EDGE,
                    (nodes[z, y, x + 1], across[z, y, x]) if x + 1 < width else _NO_EDGE,
                    (nodes[z, y + 1, x], down[z, y, x]) if y + 1 < height else _NO_EDGE,
                    (nodes[z + 1, y, x], deep[z, y, x]) if z + 1 < depth else _NO_EDGE,
                ):
                    if column == EXCLUDED or weight == 0:
                        continue
                    place = start if column < 0 else end
                    while place < end and columns[place] != column:
                        place += 1
                    if place < end:
                        weights[place] += weight
                    else:
                        columns[end], weights[end] = column, weight
                        end += 1
                indptr[nodes[z, y, x] + 1] = end
