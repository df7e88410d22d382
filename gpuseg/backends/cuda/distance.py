"""Launches ``distance.cu``."""

import math

import numpy as np

from gpuseg.backends.base import Array
from gpuseg.backends.cuda.backend import CudaBackend


def squared_distances(backend: CudaBackend, mask: Array, weights: tuple[int, ...], limit: int) -> Array:
    before = mask * np.int32(limit)
    after = backend.xp.empty_like(before)
    for axis, weight in enumerate(weights):
        stride = math.prod(mask.shape[axis + 1 :])
        sizes = (mask.shape[axis], stride, mask.size)
        backend.launch_over("distance.along_axis", mask.size, before, after, weight, *sizes)
        before, after = after, before
    return before
