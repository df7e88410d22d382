"""Launches ``watershed.cu``."""

import numpy as np

from gpuseg.backends.base import Array
from gpuseg.backends.cuda.backend import CudaBackend

_PEAK = -2  # As in the kernel file.
_FIRST_BASIN = -3


def find_basins(backend: CudaBackend, heights: Array, moves: np.ndarray) -> tuple[Array, Array]:
    xp = backend.xp
    pointers = xp.empty(heights.size, np.int32)
    sizes = (len(moves), heights.ndim, *(1, *heights.shape)[-3:])
    backend.launch_over(
        "watershed.point_uphill", heights.size, heights, backend.to_device(moves), pointers, *sizes
    )
    (peaks,) = (pointers == _PEAK).nonzero()
    pointers[peaks] = _FIRST_BASIN - xp.arange(len(peaks), dtype=np.int32)
    basins = xp.empty(heights.shape, np.int32)
    backend.launch_over("watershed.follow", heights.size, pointers, basins, heights.size)
    return basins, peaks
