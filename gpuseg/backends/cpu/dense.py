"""The coarsest level of the walker's preconditioner."""

import numpy as np

from gpuseg.backends.base import Backend
from gpuseg.backends.cpu.blocks import WIDTH_TYPES, load, store
from gpuseg.backends.cpu.jit import jit
from gpuseg.backends.cpu.simd import fma
from gpuseg.backends.primitives.aggregation import Laplacian


def factorise(backend: Backend, laplacian: Laplacian) -> tuple[np.ndarray, np.ndarray]:
    n_nodes = len(laplacian.ground)
    factor, resistances = np.zeros((n_nodes, n_nodes)), np.zeros(n_nodes)
    factor[np.repeat(np.arange(n_nodes), np.diff(laplacian.indptr)), laplacian.columns] = laplacian.weights
    _eliminate(factor, laplacian.ground.copy(), resistances)
    return factor, resistances


@jit
def _eliminate(matrix: np.ndarray, ground: np.ndarray, resistances: np.ndarray) -> None:
    """The factor takes the place of the weights, a column and a row at a time."""
    n_nodes = len(ground)
    for node in range(n_nodes):
        pivot, own = ground[node], matrix[node]
        for later in range(node + 1, n_nodes):
            pivot += own[later]
        resistances[node], own[node] = 1 / pivot if pivot > 0 else 0.0, 1.0
        for later in range(node + 1, n_nodes):
            row = matrix[later]
            if row[node] > 0:
                share, row[node] = row[node] * resistances[node], 0.0
                ground[later] += share * ground[node]
                for column in range(n_nodes):
                    row[column] += share * own[column]
        for later in range(node + 1, n_nodes):
            own[later] = 0.0


def solve_dense(
    backend: Backend,
    factor: np.ndarray,
    resistances: np.ndarray,
    diagonal: np.ndarray,
    residual: np.ndarray,
    out: np.ndarray,
) -> None:
    sums = np.zeros(residual.shape)
    _solve(WIDTH_TYPES[out.shape[1]], factor, resistances, diagonal[:, None] * residual, sums)
    out[: len(sums)] = sums


@jit
def _solve(
    width: tuple, factor: np.ndarray, resistances: np.ndarray, loads: np.ndarray, out: np.ndarray
) -> None:
    for node in range(len(factor)):
        row, total = factor[node], load(loads, node, width)
        for earlier in range(node):
            total = fma(load(loads, earlier, width), row[earlier], total)
        total = total * resistances[node]
        for earlier in range(node + 1):
            store(out, earlier, width, fma(total, row[earlier], load(out, earlier, width)))
