"""The one entry to the random walker's solvers: it chooses a method, checks the answer and falls back."""

from collections.abc import Callable, Iterable

import numpy as np

from gpuseg.backends import Array, Backend
from gpuseg.backends.primitives.elimination import Graph, absorption
from gpuseg.ops.conjugate_gradient import ConjugateGradient, NotConverged

_FALL_BACK_UP_TO = 500_000
"""Beyond this many nodes, the fill of an elimination outgrows time and memory."""
_TIGHTER = 100

Consumer = Callable[[int, Array], None]


def solve(
    backend: Backend, graph: Graph, n_seeds: int, tolerance: float = 1e-5, method: str = "auto"
) -> Array:
    """(n_nodes, n_seeds) float32: the chance that a walk from each node reaches each seed first.

    Each is within ``tolerance`` of the exact one. Nodes that reach no seed get zeros. ``method`` is
    ``"cg"`` for conjugate gradients, ``"direct"`` for elimination or ``"auto"`` for the faster. Elimination also
    takes over where the iteration does not converge.
    """
    probabilities = backend.xp.empty((len(graph.indptr) - 1, n_seeds), np.float32)

    def keep(first: int, block: Array) -> None:
        probabilities[:, first : first + len(block)] = block.T

    solve_in_blocks(backend, graph, n_seeds, tolerance, keep, method)
    return probabilities


def solve_in_blocks(
    backend: Backend, graph: Graph, n_seeds: int, tolerance: float, take: Consumer, method: str = "auto"
) -> None:
    """As :func:`solve`, in memory that does not grow with the seeds.

    ``take(first, block)`` gets the (seeds, nodes) probabilities of the seeds from ``first`` on, in order. It
    starts again from 0 if an answer fails its check, so what it gathers holds only once this returns.
    """
    n_nodes = len(graph.indptr) - 1
    if n_nodes == 0 or n_seeds == 0:
        return
    if method == "auto":
        method = "direct" if _suits_elimination(backend, n_nodes, len(graph.columns), n_seeds) else "cg"
    if method == "cg":
        try:
            return _iterate(backend, graph, n_seeds, tolerance, take)
        except NotConverged as error:
            if n_nodes > _FALL_BACK_UP_TO:
                raise NotConverged(f"{error} on {n_nodes:,} nodes; try a smaller beta") from None
    probabilities = absorption(backend, graph, np.array([0, n_nodes]), n_seeds).T
    _pass_on(backend, [probabilities], probabilities.any(axis=0), tolerance, take)


def _suits_elimination(backend: Backend, n_nodes: int, n_edges: int, n_seeds: int) -> bool:
    """Elimination takes time quadratic in a flat grid's pixels, worse in a volume's, and little per seed."""
    is_flat = n_edges <= 4 * n_nodes
    n_blocks = max(1, n_seeds / backend.grain.right_hand_sides)
    return n_nodes <= 500 or (is_flat and n_nodes <= 2400 * n_blocks and n_nodes * n_seeds <= 2**24)


def _iterate(backend: Backend, graph: Graph, n_seeds: int, tolerance: float, take: Consumer) -> None:
    solver = ConjugateGradient(backend, graph, n_seeds)
    try:
        _pass_on(backend, solver.blocks(tolerance), solver.reached, tolerance, take)
    except NotConverged:
        blocks = solver.blocks(tolerance / _TIGHTER, conjugate=False)
        _pass_on(backend, blocks, solver.reached, tolerance, take)


def _pass_on(
    backend: Backend, blocks: Iterable[Array], reached: Array, tolerance: float, take: Consumer
) -> None:
    """Hand the blocks to ``take``, and check that they sum to 1 at each node that reaches a seed."""
    missing, first = reached.astype(np.float64), 0
    for block in blocks:
        missing -= block.sum(axis=0, dtype=np.float64)
        take(first, backend.xp.clip(block, 0, 1, out=block))
        first += len(block)
    residual = float(abs(missing).max())
    if not residual <= tolerance:
        raise NotConverged(f"the walker's probabilities miss a sum of 1 by a residual of {residual:.1e}")
