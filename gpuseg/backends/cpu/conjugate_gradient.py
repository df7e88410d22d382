"""The steps of conjugate gradients and of their multilevel cycle, with a block's row as one SIMD value."""

from collections.abc import Callable
from typing import Any

import numpy as np

from gpuseg.backends.base import Backend
from gpuseg.backends.cpu.blocks import WIDTH_TYPES, load, narrow, store, zeros
from gpuseg.backends.cpu.simd import convert, fma, where
from gpuseg.backends.jit import jit
from gpuseg.backends.primitives.aggregation import Operator, Transfer
from gpuseg.backends.primitives.conjugate_gradient import DAMPING, MAX_PARTIALS
from gpuseg.backends.primitives.elimination import Graph

_GRAIN = 16384
"""The rows that are worth a thread."""


def _over_rows(backend: Backend, loop: Any, n_rows: int, block: np.ndarray, *args: Any) -> None:
    """Run ``loop(start, stop, width, *args)`` over the rows, for the width of ``block``."""
    width = WIDTH_TYPES[block.shape[1]]
    if n_rows < 2 * _GRAIN:
        loop(0, n_rows, width, *args)
    else:
        backend.map(lambda span: loop(*span, width, *args), backend.spans(n_rows, _GRAIN))


def _over_pieces(
    backend: Backend, loop: Any, block: np.ndarray, partials: np.ndarray, *args: Any
) -> np.ndarray:
    """Likewise, in pieces that no number of threads alters. Each gets a (2, width) array of zeros to fill."""
    n_rows, width = block.shape
    n_pieces = min(n_rows // _GRAIN + 1, MAX_PARTIALS)
    results = partials.reshape(-1, 2, width)[:n_pieces]
    results.fill(0)

    def run(piece: int) -> None:
        loop(
            n_rows * piece // n_pieces,
            n_rows * (piece + 1) // n_pieces,
            WIDTH_TYPES[width],
            *args,
            results[piece],
        )

    backend.map(run, range(n_pieces))
    return results


def _rows(operator: Operator) -> tuple[np.ndarray, np.ndarray, np.ndarray, np.ndarray]:
    return operator.steps.indptr, operator.steps.indices, operator.steps.data, operator.leak


@jit
def _ratio(above: np.ndarray, below: np.ndarray) -> np.ndarray:
    ratio = np.zeros(len(above))
    for lane in range(len(above)):
        if below[lane] != 0:
            ratio[lane] = above[lane] / below[lane]
    return ratio


def restrict(
    backend: Backend, operator: Operator, transfer: Transfer, residual: np.ndarray, out: np.ndarray
) -> None:
    _over_rows(backend, _restrict, len(out), out, _rows(operator), transfer, residual, out)


@jit
def _restrict(
    start: int,
    stop: int,
    width: tuple,
    rows: tuple,
    transfer: Transfer,
    residual: np.ndarray,
    out: np.ndarray,
) -> None:
    """Goes through the members of parents ``start`` to ``stop`` in node order, which is easy to predict."""
    indptr, columns, chances, _ = rows
    parents, starts, members, shares = transfer
    low, high = len(shares), -1
    for member in range(np.uint32(starts[start]), np.uint32(starts[stop])):
        low, high = min(low, members[member]), max(high, members[member])
    for parent in range(start, stop):
        store(out, parent, width, zeros(width))
    for node in range(np.uint32(low), np.uint32(high + 1)):
        parent = parents[node]
        if start <= parent < stop:
            left = load(residual, node, width) * (1 / DAMPING - 1)
            for edge in range(indptr[node], indptr[node + 1]):
                left = fma(load(residual, columns[edge], width), chances[edge], left)
            store(out, parent, width, fma(left, shares[node] * np.float32(DAMPING), load(out, parent, width)))


def prolong(
    backend: Backend,
    operator: Operator,
    transfer: Transfer,
    residual: np.ndarray,
    coarse: np.ndarray,
    gain: float,
    add: bool,
    out: np.ndarray,
) -> None:
    arguments = _rows(operator), transfer.parents, residual, coarse, gain, add, out
    _over_rows(backend, _prolong, len(residual), out, *arguments)


@jit
def _prolong(
    start: int,
    stop: int,
    width: tuple,
    rows: tuple,
    parents: np.ndarray,
    residual: np.ndarray,
    coarse: np.ndarray,
    gain: float,
    add: bool,
    out: np.ndarray,
) -> None:
    indptr, columns, chances, leak = rows
    for node in range(np.uint32(start), np.uint32(stop)):
        left = load(residual, node, width)
        own = fma(left, DAMPING, load(coarse, parents[node], width))
        left = left - own * leak[node]
        for edge in range(indptr[node], indptr[node + 1]):
            other = columns[edge]
            theirs = fma(load(residual, other, width), DAMPING, load(coarse, parents[other], width))
            left = fma(theirs - own, chances[edge], left)
        result = fma(left, DAMPING, own) * gain
        store(out, node, width, result + load(out, node, width) if add else result)


def deduct(backend: Backend, operator: Operator, correction: np.ndarray, residual: np.ndarray) -> None:
    _over_rows(backend, _deduct, len(residual), residual, _rows(operator), correction, residual)


@jit
def _deduct(
    start: int, stop: int, width: tuple, rows: tuple, correction: np.ndarray, residual: np.ndarray
) -> None:
    indptr, columns, chances, leak = rows
    for node in range(np.uint32(start), np.uint32(stop)):
        own = load(correction, node, width)
        left = load(residual, node, width) - own * leak[node]
        for edge in range(indptr[node], indptr[node + 1]):
            left = fma(load(correction, columns[edge], width) - own, chances[edge], left)
        store(residual, node, width, left)


def true_residual(
    backend: Backend,
    graph: Graph,
    diagonal: np.ndarray,
    first_seed: np.ndarray,
    solution: np.ndarray,
    out: np.ndarray,
) -> None:
    seeds = np.eye(out.shape[1] + 1, out.shape[1])  # The last row serves the seeds of all other blocks.
    _over_rows(
        backend, _true_residual, len(out), out, graph, diagonal, int(first_seed[0]), seeds, solution, out
    )


@jit
def _true_residual(
    start: int,
    stop: int,
    width: tuple,
    graph: Graph,
    diagonal: np.ndarray,
    first_seed: int,
    seeds: np.ndarray,
    solution: np.ndarray,
    out: np.ndarray,
) -> None:
    indptr, columns, weights = graph
    for node in range(np.uint32(start), np.uint32(stop)):
        own, flux = load(solution, node, width), load(seeds, len(width), width)
        for edge in range(np.uint32(indptr[node]), np.uint32(indptr[node + 1])):
            if columns[edge] >= 0:
                theirs = load(solution, columns[edge], width)
            else:
                lane = ~columns[edge] - first_seed
                theirs = load(seeds, lane if 0 <= lane < len(width) else len(width), width)
            flux = fma(theirs - own, weights[edge], flux)
        store(out, node, width, narrow(flux * (1 / diagonal[node] if diagonal[node] > 0 else 0.0)))


def inner(
    backend: Backend,
    diagonal: np.ndarray,
    residual: np.ndarray,
    correction: np.ndarray,
    partials: np.ndarray,
    out: np.ndarray,
    largest: np.ndarray,
) -> None:
    pieces = _over_pieces(backend, _inner, residual, partials, diagonal, residual, correction)
    out[:], largest[:] = pieces[:, 0].sum(axis=0), pieces[:, 1].max(axis=0)


@jit
def _inner(
    start: int,
    stop: int,
    width: tuple,
    diagonal: np.ndarray,
    residual: np.ndarray,
    correction: np.ndarray,
    out: np.ndarray,
) -> None:
    total, highest = load(out, 0, width), zeros(width)
    for node in range(np.uint32(start), np.uint32(stop)):
        value, left = load(correction, node, width), convert(load(residual, node, width), np.float64)
        total = fma(convert(value, np.float64) * left, diagonal[node], total)
        size = where(value > 0, value, 0 - value)
        highest = where(size > highest, size, highest)
    store(out, 0, width, total)
    store(out, 1, width, convert(highest, np.float64))


def energy(
    backend: Backend, operator: Operator, direction: np.ndarray, partials: np.ndarray, out: np.ndarray
) -> None:
    arguments = _rows(operator), operator.diagonal, direction
    out[:] = _over_pieces(backend, _energy, direction, partials, *arguments)[:, 0].sum(axis=0)


@jit
def _energy(
    start: int,
    stop: int,
    width: tuple,
    rows: tuple,
    diagonal: np.ndarray,
    direction: np.ndarray,
    out: np.ndarray,
) -> None:
    indptr, columns, chances, leak = rows
    total = load(out, 0, width)
    for node in range(np.uint32(start), np.uint32(stop)):
        own = load(direction, node, width)
        twice = own * own * (leak[node] + leak[node])
        for edge in range(indptr[node], indptr[node + 1]):
            drop = load(direction, columns[edge], width) - own
            twice = fma(drop * drop, chances[edge], twice)
        total = fma(convert(twice, np.float64), diagonal[node], total)
    store(out, 0, width, total * 0.5)


def redirect(
    backend: Backend, correction: np.ndarray, above: np.ndarray, below: np.ndarray, direction: np.ndarray
) -> None:
    ratio = _ratio(above, below).astype(np.float32)
    _over_rows(backend, _redirect, len(direction), direction, ratio, correction, direction)


@jit
def _redirect(
    start: int, stop: int, width: tuple, ratio: np.ndarray, correction: np.ndarray, direction: np.ndarray
) -> None:
    factors = load(ratio, 0, width)
    for node in range(start, stop):
        store(
            direction, node, width, fma(load(direction, node, width), factors, load(correction, node, width))
        )


def advance(
    backend: Backend, direction: np.ndarray, above: np.ndarray, below: np.ndarray, solution: np.ndarray
) -> None:
    _over_rows(backend, _advance, len(solution), solution, _ratio(above, below), direction, solution)


@jit
def _advance(
    start: int, stop: int, width: tuple, ratio: np.ndarray, direction: np.ndarray, solution: np.ndarray
) -> None:
    factors = load(ratio, 0, width)
    for node in range(start, stop):
        step = convert(load(direction, node, width), np.float64)
        store(solution, node, width, fma(step, factors, load(solution, node, width)))


def repeatable(backend: Backend, step: Callable[[], None]) -> tuple[Callable[[], None], int]:
    return step, 1
