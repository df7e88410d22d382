"""The few edges between pixels that Felzenszwalb's algorithm needs.

Edge ``16 p + d`` leaves pixel p in direction d of a :class:`Stencil`. Costs are the bits of float32, which order as
the costs do. A set of edges is a uint16 for each pixel, with bit d for direction d.
"""

import functools
from itertools import combinations
from typing import NamedTuple

import numpy as np

from gpuseg.backends.cpu import simd
from gpuseg.backends.jit import inline, jit
from gpuseg.backends.primitives.felzenszwalb import DIRECTIONS

_B, _S, _U, _L = np.uint8, np.uint16, np.uint32, np.uint64
_NO_EDGE = np.float32(np.nan).view(_U)
# For each four bits of a set, their directions and then the others.
_LISTED = np.array([sorted(range(4), key=lambda d: ~bits >> d & 1) for bits in range(16)], _U)
_N_LISTED = np.array([bits.bit_count() for bits in range(16)], _L)


class Stencil(NamedTuple):
    """The directions of the edges in a volume. An image is a volume whose planes have one row."""

    offsets: np.ndarray
    """(n_directions, 3): the steps along z, y and x."""
    steps: np.ndarray
    """The same in flat indices."""
    rectangles: list[tuple[int, int, int, int]]
    """The directions of two sides and two diagonals of each rectangle of neighbours; -1 where there is none."""


@functools.lru_cache(64)
def make_stencil(height: int, width: int, diagonals: bool) -> Stencil:
    """The stencil for planes of this size."""
    fitting = [step for step in DIRECTIONS if abs(step[1]) < height]
    chosen = [step for step in fitting if diagonals or np.count_nonzero(step) == 1]
    numbers = {step: d for d, step in enumerate(chosen)}
    offsets = np.array(chosen)
    rectangles = [
        (i, j, numbers.get(tuple(v + u), -1), numbers.get(tuple(v - u), -1))
        for (i, u), (j, v) in combinations(enumerate(offsets), 2)
        if not (u * v).any()
    ]
    return Stencil(offsets, (offsets @ [height * width, width, 1]).astype(_U), rectangles)


@jit
def edge_costs(image: np.ndarray, start: int, stop: int, offsets: np.ndarray, out: np.ndarray) -> np.ndarray:
    """Fill ``out``, (n_directions, n_pixels), for planes ``start`` to ``stop`` of (C, Z, H, W); returns the edges."""
    n_channels, _, height, width = image.shape
    costs = out.view(np.float32).reshape(len(offsets), -1, width)
    edges = np.zeros(costs.shape[1:], _S)
    for line in range(len(edges)):
        z, y = start + line // height, line % height
        for d in range(len(offsets)):
            other_z, other_y, across = z + offsets[d, 0], y + offsets[d, 1], offsets[d, 2]
            row = costs[d, line]
            exists = other_z < stop and 0 <= other_y < height
            for x in range(width):
                row[x] = 0 if exists else np.nan
            if not exists:
                continue
            left, right = int(across < 0), int(across > 0)
            for c in range(n_channels):
                _add_squares(
                    image[c, z, y, left:], image[c, other_z, other_y, right:], row[left : width - right]
                )
            if across:
                row[-right] = np.nan
            found, bit = edges[line], _S(1 << d)
            for x in range(width):
                found[x] |= _S(0) if np.isnan(row[x]) else bit
                row[x] = np.float32(0) if row[x] < np.float32(1e-30) else abs(np.sqrt(row[x]))
    return edges.reshape(-1)


@jit
def _add_squares(first: np.ndarray, second: np.ndarray, sums: np.ndarray) -> None:
    for x in range(len(sums)):
        step = first[x] - second[x]
        sums[x] += step * step


@inline
def _bypassed(pr: bool, qr: bool, ps: bool, qs: bool, rs: bool, bit: int) -> np.uint8:
    """``bit`` if those of the edges between four pixels that are true lead from p to q."""
    return _B(bit) if pr & (qr | rs & qs) | ps & (qs | rs & qr) else _B(0)


def spanning_edges(costs: np.ndarray, edges: np.ndarray, stencil: Stencil) -> np.ndarray:
    """The ``edges`` but the last of each cycle within a rectangle. They hold the minimum spanning forest."""
    chosen = edges.copy()
    along = list(costs)
    if stencil.rectangles[0][2] < 0:
        along.append(np.full(len(edges), _NO_EDGE))
    for rectangle in stencil.rectangles:
        bits = np.array([1 << d if d >= 0 else 0 for d in rectangle], _S)
        to_b, to_c = (int(stencil.steps[d]) for d in rectangle[:2])
        _break_cycles(*(along[d] for d in rectangle), to_b, to_c, bits, chosen)
    return chosen


