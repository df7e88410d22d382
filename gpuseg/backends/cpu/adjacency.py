"""The CPU twin of ``adjacency.cu``."""

from typing import Any

import numpy as np

from gpuseg.backends.base import Backend
from gpuseg.backends.jit import inline, jit
from gpuseg.backends.primitives.adjacency import NO_JOIN, RegionGraph, Rules, Triple

_F = np.float32
_U = np.uint32
_U64 = np.uint64
_PLANE_STRIDE = 100_003  # Rows, for the hash of a place.
_NO_OFFER = _U64(NO_JOIN | 0xFFFFFFFF)


def survey_pixels(
    backend: Backend, features: np.ndarray, valid: np.ndarray, faces: Triple, origin: Triple, gain: float
) -> np.ndarray:
    links = np.zeros((3, *valid.shape), np.uint16)
    flat = features.reshape(len(features), -1), valid.reshape(-1), links.reshape(3, -1)
    _survey(*flat, np.array(valid.shape), np.array(origin), _F(1) / np.array(faces, _F), _F(gain))
    return links


def region_graph(
    backend: Backend, regions: np.ndarray, n_regions: int, features: np.ndarray, faces: Triple, corner: Triple
) -> RegionGraph:
    sizes = np.zeros(n_regions, np.int64)
    sums = np.zeros((n_regions, len(features)), np.int64)
    pairs = _pair_arrays(sum(length > 1 for length in regions.shape) * regions.size + 1)
    n_pairs = _scan_pixels(regions, features, np.array(faces), np.array(corner), sizes, sums, *pairs)
    return RegionGraph(sizes, sums, *_tally(n_regions, n_pairs, pairs))


def contract(backend: Backend, graph: RegionGraph, groups: np.ndarray, n_groups: int) -> RegionGraph:
    sizes = np.zeros(n_groups, np.int64)
    sums = np.zeros((n_groups, graph.sums.shape[1]), np.int64)
    pairs = _pair_arrays(len(graph.first) + 1)
    n_pairs = _regroup(*graph, groups, sizes, sums, *pairs)
    return RegionGraph(sizes, sums, *_tally(n_groups, n_pairs, pairs))


def cheapest_joins(backend: Backend, graph: RegionGraph, rules: Rules) -> tuple[np.ndarray, np.ndarray]:
    means = np.empty(graph.sums.shape, _F)
    costs = np.empty(len(graph.first), _F)
    numbers = np.array(
        [rules.heavy, rules.softening, rules.evenness, rules.fading, rules.noise, rules.floor], _F
    )
    _price(*graph, numbers, rules.is_volume, rules.largest, means, costs)
    keys = np.full(len(means), _NO_OFFER)
    _offer(graph.sizes, graph.first, graph.second, costs.view(_U), rules.below, keys)
    partners = keys.astype(np.int32)
    costs = (keys >> _U64(32)).astype(_U).view(_F)
    _settle(partners, costs, costs.view(_U), _F(rules.patience), keys)
    return partners, keys


def _pair_arrays(length: int) -> list[np.ndarray]:
    return [np.empty(length, dtype) for dtype in (np.int32, np.int32, np.int64)]


def _tally(n_regions: int, n_pairs: int, pairs: list[np.ndarray]) -> list[np.ndarray]:
    """The first ``n_pairs`` pairs, with the lengths of equal ones added up."""
    first, second, lengths = (values[:n_pairs] for values in pairs)
    scratch = (
        np.zeros(n_regions + 1, _U),
        np.zeros(n_regions, np.int64),
        np.empty(n_pairs, _U),
        np.empty_like(lengths),
    )
    n_left = _add_equal_pairs(first, second, lengths, *scratch)
    return [values[:n_left] for values in pairs]


@inline
def _hash(a: Any, b: Any) -> np.uint32:
    """Eight well-mixed bits."""
    mixed = _U(_U(a) * _U(0x9E3779B1) + _U(b) * _U(0x85EBCA6B))
    return _U(_U(_U(mixed ^ (mixed >> _U(15))) * _U(0x2C1B3C6D)) >> _U(24))


