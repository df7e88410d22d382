"""Average linkage between neighbouring regions. The graph is small, so this runs on the host for either backend.

A join costs the share of members that separate a pixel of one side from a pixel of the other, plus
``SIZE_WEIGHT * log(size / neutral_size)``, with ``size = a b / (a + b)`` of the areas. With an embedding, the cost
also has the distance between the mean features of the two sides, and both measures just across their border.
"""

import numpy as np

from gpuseg.backends.jit import inline, jit

THRESHOLD = 0.55
"""The result is the cut at this cost."""
URGENT = -10.0
"""What is added to the cost of a join that has a side under the smallest size."""
SIZE_WEIGHT = 0.03
NO_FEATURES = np.zeros((0, 0))

# The weights with an embedding: of the members and the features, between whole regions and across their border.
# The size counts as far as the features differ.
_MEMBERS = 0.21
_FEATURES = 0.585
_MEMBERS_ACROSS = 0.16
_FEATURES_ACROSS = 0.083
_SIZE_BY_FEATURES = 0.05


@jit
def link_neighbours(
    borders: np.ndarray,
    apart: np.ndarray,
    n_members: int,
    products: np.ndarray,
    areas: np.ndarray,
    neutral_size: float,
    min_size: float,
) -> tuple[np.ndarray, np.ndarray]:
    """Join touching nodes until none are left; returns the joins as (lower, higher) nodes, and their costs.

    The (n, n) arrays have the length of each border above the diagonal, the members that part two nodes, and the
    dot products of their summed features, or ``NO_FEATURES``. All arrays are used up. A joined region is named by
    its lower node. Of equal costs, the one goes first whose border holds the lowest pair of nodes.
    """
    n_nodes = len(areas)
    edge_at = borders
    ends, lengths = _list_edges(edge_at)
    across = np.zeros(len(ends))  # With an embedding: the cost of a border's neighbours, times their length.
    if len(products):
        for e in range(len(ends)):
            a, b = ends[e]
            step = _MEMBERS_ACROSS * apart[a, b] / n_members + _FEATURES_ACROSS * _distance(products, a, b)
            across[e] = lengths[e] * step

    def price(e: int) -> float:
        a, b = ends[np.uint64(e), 0], ends[np.uint64(e), 1]
        log_size = np.log(areas[a] * areas[b] / (areas[a] + areas[b]) / neutral_size)
        cost = apart[a, b] / n_members + SIZE_WEIGHT * log_size
        if len(products):
            distance = _distance(products, a, b)
            cost = _MEMBERS * apart[a, b] / n_members + _FEATURES * distance + across[e] / lengths[e]
            cost += _SIZE_BY_FEATURES * distance * log_size
        return cost + URGENT * (min(areas[a], areas[b]) < min_size)

    prices = np.full(len(ends) + 1, np.inf)
    tree = np.full(2 * len(prices), len(ends))
    for e in range(len(ends)):
        _enter(tree, prices, e, price(e))

    joins = np.empty((n_nodes, 2), np.int32)
    costs = np.empty(n_nodes)
    left = np.arange(n_nodes).astype(np.uint32)
    n_joins = 0
    while prices[tree[1]] < np.inf:
        a, b = ends[tree[1], 0], ends[tree[1], 1]
        joins[n_joins, 0], joins[n_joins, 1] = a, b
        costs[n_joins] = prices[tree[1]]
        n_joins += 1
        _enter(tree, prices, tree[1], np.inf)
        others = _without(left[: n_nodes - n_joins + 1], b)
        _pool(a, b, others, areas, apart, products)
        edge_at[a, b] = edge_at[b, a] = -1
        for c in others:
            kept, given = edge_at[a, c], edge_at[b, c]
            if max(kept, given) < 0:
                continue
            if min(kept, given) >= 0:
                kept, given = min(kept, given), max(kept, given)
                lengths[kept] += lengths[given]
                across[kept] += across[given]
                _enter(tree, prices, given, np.inf)
            e = edge_at[a, c] = edge_at[c, a] = kept if kept >= 0 else given
            ends[e, 0], ends[e, 1] = min(a, c), max(a, c)
            _enter(tree, prices, e, price(e))
    return joins[:n_joins], costs[:n_joins]


@jit
def _list_edges(borders: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The ends and the length of each border. Its number takes its place in ``borders``, and -1 that of none."""
    n_nodes = len(borders)
    n_edges = 0
    for a in range(n_nodes):
        for b in range(n_nodes):
            n_edges += borders[a, b] > 0
    ends = np.empty((n_edges, 2), np.uint32)
    lengths = np.empty(n_edges)
    e = 0
    for a in range(n_nodes):
        later = borders[a, a + 1 :]
        for step in range(len(later)):
            if later[step]:
                ends[e, 0], ends[e, 1] = a, a + 1 + step
                lengths[e] = later[step]
                e += 1
    borders.reshape(-1)[:] = -1
    for e in range(n_edges):
        borders[ends[e, 0], ends[e, 1]] = borders[ends[e, 1], ends[e, 0]] = e
    return ends, lengths


@inline
def _distance(products: np.ndarray, a: int, b: int) -> float:
    """The square root of one minus the cosine."""
    cosine = products[a, b] / max(np.sqrt(products[a, a] * products[b, b]), 1e-30)
    return np.sqrt(max(1 - cosine, 0))


@inline
def _enter(tree: np.ndarray, prices: np.ndarray, e: int, price: float) -> None:
    """Set an edge's price in a tournament tree, whose root at 1 is the first of the cheapest edges."""
    prices[e] = price
    node = np.uint64(len(prices) + e)
    tree[node] = winner = np.int64(e)
    while node > 1:
        rival = tree[node ^ np.uint64(1)]
        rival_price = prices[np.uint64(rival)]
        beaten = (rival_price < price) | ((rival_price == price) & (rival < winner))
        winner = rival if beaten else winner
        price = rival_price if beaten else price
        node >>= np.uint64(1)
        if tree[node] == winner and winner != e:
            break
        tree[node] = winner


@inline
def _without(nodes: np.ndarray, gone: int) -> np.ndarray:
    """``nodes`` less one, in place and in any order."""
    place = 0
    while nodes[place] != gone:
        place += 1
    nodes[place] = nodes[-1]
    return nodes[:-1]


@inline
def _pool(
    a: int, b: int, others: np.ndarray, areas: np.ndarray, apart: np.ndarray, products: np.ndarray
) -> None:
    """Let node ``a`` stand for both, among the ``others`` that are left."""
    share = np.float32(areas[b] / (areas[a] + areas[b]))
    areas[a] += areas[b]
    own, given = apart[a], apart[b]
    for c in range(len(own)):
        own[c] += share * (given[c] - own[c])
    for c in others:
        apart[c, a] = own[c]
    if len(products):
        square = products[a, a] + 2 * products[a, b] + products[b, b]
        for c in others:
            products[a, c] = products[c, a] = products[a, c] + products[b, c]
        products[a, a] = square
