"""The forests of regions that ``felzenszwalb.py`` grows.

Edges are taken a chunk at a time, and those that are plainly idle are first dropped without a branch, because
mispredicted branches would cost more than everything else.
"""

import numpy as np

from gpuseg.backends.jit import inline, jit

_REGION = np.dtype([("size", np.int32), ("last", np.float32)], align=True)
"""While it is sealed, a region holds ``~size``. That is negative, so it refuses every edge."""
CLOSED = -np.inf
"""The ``last`` of a region that refuses every edge at every scale."""

_U, _L = np.uint32, np.uint64
_CHUNK = 128
_ANY_SIZE = 2**31


@inline
def _root(parent: np.ndarray, node: np.uint32) -> np.uint32:
    up = parent[node]
    while up != node:
        above = parent[up]
        parent[node] = above
        node, up = up, above
    return node


@inline
def _unite(parent: np.ndarray, regions: np.ndarray, a: np.uint32, b: np.uint32, cost: float) -> None:
    size_a, size_b = regions[a].size, regions[b].size
    parent[a] = parent[b] = root = a if size_a >= size_b else b
    regions[root].size, regions[root].last = size_a + size_b, cost


@inline
def _limit(region: np.record, scale: float) -> float:
    """The cost from which a region refuses edges."""
    return region.last + scale / np.float32(region.size)


@jit
def contract(
    edges: np.ndarray,
    n_free: int,
    steps: np.ndarray,
    smallest: float,
    largest: float,
    plane: np.ndarray,
    start: int,
    stop: int,
) -> tuple:
    """Make the joins between pixels ``start`` to ``stop`` that all scales from ``smallest`` to ``largest`` would.

    The first ``n_free`` of the sorted edges have no cost. They go before the pixels around are sealed, which would
    else seal a flat area pixel by pixel. Returns what :func:`_number_nodes` does.
    """
    parent, regions = _single_pixels(plane, start, stop)
    for part in range(2):
        if part:
            _seal_around(start, stop, parent, regions)
        _join_or_seal(edges[n_free:] if part else edges[:n_free], steps, smallest, largest, parent, regions)
    return _number_nodes(start, stop, parent, regions)


@inline
def _single_pixels(plane: np.ndarray, start: int, stop: int) -> tuple[np.ndarray, np.ndarray]:
    """The parents and regions of a new forest. Pixels from ``start`` to ``stop`` count; no data has the last root."""
    n = len(plane)
    parent, regions = np.empty(n + 1, _U), np.zeros(n + 1, _REGION)
    for p in range(n):
        parent[p], regions[p].size = n if np.isnan(plane[p]) else p, start <= p < stop
    parent[n] = n
    return parent, regions


@inline
def _seal_around(start: int, stop: int, parent: np.ndarray, regions: np.ndarray) -> None:
    """Seal the regions of the pixels before ``start`` and from ``stop``."""
    for around in (range(start), range(stop, len(parent))):
        for p in around:
            region = regions[_root(parent, _U(p))]
            region.size = min(region.size, ~region.size)


@inline
def _join_or_seal(
    edges: np.ndarray,
    steps: np.ndarray,
    smallest: float,
    largest: float,
    parent: np.ndarray,
    regions: np.ndarray,
) -> None:
    """Take sorted edges between pixels, for all scales from ``smallest`` to ``largest``."""
    live = np.empty((_CHUNK, 3), _U)
    for start in range(0, len(edges), _CHUNK):
        n_live = _L(0)
        for edge in edges[start : start + _CHUNK]:
            p = _U(_U(edge) >> 4)
            q = _U(p + steps[edge & _L(15)])
            a, b = parent[parent[parent[p]]], parent[parent[parent[q]]]
            live[n_live, 0], live[n_live, 1], live[n_live, 2] = a, b, edge >> _L(32)
            n_live += _L((a != b) & (regions[a].size & regions[b].size >= 0))
        for i in range(n_live):
            a, b, cost = _root(parent, live[i, 0]), _root(parent, live[i, 1]), _U(live[i, 2]).view(np.float32)
            if a == b:
                continue
            if cost < min(_limit(regions[a], smallest), _limit(regions[b], smallest)):
                _unite(parent, regions, a, b, cost)
                continue
            for root in (a, b):
                region = regions[root]
                closes = (region.size >= 0) & (cost >= _limit(region, largest))
                region.size, region.last = min(region.size, ~region.size), CLOSED if closes else region.last


