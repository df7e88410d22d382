"""Launches ``regions.cu``."""

import math

import numpy as np

from gpuseg.backends.base import Array
from gpuseg.backends.cuda.backend import BLOCK, CudaBackend, ceil_div
from gpuseg.backends.primitives.regions import Borders

_MOST_PER_REGION = 6  # A planar graph has under three edges for each node, and each edge stands in two rows.


def number_regions(backend: CudaBackend, forests: Array, through_batch: bool) -> Array:
    """Turn (M, n_pixels) forests into labels by first pixel, in place; returns the running count from 0."""
    xp = backend.xp
    n_maps, n_pixels = forests.shape
    grid = (ceil_div(n_pixels, BLOCK), n_maps)
    firsts, ranks = xp.full(forests.shape, n_pixels, np.int32), xp.empty_like(forests)
    block_counts = xp.zeros(grid[0] * n_maps + 1, np.int32)
    backend.launch("regions.flatten", grid, BLOCK, forests, firsts, n_pixels)
    backend.launch("regions.rank_firsts", grid, BLOCK, forests, firsts, ranks, block_counts[1:], n_pixels)
    block_starts = xp.cumsum(block_counts, dtype=np.int32)
    backend.launch(
        "regions.number", grid, BLOCK, forests, firsts, ranks, block_starts, n_pixels, through_batch
    )
    return block_starts[:: grid[0]]


def _sizes(maps: Array) -> tuple[int, int, int, int]:
    """The pixels of a map, of a plane and of a row, and the number of axes."""
    return math.prod(maps.shape[1:]), math.prod(maps.shape[-2:]), maps.shape[-1], maps.ndim - 1


def components(backend: CudaBackend, counts: Array, required: int, valid: Array) -> tuple[Array, np.ndarray]:
    sizes = _sizes(valid)
    forests = backend.xp.empty((len(valid), sizes[0]), np.int32)
    grid = (ceil_div(sizes[0], BLOCK), len(valid))
    for kernel in ("regions.link_rows", "regions.link_columns"):
        backend.launch(kernel, grid, BLOCK, counts, valid, forests, required, *sizes)
    starts = number_regions(backend, forests, through_batch=True)
    return forests.reshape(valid.shape), backend.to_host(starts).astype(np.int64)


def join(backend: CudaBackend, n_nodes: int, first: Array, second: Array) -> tuple[Array, int]:
    forest = backend.xp.full((1, n_nodes), -1, np.int32)
    if n_nodes == 0:
        return forest[0], 0
    backend.launch_over("regions.link_pairs", len(first), first, second, forest, len(first))
    starts = number_regions(backend, forest, through_batch=True)
    return forest[0], int(backend.to_host(starts)[-1])


def measure(backend: CudaBackend, regions: Array, n_regions: int) -> tuple[Array, Array]:
    sizes, firsts = backend.xp.zeros(n_regions, np.int32), backend.xp.full(n_regions, regions.size, np.int32)
    backend.launch_over("regions.measure", regions.size, regions, sizes, firsts, regions.size)
    return sizes, firsts


def look_up(backend: CudaBackend, table: Array, regions: Array, no_data: float) -> Array:
    return backend.xp.concatenate([table, backend.xp.full(1, no_data, table.dtype)]).take(regions)


def _most_keys(regions: Array, n_regions: int) -> int:
    """A bound on the entries of all rows. In a volume, any region may touch any other."""
    if regions.ndim == 3:
        return _MOST_PER_REGION * n_regions
    flat = regions.reshape(-1)
    _, plane, width, _ = _sizes(regions)
    n_pairs = sum((flat[step:] != flat[:-step]).sum() for step in (1, width, plane))
    return min(2 * int(n_pairs), n_regions**2)


def borders(backend: CudaBackend, regions: Array, values: Array, columns: Array) -> Borders:
    xp = backend.xp
    n_maps, n_regions = len(regions), len(columns)
    most_keys = _most_keys(regions, n_regions)
    n_slots = most_keys * 3 // 2
    counted = xp.zeros(3 * n_slots + 1, np.uint64)
    slots, counter, keys = counted[:-1], counted[-1:], xp.empty(most_keys, np.uint64)
    grid = (ceil_div(math.prod(regions.shape[1:]), BLOCK), n_maps)
    sizes = (n_slots, n_maps // len(values), *_sizes(regions))
    backend.launch(
        "regions.count_borders", grid, BLOCK, regions, values, columns, slots, keys, counter, *sizes
    )

    n_keys = int(backend.to_host(counter)[0])
    keys = keys[:n_keys]
    if n_keys:
        keys.sort()  # Sums over a row are then the same in every run.
    indptr = xp.empty(n_regions + 1, np.int32)
    found = Borders(indptr, *(xp.empty(n_keys, dtype) for dtype in (np.int32, np.int32, np.int64)))
    n_threads = max(n_keys, n_regions + 1)
    backend.launch_over("regions.read_borders", n_threads, keys, slots, *found, n_slots, n_keys, n_regions)
    return found
