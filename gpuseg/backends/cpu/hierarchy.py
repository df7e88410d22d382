"""Average linkage between neighbouring regions. The graph is small, so this runs on the host for either backend."""

import numpy as np

from gpuseg.backends.jit import jit

URGENT = -10.0


def link_pieces(
    indptr: np.ndarray,
    columns: np.ndarray,
    lengths: np.ndarray,
    first: int,
    sizes: np.ndarray,
    signatures: np.ndarray,
    seeds: np.ndarray,
    n_kept: int,
    *weighting: float,
) -> tuple[np.ndarray, int, np.ndarray, np.ndarray]:
    """Build the dendrogram of one image's connected pieces, which are numbered by first pixel.

    ``indptr`` has the pieces' rows, whose ``columns`` count from ``first``. ``seeds`` has each piece's column in
    the (N, n_seeds) ``signatures``, and ``weighting`` goes to :func:`_link_neighbours`. Returns each piece's leaf,
    from 1 by first pixel, the number of leaves, and the joins of leaves with the highest cost so far.
    """
    homes = _absorb_fragments(indptr, columns, lengths, first, np.argsort(-sizes, kind="stable"), n_kept)
    leaves, n_leaves, linked, touch, areas = _contract(indptr, columns, first, homes, sizes, n_kept)
    joins, costs = _link_neighbours(
        np.flatnonzero(touch), signatures.take(seeds[linked], axis=1), areas, *weighting
    )
    return leaves, n_leaves, leaves[linked][joins], np.maximum.accumulate(costs)


@jit
def cut_joins(joins: np.ndarray, n_leaves: int) -> np.ndarray:
    """Each leaf's int32 label after ``joins``, from 0 by lowest leaf."""
    parents, labels = np.arange(n_leaves), np.empty(n_leaves, np.int32)
    for i in range(len(joins)):
        parents[joins[i, 1]] = joins[i, 0]
    n_labels = 0
    for leaf in range(n_leaves):
        labels[leaf] = n_labels if parents[leaf] == leaf else labels[parents[leaf]]
        n_labels += parents[leaf] == leaf
    return labels


@jit
def join_heights(joins: np.ndarray, heights: np.ndarray, n_leaves: int, pairs: np.ndarray) -> np.ndarray:
    """The height of the join that unites each of the (2, n) ``pairs`` of leaves; 0 where none does."""
    parents, times = np.arange(n_leaves), np.full(n_leaves, len(joins))
    for i in range(len(joins)):
        parents[joins[i, 1]], times[joins[i, 1]] = joins[i, 0], i
    found = np.zeros(pairs.shape[1], np.float32)
    for i in range(len(found)):
        a, b = pairs[0, i], pairs[1, i]
        while a != b and min(times[a], times[b]) < len(joins):
            a, b = (a, b) if times[a] < times[b] else (b, a)
            a, found[i] = parents[a], heights[times[a]]
        found[i] *= a == b
    return found


@jit
def _absorb_fragments(
    indptr: np.ndarray, columns: np.ndarray, lengths: np.ndarray, first: int, by_size: np.ndarray, n_kept: int
) -> np.ndarray:
    """For each piece, the piece that it becomes part of.

    The ``n_kept`` largest stay, and so does the largest of an island that has none of them. The others go, in
    rounds from those outwards, to the settled neighbour with the longest border.
    """
    homes, rounds = np.full(len(by_size), -1), np.full(len(by_size), -1)
    queue = np.empty(len(by_size), np.int64)
    n_queued = n_done = 0
    for rank in range(len(by_size)):
        if rounds[by_size[rank]] < 0:
            rounds[by_size[rank]], queue[n_queued] = 0, by_size[rank]
            n_queued += 1
        while rank + 1 >= min(n_kept, len(homes)) and n_done < n_queued:
            piece = queue[n_done]
            n_done += 1
            longest, homes[piece] = 0, piece
            for j in range(indptr[piece], indptr[piece + 1]):
                other = columns[j] - first
                if rounds[other] < 0:
                    rounds[other], queue[n_queued] = rounds[piece] + 1, other
                    n_queued += 1
                elif rounds[other] < rounds[piece] and (lengths[j], homes[other]) > (longest, homes[piece]):
                    longest, homes[piece] = lengths[j], homes[other]
    return homes


