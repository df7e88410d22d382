"""Launches ``resample.cu``."""

import numpy as np

from gpuseg.backends.base import Array
from gpuseg.backends.cuda.backend import BLOCK, CudaBackend, ceil_div
from gpuseg.backends.primitives.resample import COLOUR_FLOOR


def shrink(backend: CudaBackend, images: Array, height: int, width: int) -> Array:
    n_images, n_channels = images.shape[::3]
    out = backend.xp.empty((n_images, n_channels, height, width), np.float32)
    grid = (ceil_div(height * width * n_channels, BLOCK), n_images)
    backend.launch(
        "resample.shrink", grid, BLOCK, images, out, images.itemsize, *images.shape[1:], height, width
    )
    return out


def refine(backend: CudaBackend, labels: Array, coarse: Array, fine: Array) -> Array:
    n_images, _, height, width = fine.shape
    out = backend.xp.empty((n_images, height, width), np.int32)
    grid = (ceil_div(height * width, BLOCK), n_images)
    sizes = (*coarse.shape[1:], height, width)
    backend.launch("resample.refine", grid, BLOCK, labels, coarse, fine, out, *sizes, COLOUR_FLOOR)
    return out
