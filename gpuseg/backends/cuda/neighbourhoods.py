"""Medians and line means on a GPU."""

import numpy as np

from gpuseg.backends.base import Array
from gpuseg.backends.cuda.backend import CudaBackend


def medians(backend: CudaBackend, planes: Array, step: int) -> Array:
    out = backend.xp.empty(planes.shape, np.float32)
    sizes = (*planes.shape[-2:], planes.size)
    backend.launch_over("neighbourhoods.medians", planes.size, planes, step, out, *sizes)
    return out


def lines(backend: CudaBackend, planes: Array, radius: int) -> Array:
    out = backend.xp.empty((3, *planes.shape), np.float32)
    sizes = (*planes.shape[-2:], planes.size)
    backend.launch_over("neighbourhoods.lines", planes.size, planes, radius, out, *sizes)
    return out
