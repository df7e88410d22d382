"""The steps of conjugate gradients and of their multilevel cycle, on ``cupyx`` CSR matrices."""

from collections.abc import Callable
from typing import Any

from gpuseg.backends.base import Array
from gpuseg.backends.cuda.backend import BLOCK, CudaBackend, ceil_div
from gpuseg.backends.primitives.aggregation import Operator, Transfer
from gpuseg.backends.primitives.conjugate_gradient import DAMPING, MAX_PARTIALS
from gpuseg.backends.primitives.elimination import Graph

_TEAM = 4
_ITERATIONS_BETWEEN_CHECKS = 4


def _rows(operator: Operator) -> tuple[Array, Array, Array]:
    return operator.steps.indptr, operator.steps.indices, operator.steps.data


def _stride_over(backend: CudaBackend, kernel: str, block: Array, *args: Any) -> int:
    """Launch a kernel whose threads stride over pairs of values. Returns the size of its grid."""
    n_blocks = min(ceil_div(block.size // 2, BLOCK), MAX_PARTIALS)
    backend.launch(f"conjugate_gradient.{kernel}", n_blocks, BLOCK, *args, *block.shape)
    return n_blocks


def _finish(backend: CudaBackend, partials: Array, n_partials: int, highest: bool, out: Array) -> None:
    backend.launch("conjugate_gradient.finish", 1, BLOCK, partials, out, highest, n_partials, len(out))


def restrict(
    backend: CudaBackend, operator: Operator, transfer: Transfer, residual: Array, out: Array
) -> None:
    arguments = *_rows(operator), *transfer[1:], residual, out, DAMPING, *out.shape
    backend.launch_over("conjugate_gradient.restrict_residual", _TEAM * len(out), *arguments)


def prolong(
    backend: CudaBackend,
    operator: Operator,
    transfer: Transfer,
    residual: Array,
    coarse: Array,
    gain: float,
    add: bool,
    out: Array,
) -> None:
    arguments = *_rows(operator), operator.leak, transfer.parents, residual, coarse, out, DAMPING, gain, add
    backend.launch_over("conjugate_gradient.prolong", len(residual), *arguments, *residual.shape)


def deduct(backend: CudaBackend, operator: Operator, correction: Array, residual: Array) -> None:
    arguments = *_rows(operator), operator.leak, correction, residual, *residual.shape
    backend.launch_over("conjugate_gradient.deduct", len(residual), *arguments)


def true_residual(
    backend: CudaBackend, graph: Graph, diagonal: Array, first_seed: Array, solution: Array, out: Array
) -> None:
    arguments = *graph, diagonal, first_seed, solution, out, *out.shape
    backend.launch_over("conjugate_gradient.true_residual", out.size // 2, *arguments)


def inner(
    backend: CudaBackend,
    diagonal: Array,
    residual: Array,
    correction: Array,
    partials: Array,
    out: Array,
    largest: Array,
) -> None:
    n_partials = _stride_over(backend, "inner", residual, diagonal, residual, correction, *partials)
    _finish(backend, partials[0], n_partials, False, out)
    _finish(backend, partials[1], n_partials, True, largest)


def energy(backend: CudaBackend, operator: Operator, direction: Array, partials: Array, out: Array) -> None:
    arguments = *_rows(operator), operator.leak, operator.diagonal, direction, partials
    _finish(backend, partials, _stride_over(backend, "energy", direction, *arguments), False, out)


def redirect(backend: CudaBackend, correction: Array, above: Array, below: Array, direction: Array) -> None:
    _stride_over(backend, "redirect", direction, correction, above, below, direction)


def advance(backend: CudaBackend, direction: Array, above: Array, below: Array, solution: Array) -> None:
    _stride_over(backend, "advance", solution, direction, above, below, solution)


def repeatable(backend: CudaBackend, step: Callable[[], None]) -> tuple[Callable[[], None], int]:
    return backend.driver.record(step), _ITERATIONS_BETWEEN_CHECKS
