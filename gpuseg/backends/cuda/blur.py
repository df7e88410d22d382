"""Launches ``blur.cu``."""

from collections.abc import Sequence

import numpy as np

from gpuseg.backends.base import Array
from gpuseg.backends.cuda.backend import BLOCK, CudaBackend, ceil_div


def blur(backend: CudaBackend, planes: Array, kernels: Sequence[np.ndarray]) -> Array:
    n_images, n_channels, height, width = planes.shape
    n_taps = max(map(len, kernels))
    table = np.zeros((len(kernels), n_taps), np.float32)
    for row, kernel in zip(table, kernels, strict=True):
        row[: len(kernel)] = kernel
    weights, radii = backend.to_device(table), backend.to_device([len(k) - 1 for k in kernels], np.int32)
    grid = (ceil_div(height * width, BLOCK), len(kernels) * n_channels, n_images)
    for along_rows in (False, True):
        out = backend.xp.empty((n_images, len(kernels), n_channels, height, width), np.float32)
        sizes = (n_channels, height, width, n_taps)
        backend.launch("blur.blur", grid, BLOCK, planes, weights, radii, out, *sizes, along_rows)
        planes = out
    return planes
