"""The steps of conjugate gradients and of their multilevel cycle, on a block of vectors at once.

A block is (n, width) with a width of 2, 4 or 8. It is float32, except for the solution, which is float64 like
the (width,) arrays of scalars. Residuals are held divided by the diagonal. Every product with a Laplacian
sums weighted differences, so a cluster's common value cancels exactly however weakly the cluster is held.
Results go into arrays that the caller made, and nothing waits for the device.
"""

from collections.abc import Callable

from gpuseg.backends.base import Array, Backend
from gpuseg.backends.primitives import primitive
from gpuseg.backends.primitives.aggregation import Operator, Transfer
from gpuseg.backends.primitives.elimination import Graph

WIDTHS = (2, 4, 8)
DAMPING = 0.8
"""The factor of a Jacobi sweep."""
MAX_PARTIALS = 1024
"""The most pieces that a sum is cut into. ``partials`` is (2, MAX_PARTIALS, width) float64 work space."""


@primitive
def restrict(backend: Backend, operator: Operator, transfer: Transfer, residual: Array, out: Array) -> None:
    """Write the coarse residual that is left after one Jacobi sweep from zero."""


@primitive
def prolong(
    backend: Backend,
    operator: Operator,
    transfer: Transfer,
    residual: Array,
    coarse: Array,
    gain: float,
    add: bool,
    out: Array,
) -> None:
    """Write or ``add`` to ``out``, times ``gain``: a sweep from zero, the coarse correction, a second sweep.

    ``coarse`` ends with a row of zeros for the ground.
    """


@primitive
def deduct(backend: Backend, operator: Operator, correction: Array, residual: Array) -> None:
    """Take the operator times ``correction`` from ``residual``."""


@primitive
def true_residual(
    backend: Backend, graph: Graph, diagonal: Array, first_seed: Array, solution: Array, out: Array
) -> None:
    """Write the residual, worked out in float64. Vector ``k`` is 1 at seed ``first_seed[0] + k``."""


@primitive
def inner(
    backend: Backend,
    diagonal: Array,
    residual: Array,
    correction: Array,
    partials: Array,
    out: Array,
    largest: Array,
) -> None:
    """Write each vector's ``sum(diagonal * residual * correction)``, and its ``max(abs(correction))``."""


@primitive
def energy(backend: Backend, operator: Operator, direction: Array, partials: Array, out: Array) -> None:
    """Write each vector's quadratic form with the Laplacian, as a sum of squares."""


@primitive
def redirect(backend: Backend, correction: Array, above: Array, below: Array, direction: Array) -> None:
    """``direction = correction + above / below * direction``, with a ratio of 0 where ``below`` is 0."""


@primitive
def advance(backend: Backend, direction: Array, above: Array, below: Array, solution: Array) -> None:
    """``solution += above / below * direction``, with a ratio of 0 where ``below`` is 0."""


@primitive
def repeatable(backend: Backend, step: Callable[[], None]) -> tuple[Callable[[], None], int]:
    """A quick way to run ``step``, which is made of these primitives, and how often to between downloads."""