@inline
def _number_nodes(start: int, stop: int, parent: np.ndarray, regions: np.ndarray) -> tuple:
    """Each pixel's node, and the sizes and latest costs of those from ``start`` to ``stop``. The forest is used up.

    Each later pixel is a further node.
    """
    n = len(parent) - 1
    nodes, roots, n_nodes = np.zeros(n, _U), np.empty(n, _U), _U(0)
    for p in range(_L(start), _L(stop)):
        nodes[p] = parent[p] = _root(parent, parent[parent[parent[p]]])
    numbers = parent
    numbers.fill(n)
    for p in range(_L(start), _L(stop)):
        roots[n_nodes] = root = nodes[p]
        nodes[p] = numbers[root] = node = min(numbers[root], n_nodes)
        n_nodes = _U(n_nodes + (node == n_nodes))
    for p in range(stop, n):
        nodes[p] = n_nodes + p - stop
    sizes, lasts = np.empty(n_nodes, np.int32), np.empty(n_nodes, np.float32)
    for i in range(n_nodes):
        region = regions[roots[i]]
        sizes[i], lasts[i] = max(region.size, ~region.size), region.last
    return nodes, sizes, lasts


@jit
def label_pixels(
    sizes: np.ndarray,
    lasts: np.ndarray,
    costs: np.ndarray,
    ends: np.ndarray,
    nodes: np.ndarray,
    scales: np.ndarray,
    min_sizes: np.ndarray,
    labels: np.ndarray,
    counts: np.ndarray,
) -> None:
    """Fill a row of ``labels``, and one of ``counts``, for each scale, from the sorted edges between nodes."""
    parent, regions, refused = (
        np.empty(len(sizes), _U),
        np.empty(len(sizes), _REGION),
        np.empty(ends.shape, _U),
    )
    for k in range(len(scales)):
        for node in range(len(sizes)):
            parent[node], regions[node].size, regions[node].last = node, sizes[node], lasts[node]
        _merge(costs, ends, scales[k], min_sizes[k], parent, regions, refused)
        counts[k] = _paint(parent, sizes, nodes, labels[k])


@inline
def _merge(
    costs: np.ndarray,
    ends: np.ndarray,
    scale: float,
    min_size: int,
    parent: np.ndarray,
    regions: np.ndarray,
    refused: np.ndarray,
) -> None:
    """Both passes, for one scale."""
    live, n_refused = np.empty((_CHUNK, 3), _U), _L(0)
    for start in range(0, len(ends), _CHUNK):
        for i in range(_between_regions(parent, regions, ends[start : start + _CHUNK], _ANY_SIZE, live)):
            a, b, cost = _root(parent, live[i, 0]), _root(parent, live[i, 1]), costs[_U(start + live[i, 2])]
            if a == b:
                continue
            if cost < min(_limit(regions[a], scale), _limit(regions[b], scale)):
                _unite(parent, regions, a, b, cost)
            else:
                refused[n_refused, 0], refused[n_refused, 1] = a, b
                n_refused += _L(min(regions[a].size, regions[b].size) < min_size)
    waiting = refused[:n_refused]
    for start in range(0, len(waiting), _CHUNK):
        for i in range(_between_regions(parent, regions, waiting[start : start + _CHUNK], min_size, live)):
            a, b = _root(parent, live[i, 0]), _root(parent, live[i, 1])
            if (a != b) & (min(regions[a].size, regions[b].size) < min_size):
                _unite(parent, regions, a, b, 0)


@inline
def _between_regions(
    parent: np.ndarray, regions: np.ndarray, ends: np.ndarray, below: int, live: np.ndarray
) -> int:
    """Keep as (end, end, position) the edges whose ends differ two steps up, one with a size ``below``."""
    n_live = _L(0)
    for i in range(len(ends)):
        p, q = ends[i, 0], ends[i, 1]
        a, b = parent[parent[p]], parent[parent[q]]
        parent[p], parent[q] = a, b
        live[n_live, 0], live[n_live, 1], live[n_live, 2] = a, b, i
        n_live += _L((a != b) & (min(regions[a].size, regions[b].size) < below))
    return int(n_live)


@inline
def _paint(parent: np.ndarray, sizes: np.ndarray, nodes: np.ndarray, labels: np.ndarray) -> int:
    """Label each pixel by the root of its node, and count the labels."""
    table = np.full(len(parent), -1, np.int32)
    n_regions = 0
    for node in range(len(parent)):
        root = _root(parent, parent[parent[parent[node]]])
        if table[root] < 0 and sizes[node]:
            table[root] = n_regions
            n_regions += 1
        table[node] = table[root]
    for p in range(len(nodes)):
        labels[p] = table[nodes[p]]
    return n_regions