@jit
def _survey(
    features: np.ndarray,
    valid: np.ndarray,
    links: np.ndarray,
    shape: np.ndarray,
    origin: np.ndarray,
    per_face: np.ndarray,
    gain: float,
) -> None:
    """A row at a time, in loops that the compiler turns into vector code."""
    height, width = shape[1], shape[2]
    work = np.empty((5, width), _F)
    before, after, rough, n_axes, costs = work[0], work[1], work[2], work[3], work[4]
    bits = costs.view(_U)
    best = np.empty(width, _U)
    for start in range(0, len(valid), width):
        row = (start // width // height + origin[0]) * _PLANE_STRIDE + start // width % height + origin[1]
        rough[:] = 0
        n_axes[:] = 0
        best[:] = 0xFFFFFFFF
        for axis in range(3):
            if shape[axis] == 1:
                continue
            step = 1 if axis == 2 else width if axis == 1 else width * height
            at = start // step % shape[axis]
            # Neighbours lie in these ranges of columns, which are empty on the first and last row or plane.
            low = 1 if axis == 2 else 0 if at > 0 else width
            high = width - 1 if axis == 2 else width if at + 1 < shape[axis] else 0
            work[:2] = 0
            for plane in features[:-1]:
                for x in range(_U64(low), _U64(width)):
                    back = _F(plane[_U64(start) + x]) - _F(plane[_U64(start - step) + x])
                    before[x] += back * back
                for x in range(_U64(high)):
                    ahead = _F(plane[_U64(start) + x]) - _F(plane[_U64(start + step) + x])
                    after[x] += ahead * ahead
            for x in range(_U64(low), _U64(high)):
                both = valid[_U64(start - step) + x] & valid[_U64(start + step) + x]
                rough[x] += min(before[x], after[x]) if both else _F(0)
                n_axes[x] += _F(both)
            for side in range(2):
                distances = after if side else before
                neighbours = _U64(start + step if side else start - step)
                # A pair is known by the sum of its pixels' rows and that of their columns.
                toward = 2 * side - 1
                rows = 2 * row + toward * (_PLANE_STRIDE if axis == 0 else axis == 1)
                columns = _U64(2 * origin[2] + toward * (axis == 2))
                for x in range(width):
                    costs[x] = (distances[x] + _F(1)) * per_face[axis]
                for x in range(_U64(0 if side else low), _U64(high if side else width)):
                    key = _U(
                        bits[x] & _U(0xFFFFF800) | _hash(columns + x + x, rows) << _U(3) | _U(2 * axis + side)
                    )
                    best[x] = min(best[x], key if valid[neighbours + x] else _U(0xFFFFFFFF))
        roughness = features[-1, start : start + width]
        for x in range(width):
            roughness[x] = np.int16(gain * np.sqrt(np.sqrt(rough[x] / max(n_axes[x], _F(1)))) + _F(0.5))
        for x in range(width):
            if valid[start + x] and best[x] != 0xFFFFFFFF:
                axis, is_before = best[x] >> 1 & 3, 1 - (best[x] & 1)
                step = 1 if axis == 2 else width if axis == 1 else width * height
                links[_U64(2 - axis), _U64(start + x - step * is_before)] = 1


@jit
def _scan_pixels(
    regions: np.ndarray,
    features: np.ndarray,
    faces: np.ndarray,
    corner: np.ndarray,
    sizes: np.ndarray,
    sums: np.ndarray,
    first: np.ndarray,
    second: np.ndarray,
    lengths: np.ndarray,
) -> int:
    """Add up the regions, and list a pair for each face between two of them. Returns the number of pairs."""
    n_pairs = _U64(0)
    left, width = _U64(corner[2]), _U64(regions.shape[2])
    for z in range(corner[0], regions.shape[0]):
        for y in range(corner[1], regions.shape[1]):
            row = regions[z, y]
            for x in range(left, width):
                if row[x] >= 0:
                    sizes[_U(row[x])] += 1
                    for f in range(len(features)):
                        sums[_U(row[x]), f] += features[f, z, y, x]
            for axis in range(3):
                if (axis == 0 and z == 0) or (axis == 1 and y == 0):
                    continue
                other = regions[z - (axis == 0), y - (axis == 1)]
                shift = _U64(axis == 2)
                for x in range(max(left, shift), width):
                    a, b = min(row[x], other[x - shift]), max(row[x], other[x - shift])
                    first[n_pairs], second[n_pairs], lengths[n_pairs] = a, b, faces[axis]
                    n_pairs += _U64((a != b) & (a >= 0))
    return int(n_pairs)


@jit
def _regroup(
    old_sizes: np.ndarray,
    old_sums: np.ndarray,
    old_first: np.ndarray,
    old_second: np.ndarray,
    old_lengths: np.ndarray,
    groups: np.ndarray,
    sizes: np.ndarray,
    sums: np.ndarray,
    first: np.ndarray,
    second: np.ndarray,
    lengths: np.ndarray,
) -> int:
    """Add up the groups, and list the pairs that still part two of them. Returns the number of pairs."""
    for region in range(len(old_sizes)):
        group = _U(groups[region])
        sizes[group] += old_sizes[region]
        for f in range(sums.shape[1]):
            sums[group, f] += old_sums[region, f]
    n_pairs = _U64(0)
    for i in range(len(old_first)):
        a, b = groups[_U(old_first[i])], groups[_U(old_second[i])]
        first[n_pairs], second[n_pairs], lengths[n_pairs] = min(a, b), max(a, b), old_lengths[i]
        n_pairs += _U64(a != b)
    return int(n_pairs)


@jit
def _add_equal_pairs(
    first: np.ndarray,
    second: np.ndarray,
    lengths: np.ndarray,
    ends: np.ndarray,
    totals: np.ndarray,
    row_seconds: np.ndarray,
    row_lengths: np.ndarray,
) -> int:
    """In place, by way of a row for each first. ``ends`` and ``totals`` start as zeros."""
    for i in range(len(first)):
        ends[_U(first[i] + 1)] += 1
    for region in range(len(totals)):
        ends[region + 1] += ends[region]
    for i in range(len(first)):
        place = ends[_U(first[i])]
        ends[_U(first[i])] = place + 1
        row_seconds[place], row_lengths[place] = second[i], lengths[i]
    n_left = start = _U64(0)
    for region in range(len(totals)):
        row = range(start, _U64(ends[region]))
        for j in row:
            totals[row_seconds[j]] += row_lengths[j]
        for j in row:
            total = totals[row_seconds[j]]
            totals[row_seconds[j]] = 0
            first[n_left], second[n_left], lengths[n_left] = region, row_seconds[j], total
            n_left += _U64(total > 0)
        start = _U64(ends[region])
    return int(n_left)


@jit
def _price(
    sizes: np.ndarray,
    sums: np.ndarray,
    first: np.ndarray,
    second: np.ndarray,
    lengths: np.ndarray,
    numbers: np.ndarray,
    is_volume: bool,
    largest: int,
    means: np.ndarray,
    costs: np.ndarray,
) -> None:
    """The cost of each pair. A block is gathered first, so that its roots and divisions are vector code."""
    heavy, softening, evenness, fading, noise, floor = numbers
    last = _U64(sums.shape[1] - 1)
    for region in range(len(sizes)):
        share = _F(1) / _F(sizes[region])
        for f in range(sums.shape[1]):
            means[region, f] = _F(sums[region, f]) * share
    work = np.empty((3, 256), _F)
    for start in range(0, len(first), 256):
        block = costs[start : start + 256]
        for j in range(len(block)):
            i = _U64(start + j)
            a, b = _U(first[i]), _U(second[i])
            colour = _F(0)
            for f in range(last):
                colour += (means[a, f] - means[b, f]) * (means[a, f] - means[b, f])
            rough = _F(0.5) * (means[a, last] + means[b, last])
            reach = floor + noise * (rough * rough)
            rougher = means[a, last] - means[b, last]
            is_allowed = (colour <= reach * reach) & (sizes[a] + sizes[b] <= largest)
            block[j] = colour + rougher * rougher if is_allowed else _F(-1)
            work[0, j], work[1, j], work[2, j] = sizes[a], sizes[b], lengths[i]
        for j in range(len(block)):
            weight = work[0, j] * work[1, j] / (work[0, j] + work[1, j])
            extent = np.sqrt(work[2, j]) if is_volume else work[2, j]
            unlike = block[j] / np.sqrt(_F(1) + block[j] * softening)
            boost = np.sqrt(np.sqrt(min(weight, heavy)))
            cost = weight * boost * (unlike + evenness / (_F(1) + weight * fading)) / np.sqrt(extent)
            block[j] = cost if block[j] >= 0 else _F(np.inf)


@jit
def _offer(
    sizes: np.ndarray, first: np.ndarray, second: np.ndarray, costs: np.ndarray, below: int, best: np.ndarray
) -> None:
    """Leave in ``best`` the bits of each region's least cost, and then that neighbour."""
    for i in range(len(first)):
        a, b = _U(first[i]), _U(second[i])
        if costs[i] < NO_JOIN >> 32:
            cost = _U64(costs[i] & _U(0xFFFFFF00) | _hash(a, b)) << _U64(32)
            best[a] = min(best[a], cost | _U64(b))
            best[b] = min(best[b], cost | _U64(a))
    for region in range(len(sizes)):
        if sizes[region] >= below:
            best[region] = _NO_OFFER


@jit
def _settle(
    partners: np.ndarray, costs: np.ndarray, bits: np.ndarray, patience: float, keys: np.ndarray
) -> None:
    """``bits`` is a view of ``costs``."""
    for region in range(len(partners)):
        partner = partners[region]
        answer = partners[_U(max(partner, 0))]
        costs[region] *= patience if (answer != region) & (answer >= 0) else _F(1)
        is_idle = (partner < 0) | ((answer == region) & (partner < region))
        keys[region] = _U64(NO_JOIN) if is_idle else _U64(bits[region]) << _U64(32) | _U64(region)
