"""The CPU twin of ``felzenszwalb.cu``.

Most joins happen between small regions and would happen at every scale. A first pass makes those joins, and
*seals* a region when it first meets a refusal or a sealed region. Each scale then runs on the sealed regions, or
*nodes*, alone: a graph about a tenth the size.

An edge that leaves an unsealed region is the cheapest that does, so the first pass needs only the minimum spanning
forest. Sealing early is never wrong, so it takes a strip of rows at a time, with the rows around it sealed: strips
stay in the cache, and go to different threads. Between two nodes only the first edge can matter, since a region
that refuses one edge refuses all later ones.

Edges are taken a chunk at a time, and those that are plainly idle are first dropped without a branch, because
mispredicted branches would cost more than everything else.
"""

from itertools import pairwise, product
from typing import NamedTuple

import numpy as np

from gpuseg.backends.base import Backend
from gpuseg.backends.cpu.jit import inline, jit
from gpuseg.backends.cpu.pixel_edges import border_edges, edge_costs, spanning_edges
from gpuseg.backends.cpu.sort import sort_edges

_U, _L = np.uint32, np.uint64
_CHUNK = 128
_STRIP_PIXELS = (30_000, 400_000)  # The least that is worth a thread, and the most that suits the cache.
_STRIP_ROWS = 64  # With fewer, too many regions are sealed by the rows around a strip.
_LEAST_SCALE = 1e-30  # From here up ``scale / size`` is positive, so edges without cost join in any order.

Span = tuple[int, int]


class _Nodes(NamedTuple):
    """Sealed regions, numbered by first pixel, and the edges between them. A node of size 0 is no data."""

    sizes: np.ndarray
    lasts: np.ndarray
    costs: np.ndarray
    ends: np.ndarray


