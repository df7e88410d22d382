"""The CPU twin of ``elimination.cu``."""

import numpy as np

from gpuseg.backends.base import Backend
from gpuseg.backends.jit import jit
from gpuseg.backends.primitives.elimination import Graph

_SLACK = 4
_SEEDS_PER_THREAD = 128
_TINY = np.float32(1e-18)  # Products of anything smaller would be denormal, which is slow.


def absorption(backend: Backend, graph: Graph, starts: np.ndarray, n_seeds: int) -> np.ndarray:
    probabilities = np.zeros((starts[-1], n_seeds), np.float32)

    def run(worker: Backend, g: int) -> None:
        first, stop = int(starts[g]), int(starts[g + 1])
        factor = _eliminate(graph.indptr[first : stop + 1], graph.columns, graph.weights, first, n_seeds)
        out = probabilities[first:stop]
        worker.map(lambda span: _substitute(*factor, *span, out), worker.spans(n_seeds, _SEEDS_PER_THREAD))

    backend.share(run, range(len(starts) - 1))
    return probabilities


@jit
def _eliminate(
    indptr: np.ndarray, given_columns: np.ndarray, given_weights: np.ndarray, first: int, n_seeds: int
) -> tuple:
    """The order of elimination, and each node's row at that moment, scaled to sum to 1.

    Rows live in a pool, and move to its end when they outgrow their room. Seed s is column ``n + s`` here.
    """
    n = len(indptr) - 1
    capacity = 3 * (indptr[-1] - indptr[0] + _SLACK * n)
    columns, weights = np.empty(capacity, np.uint32), np.empty(capacity)
    begins, lengths, rooms = np.empty(n, np.int64), np.empty(n, np.int64), np.empty(n, np.int64)
    used = 0
    for v in range(n):
        begins[v], lengths[v] = used, indptr[v + 1] - indptr[v]
        rooms[v] = lengths[v] + _SLACK
        for j in range(lengths[v]):
            column = given_columns[indptr[v] + j]
            columns[used + j] = column - first if column >= 0 else n + ~column
            weights[used + j] = given_weights[indptr[v] + j]
        used += rooms[v]

    order, waiting = np.empty(n, np.int64), np.arange(n)
    shares, seen_by = np.zeros(n + n_seeds), np.full(n + n_seeds, -1, np.int64)
    n_done, degree, visit = 0, 1, 0
    while n_done < n:
        n_before, n_waiting, n_low, last_sweep = n - n_done, 0, 0, visit
        for v in waiting[:n_before]:
            n_low += lengths[v] <= degree
            # Neighbours go in different sweeps, or rounding would add up along a path in the substitution.
            if lengths[v] > degree or seen_by[v] > last_sweep:
                waiting[n_waiting] = v
                n_waiting += 1
                continue
            order[n_done] = v
            n_done += 1
            row = range(np.uint64(begins[v]), np.uint64(begins[v] + lengths[v]))
            pivot, needed = 0.0, used
            for j in row:
                pivot += weights[j]
                needed += 2 * (lengths[columns[j]] + lengths[v]) if columns[j] < n else 0
            for j in row:
                shares[columns[j]] = weights[j] = weights[j] / pivot if pivot > 0 else 0.0
            if needed > len(columns):
                columns = np.concatenate((columns, np.empty(needed, np.uint32)))
                weights = np.concatenate((weights, np.empty(needed)))
            for j in row:
                u = columns[j]
                if u >= n:
                    continue
                if lengths[u] + lengths[v] - 1 > rooms[u]:
                    for i in range(lengths[u]):
                        columns[used + i], weights[used + i] = columns[begins[u] + i], weights[begins[u] + i]
                    begins[u], rooms[u] = used, 2 * (lengths[u] + lengths[v])
                    used += rooms[u]
                # Node u gives up its edge to v, and takes v's edges in proportion.
                place, end = np.uint64(begins[u]), np.uint64(begins[u] + lengths[u] - 1)
                while columns[place] != v:
                    place += np.uint64(1)
                through = weights[place]
                columns[place], weights[place] = columns[end], weights[end]
                visit += 1
                seen_by[u] = visit
                for i in range(np.uint64(begins[u]), end):
                    weights[i] += through * shares[columns[i]]
                    seen_by[columns[i]] = visit
                for i in row:
                    columns[end], weights[end] = columns[i], through * weights[i]
                    end += np.uint64(seen_by[columns[i]] != visit)
                lengths[u] = np.int64(end) - begins[u]
            for j in row:
                shares[columns[j]] = 0.0
        if 8 * n_low < n_before:
            degree += 1 + degree // 8
    return order, begins, lengths, columns, weights


@jit
def _substitute(
    order: np.ndarray,
    begins: np.ndarray,
    lengths: np.ndarray,
    columns: np.ndarray,
    shares: np.ndarray,
    start: int,
    stop: int,
    out: np.ndarray,
) -> None:
    """Fill the columns of seeds ``start`` to ``stop``."""
    n = len(out)
    for v in order[::-1]:
        row = out[v, start:stop]
        for j in range(begins[v], begins[v] + lengths[v]):
            share = np.float32(shares[j])
            if share < _TINY:
                continue
            if columns[j] < n:
                later = out[columns[j], start:stop]
                for s in range(len(row)):
                    row[s] += share * later[s]
            elif start <= columns[j] - n < stop:
                out[v, columns[j] - n] += share
        for s in range(len(row)):
            row[s] = row[s] if row[s] >= _TINY else np.float32(0)
