"""The CPU twin of ``regions.cu``."""

import numpy as np

from gpuseg.backends.base import Backend
from gpuseg.backends.cpu.jit import inline, jit
from gpuseg.backends.primitives.regions import Borders


def components(
    backend: Backend, counts: np.ndarray, required: int, valid: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    regions = np.empty(valid.shape, np.int32)
    starts = np.zeros(len(valid) + 1, np.int64)
    for i in range(len(valid)):
        flat = counts[i].reshape(2, -1), required, valid[i].reshape(-1), valid.shape[2]
        starts[i + 1] = _connect(*flat, starts[i], regions[i].reshape(-1))
    return regions, starts


def measure(backend: Backend, regions: np.ndarray, n_regions: int) -> tuple[np.ndarray, np.ndarray]:
    sizes, firsts = np.zeros(n_regions, np.int32), np.full(n_regions, regions.size, np.int32)
    _measure(regions.reshape(-1), sizes, firsts)
    return sizes, firsts


def borders(backend: Backend, regions: np.ndarray, values: np.ndarray, columns: np.ndarray) -> Borders:
    pairs = _border_pairs(regions, values)
    return Borders(*_gather_rows(pairs, columns, -int(columns.min(initial=0))))


@inline
def _root(parent: np.ndarray, node: int) -> int:
    while parent[node] != node:
        parent[node] = parent[parent[node]]
        node = parent[node]
    return node


@jit
def _connect(
    counts: np.ndarray, required: int, valid: np.ndarray, width: int, number: int, parent: np.ndarray
) -> int:
    """A parent is never a later pixel, so one more pass turns the forest into numbers in place."""
    right, down = counts[0], counts[1]
    for row in range(0, len(valid), width):
        run = above = -1
        for p in range(row, row + width):
            if not valid[p]:
                parent[p] = run = -1
                continue
            if run < 0 or right[p - 1] != required:
                run, above = p, -1
            parent[p] = run
            if row and down[p - width] == required and parent[p - width] not in (above, -1):
                above = parent[p - width]
                a, b = _root(parent, run), _root(parent, above)
                parent[a] = parent[b] = run = min(a, b)
    for p in range(len(valid)):
        if parent[p] == p:
            parent[p] = number
            number += 1
        elif parent[p] >= 0:
            parent[p] = parent[np.uint32(parent[p])]
    return number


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
def _border_pairs(regions: np.ndarray, values: np.ndarray) -> np.ndarray:
    """(region, region, value) for each pair of 4-neighbours in two regions."""
    n_images, height, width = regions.shape
    flat = regions.reshape(-1)
    n_most = 1
    for step in (1, width):
        shifted = flat[step:]
        for p in range(len(shifted)):
            n_most += flat[p] != shifted[p]
    pairs = np.empty((n_most, 3), np.int32)
    n_pairs = np.uint64(0)
    for i in range(n_images):
        for y in range(height):
            row = regions[i, y]
            for direction in range(2 if y + 1 < height else 1):
                other, between = regions[i, y + 1] if direction else row[1:], values[i, direction, y]
                for x in range(len(other)):
                    a, b = row[x], other[x]
                    pairs[n_pairs, 0], pairs[n_pairs, 1], pairs[n_pairs, 2] = a, b, between[x]
                    n_pairs += np.uint64((a != b) & (min(a, b) >= 0))
    return pairs[:n_pairs]


@jit
def _gather_rows(pairs: np.ndarray, columns: np.ndarray, n_negative: int) -> tuple:
    n_regions = len(columns)
    ends = np.zeros(n_regions + 1, np.int64)
    for i in range(len(pairs)):
        ends[pairs[i, 0] + 1] += 1
        ends[pairs[i, 1] + 1] += 1
    ends = np.cumsum(ends)
    entries = np.empty((ends[-1], 2), np.int32)
    for i in range(len(pairs)):
        for side in range(2):
            region = pairs[i, side]
            entries[ends[region], 0], entries[ends[region], 1] = columns[pairs[i, 1 - side]], pairs[i, 2]
            ends[region] += 1

    indptr, found = np.zeros(n_regions + 1, np.int32), np.empty(len(entries), np.int32)
    lengths, sums = np.empty(len(entries), np.int32), np.empty(len(entries), np.int64)
    places = np.full(n_regions + n_negative, -1, np.int32)
    n_found = 0
    for region in range(n_regions):
        if columns[region] >= 0:
            for j in range(ends[region - 1] if region else 0, ends[region]):
                column = entries[j, 0]
                if places[column] < indptr[region]:
                    places[column] = n_found
                    found[n_found], lengths[n_found], sums[n_found] = column, 0, 0
                    n_found += 1
                lengths[places[column]] += 1
                sums[places[column]] += entries[j, 1]
        indptr[region + 1] = n_found
    return indptr, found[:n_found], lengths[:n_found], sums[:n_found]