@jit
def _break_cycles(
    first: np.ndarray,
    second: np.ndarray,
    falling: np.ndarray,
    rising: np.ndarray,
    to_b: int,
    to_c: int,
    bits: np.ndarray,
    chosen: np.ndarray,
) -> None:
    """Drop edges from the rectangles a b over c d, given the costs along their sides and their diagonals."""
    n_pixels = len(chosen)
    second_at_b, rising_at_b, first_at_c = second[to_b:], rising[to_b:], first[to_c:]
    padded = np.zeros(to_c + n_pixels, _B)
    as_a, as_b, as_c = padded[to_c:], padded[to_c - to_b :], padded
    for p in range(n_pixels - to_c):
        # The edges stand by rising number, which breaks ties.
        ab, ac, ad = first[p], second[p], falling[p]
        bd, bc, cd = second_at_b[p], rising_at_b[p], first_at_c[p]
        as_a[p] = (
            _bypassed(ac < ab, bc < ab, ad < ab, bd < ab, cd < ab, 0x01)
            | _bypassed(ab <= ac, bc < ac, ad < ac, cd < ac, bd < ac, 0x02)
            | _bypassed(ab <= ad, bd < ad, ac <= ad, cd < ad, bc < ad, 0x04)
            | _bypassed(ab <= bd, ad <= bd, bc < bd, cd < bd, ac <= bd, 0x20)
            | _bypassed(ab <= bc, ac <= bc, bd <= bc, cd < bc, ad <= bc, 0x80)
            | _bypassed(ac <= cd, ad <= cd, bc <= cd, bd <= cd, ab <= cd, 0x10)
        )
    first_bit, second_bit, falling_bit, rising_bit = bits[0], bits[1], bits[2], bits[3]
    for p in range(n_pixels):
        chosen[p] &= ~(
            _bit_if(as_a[p] & 0x01 | as_c[p] & 0x10, first_bit)
            | _bit_if(as_a[p] & 0x02 | as_b[p] & 0x20, second_bit)
            | _bit_if(as_a[p] & 0x04, falling_bit)
            | _bit_if(as_b[p] & 0x80, rising_bit)
        )


@inline
def _bit_if(flags: int, bit: np.uint16) -> np.uint16:
    return bit if _B(flags) else _S(0)


def border_edges(
    costs: np.ndarray,
    edges: np.ndarray,
    spanning: np.ndarray,
    nodes: np.ndarray,
    is_closed: np.ndarray,
    steps: np.ndarray,
) -> tuple[np.ndarray, np.ndarray]:
    """The costs and (n, 2) ends of the ``edges`` that lead to another node, by number. ``edges`` is used up.

    A closed node keeps only its ``spanning`` edges. Between the same two nodes, few are left but the first.
    """
    _keep_between_nodes(edges, spanning, nodes, is_closed, steps)
    listed, numbers = list_edges(costs, edges)
    listed, pairs = _keep_cheapest(listed, numbers, nodes, steps, min(int(steps[-1]).bit_length() + 2, 17))
    return listed, pairs.view(_U).reshape(-1, 2)


@jit
def _keep_between_nodes(
    edges: np.ndarray, spanning: np.ndarray, nodes: np.ndarray, is_closed: np.ndarray, steps: np.ndarray
) -> None:
    allowed = np.empty(len(nodes), _S)
    for p in range(len(nodes)):
        allowed[p] = 0 if is_closed[nodes[p]] else 0xFFFF
    for d in range(len(steps)):
        others, others_allowed, without = nodes[steps[d] :], allowed[steps[d] :], _S(0xFFFF - (1 << d))
        for p in range(len(others)):
            needed = _S(spanning[p] | allowed[p] & others_allowed[p])
            edges[p] &= without | (_S(0) if nodes[p] == others[p] else needed)


@inline
def _pairs_of_ends(numbers: np.ndarray, nodes: np.ndarray, steps: np.ndarray) -> np.ndarray:
    pairs = np.empty(len(numbers), _L)
    for i in range(len(numbers)):
        p = _U(numbers[i] >> 4)
        a, b = nodes[p], nodes[_U(p + steps[numbers[i] & 15])]
        pairs[i] = _L(min(a, b)) << _L(32) | _L(max(a, b))
    return pairs


@jit
def _keep_cheapest(
    costs: np.ndarray, numbers: np.ndarray, nodes: np.ndarray, steps: np.ndarray, slot_bits: int
) -> tuple[np.ndarray, np.ndarray]:
    """The costs and pairs of ends of each pair's cheapest edge, and of others wherever a hash table forgets one."""
    pairs = _pairs_of_ends(numbers, nodes, steps)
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
    return costs[:n_kept].copy(), pairs[:n_kept].copy()


@jit
def list_edges(costs: np.ndarray, chosen: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The costs and numbers of a set of edges, by number."""
    numbers, n = np.empty(len(costs) * len(chosen) + 4, _U), _L(0)
    if len(costs) <= 4:
        for p in range(len(chosen)):
            n = _append(numbers, n, chosen[p], 16 * p)
    else:
        for p in range(len(chosen)):
            for d in range(0, 16, 4):
                n = _append(numbers, n, chosen[p] >> d & 15, 16 * p + d)
    listed = np.empty(n, _U)
    for i in range(n):
        listed[i] = costs[_U(numbers[i] & 15), _U(numbers[i] >> 4)]
    return listed, numbers[:n]


@inline
def _append(numbers: np.ndarray, n: np.uint64, four_bits: int, first: int) -> np.uint64:
    """Add the edges from number ``first`` on whose bits are set, without a branch; returns the new length."""
    simd.store(numbers, n, simd.load(_LISTED, 4 * four_bits, 4) + first)
    return n + _N_LISTED[four_bits]
