"""The CPU twin of ``regions.cu``."""

import numpy as np

from gpuseg.backends.base import Backend
from gpuseg.backends.jit import inline, jit
from gpuseg.backends.primitives.regions import Borders

_GRAIN = 1 << 19  # Pixels that are worth a thread.
_RECENT_BITS = 12


def components(
    backend: Backend, counts: np.ndarray, required: int, valid: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    regions = np.empty(valid.shape, np.int32)
    starts = np.zeros(len(valid) + 1, np.int64)
    for i in range(len(valid)):
        starts[i + 1] = _connect_slabs(backend, counts[i], required, valid[i], starts[i], regions[i])
    return regions, starts


def _connect_slabs(
    backend: Backend, counts: np.ndarray, required: int, valid: np.ndarray, number: int, regions: np.ndarray
) -> int:
    """Number one image from ``number``, a slab of its first axis on each thread. Returns the next number."""
    links, layer = counts.reshape(len(counts), -1), valid[0].size
    is_valid, flat = valid.reshape(-1), regions.reshape(-1)
    height, width = valid.shape[-2:]
    slabs = [(start * layer, stop * layer) for start, stop in backend.spans(len(valid), _GRAIN // layer)]
    if len(slabs) == 1:
        return _connect(links, required, is_valid, height, width, *slabs[0], number, flat)

    found = backend.map(
        lambda slab: _connect(links, required, is_valid, height, width, *slab, 0, flat), slabs
    )
    offsets = np.cumsum([0, *found], dtype=np.int32)
    first, second = [], []
    for i, (start, _) in enumerate(slabs[1:]):
        before, after = slice(start - layer, start), slice(start, start + layer)
        linked = (links[-1, before] == required) & is_valid[before] & is_valid[after]
        first.append(flat[before][linked] + offsets[i])
        second.append(flat[after][linked] + offsets[i + 1])
    groups, n_groups = join(backend, int(offsets[-1]), np.concatenate(first), np.concatenate(second))
    groups += np.int32(number)

    def renumber(i: int) -> None:
        slab = flat[slice(*slabs[i])]
        _look_up(np.append(np.int32(-1), groups[offsets[i] : offsets[i + 1]]), slab, slab)

    backend.map(renumber, range(len(slabs)))
    return number + n_groups


def join(backend: Backend, n_nodes: int, first: np.ndarray, second: np.ndarray) -> tuple[np.ndarray, int]:
    groups = np.arange(n_nodes, dtype=np.int32)
    return groups, _join(first, second, groups)


def measure(backend: Backend, regions: np.ndarray, n_regions: int) -> tuple[np.ndarray, np.ndarray]:
    sizes, firsts = np.zeros(n_regions, np.int32), np.full(n_regions, regions.size, np.int32)
    _measure(regions.reshape(-1), sizes, firsts)
    return sizes, firsts


def look_up(backend: Backend, table: np.ndarray, regions: np.ndarray, no_data: float) -> np.ndarray:
    out, padded = np.empty(regions.shape, table.dtype), np.append(table.dtype.type(no_data), table)
    pixels, values = regions.reshape(-1), out.reshape(-1)
    spans = [slice(*span) for span in backend.spans(len(pixels), _GRAIN)]
    backend.map(lambda span: _look_up(padded, pixels[span], values[span]), spans)
    return out


def borders(backend: Backend, regions: np.ndarray, values: np.ndarray, columns: np.ndarray) -> Borders:
    height, width = regions.shape[-2:]
    n_negative = -int(columns.min(initial=0))
    degrees = np.zeros(len(columns) + 1, np.int32)
    maps = regions.reshape(len(regions), -1, width)
    values = values.reshape(*values.shape[:2], -1, width)

    def run(span: tuple[int, int]) -> tuple:
        return _rows_of_maps(maps, values, height, *span, columns, n_negative, degrees[1:])

    parts = backend.map(run, backend.spans(len(regions)))
    found, lengths, sums = parts[0] if len(parts) == 1 else map(np.concatenate, zip(*parts, strict=True))
    return Borders(degrees.cumsum(dtype=np.int32), found, lengths, sums)


@inline
def _root(parent: np.ndarray, node: int) -> int:
    while parent[node] != node:
        parent[node] = parent[parent[node]]
        node = parent[node]
    return node


@inline
def _number(parent: np.ndarray, number: int) -> int:
    """Turn a forest into numbers in place, which takes one pass because a parent is never a later node."""
    for p in range(len(parent)):
        if parent[p] == p:
            parent[p] = number
            number += 1
        elif parent[p] >= 0:
            parent[p] = parent[np.uint32(parent[p])]
    return number


@jit
def _join(first: np.ndarray, second: np.ndarray, parent: np.ndarray) -> int:
    for i in range(len(first)):
        a, b = _root(parent, first[i]), _root(parent, second[i])
        parent[max(a, b)] = min(a, b)
    return _number(parent, 0)


@jit
def _connect(
    counts: np.ndarray,
    required: int,
    all_valid: np.ndarray,
    height: int,
    width: int,
    start: int,
    stop: int,
    number: int,
    regions: np.ndarray,
) -> int:
    """Number the flat pixels from ``start`` to ``stop``, as if there were no others."""
    right, down, behind = counts[0, start:stop], counts[1, start:stop], counts[-1, start:stop]
    valid, parent = all_valid[start:stop], regions[start:stop]
    plane = height * width
    for row in range(0, len(valid), width):
        has_above = row % plane > 0
        run = above = -1
        for p in range(row, row + width):
            if not valid[p]:
                parent[p] = run = -1
                continue
            if run < 0 or right[p - 1] != required:
                run, above = p, -1
            parent[p] = run
            if has_above and down[p - width] == required and parent[p - width] not in (above, -1):
                above = parent[p - width]
                a, b = _root(parent, run), _root(parent, above)
                parent[a] = parent[b] = run = min(a, b)
        if row >= plane:
            for p in range(row, row + width):
                if behind[p - plane] == required and valid[p] and valid[p - plane]:
                    a, b = _root(parent, parent[p]), _root(parent, parent[p - plane])
                    parent[max(a, b)] = min(a, b)
    return _number(parent, number)


@jit
def _measure(regions: np.ndarray, sizes: np.ndarray, firsts: np.ndarray) -> None:
    start = 0
    for p in range(1, len(regions) + 1):
        region = regions[start]
        if p == len(regions) or regions[p] != region:
            if region >= 0:
                sizes[region] += p - start
                firsts[region] = min(firsts[region], start)
            start = p


@jit
def _look_up(padded: np.ndarray, regions: np.ndarray, out: np.ndarray) -> None:
    for p in range(len(regions)):
        out[p] = padded[np.uint32(regions[p] + 1)]


@jit
def _rows_of_maps(
    maps: np.ndarray,
    values: np.ndarray,
    height: int,
    start: int,
    stop: int,
    columns: np.ndarray,
    n_negative: int,
    degrees: np.ndarray,
) -> tuple:
    """One call for many maps, since on small ones threads would spend their time waiting for the GIL."""
    parts = []
    n_entries = 0
    for i in range(start, stop):
        pairs = _border_pairs(maps[i], values[i * len(values) // len(maps)], height)
        parts.append(_gather_rows(pairs, columns, n_negative, degrees))
        n_entries += len(parts[-1][0])
    found = np.empty(n_entries, np.int32)
    lengths = np.empty(n_entries, np.int32)
    sums = np.empty(n_entries, np.int64)
    at = 0
    for own_found, own_lengths, own_sums in parts:
        for j in range(len(own_found)):
            found[at + j] = own_found[j]
            lengths[at + j] = own_lengths[j]
            sums[at + j] = own_sums[j]
        at += len(own_found)
    return found, lengths, sums


@jit
def _border_pairs(regions: np.ndarray, values: np.ndarray, height: int) -> np.ndarray:
    """(region, region, length, sum) for stretches of border; a table of recent ones joins most of each border.

    The planes of a volume, each of ``height`` rows, lie one below the other.
    """
    n_rows, width = regions.shape
    flat = regions.reshape(-1)
    n_most = 1
    for step in (1, width, height * width):
        shifted = flat[step:]
        for p in range(len(shifted)):
            n_most += flat[p] != shifted[p]
    pairs, places = np.empty((n_most + 1, 4), np.int64), np.empty(width + 1, np.uint32)
    pairs[0], recent = -1, np.zeros(1 << _RECENT_BITS, np.uint32)
    n_pairs = np.uint32(1)
    for y in range(n_rows):
        row = regions[y]
        for direction in range(3 if y + height < n_rows else 2):
            if direction == 1 and (y + 1) % height == 0:
                continue
            other = regions[y + (1 if direction == 1 else height)] if direction else row[1:]
            between = values[direction, y]
            n_places = np.uint64(0)
            for x in range(len(other)):
                places[n_places] = x
                n_places += np.uint64(row[x] != other[x])
            for x in places[:n_places]:
                a, b = min(row[x], other[x]), max(row[x], other[x])
                if a < 0:
                    continue
                slot = np.uint32(a * 0x9E3779B1 + b * 0x85EBCA6B) >> np.uint32(32 - _RECENT_BITS)
                is_new = (pairs[recent[slot], 0] != a) | (pairs[recent[slot], 1] != b)
                pairs[n_pairs, 0], pairs[n_pairs, 1], pairs[n_pairs, 2], pairs[n_pairs, 3] = a, b, 0, 0
                i = recent[slot] = n_pairs if is_new else recent[slot]
                pairs[i, 2] += 1
                pairs[i, 3] += between[x]
                n_pairs = np.uint32(n_pairs + is_new)
    return pairs[1:n_pairs]


@jit
def _gather_rows(pairs: np.ndarray, columns: np.ndarray, n_negative: int, degrees: np.ndarray) -> tuple:
    """The rows of one map's regions, whose lengths go into ``degrees``."""
    first, stop = len(columns), 0
    for i in range(len(pairs)):
        first, stop = min(first, pairs[i, 0], pairs[i, 1]), max(stop, pairs[i, 0] + 1, pairs[i, 1] + 1)
    n_regions = max(stop - first, 0)
    ends = np.zeros(n_regions + 1, np.uint64)
    for i in range(len(pairs)):
        for side in range(2):
            ends[np.uint32(pairs[i, side] - first + 1)] += 1
    # A neighbour is known here by its place among the negative columns, and then the map's regions.
    keys = np.empty(n_regions, np.uint32)
    for region in range(n_regions):
        ends[region + 1] += ends[region]
        keys[region] = n_negative + (columns[first + region] if columns[first + region] < 0 else region)
    entries = np.empty((2 * len(pairs), 2), np.uint32)
    for i in range(len(pairs)):
        a, b = np.uint32(pairs[i, 0] - first), np.uint32(pairs[i, 1] - first)
        for own, other in ((a, b), (b, a)):
            entries[ends[own], 0], entries[ends[own], 1] = keys[other], i
            ends[own] += 1

    found = np.empty(len(entries) + 1, np.int32)
    lengths, sums = np.empty(len(entries), np.int32), np.empty(len(entries), np.int64)
    length_to, sum_to = np.zeros(n_regions + n_negative, np.int32), np.zeros(n_regions + n_negative, np.int64)
    n_found = np.uint64(0)
    for region in range(n_regions):
        if columns[first + region] < 0:
            continue
        row_start = n_found
        for j in range(ends[region - 1] if region else np.uint64(0), ends[region]):
            found[n_found] = key = entries[j, 0]
            n_found += np.uint64(length_to[key] == 0)
            length_to[key] += pairs[entries[j, 1], 2]
            sum_to[key] += pairs[entries[j, 1], 3]
        for j in range(row_start, n_found):
            key = np.uint32(found[j])
            found[j] = key - n_negative + (first if key >= n_negative else 0)
            lengths[j], sums[j] = length_to[key], sum_to[key]
            length_to[key] = sum_to[key] = 0
        degrees[first + region] = n_found - row_start
    return found[:n_found], lengths[:n_found], sums[:n_found]
