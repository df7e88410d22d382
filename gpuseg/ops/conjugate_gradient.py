"""The walker's probabilities by preconditioned conjugate gradients, for a block of seeds at a time."""

from collections.abc import Callable, Iterator
from functools import cache, partial
from typing import Any

import numpy as np

from gpuseg.backends import Array, Backend
from gpuseg.backends.primitives import conjugate_gradient as steps
from gpuseg.backends.primitives.elimination import Graph
from gpuseg.ops import multilevel

_MAX_ITERATIONS = 600
_CONJUGATE_ITERATIONS, _CONJUGATE_FALL = 100, 1e-22
"""Past either, the inner products hold the rounding at strong edges and miss the error at weak ones."""
_MOMENTUM, _STEP = 0.45, 2.2
"""The fixed factors that then take their place: Polyak's, for eigenvalues from 0.05 to 1.27."""
_SAFETY = 20
"""How far the cycle's correction may fall short of the true error."""
_MAX_CONTRAST = 1e11
"""The ratio of a node's weights to its conductance to the seeds that a float32 cycle can resolve."""
_CAPPED_CONTRAST = 1e10


class NotConverged(RuntimeError):
    """The walker's system could not be solved to the accuracy that was asked for."""


class ConjugateGradient:
    """A graph with its preconditioner and work space."""

    def __init__(self, backend: Backend, graph: Graph, n_seeds: int) -> None:
        xp = backend.xp
        hierarchy = multilevel.build(backend, graph)
        conductance = multilevel.conductance_to_seeds(backend, hierarchy)
        self.reached = conductance > 0
        if (self.reached & (hierarchy.operators[0].diagonal > _MAX_CONTRAST * conductance)).any():
            graph = _capped(backend, graph, xp.where(self.reached, _CAPPED_CONTRAST * conductance, np.inf))
            hierarchy = multilevel.build(backend, graph)
        self.backend, self.graph, self.operator = backend, graph, hierarchy.operators[0]
        self.n_seeds = n_seeds
        self.width = next((width for width in steps.WIDTHS if width >= n_seeds), steps.WIDTHS[-1])
        self.cycle = multilevel.Cycle(backend, hierarchy, self.width)
        self.solution = xp.empty((len(conductance), self.width), np.float64)
        self.direction = xp.empty(self.solution.shape, np.float32)
        self.scalars = xp.empty((4, self.width), np.float64)
        self.constants = backend.to_device(np.outer([_MOMENTUM, _STEP, 1], np.ones(self.width)))
        self.partials = xp.empty((2, steps.MAX_PARTIALS, self.width), np.float64)
        self.first_seed = xp.empty(1, np.int32)

    def blocks(self, tolerance: float, conjugate: bool = True) -> Iterator[Array]:
        """The (seeds, nodes) float32 probabilities of one block of seeds after another.

        Without ``conjugate``, every step has fixed factors: slower, but alike at every scale of weight.
        """
        repeatable = cache(partial(steps.repeatable, self.backend))
        for first in range(0, self.n_seeds, self.width):
            self.first_seed.fill(first)
            for array in (self.solution, self.direction, self.scalars):
                array.fill(0)
            self._converge(repeatable, tolerance, conjugate)
            yield self.solution.T[: self.n_seeds - first].astype(np.float32, order="C")

    def _converge(self, repeatable: Callable[..., Any], tolerance: float, conjugate: bool) -> None:
        """Iterate until the cycle's correction is small at every node.

        Weak edges make the residual no guide to the error. The correction is one, since the cycle is close to
        the inverse at every scale.
        """
        n_done, highest_fit = 0, 0.0
        while True:
            iterate, n_times = repeatable(self._conjugate_step if conjugate else self._fixed_step)
            for _ in range(n_times):
                iterate()
            n_done += n_times
            fit, _, _, residual = self.backend.to_host(self.scalars).max(axis=1)
            if not np.isfinite(fit):
                raise NotConverged("conjugate gradients diverged")
            if _SAFETY * residual <= tolerance:
                return
            if n_done >= _MAX_ITERATIONS:
                raise NotConverged(f"conjugate gradients left a preconditioned residual of {residual:.1e}")
            highest_fit = max(highest_fit, fit)
            conjugate &= n_done < _CONJUGATE_ITERATIONS and fit > _CONJUGATE_FALL * highest_fit

    def _correction(self) -> Array:
        """The cycle applied to a fresh residual: an updated one would drift by more than a weak edge."""
        backend, diagonal = self.backend, self.operator.diagonal
        residual, correction = self.cycle.residuals[0], self.cycle.corrections[0]
        fit, _, _, largest = self.scalars
        steps.true_residual(backend, self.graph, diagonal, self.first_seed, self.solution, residual)
        self.cycle()
        steps.inner(backend, diagonal, residual, correction, self.partials, fit, largest)
        return correction

    def _conjugate_step(self) -> None:
        fit, last_fit, curvature, _ = self.scalars
        steps.redirect(self.backend, self._correction(), fit, last_fit, self.direction)
        steps.energy(self.backend, self.operator, self.direction, self.partials, curvature)
        steps.advance(self.backend, self.direction, fit, curvature, self.solution)
        last_fit[...] = fit

    def _fixed_step(self) -> None:
        momentum, step, one = self.constants
        steps.redirect(self.backend, self._correction(), momentum, one, self.direction)
        steps.advance(self.backend, self.direction, step, one, self.solution)


def _capped(backend: Backend, graph: Graph, limits: Array) -> Graph:
    """``graph`` with no edge heavier than the limits of both its nodes.

    The probabilities at an edge's ends differ by at most their conductance to the seeds over its weight. An
    edge that far outweighs that conductance is as good as rigid, and stays so when it is capped.
    """
    xp = backend.xp
    rows = xp.searchsorted(graph.indptr, xp.arange(len(graph.columns), dtype=np.int32), side="right") - 1
    limit = xp.maximum(limits[rows], limits[xp.where(graph.columns < 0, rows, graph.columns)])
    return graph._replace(weights=xp.minimum(graph.weights, limit))
