"""Launches ``variation.cu``."""

import math

import numpy as np

from gpuseg.backends.base import Array
from gpuseg.backends.cuda.backend import BLOCK, CudaBackend, ceil_div
from gpuseg.backends.primitives.variation import STEPS_PER_UNIT

_THREADS = 1024


def mean_and_spread(backend: CudaBackend, values: Array, unit: float) -> Array:
    out = backend.xp.empty((2, len(values)), np.float32)
    arguments = (values, out, values[0].size, STEPS_PER_UNIT / unit, unit / STEPS_PER_UNIT)
    backend.launch("variation.mean_and_spread", len(values), _THREADS, *arguments)
    return out


def gradient_and_ripple(backend: CudaBackend, planes: Array) -> Array:
    n_images, n_planes, *shape = planes.shape
    n_pixels = math.prod(shape)
    out = backend.xp.empty((2, n_images, 1, *shape), np.float32)
    grid = (ceil_div(n_pixels, BLOCK), n_images)
    backend.launch("variation.gradient_and_ripple", grid, BLOCK, planes, out, n_planes, n_pixels, *shape[-2:])
    return out
