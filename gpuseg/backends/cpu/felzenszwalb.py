"""The CPU twin of ``felzenszwalb.cu``.

Most joins happen between small regions and would happen at every scale. One pass over the pixels' edges makes
those joins, and *seals* a region when it first meets a refusal or a sealed region. Each scale then runs on the
sealed regions alone: a graph several times smaller, which stays in the cache.

Both passes take edges a chunk at a time, and first drop those inside one region without a branch, because
mispredicted branches would cost more than everything else. Loops that may miss the cache are kept apart from
those that compact, so that the misses overlap.
"""

import numpy as np

from gpuseg.backends.base import Backend
from gpuseg.backends.cpu.jit import inline, jit
from gpuseg.backends.cpu.sort import sort_edges

_U = np.uint32
_CHUNK = 256
_RECENT_BITS = 15


def partition(
    backend: Backend, images: np.ndarray, scales: np.ndarray, min_sizes: np.ndarray, diagonals: bool = True
) -> tuple[np.ndarray, np.ndarray]:
    height, width = images.shape[2:]
    labels = np.empty((*scales.shape, height, width), np.int32)
    counts = np.empty(scales.shape, np.int32)

    def run(g: int) -> None:
        costs = np.empty((height, width, 4 if diagonals else 2), np.float32)
        n_edges = _edge_costs(images[g], costs)
        edges = sort_edges(costs.view(_U).reshape(-1))[:n_edges]
        del costs
        smallest = np.float32(scales[g].min())
        nodes, order, sizes, lasts, ends, cost_bits = _contract(
            edges, images[g, 0].reshape(-1), width, 1 + diagonals, smallest
        )
        del edges
        for k, (scale, min_size) in enumerate(zip(scales[g], min_sizes[g], strict=True)):
            parent = _merge(ends, cost_bits.view(np.float32), sizes, lasts, np.float32(scale), int(min_size))
            counts[g, k] = _paint(parent, order, nodes, labels[g, k].reshape(-1))

    backend.map(run, range(len(images)))
    return labels, counts


@jit
def _edge_costs(image: np.ndarray, costs: np.ndarray) -> int:
    """Fill (H, W, n_directions) costs, with a positive NaN where there is no edge, and count the edges."""
    n_channels, height, width = image.shape
    n_directions = costs.shape[2]
    squares = np.empty((4, width), np.float32)
    n_edges = 0
    for y in range(height):
        squares[:] = 0 if y + 1 < height else np.nan
        squares[0] = 0
        squares[0, -1] = squares[2, -1] = squares[3, 0] = np.nan
        for c in range(n_channels):
            row, below = image[c, y], image[c, min(y + 1, height - 1)]
            _add_squares(row, row[1:], squares[0, :-1])
            _add_squares(row, below, squares[1])
            if n_directions == 4:
                _add_squares(row, below[1:], squares[2, :-1])
                _add_squares(row[1:], below, squares[3, 1:])
        flat = squares[:n_directions].reshape(-1)
        for i in range(len(flat)):
            n_edges += not np.isnan(flat[i])
            flat[i] = np.float32(0) if flat[i] < np.float32(1e-30) else abs(np.sqrt(flat[i]))
        for d in range(n_directions):
            given, out = squares[d], costs[y, :, d]
            for x in range(width):
                out[x] = given[x]
    return n_edges


@jit
def _add_squares(first: np.ndarray, second: np.ndarray, sums: np.ndarray) -> None:
    for x in range(len(sums)):
        step = first[x] - second[x]
        sums[x] += step * step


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


