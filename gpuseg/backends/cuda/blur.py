"""Launches ``blur.cu``."""

from collections.abc import Sequence

import numpy as np

from gpuseg.backends.base import Array
from gpuseg.backends.cuda.backend import BLOCK, CudaBackend, ceil_div


def blur(
    backend: CudaBackend,
    planes: Array,
    kernels: Sequence[np.ndarray],
    row_kernels: Sequence[np.ndarray] | None = None,
) -> Array:
    n_images, n_channels, height, width = planes.shape
    down = _upload(backend, kernels)
    across = _upload(backend, row_kernels) if row_kernels else down
    n_blocks = n_images * len(kernels) * n_channels * ceil_div(height * width, BLOCK)
    for along_rows, (weights, radii) in enumerate([down, across]):
        out = backend.xp.empty((n_images, len(kernels), n_channels, height, width), np.float32)
        sizes = (*weights.shape, n_channels, height, width)
        backend.launch("blur.blur", n_blocks, BLOCK, planes, weights, radii, out, *sizes, along_rows)
        planes = out
    return planes


def _upload(backend: CudaBackend, kernels: Sequence[np.ndarray]) -> tuple[Array, Array]:
    """The kernels as the rows of a table, and their radii."""
    table = np.zeros((len(kernels), max(map(len, kernels))), np.float32)
    for row, kernel in zip(table, kernels, strict=True):
        row[: len(kernel)] = kernel
    return backend.to_device(table), backend.to_device([len(kernel) - 1 for kernel in kernels], np.int32)
