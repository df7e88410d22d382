"""The few edges between pixels that Felzenszwalb's algorithm needs.

Edge ``4 p + d`` leaves pixel p in direction d: right, down, down-right or down-left. Costs are the bits of float32,
which order as the costs do. A set of edges is a byte for each pixel, with bit d for direction d.
"""

import numpy as np

from gpuseg.backends.cpu import simd
from gpuseg.backends.jit import inline, jit

_B, _U, _L = np.uint8, np.uint32, np.uint64
_INFINITY = np.float32(np.inf).view(_U)  # Above it lies NaN: no edge.
# For each byte of a set, its directions and then the others.
_DIRECTIONS = np.array([sorted(range(4), key=lambda d: ~bits >> d & 1) for bits in range(16)], _U)
_N_DIRECTIONS = np.array([bits.bit_count() for bits in range(16)], _L)


@jit
def edge_costs(image: np.ndarray, start: int, stop: int, diagonals: bool) -> np.ndarray:
    """The (4, n_pixels) costs within rows ``start`` to ``stop`` of a (C, H, W) image."""
    n_channels, _, width = image.shape
    costs = np.empty((4, stop - start, width), np.float32)
    for y in range(start, stop):
        n_directions = 1 if y + 1 == stop else 4 if diagonals else 2
        for d in range(4):
            row = costs[d, y - start]
            for x in range(width):
                row[x] = 0 if d < n_directions else np.nan
            if d >= n_directions:
                continue
            left, right = int(d == 3), int(d % 2 == 0)
            for c in range(n_channels):
                _add_squares(image[c, y, left:], image[c, y + (d > 0), right:], row[left : width - right])
            for x in range(width):
                row[x] = np.float32(0) if row[x] < np.float32(1e-30) else abs(np.sqrt(row[x]))
            if d != 1:
                row[-right] = np.nan
    return costs.reshape(4, -1).view(_U)


@jit
def _add_squares(first: np.ndarray, second: np.ndarray, sums: np.ndarray) -> None:
    for x in range(len(sums)):
        step = first[x] - second[x]
        sums[x] += step * step


@inline
def _bypassed(pr: bool, qr: bool, ps: bool, qs: bool, rs: bool, bit: int) -> np.uint8:
    """``bit`` if those of the edges between four pixels that are true lead from p to q."""
    return _B(bit) if pr & (qr | rs & qs) | ps & (qs | rs & qr) else _B(0)


@jit
def spanning_edges(costs: np.ndarray, width: int) -> np.ndarray:
    """The set of all edges but the last of each cycle within 2x2 pixels. It holds the minimum spanning forest."""
    n_pixels = costs.shape[1]
    right, down, down_right, down_left = costs[0], costs[1], costs[2], costs[3]
    next_down, next_down_left, lower_right = down[1:], down_left[1:], right[width:]
    padded = np.zeros(width + n_pixels, _B)
    blocks, blocks_left, blocks_above = padded[width:], padded[width - 1 :], padded
    for p in range(n_pixels - width):
        # A block is a b over c d. Its edges stand by rising number, which breaks ties. Edges that
        # leave b or c get the upper four bits.
        ab, ac, ad = right[p], down[p], down_right[p]
        bd, bc, cd = next_down[p], next_down_left[p], lower_right[p]
        blocks[p] = (
            _bypassed(ac < ab, bc < ab, ad < ab, bd < ab, cd < ab, 0x01)
            | _bypassed(ab <= ac, bc < ac, ad < ac, cd < ac, bd < ac, 0x02)
            | _bypassed(ab <= ad, bd < ad, ac <= ad, cd < ad, bc < ad, 0x04)
            | _bypassed(ab <= bd, ad <= bd, bc < bd, cd < bd, ac <= bd, 0x20)
            | _bypassed(ab <= bc, ac <= bc, bd <= bc, cd < bc, ad <= bc, 0x80)
            | _bypassed(ac <= cd, ad <= cd, bc <= cd, bd <= cd, ab <= cd, 0x10)
        )
    chosen = _all_edges(costs)
    for p in range(n_pixels):
        chosen[p] &= ~_B(blocks[p] | _B(blocks_left[p] & 0xA0 | blocks_above[p] & 0x10) >> 4)
    return chosen