@jit
def _contract(edges: np.ndarray, plane: np.ndarray, width: int, direction_bits: int, scale: float) -> tuple:
    """Make the joins that every scale from ``scale`` up would make.

    Returns each pixel's node (the last one is no data), the nodes by first pixel, their sizes and latest costs,
    and the ends and cost bits of the edges between them. Sealed node i is ``n + i`` in ``parent``.
    """
    n = _U(len(plane))
    steps = np.array([1, width, width + 1, width - 1], _U)
    parent = np.empty(2 * n, _U)
    for p in range(n):
        parent[p] = p
    state = np.zeros((n, 2), np.int32)
    sizes, lasts = state[:, 0], state.view(np.float32)[:, 1]
    sizes[:] = 1
    node_sizes, node_lasts = np.empty(n, np.int32), np.empty(n, np.float32)
    ends, cost_bits = np.empty((len(edges) + 1, 2), _U), np.empty(len(edges) + 1, _U)
    firsts, seconds, bits = np.empty(_CHUNK, _U), np.empty(_CHUNK, _U), np.empty(_CHUNK, _U)
    costs, unsealed, is_new = bits.view(np.float32), np.empty(_CHUNK, _U), np.empty(_CHUNK, np.bool_)
    # Only the first edge between two nodes can matter. A small table that may forget drops most of the others.
    recent = np.zeros(1 << _RECENT_BITS, np.uint64)
    n_nodes, n_kept = 0, np.uint64(0)
    for start in range(0, len(edges), _CHUNK):
        n_live = n_unsealed = np.uint64(0)
        chunk = edges[start : start + _CHUNK]
        for i in range(len(chunk)):
            pixel = _U(_U(chunk[i]) >> _U(direction_bits))
            other = _U(pixel + steps[chunk[i] & np.uint64(2 * direction_bits - 1)])
            a, b = parent[parent[pixel]], parent[parent[other]]
            parent[pixel], parent[other] = a, b
            firsts[i], seconds[i] = a, b
        for i in range(len(chunk)):
            a, b = firsts[i], seconds[i]
            firsts[n_live], seconds[n_live], bits[n_live] = a, b, chunk[i] >> np.uint64(32)
            unsealed[n_unsealed] = n_live
            n_live += np.uint64(a != b)
            n_unsealed += np.uint64((a != b) & (min(a, b) < n))
        for i in unsealed[:n_unsealed]:
            a, b = _root(parent, firsts[i]), _root(parent, seconds[i])
            if a == b or (max(a, b) < n and _try_join(parent, sizes, lasts, a, b, costs[i], scale)):
                seconds[i] = firsts[i]
                continue
            for node in (min(a, b), max(a, b)):
                if node < n:
                    node_sizes[n_nodes], node_lasts[n_nodes] = sizes[node], lasts[node]
                    parent[node] = parent[n + n_nodes] = n + n_nodes
                    n_nodes += 1
            firsts[i], seconds[i] = parent[a], parent[b]
        for i in range(n_live):
            a, b = firsts[i], seconds[i]
            pair = np.uint64(min(a, b)) << np.uint64(32) | np.uint64(max(a, b))
            slot = pair * np.uint64(0x9E3779B97F4A7C15) >> np.uint64(64 - _RECENT_BITS)
            slot = slot if a != b else np.uint64(0)
            is_new[i] = (a != b) & (recent[slot] != pair)
            recent[slot] = pair
        for i in range(n_live):
            ends[n_kept, 0], ends[n_kept, 1], cost_bits[n_kept] = firsts[i] - n, seconds[i] - n, bits[i]
            n_kept += np.uint64(is_new[i])

    nodes, order, seen = np.empty(n, _U), np.empty(n + 1, _U), np.zeros(n, np.bool_)
    n_seen = np.uint64(0)
    for p in range(n):
        if np.isnan(plane[p]):
            nodes[p] = n
            continue
        root = _root(parent, parent[parent[parent[p]]])
        if root < n:  # A region with no edge left.
            node_sizes[n_nodes], node_lasts[n_nodes] = sizes[root], lasts[root]
            parent[root] = parent[n + n_nodes] = n + n_nodes
            root = parent[root]
            n_nodes += 1
        nodes[p] = order[n_seen] = node = _U(root - n)
        n_seen += np.uint64(not seen[node])
        seen[node] = True
    for p in range(n):
        nodes[p] = min(nodes[p], _U(n_nodes))
    return (
        nodes,
        order[:n_nodes],
        node_sizes[:n_nodes],
        node_lasts[:n_nodes],
        ends[:n_kept],
        cost_bits[:n_kept],
    )


@jit
def _merge(
    ends: np.ndarray, costs: np.ndarray, sizes: np.ndarray, lasts: np.ndarray, scale: float, min_size: int
) -> np.ndarray:
    """Both passes for one scale; returns the forest."""
    parent = np.arange(len(sizes)).astype(_U)
    sizes, lasts = sizes.copy(), lasts.copy()
    live, refused = np.empty((_CHUNK, 3), _U), np.empty((len(ends) + 1, 2), _U)
    n_refused = np.uint64(0)
    for start in range(0, len(ends), _CHUNK):
        for i in range(_between_regions(parent, ends[start : start + _CHUNK], live)):
            a, b = _root(parent, live[i, 0]), _root(parent, live[i, 1])
            if a != b and not _try_join(parent, sizes, lasts, a, b, costs[_U(start + live[i, 2])], scale):
                refused[n_refused, 0], refused[n_refused, 1] = a, b
                n_refused += np.uint64(min(sizes[a], sizes[b]) < min_size)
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
    n_live = np.uint64(0)
    for i in range(len(ends)):
        p, q = ends[i, 0], ends[i, 1]
        a, b = parent[parent[p]], parent[parent[q]]
        parent[p], parent[q] = a, b
        live[n_live, 0], live[n_live, 1], live[n_live, 2] = a, b, i
        n_live += np.uint64(a != b)
    return int(n_live)


@jit
def _paint(parent: np.ndarray, order: np.ndarray, nodes: np.ndarray, labels: np.ndarray) -> int:
    table = np.full(len(parent) + 1, -1, np.int32)
    n_regions = 0
    for node in order:
        root = _root(parent, parent[parent[parent[node]]])
        if table[root] < 0:
            table[root] = n_regions
            n_regions += 1
        table[node] = table[root]
    for p in range(len(nodes)):
        labels[p] = table[nodes[p]]
    return n_regions
