"""Launches ``felzenszwalb.cu``."""

import numpy as np

from gpuseg.backends.base import Array
from gpuseg.backends.cuda.backend import BLOCK, CudaBackend, ceil_div
from gpuseg.backends.cuda.regions import number_regions
from gpuseg.backends.cuda.sort import sort_edges

_SHARED_BYTES_PER_THREAD = 104


def partition(
    backend: CudaBackend, images: Array, scales: np.ndarray, min_sizes: np.ndarray, diagonals: bool = True
) -> tuple[Array, Array]:
    xp = backend.xp
    n_images, n_channels, height, width = images.shape
    n_pixels, n_directions = height * width, 4 if diagonals else 2
    costs = xp.empty((n_images, n_directions * n_pixels), np.uint32)
    grid = (ceil_div(n_pixels, BLOCK), n_images)
    backend.launch(
        "felzenszwalb.edge_costs", grid, BLOCK, images, costs, n_channels, height, width, diagonals
    )
    costs, edges = sort_edges(backend, costs)

    forests = xp.empty((scales.size, n_pixels), np.int32)
    limits = xp.empty_like(forests, np.float32)
    set_aside = xp.empty((scales.size, n_directions * n_pixels), np.int64)
    threads = _window(backend, scales.size)
    backend.launch(
        "felzenszwalb.merge",
        scales.size,
        threads,
        *(images, costs, edges),
        *(backend.to_device(scales, np.float32), backend.to_device(min_sizes, np.int32)),
        *(forests, limits, set_aside),
        *(scales.shape[1], n_channels, n_pixels, width, diagonals),
        shared=threads * _SHARED_BYTES_PER_THREAD,
    )
    del costs, edges, limits, set_aside
    starts = number_regions(backend, forests, through_batch=False)
    return forests.reshape(*scales.shape, height, width), (starts[1:] - starts[:-1]).reshape(scales.shape)


def _window(backend: CudaBackend, n_blocks: int) -> int:
    """Wide windows finish one segmentation soonest; narrow ones waste fewer threads when the GPU is full."""
    driver = backend.driver
    if n_blocks > driver.multiprocessors:
        return 256
    return 1024 if driver.max_shared_bytes > 1024 * _SHARED_BYTES_PER_THREAD else 512
