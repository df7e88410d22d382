"""The walker's preconditioner: ever coarser graphs of aggregated nodes, and a W-cycle through them.

The scheme follows Napov and Notay's aggregation multigrid, with a fixed polynomial in place of inner Krylov
steps. Those would follow the strongly bound parts of a graph alone, while a fixed cycle treats every scale of
weight alike and needs no sums.
"""

from typing import NamedTuple

import numpy as np

from gpuseg.backends import Array, Backend
from gpuseg.backends.primitives import aggregation, dense
from gpuseg.backends.primitives.aggregation import Laplacian, Operator, Transfer
from gpuseg.backends.primitives.conjugate_gradient import deduct, prolong, restrict
from gpuseg.backends.primitives.elimination import Graph

_LOOSENESS = 7.0
_GAINS = (1.2, 1.9)
"""The factors of a level's two visits. They make up for corrections that are flat across each aggregate."""
_WORK_DECAY = 0.8
"""A level is visited twice only while the work per level falls at least this fast."""


class Hierarchy(NamedTuple):
    operators: list[Operator]
    """From the graph itself to the coarsest level."""
    transfers: list[Transfer]
    factor: Array
    resistances: Array
    """With ``factor``, the inverse of the coarsest level."""


def build(backend: Backend, graph: Graph) -> Hierarchy:
    """Coarsen ``graph`` until it is small enough to invert."""
    operator, laplacian = _level(backend, graph.indptr, *aggregation.ground_seeds(backend, graph))
    operators, transfers = [operator], []
    while len(operator.leak) > dense.MAX_NODES:
        parents, coarse = _coarsen(backend, laplacian)
        operator, laplacian = _level(backend, coarse.indptr, coarse.columns, coarse.weights, coarse.ground)
        transfers.append(aggregation.link_levels(backend, parents, operators[-1].diagonal, operator.diagonal))
        operators.append(operator)
    return Hierarchy(operators, transfers, *dense.factorise(backend, laplacian))


def _level(
    backend: Backend, indptr: Array, columns: Array, weights: Array, ground: Array
) -> tuple[Operator, Laplacian]:
    operator = aggregation.normalise(backend, indptr, columns, weights, ground)
    return operator, Laplacian(indptr, columns, weights, weights, ground, operator.diagonal)


def _coarsen(backend: Backend, laplacian: Laplacian) -> tuple[Array, Laplacian]:
    """Pair nodes, then pairs, until a third as many are left or no more are tightly bound."""
    n_nodes, bound, n_passes = len(laplacian.mass), _LOOSENESS, 0
    parents = None
    while True:
        step, laplacian = aggregation.aggregate(backend, laplacian, bound)
        parents = step if parents is None else step.take(parents)
        n_passes += 1
        if 3 * len(laplacian.mass) <= n_nodes:
            return parents, laplacian
        if n_passes >= 3:
            if 1.5 * int(backend.xp.count_nonzero(backend.xp.diff(laplacian.indptr))) <= n_nodes:
                return parents, laplacian
            bound *= 2  # Nodes with many equal edges are loose with every neighbour.


def conductance_to_seeds(backend: Backend, hierarchy: Hierarchy) -> Array:
    """A close upper bound on each node's conductance to the seeds; 0 exactly where it reaches none."""
    xp, factor, resistances = backend.xp, hierarchy.factor, hierarchy.resistances[:, None]
    adrift = ((factor > 0) & (resistances == 0)).any(axis=0)
    bound = xp.full(len(factor) + 1, np.inf)  # The ground comes last at every level.
    bound[:-1] = 1 / xp.where(adrift, np.inf, (factor * factor * resistances).sum(axis=0))
    for operator, transfer in zip(hierarchy.operators[-2::-1], hierarchy.transfers[::-1], strict=True):
        bound = bound.take(transfer.parents)
        of_nodes = bound[:-1]
        xp.minimum(of_nodes, operator.diagonal, out=of_nodes)
    return bound[:-1]


class Cycle:
    """An approximate inverse: each call turns ``residuals[0]`` into ``corrections[0]``."""

    def __init__(self, backend: Backend, hierarchy: Hierarchy, width: int) -> None:
        self.backend, self.hierarchy = backend, hierarchy
        sizes = [len(operator.leak) for operator in hierarchy.operators]
        self.residuals = [backend.xp.empty((size, width), np.float32) for size in sizes]
        self.corrections = [backend.xp.zeros((size + 1, width), np.float32) for size in sizes]
        self.gains: list[tuple[float, ...]] = [(1.0,)]
        n_visits = 1
        for depth, size in enumerate(sizes[1:], 1):
            self.gains.append(_GAINS if 2 * n_visits * size <= _WORK_DECAY**depth * sizes[0] else (1.0,))
            n_visits *= len(self.gains[-1])

    def __call__(self, depth: int = 0) -> None:
        backend, (operators, transfers, factor, resistances) = self.backend, self.hierarchy
        operator, residual, correction = operators[depth], self.residuals[depth], self.corrections[depth]
        if depth == len(transfers):
            dense.solve_dense(backend, factor, resistances, operator.diagonal, residual, correction)
            return
        transfer, coarse = transfers[depth], self.corrections[depth + 1]
        for visit, gain in enumerate(self.gains[depth]):
            if visit:
                deduct(backend, operator, correction, residual)
            restrict(backend, operator, transfer, residual, self.residuals[depth + 1])
            self(depth + 1)
            prolong(backend, operator, transfer, residual, coarse, gain, visit > 0, correction)
