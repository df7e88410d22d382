"""Launches ``moments.cu``."""

import numpy as np

from gpuseg.backends.base import Array
from gpuseg.backends.cuda.backend import CudaBackend, ceil_div
from gpuseg.backends.primitives.moments import AXIS_PAIRS, Moments, outline_steps

_SEGMENT = 32  # As in the kernel file.
_STEPS = outline_steps()


def sum_moments(
    backend: CudaBackend, labels: Array, first: int, n_rows: int, corner: tuple[int, ...], values: Array
) -> Moments:
    xp = backend.xp
    ndim = labels.ndim
    n_channels = values.shape[-1]
    depth, height, width = (1, *labels.shape)[-3:]
    values = backend.to_device(values, np.promote_types(values.dtype, np.float32))
    moments = Moments(
        xp.zeros(n_rows), xp.empty((n_rows, ndim + n_channels, 5)), xp.zeros((n_rows, len(AXIS_PAIRS[ndim])))
    )
    firsts = xp.full(n_rows, labels.size, np.int32)
    layout = (values.itemsize == 8, n_channels, ndim, depth, height, width, *(0, *corner)[-3:])
    backend.launch_over("moments.find_firsts", labels.size, labels, firsts, first, labels.size, width)
    backend.launch_over("moments.set_origins", n_rows, firsts, values, moments.spreads, n_rows, *layout)
    n_segments = depth * ceil_div(height, _SEGMENT) * width
    backend.launch_over("moments.sum_runs", n_segments, labels, values, *moments, first, *layout)
    return moments


def sum_outlines(
    backend: CudaBackend, labels: Array, first: int, n_rows: int, inner: tuple[slice, ...]
) -> Array:
    rows, columns = inner
    steps = backend.xp.zeros((n_rows, 3), np.int64)
    n_columns = columns.stop - columns.start
    n_pixels = (rows.stop - rows.start) * n_columns
    table = backend.to_device(_STEPS)
    sizes = (*labels.shape, rows.start, columns.start, n_columns, n_pixels)
    backend.launch_over("moments.sum_outlines", n_pixels, labels, table, steps, first, *sizes)
    return steps
