"""The CPU twin of ``merge.cu``."""

import numpy as np

from gpuseg.backends.base import Backend
from gpuseg.backends.jit import jit
from gpuseg.backends.primitives.merge import N_BINS
from gpuseg.backends.primitives.regions import Borders

_F = np.float32
_GONE = np.int64(np.iinfo(np.int64).max)  # As a Python int, it would have `_enter` compiled twice.


def merge_regions(
    backend: Backend,
    regions: np.ndarray,
    starts: np.ndarray,
    touching: Borders,
    bins: np.ndarray,
    lightness: np.ndarray,
    limits: np.ndarray,
    floors: np.ndarray,
) -> np.ndarray:
    n_images, n_members, *shape = regions.shape
    stages = np.empty((n_images, n_members, limits.shape[2], *shape), np.int32)
    maps = regions.reshape(n_images, n_members, -1)
    cues = bins.reshape(n_images, -1), lightness.reshape(n_images, -1)
    stops = limits.astype(_F), floors.astype(np.int64, order="C")
    out = stages.reshape(*limits.shape, -1)
    spans = backend.spans(n_images * n_members)
    backend.map(lambda span: _merge_members(maps, starts, *touching, *cues, *stops, *span, out), spans)
    return stages


@jit
def _merge_members(
    maps: np.ndarray,
    starts: np.ndarray,
    indptr: np.ndarray,
    columns: np.ndarray,
    lengths: np.ndarray,
    sums: np.ndarray,
    bins: np.ndarray,
    lightness: np.ndarray,
    limits: np.ndarray,
    floors: np.ndarray,
    first_map: int,
    stop_map: int,
    stages: np.ndarray,
) -> None:
    """One call for many members, since on small images threads would spend their time waiting for the GIL."""
    for m in range(first_map, stop_map):
        image, member = divmod(m, maps.shape[1])
        first, stop = starts[m], starts[m + 1]
        counts = np.zeros((stop - first, N_BINS), np.int32)
        moments = np.zeros((stop - first, 3), np.int64)
        _describe(maps[image, member], first, bins[image], lightness[image], counts, moments)
        edges = _list_edges(indptr, columns, lengths, sums, first, stop)
        tables = np.full((limits.shape[2], stop - first + 1), -1, np.int32)
        _agglomerate(counts, moments, edges, limits[image, member], floors[image, member], tables)
        _paint(maps[image, member], first, tables, stages[image, member])


@jit
def _describe(
    pixels: np.ndarray,
    first: int,
    bins: np.ndarray,
    lightness: np.ndarray,
    counts: np.ndarray,
    moments: np.ndarray,
) -> None:
    """Add up each region's histogram, and its area, lightness and squared lightness."""
    for p in range(len(pixels)):
        if pixels[p] >= 0:
            region, value = np.uint32(pixels[p] - first), np.int64(lightness[p])
            counts[region, bins[p]] += 1
            moments[region, 0] += 1
            moments[region, 1] += value
            moments[region, 2] += value * value