def partition(
    backend: Backend, images: np.ndarray, scales: np.ndarray, min_sizes: np.ndarray, diagonals: bool = True
) -> tuple[np.ndarray, np.ndarray]:
    n_images, _, height, width = images.shape
    scales = scales.astype(np.float32)
    spans = _strips(height, width, backend.threads // n_images)
    nodes = np.empty((n_images, height, width), _U)
    labels, counts = np.empty((*scales.shape, height, width), np.int32), np.empty(scales.shape, np.int32)
    strips: list[dict[Span, _Nodes]] = [{} for _ in images]

    def contract(task: tuple[int, Span]) -> None:
        g, span = task
        strips[g][span] = _contract(images[g], *span, diagonals, scales[g].min(), nodes[g])

    def merge(task: tuple[int, ...]) -> None:
        graph = graphs[task[0]]
        parent = _merge(*graph, scales[task], int(min_sizes[task]))
        counts[task] = _paint(parent, graph.sizes, nodes[task[0]].reshape(-1), labels[task].reshape(-1))

    backend.map(contract, product(range(n_images), spans))
    graphs = backend.map(lambda g: _link(strips[g], nodes[g]), range(n_images))
    backend.map(merge, np.ndindex(scales.shape))
    return labels, counts


def _strips(height: int, width: int, threads: int) -> list[Span]:
    most, fewest = (height * width // pixels for pixels in _STRIP_PIXELS)
    n_strips = max(1, min(max(fewest, threads), most, height // _STRIP_ROWS))
    return list(pairwise(height * i // n_strips for i in range(n_strips + 1)))


def _contract(
    image: np.ndarray, start: int, stop: int, diagonals: bool, scale: np.float32, nodes: np.ndarray
) -> _Nodes:
    """Make the joins in a strip that every scale from ``scale`` up would make, and fill its rows of ``nodes``.

    The pixels of the row below stand in the edges' ends as further nodes.
    """
    _, height, width = image.shape
    top, bottom = max(start - 1, 0), min(stop + 1, height)
    own = (start - top) * width, (stop - top) * width
    costs = edge_costs(image, top, bottom, diagonals)
    edges = sort_edges(*spanning_edges(costs, width))
    found, sizes, lasts = _find_nodes(edges, image[0, top:bottom].reshape(-1), width, *own, scale)
    nodes[start:stop] = found[slice(*own)].reshape(-1, width)
    return _Nodes(sizes, lasts, *border_edges(costs, found, width, *own))


def _link(strips: dict[Span, _Nodes], nodes: np.ndarray) -> _Nodes:
    """The strips as one graph with sorted edges. They are used up, and ``nodes`` is renumbered."""
    first = 0
    for (start, stop), strip in sorted(strips.items()):
        nodes[start:stop] += first
        _renumber(strip.ends.reshape(-1), first, len(strip.sizes), nodes[stop : stop + 1].reshape(-1))
        first += len(strip.sizes)
    sizes, lasts, costs, ends = map(np.concatenate, zip(*map(strips.pop, sorted(strips)), strict=True))
    edges = sort_edges(costs, np.arange(len(costs), dtype=_U))
    _look_up_ends(edges, ends.reshape(-1).view(_L), costs)
    return _Nodes(sizes, lasts, costs.view(np.float32), edges.view(_U).reshape(-1, 2))


@jit
def _renumber(ends: np.ndarray, first: int, n_nodes: int, row_below: np.ndarray) -> None:
    for i in range(len(ends)):
        ends[i] = first + (ends[i] if ends[i] < n_nodes else n_nodes + row_below[ends[i] - n_nodes])


@jit
def _look_up_ends(edges: np.ndarray, pairs: np.ndarray, costs: np.ndarray) -> None:
    """Move the cost of each sorted edge to ``costs``, and put its pair of ends in its place."""
    for i in range(len(edges)):
        costs[i], edges[i] = edges[i] >> _L(32), pairs[_U(edges[i])]


@inline
def _root(parent: np.ndarray, node: np.uint32) -> np.uint32:
    up = parent[node]
    while up != node:
        above = parent[up]
        parent[node] = above
        node, up = up, above
    return node


@inline
def _try_join(
    parent: np.ndarray,
    sizes: np.ndarray,
    lasts: np.ndarray,
    a: np.uint32,
    b: np.uint32,
    cost: float,
    scale: float,
) -> bool:
    size_a, size_b = sizes[a], sizes[b]
    joins = cost < min(lasts[a] + scale / np.float32(size_a), lasts[b] + scale / np.float32(size_b))
    if joins:
        root = a if size_a >= size_b else b
        parent[a] = parent[b] = root
        sizes[root] = size_a + size_b
        lasts[root] = cost
    return joins


@inline
def _sealed(size: int) -> int:
    """A sealed region holds ``~size``. That is negative, so it refuses every later edge."""
    return min(size, ~size)


@jit
def _find_nodes(
    edges: np.ndarray, plane: np.ndarray, width: int, start: int, stop: int, scale: float
) -> tuple:
    """The node of each pixel from ``start`` on, and the sizes and latest costs of those up to ``stop``."""
    n = len(plane)
    parent, state = np.empty(n + 1, _U), np.zeros((n + 1, 2), np.int32)
    sizes, lasts = state[:, 0], state.view(np.float32)[:, 1]
    for p in range(n):
        parent[p], sizes[p] = n if np.isnan(plane[p]) else p, start <= p < stop
    parent[n] = n
    # Sealing the rows around first would seal a flat area pixel by pixel.
    n_free = np.searchsorted(edges, _L(1) << _L(32)) if scale >= _LEAST_SCALE else 0
    _join_or_seal(edges[:n_free], width, scale, parent, state)
    for around in (range(start), range(stop, n)):
        for p in around:
            root = _root(parent, _U(p))
            sizes[root] = _sealed(sizes[root])
    _join_or_seal(edges[n_free:], width, scale, parent, state)

    nodes, roots, n_nodes = np.zeros(n, _U), np.empty(n, _U), _U(0)
    for p in range(_L(start), _L(stop)):
        nodes[p] = parent[p] = _root(parent, parent[parent[parent[p]]])
    numbers = parent
    numbers[:] = n
    for p in range(_L(start), _L(stop)):
        roots[n_nodes] = root = nodes[p]
        nodes[p] = numbers[root] = node = min(numbers[root], n_nodes)
        n_nodes = _U(n_nodes + (node == n_nodes))
    for p in range(stop, n):
        nodes[p] = n_nodes + p - stop
    node_sizes, node_lasts = np.empty(n_nodes, np.int32), np.empty(n_nodes, np.float32)
    for i in range(n_nodes):
        node_sizes[i], node_lasts[i] = ~_sealed(sizes[roots[i]]), lasts[roots[i]]
    return nodes, node_sizes, node_lasts


@jit
def _join_or_seal(edges: np.ndarray, width: int, scale: float, parent: np.ndarray, state: np.ndarray) -> None:
    sizes, lasts = state[:, 0], state.view(np.float32)[:, 1]
    steps = np.array([1, width, width + 1, width - 1], _U)
    live = np.empty((_CHUNK, 3), _U)
    costs = live.view(np.float32)[:, 2]
    for start in range(0, len(edges), _CHUNK):
        n_live = _L(0)
        for edge in edges[start : start + _CHUNK]:
            p = _U(_U(edge) >> 2)
            q = _U(p + steps[edge & _L(3)])
            a, b = parent[parent[parent[p]]], parent[parent[parent[q]]]
            live[n_live, 0], live[n_live, 1], live[n_live, 2] = a, b, edge >> _L(32)
            n_live += _L((a != b) & (sizes[a] & sizes[b] >= 0))
        for i in range(n_live):
            a, b = _root(parent, live[i, 0]), _root(parent, live[i, 1])
            if a != b and not _try_join(parent, sizes, lasts, a, b, costs[i], scale):
                sizes[a], sizes[b] = _sealed(sizes[a]), _sealed(sizes[b])


@jit
def _merge(
    sizes: np.ndarray, lasts: np.ndarray, costs: np.ndarray, ends: np.ndarray, scale: float, min_size: int
) -> np.ndarray:
    """Both passes for one scale; returns the forest."""
    parent = np.arange(len(sizes), dtype=_U)
    sizes, lasts = sizes.copy(), lasts.copy()
    live, refused = np.empty((_CHUNK, 3), _U), np.empty((len(ends) + 1, 2), _U)
    n_refused = _L(0)
    for start in range(0, len(ends), _CHUNK):
        for i in range(_between_regions(parent, ends[start : start + _CHUNK], live)):
            a, b = _root(parent, live[i, 0]), _root(parent, live[i, 1])
            if a != b and not _try_join(parent, sizes, lasts, a, b, costs[_U(start + live[i, 2])], scale):
                refused[n_refused, 0], refused[n_refused, 1] = a, b
                n_refused += _L(min(sizes[a], sizes[b]) < min_size)
    refused = refused[:n_refused]
    for start in range(0, len(refused), _CHUNK):
        for i in range(_between_regions(parent, refused[start : start + _CHUNK], live)):
            a, b = _root(parent, live[i, 0]), _root(parent, live[i, 1])
            if a != b and min(sizes[a], sizes[b]) < min_size:
                root = a if sizes[a] >= sizes[b] else b
                parent[a] = parent[b] = root
                sizes[root] = sizes[a] + sizes[b]
    return parent


@jit
def _between_regions(parent: np.ndarray, ends: np.ndarray, live: np.ndarray) -> int:
    """Keep the edges whose ends differ two steps up the forest, as (end, end, position)."""
    n_live = _L(0)
    for i in range(len(ends)):
        p, q = ends[i, 0], ends[i, 1]
        a, b = parent[parent[p]], parent[parent[q]]
        parent[p], parent[q] = a, b
        live[n_live, 0], live[n_live, 1], live[n_live, 2] = a, b, i
        n_live += _L(a != b)
    return int(n_live)


@jit
def _paint(parent: np.ndarray, sizes: np.ndarray, nodes: np.ndarray, labels: np.ndarray) -> int:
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