@jit
def _contract(
    indptr: np.ndarray, columns: np.ndarray, first: int, homes: np.ndarray, sizes: np.ndarray, n_kept: int
) -> tuple:
    """Each piece's leaf and the number of leaves; then, of those with a neighbour: homes, which pairs touch, areas."""
    n_pieces = len(homes)
    leaves, areas, touches = np.zeros(n_pieces, np.int32), np.zeros(n_pieces), np.zeros(n_pieces, np.bool_)
    for piece in range(n_pieces):
        areas[homes[piece]] += sizes[piece]
        for j in range(indptr[piece], indptr[piece + 1]):
            touches[homes[piece]] |= homes[columns[j] - first] != homes[piece]
    linked, nodes = np.empty(n_kept, np.int64), np.zeros(n_pieces, np.int64)
    n_leaves = n_nodes = 0
    for piece in range(n_pieces):
        home = homes[piece]
        if leaves[home] == 0:
            n_leaves += 1
            leaves[home] = n_leaves
            if touches[home]:
                linked[n_nodes], nodes[home] = home, n_nodes
                n_nodes += 1
        leaves[piece] = leaves[home]
    pairs = np.zeros(n_nodes * n_nodes, np.bool_)
    for piece in range(n_pieces):
        for j in range(indptr[piece], indptr[piece + 1]):
            a, b = nodes[homes[piece]], nodes[homes[columns[j] - first]]
            if a < b:
                pairs[a * n_nodes + b] = True
    return leaves, n_leaves, linked[:n_nodes], pairs, areas[linked[:n_nodes]]


@jit
def _link_neighbours(
    pairs: np.ndarray,
    signatures: np.ndarray,
    areas: np.ndarray,
    size_weight: float,
    unit: float,
    min_size: float,
) -> tuple[np.ndarray, np.ndarray]:
    """Join touching nodes until none are left; returns the joins as (kept, absorbed), and their costs.

    ``pairs`` holds ``a * n_nodes + b`` and ``signatures`` is (N, n_nodes). A join costs the share of members
    that separate a pixel of one side from a pixel of the other, plus ``size_weight * log(size / unit)`` with
    ``size = a b / (a + b)`` of the areas. Joins with a side under ``min_size`` come first: ``URGENT`` is added.
    """
    n_members, n_nodes = signatures.shape
    apart = np.zeros((n_nodes, n_nodes), np.float32)
    for a in range(n_nodes):
        row = apart[a]
        for member in range(n_members):
            labels, own = signatures[member], signatures[member, a]
            for b in range(n_nodes):
                row[b] += np.float32(labels[b] != own)
    lows, highs = pairs // n_nodes, pairs % n_nodes
    prices, seen = np.empty(len(pairs)), np.full(n_nodes, -1)
    joins, costs = np.empty((n_nodes, 2), np.int32), np.empty(n_nodes)
    n_joins, n_pairs, a, b = 0, len(pairs), -1, -1
    while True:
        n_left, best = 0, 0
        for e in range(n_pairs):
            low, high, price = lows[e], highs[e], prices[e]
            if n_joins == 0 or low in (a, b) or high in (a, b):
                if n_joins:
                    other = high if low in (a, b) else low
                    if other == b or seen[other] == b:
                        continue
                    seen[other], low, high = b, min(a, other), max(a, other)
                size = areas[low] * areas[high] / (areas[low] + areas[high])
                price = apart[low, high] / n_members + size_weight * np.log(size / unit)
                price += URGENT * (min(areas[low], areas[high]) < min_size)
            lows[n_left], highs[n_left], prices[n_left] = low, high, price
            best = n_left if price < prices[best] else best
            n_left += 1
        n_pairs = n_left
        if n_pairs == 0:
            return joins[:n_joins], costs[:n_joins]
        a, b = lows[best], highs[best]
        joins[n_joins, 0], joins[n_joins, 1], costs[n_joins] = a, b, prices[best]
        n_joins += 1
        share = np.float32(areas[b] / (areas[a] + areas[b]))
        areas[a] += areas[b]
        for c in range(n_nodes):
            apart[a, c] = apart[c, a] = apart[a, c] + share * (apart[b, c] - apart[a, c])
