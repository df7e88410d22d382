"""Launches ``regions.cu``."""

import numpy as np

from gpuseg.backends.base import Array
from gpuseg.backends.cuda.backend import BLOCK, CudaBackend, ceil_div
from gpuseg.backends.primitives.regions import Borders

_MOST_PER_REGION = 6  # A planar graph has under three edges for each node, and each edge stands in two rows.
_SLOTS_PER_REGION = 9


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


def components(backend: CudaBackend, counts: Array, required: int, valid: Array) -> tuple[Array, np.ndarray]:
    n_images, height, width = valid.shape
    forests = backend.xp.empty((n_images, height * width), np.int32)
    grid = (ceil_div(height * width, BLOCK), n_images)
    for kernel in ("regions.link_rows", "regions.link_columns"):
        backend.launch(kernel, grid, BLOCK, counts, valid, forests, required, height * width, width)
    starts = number_regions(backend, forests, through_batch=True)
    return forests.reshape(valid.shape), backend.to_host(starts).astype(np.int64)


def measure(backend: CudaBackend, regions: Array, n_regions: int) -> tuple[Array, Array]:
    sizes, firsts = backend.xp.zeros(n_regions, np.int32), backend.xp.full(n_regions, regions.size, np.int32)
    backend.launch_over("regions.measure", regions.size, regions, sizes, firsts, regions.size)
    return sizes, firsts


def look_up(backend: CudaBackend, table: Array, regions: Array, no_data: float) -> Array:
    return backend.xp.concatenate([table, backend.xp.full(1, no_data, table.dtype)]).take(regions)


def borders(backend: CudaBackend, regions: Array, values: Array, columns: Array) -> Borders:
    xp = backend.xp
    (n_maps, height, width), n_regions = regions.shape, len(columns)
    n_slots = _SLOTS_PER_REGION * n_regions
    counted = xp.zeros(3 * n_slots + 1, np.uint64)
    slots, counter, keys = counted[:-1], counted[-1:], xp.empty(_MOST_PER_REGION * n_regions, np.uint64)
    grid = (ceil_div(height * width, BLOCK), n_maps)
    sizes = (n_slots, n_maps // len(values), height * width, width)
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
