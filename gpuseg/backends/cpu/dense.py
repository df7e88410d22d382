"""The coarsest level of the walker's preconditioner."""

import numpy as np

from gpuseg.backends.base import Backend
from gpuseg.backends.cpu.blocks import WIDTH_TYPES, load, narrow, store, zeros
from gpuseg.backends.cpu.simd import convert, fma
from gpuseg.backends.jit import jit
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
    _solve(WIDTH_TYPES[out.shape[1]], factor, resistances, diagonal, residual, out)


@jit
def _solve(
    width: tuple,
    factor: np.ndarray,
    resistances: np.ndarray,
    diagonal: np.ndarray,
    residual: np.ndarray,
    out: np.ndarray,
) -> None:
    """Takes three rows at once, since one sum would wait on itself. The last rows are padded by repeats."""
    loads, sums, last = np.empty(residual.shape), np.zeros(residual.shape), len(factor) - 1
    for node in range(last + 1):
        store(loads, node, width, convert(load(residual, node, width), np.float64) * diagonal[node])
    for i in range(0, last + 1, 3):
        j, k = min(i + 1, last), min(i + 2, last)
        row_i, row_j, row_k = factor[i], factor[j], factor[k]
        at_i = at_j = at_k = convert(zeros(width), np.float64)
        for node in range(k + 1):
            value = load(loads, node, width)
            at_i = fma(value, row_i[node], at_i)
            at_j = fma(value, row_j[node], at_j)
            at_k = fma(value, row_k[node], at_k)
        at_i = at_i * resistances[i]
        at_j = at_j * (resistances[j] if j > i else 0.0)
        at_k = at_k * (resistances[k] if k > j else 0.0)
        for node in range(k + 1):
            total = fma(at_i, row_i[node], load(sums, node, width))
            store(sums, node, width, fma(at_k, row_k[node], fma(at_j, row_j[node], total)))
    for node in range(last + 1):
        store(out, node, width, narrow(load(sums, node, width)))
