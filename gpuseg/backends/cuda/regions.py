"""Launches ``regions.cu``."""

import numpy as np

from gpuseg.backends.base import Array
from gpuseg.backends.cuda.backend import BLOCK, CudaBackend, ceil_div
from gpuseg.backends.primitives.regions import Borders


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


def borders(backend: CudaBackend, regions: Array, values: Array, columns: Array) -> Borders:
    xp = backend.xp
    n_images, height, width = regions.shape
    counters = xp.zeros(2, np.uint32)

    def list_borders(*outputs: Array) -> None:
        grid = (ceil_div(height * width, BLOCK), n_images)
        backend.launch(
            "regions.list_borders", grid, BLOCK, regions, values, columns, *outputs, height * width, width
        )

    list_borders(None, None, counters)
    n_listed = int(backend.to_host(counters)[0])
    if n_listed == 0:
        none = xp.zeros(0, np.int32)
        return Borders(xp.zeros(len(columns) + 1, np.int32), none, none, none.astype(np.int64))
    keys, listed = xp.empty(n_listed, np.uint64), xp.empty(n_listed, np.uint16)
    list_borders(keys, listed, counters[1:])

    order = xp.argsort(keys)
    keys = keys[order]
    ends = xp.flatnonzero(xp.concatenate([keys[1:] != keys[:-1], xp.ones(1, bool)]))
    sums, lengths = xp.cumsum(listed[order], dtype=np.int64)[ends], (ends + 1).astype(np.int32)
    for running in (sums, lengths):
        running[1:] = running[1:] - running[:-1]
    keys = keys[ends]
    indptr = xp.searchsorted(keys, xp.arange(len(columns) + 1, dtype=np.uint64) << np.uint64(32))
    return Borders(indptr.astype(np.int32), keys.astype(np.uint32).view(np.int32), lengths, sums)
