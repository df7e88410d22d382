"""The coarsest level of the walker's preconditioner, solved exactly."""

from gpuseg.backends.base import Array, Backend
from gpuseg.backends.primitives import primitive
from gpuseg.backends.primitives.aggregation import Laplacian

MAX_NODES = 256


@primitive
def factorise(backend: Backend, laplacian: Laplacian) -> tuple[Array, Array]:
    """float64 ``factor`` and ``resistances``, with ``factor.T @ diag(resistances) @ factor`` the inverse.

    ``factor`` is (n, n) and unit lower triangular. ``resistances`` are the reciprocals of the pivots, which
    are formed without subtraction, and 0 for the last node of a component that has no ground. The product
    itself would lose the detail of a weakly held cluster beside its huge common resistance.
    """


@primitive
def solve_dense(
    backend: Backend, factor: Array, resistances: Array, diagonal: Array, residual: Array, out: Array
) -> None:
    """Write the inverse times ``diagonal * residual`` to ``out[:n]``; both are blocks of float32 vectors."""