@jit
def _list_edges(
    indptr: np.ndarray, columns: np.ndarray, lengths: np.ndarray, sums: np.ndarray, first: int, stop: int
) -> np.ndarray:
    """(region, region, length, contrast) for each border."""
    edges = np.empty(((indptr[stop] - indptr[first]) // 2, 4), np.int64)
    e = 0
    for region in range(first, stop):
        for j in range(indptr[region], indptr[region + 1]):
            if columns[j] > region:
                edges[e, 0], edges[e, 1] = region - first, columns[j] - first
                edges[e, 2], edges[e, 3] = lengths[j], sums[j]
                e += 1
    return edges


@jit
def _take_roots(counts: np.ndarray, area: int, roots: np.ndarray) -> None:
    """Square roots of the shares, in whole 4096ths, so that their products sum exactly in any order."""
    share = _F(1) / _F(area)
    for i in range(N_BINS):
        roots[i] = np.int32(np.sqrt(_F(counts[i]) * share) * _F(4096) + _F(0.5))


@jit
def _key(roots: np.ndarray, moments: np.ndarray, edges: np.ndarray, e: int) -> np.int64:
    """The bits of an edge's cost, then its pair of regions."""
    a, b = np.uint32(min(edges[e, 0], edges[e, 1])), np.uint32(max(edges[e, 0], edges[e, 1]))
    overlap = np.int32(0)
    for i in range(N_BINS):
        overlap = np.int32(overlap + np.int32(roots[a, i]) * np.int32(roots[b, i]))
    unlike = max(_F(1) - _F(overlap) * _F(2.0**-24), _F(0)) + _F(0.03)
    area_a, area_b, length = _F(moments[a, 0]), _F(moments[b, 0]), _F(edges[e, 2])
    mean_a, mean_b = _F(moments[a, 1]) / area_a, _F(moments[b, 1]) / area_b
    variance = (_F(moments[a, 2]) / area_a - mean_a * mean_a) + (_F(moments[b, 2]) / area_b - mean_b * mean_b)
    step = (mean_a - mean_b) * (mean_a - mean_b) + _F(160)
    size, contrast = area_a * area_b / (area_a + area_b), _F(edges[e, 3]) / length
    inner = size * (variance + _F(64)) * (unlike * unlike * unlike) / np.sqrt(step * length / np.sqrt(size))
    cost = _F(contrast * contrast * contrast * np.sqrt(inner))
    return np.int64(cost.view(np.int32)) << 32 | (np.int64(a) * len(roots) + np.int64(b)) & 0xFFFFFFFF


@jit
def _enter(tree: np.ndarray, e: int, key: int) -> None:
    """Set a leaf of a tournament tree, whose root at 1 is the lowest key."""
    node = np.uint64(len(tree) // 2 + e)
    while node and tree[node] != key:
        tree[node] = key
        key = min(key, tree[node ^ np.uint64(1)])
        node >>= np.uint64(1)


@jit
def _agglomerate(
    counts: np.ndarray,
    moments: np.ndarray,
    edges: np.ndarray,
    limits: np.ndarray,
    floors: np.ndarray,
    tables: np.ndarray,
) -> None:
    """Fill ``tables[stage, region]``. Ends ``2 e`` and ``2 e + 1`` of edge e hang in their regions' linked lists."""
    n_regions, n_leaves = len(counts), max(len(edges), 1)
    roots, parents = np.empty(counts.shape, np.int16), np.arange(n_regions)
    for region in range(n_regions):
        _take_roots(counts[region], moments[region, 0], roots[region])
    heads, nexts = np.full(n_regions, -1), np.empty(2 * len(edges), np.int64)
    tree, edge_to = np.full(2 * n_leaves, _GONE), np.full(n_regions, -1)
    for end in range(len(nexts)):
        region = edges[end >> 1, end & 1]
        nexts[end], heads[region] = heads[region], end
    for e in range(len(edges)):
        _enter(tree, e, _key(roots, moments, edges, e))

    n_left = n_regions
    for stage in range(len(limits)):
        while n_left > floors[stage] and tree[1] >> 32 <= _F(limits[stage]).view(np.int32):
            node = 1
            while node < n_leaves:
                node = 2 * node + (tree[2 * node] != tree[node])
            e = node - n_leaves
            a, b = min(edges[e, 0], edges[e, 1]), max(edges[e, 0], edges[e, 1])
            _enter(tree, e, _GONE)
            parents[b] = a
            n_left -= 1
            for i in range(3):
                moments[a, i] += moments[b, i]
            kept, given = counts[a], counts[b]
            for i in range(N_BINS):
                kept[i] += given[i]
            _take_roots(kept, moments[a, 0], roots[a])

            head = -1
            for region in (a, b):
                following = heads[region]
                while following >= 0:
                    end, following = following, nexts[following]
                    e, other = end >> 1, edges[end >> 1, 1 - (end & 1)]
                    if tree[n_leaves + e] == _GONE:
                        continue
                    if edge_to[other] < 0:
                        edge_to[other], edges[e, end & 1] = e, a
                        nexts[end], head = head, end
                    else:
                        edges[edge_to[other], 2] += edges[e, 2]
                        edges[edge_to[other], 3] += edges[e, 3]
                        _enter(tree, e, _GONE)
            end = heads[a] = head
            while end >= 0:
                edge_to[edges[end >> 1, 1 - (end & 1)]] = -1
                _enter(tree, end >> 1, _key(roots, moments, edges, end >> 1))
                end = nexts[end]
        for region in range(n_regions):
            tables[stage, region] = parents[region] = parents[parents[region]]


@jit
def _paint(pixels: np.ndarray, first: int, tables: np.ndarray, stages: np.ndarray) -> None:
    """The last column of ``tables`` is for no data."""
    last = np.uint32(tables.shape[1] - 1)
    for stage in range(len(tables)):
        table, labels = tables[stage], stages[stage]
        for p in range(len(pixels)):
            labels[p] = table[min(np.uint32(pixels[p] - first), last)]
