"""The few edges between pixels that Felzenszwalb's algorithm needs.

Edge ``4 p + d`` leaves pixel p in direction d: right, down, down-right or down-left. Costs are the bits of float32,
which order as the costs do. A set of edges is a byte for each pixel, with bit d for direction d.
"""

import numpy as np

from gpuseg.backends.cpu import simd
from gpuseg.backends.cpu.jit import inline, jit

_B, _U, _L = np.uint8, np.uint32, np.uint64
_INFINITY = np.float32(np.inf).view(_U)  # Above it lies NaN: no edge.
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
def spanning_edges(costs: np.ndarray, width: int) -> tuple[np.ndarray, np.ndarray]:
    """The costs and numbers of all edges but the last of each cycle within 2x2 pixels.

    They include the minimum spanning forest.
    """
    n_pixels = costs.shape[1]
    right, down, down_right, down_left = costs[0], costs[1], costs[2], costs[3]
    next_down, next_down_left, lower_right = down[1:], down_left[1:], right[width:]
    padded = np.zeros(width + n_pixels, _B)
    blocks, blocks_left, blocks_above = padded[width:], padded[width - 1 :], padded
    for p in range(n_pixels - width):
        # A block is a b over c d. Its edges stand by rising number, which breaks ties.
        ab, ac, ad, bd, bc, cd = (
            right[p],
            down[p],
            down_right[p],
            next_down[p],
            next_down_left[p],
            lower_right[p],
        )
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
    return _list_edges(costs, chosen)


@jit
def border_edges(costs: np.ndarray, nodes: np.ndarray, width: int, start: int, stop: int) -> tuple:
    """The costs and (n, 2) ends of the edges that leave pixels ``start`` to ``stop`` for another node, by number.

    Of those between the same two nodes, few are left but the first by cost and number.
    """
    steps = np.array([1, width, width + 1, width - 1], _U)
    chosen = _all_edges(costs)
    chosen[:start] = chosen[stop:] = 0
    for d in range(4):
        others, without = nodes[steps[d] :], _B(15 - (1 << d))
        for p in range(len(others)):
            chosen[p] &= without if nodes[p] == others[p] else _B(15)
    listed, numbers = _list_edges(costs, chosen)
    pairs = np.empty(len(numbers), _L)
    for i in range(len(numbers)):
        p = _U(numbers[i] >> 2)
        a, b = nodes[p], nodes[_U(p + steps[numbers[i] & 3])]
        pairs[i] = _L(min(a, b)) << _L(32) | _L(max(a, b))
    kept = _cheapest_of_each(pairs, listed, min(int(np.log2(width)) + 3, 16))
    return listed[kept], pairs[kept].view(_U).reshape(-1, 2)


@jit
def _cheapest_of_each(pairs: np.ndarray, costs: np.ndarray, slot_bits: int) -> np.ndarray:
    """The index of each pair's cheapest edge, and of others wherever a hash table forgets a pair."""
    n = len(pairs)
    holders, cheapest = np.zeros(1 << slot_bits, _L), np.full(1 << slot_bits, n, _L)
    is_kept = np.zeros(n + 1, _B)
    for i in range(n):
        slot = pairs[i] * _L(0x9E3779B97F4A7C15) >> _L(64 - slot_bits)
        held, is_evicted = cheapest[slot], holders[slot] != pairs[i]
        is_kept[_U(held)] = is_evicted
        holders[slot], cheapest[slot] = (
            pairs[i],
            min(_L(costs[i]) << _L(32) | _L(i), held | _L(is_evicted) << _L(63)),
        )
    for held in cheapest:
        is_kept[_U(held)] = True
    kept, n_kept = np.empty(n, _U), _L(0)
    for i in range(n):
        kept[n_kept] = i
        n_kept += is_kept[i]
    return kept[:n_kept]


@jit
def _all_edges(costs: np.ndarray) -> np.ndarray:
    chosen = np.zeros(costs.shape[1], _B)
    for d in range(4):
        along, bit = costs[d], _B(1 << d)
        for p in range(len(chosen)):
            chosen[p] |= bit if along[p] <= _INFINITY else _B(0)
    return chosen


@jit
def _list_edges(costs: np.ndarray, chosen: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    numbers, n = np.empty(4 * len(chosen), _U), _L(0)
    for p in range(len(chosen)):
        simd.store(numbers, n, simd.load(_DIRECTIONS, 4 * chosen[p], 4) + 4 * p)
        n += _N_DIRECTIONS[chosen[p]]
    listed = np.empty(n, _U)
    for i in range(n):
        listed[i] = costs[_U(numbers[i] & 3), _U(numbers[i] >> 2)]
    return listed, numbers[:n]
