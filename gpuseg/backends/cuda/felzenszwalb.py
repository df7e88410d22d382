"""Launches ``felzenszwalb.cu``."""

import numpy as np

from gpuseg.backends.base import Array
from gpuseg.backends.cuda.backend import CudaBackend
from gpuseg.backends.cuda.contraction import contract
from gpuseg.backends.cuda.regions import number_regions
from gpuseg.backends.cuda.sort import sort_edges

_SHARED_BYTES_PER_THREAD = 128


def partition(
    backend: CudaBackend, images: Array, scales: np.ndarray, min_sizes: np.ndarray, diagonals: bool = True
) -> tuple[Array, Array]:
    xp = backend.xp
    graph = contract(backend, images, scales.min(axis=1), diagonals)
    costs, order = sort_edges(backend, graph.costs)
    n_pixels, n_edges = graph.forests.shape[1], costs.shape[1]

    forests = xp.empty((scales.size, n_pixels), np.int32)
    limits = xp.empty_like(forests, np.float32)
    threads = _window(backend, scales.size)
    backend.launch(
        "felzenszwalb.merge",
        scales.size,
        threads,
        *(graph.forests, graph.lasts, graph.pairs, costs, order),
        *(backend.to_device(scales, np.float32), backend.to_device(min_sizes, np.int32)),
        *(forests, limits),
        *(scales.shape[1], n_pixels, n_edges),
        shared=threads * _SHARED_BYTES_PER_THREAD,
    )
    del graph, costs, order, limits
    starts = number_regions(backend, forests, through_batch=False)
    counts = starts[1:] - starts[:-1]
    return forests.reshape(*scales.shape, *images.shape[2:]), counts.reshape(scales.shape)


def _window(backend: CudaBackend, n_blocks: int) -> int:
    """Wide windows finish one segmentation soonest; narrow ones waste fewer threads when the GPU is full."""
    driver = backend.driver
    threads = 256 if n_blocks > driver.multiprocessors else 1024
    while threads * _SHARED_BYTES_PER_THREAD >= driver.max_shared_bytes:
        threads //= 2
    return threads