def border_edges(
    costs: np.ndarray, spanning: np.ndarray, nodes: np.ndarray, is_closed: np.ndarray, width: int, own: slice
) -> tuple[np.ndarray, np.ndarray]:
    """The costs and (n, 2) ends of the edges that lead from ``own`` pixels to another node, by number.

    A closed node keeps only its ``spanning`` edges. Between the same two nodes, few are left but the first.
    """
    chosen = _between_nodes(costs, spanning, nodes, is_closed, width)
    chosen[: own.start] = chosen[own.stop :] = 0
    listed, numbers = list_edges(costs, chosen)
    pairs = _pairs_of_ends(numbers, nodes, width)
    n_kept = _keep_cheapest(listed, pairs, min(width.bit_length() + 2, 16))
    return listed[:n_kept].copy(), pairs[:n_kept].copy().view(_U).reshape(-1, 2)


@jit
def _between_nodes(
    costs: np.ndarray, spanning: np.ndarray, nodes: np.ndarray, is_closed: np.ndarray, width: int
) -> np.ndarray:
    chosen, allowed = _all_edges(costs), np.empty(len(nodes), _B)
    for p in range(len(nodes)):
        allowed[p] = 0 if is_closed[nodes[p]] else 15
    for d, step in enumerate((1, width, width + 1, width - 1)):
        others, others_allowed, without = nodes[step:], allowed[step:], _B(15 - (1 << d))
        for p in range(len(others)):
            needed = _B(spanning[p] | allowed[p] & others_allowed[p])
            chosen[p] &= without | (_B(0) if nodes[p] == others[p] else needed)
    return chosen


@jit
def _pairs_of_ends(numbers: np.ndarray, nodes: np.ndarray, width: int) -> np.ndarray:
    steps = np.array([1, width, width + 1, width - 1], _U)
    pairs = np.empty(len(numbers), _L)
    for i in range(len(numbers)):
        p = _U(numbers[i] >> 2)
        a, b = nodes[p], nodes[_U(p + steps[numbers[i] & 3])]
        pairs[i] = _L(min(a, b)) << _L(32) | _L(max(a, b))
    return pairs


@jit
def _keep_cheapest(costs: np.ndarray, pairs: np.ndarray, slot_bits: int) -> int:
    """Move each pair's cheapest edge to the front, and others wherever a hash table forgets a pair; count them."""
    n = len(pairs)
    # A slot holds a pair and ``cost << 32 | index`` of its cheapest edge, which is kept once it leaves the table.
    holders, cheapest = np.zeros(1 << slot_bits, _L), np.full(1 << slot_bits, n, _L)
    is_kept = np.zeros(n + 1, _B)
    for i in range(n):
        slot = pairs[i] * _L(0x9E3779B97F4A7C15) >> _L(64 - slot_bits)
        held, is_evicted = cheapest[slot], holders[slot] != pairs[i]
        is_kept[_U(held)] = is_evicted
        holders[slot] = pairs[i]
        cheapest[slot] = min(_L(costs[i]) << _L(32) | _L(i), held | _L(is_evicted) << _L(63))
    for held in cheapest:
        is_kept[_U(held)] = True
    n_kept = _L(0)
    for i in range(n):
        costs[n_kept], pairs[n_kept] = costs[i], pairs[i]
        n_kept += is_kept[i]
    return int(n_kept)


@jit
def _all_edges(costs: np.ndarray) -> np.ndarray:
    chosen = np.zeros(costs.shape[1], _B)
    for d in range(4):
        along, bit = costs[d], _B(1 << d)
        for p in range(len(chosen)):
            chosen[p] |= bit if along[p] <= _INFINITY else _B(0)
    return chosen


@jit
def list_edges(costs: np.ndarray, chosen: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The costs and numbers of a set of edges, by number."""
    numbers, n = np.empty(4 * len(chosen), _U), _L(0)
    for p in range(len(chosen)):
        simd.store(numbers, n, simd.load(_DIRECTIONS, 4 * chosen[p], 4) + 4 * p)
        n += _N_DIRECTIONS[chosen[p]]
    listed = np.empty(n, _U)
    for i in range(n):
        listed[i] = costs[_U(numbers[i] & 3), _U(numbers[i] >> 2)]
    return listed, numbers[:n]
