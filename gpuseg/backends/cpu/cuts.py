"""The CPU twin of ``cuts.cu``."""

import functools

import numpy as np

from gpuseg.backends.base import Backend
from gpuseg.backends.jit import inline, jit
from gpuseg.backends.primitives.cuts import ENTROPY_UNIT, NEGLIGIBLE, TIE

_TABULATED = 1 << 14


def winners(
    backend: Backend, probabilities: np.ndarray, owners: np.ndarray, groups: np.ndarray
) -> np.ndarray:
    cuts = np.empty((groups.shape[2], len(owners)), np.int16)
    spans = backend.spans(len(owners), grain=2000)
    backend.map(lambda span: _winners(probabilities, owners, groups, *span, cuts), spans)
    return cuts


def overlap_sums(
    backend: Backend,
    cuts: np.ndarray,
    sizes: np.ndarray,
    signatures: np.ndarray,
    starts: np.ndarray,
    shapes: np.ndarray,
) -> np.ndarray:
    sums = np.empty((*shapes.shape[:2], len(cuts)), np.int64)
    for i in range(len(shapes)):
        moves = _moves(cuts, starts[i], starts[i + 1])

        def run(span: tuple[int, int], i: int = i, moves: tuple = moves) -> None:
            for member in range(*span):
                table = np.zeros(shapes[i, member], np.int32)
                _apply_moves(*moves, sizes, signatures[member], _small_terms(), table, sums[i, member])

        backend.map(run, backend.spans(len(signatures), grain=1 + 50_000 // (1 + len(moves[1]))))
    return sums


@jit
def _winners(
    probabilities: np.ndarray, owners: np.ndarray, groups: np.ndarray, start: int, stop: int, cuts: np.ndarray
) -> None:
    n_seeds = probabilities.shape[1]
    reached, totals = np.empty(n_seeds + 1, np.uint32), np.zeros(n_seeds, np.float32)
    for atom in range(start, stop):
        chances, grouping = probabilities[atom], groups[owners[atom]]
        n_reached, likeliest = 0, 0
        for seed in range(n_seeds):
            reached[n_reached] = seed
            n_reached += chances[seed] > NEGLIGIBLE
        for seed in reached[:n_reached]:
            likeliest = seed if chances[seed] > chances[likeliest] else likeliest
        for k in range(len(cuts)):
            winner = grouping[likeliest, k]
            if chances[likeliest] <= np.float32(0.5) + TIE:
                best = np.float32(0)
                for seed in reached[:n_reached]:
                    totals[grouping[seed, k]] += chances[seed]
                    if totals[grouping[seed, k]] > best:
                        winner = grouping[seed, k]
                        best = totals[winner]
                for seed in reached[:n_reached]:
                    if totals[grouping[seed, k]] >= best - TIE:
                        winner = min(winner, grouping[seed, k])
                    totals[grouping[seed, k]] = 0
            cuts[k, atom] = winner


@jit
def _moves(cuts: np.ndarray, start: int, stop: int) -> tuple[np.ndarray, np.ndarray]:
    """Where each cut's moves end, and the moves as (atom, old group, new group). The first cut has no old ones."""
    n_moves = stop - start
    for k in range(1, len(cuts)):
        old, new = cuts[k - 1, start:stop], cuts[k, start:stop]
        for i in range(stop - start):
            n_moves += old[i] != new[i]
    ends, moves = np.empty(len(cuts), np.int64), np.empty((n_moves + 1, 3), np.uint32)
    n_moves = 0
    for k in range(len(cuts)):
        old, new = cuts[k - 1, start:stop], cuts[k, start:stop]
        for i in range(stop - start):
            if k == 0 or old[i] != new[i]:
                moves[n_moves, 0], moves[n_moves, 1], moves[n_moves, 2] = start + i, old[i], new[i]
                n_moves += 1
        ends[k] = n_moves
    return ends, moves


@functools.cache
def _small_terms() -> np.ndarray:
    n = np.arange(_TABULATED)
    return np.rint(n * np.log(np.maximum(n, 1)) * ENTROPY_UNIT).astype(np.int64)


@inline
def _term(n: int, small: np.ndarray) -> np.int64:
    return small[np.uint32(n)] if n < _TABULATED else np.int64(np.rint(n * np.log(n) * ENTROPY_UNIT))


@jit
def _apply_moves(
    ends: np.ndarray,
    moves: np.ndarray,
    sizes: np.ndarray,
    labels: np.ndarray,
    small: np.ndarray,
    table: np.ndarray,
    sums: np.ndarray,
) -> None:
    """Keep the table current, and take new terms only for the cells that a cut has changed."""
    width = np.uint64(table.shape[1])
    cells = table.reshape(-1)
    counted = np.zeros(len(cells), np.int32)
    changed = np.empty(2 * ends[0] + 1, np.uint64)
    total = np.int64(0)
    for k in range(len(ends)):
        n_changed = np.uint64(0)
        for j in range(ends[k - 1] if k else 0, ends[k]):
            atom = moves[j, 0]
            label = np.uint32(labels[atom])
            for side in range(1 if k else 2, 3):
                cell = moves[j, side] * width + label
                changed[n_changed] = cell
                n_changed += np.uint64(cells[cell] == counted[cell])
                cells[cell] += sizes[atom] if side == 2 else -sizes[atom]
        for cell in changed[:n_changed]:
            total += _term(cells[cell], small) - _term(counted[cell], small)
            counted[cell] = cells[cell]
        sums[k] = total
