"""The filters across the planes of a volume, on a GPU."""

import numpy as np

from gpuseg.backends.base import Array
from gpuseg.backends.cuda.backend import BLOCK, CudaBackend, ceil_div
from gpuseg.backends.primitives.voxels import TRISECTION


def smooth_across(backend: CudaBackend, volumes: Array, taps: np.ndarray, span: range) -> Array:
    *stack, depth, height, width = volumes.shape
    out = backend.xp.empty((*stack, len(span), height, width), np.float32)
    inputs = (volumes, backend.to_device(taps), len(taps) - 1)
    area = height * width
    n_blocks = out.size // area * ceil_div(area, BLOCK)
    backend.launch("voxels.smooth_across", n_blocks, BLOCK, *inputs, out, depth, area, span.start, len(span))
    return out


def derivatives(
    backend: CudaBackend, volume: Array, span: range, stride: int, factors: tuple[float, float, float]
) -> Array:
    return _differentiate(backend, False, volume, span, stride, factors)


def gradient_products(
    backend: CudaBackend, volume: Array, span: range, stride: int, factors: tuple[float, float, float]
) -> Array:
    return _differentiate(backend, True, volume, span, stride, factors)


def _differentiate(
    backend: CudaBackend,
    as_products: bool,
    volume: Array,
    span: range,
    stride: int,
    factors: tuple[float, ...],
) -> Array:
    out = backend.xp.empty((6 if as_products else 10, len(span), *volume.shape[1:]), np.float32)
    n_voxels = out.size // len(out)
    sizes = (*volume.shape, span.start, n_voxels)
    backend.launch_over("voxels.derivatives", n_voxels, volume, stride, *factors, as_products, out, *sizes)
    return out


def eigenvalues(backend: CudaBackend, tensors: Array) -> Array:
    out = backend.xp.empty((3, *tensors.shape[1:]), np.float32)
    n_voxels = out.size // 3
    backend.launch_over("voxels.eigenvalues", n_voxels, tensors, *TRISECTION, out, n_voxels)
    return out
