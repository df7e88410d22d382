"""The coarsest level of the walker's preconditioner."""

import numpy as np

from gpuseg.backends.base import Array
from gpuseg.backends.cuda.backend import CudaBackend, ceil_div
from gpuseg.backends.primitives.aggregation import Laplacian


def _threads(n_nodes: int) -> int:
    """Four for each node, in whole warps."""
    return 32 * max(1, ceil_div(n_nodes, 8))


def factorise(backend: CudaBackend, laplacian: Laplacian) -> tuple[Array, Array]:
    n_nodes = len(laplacian.ground)
    results = backend.xp.zeros((n_nodes, n_nodes), np.float64), backend.xp.empty(n_nodes, np.float64)
    backend.launch(
        "dense.factorise", 1, _threads(n_nodes), *laplacian[:3], laplacian.ground, *results, n_nodes
    )
    return results


def solve_dense(
    backend: CudaBackend, factor: Array, resistances: Array, diagonal: Array, residual: Array, out: Array
) -> None:
    n_nodes, width = residual.shape
    arguments = factor, resistances, diagonal, residual, out, n_nodes, width
    backend.launch("dense.solve_dense", width, _threads(n_nodes), *arguments)
