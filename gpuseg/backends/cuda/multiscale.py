"""The multiscale filters on a GPU."""

import math
from collections.abc import Sequence
from typing import Any

import numpy as np

from gpuseg.backends.base import Array
from gpuseg.backends.cuda.backend import CudaBackend, ceil_div
from gpuseg.backends.primitives.multiscale import N_TAPS, Layer

_BLOCK = (32, 8)
_SMOOTH_ROWS = 16  # As in multiscale.cu.


def _grid(shape: tuple[int, ...], rows: int = _BLOCK[1]) -> tuple[int, int]:
    """The blocks of ``rows`` rows that cover ``shape``, (..., H, W)."""
    return math.prod(shape[:-2]) * ceil_div(shape[-1], _BLOCK[0]), ceil_div(shape[-2], rows)


def _filter(backend: CudaBackend, name: str, n_results: int, planes: Array, *args: Any) -> Array:
    out = backend.xp.empty((n_results, *planes.shape), np.float32)
    sizes = (*planes.shape[-2:], planes.size)
    backend.launch(f"multiscale.{name}", _grid(planes.shape), _BLOCK, planes, *args, out, *sizes)
    return out


def mix(backend: CudaBackend, channels: Array, n_bands: int) -> Array:
    out = backend.xp.empty((1 + n_bands, *channels.shape[1:]), np.float32)
    n_pixels = channels.size // len(channels)
    backend.launch_over("multiscale.mix", n_pixels, channels, out, len(channels), n_bands, n_pixels)
    return out


def smooth(backend: CudaBackend, planes: Array, taps: tuple[float, ...], step: int) -> Array:
    *stack, height, width = planes.shape
    out = backend.xp.empty((*stack, ceil_div(height, step), ceil_div(width, step)), np.float32)
    weights = (*taps, *[0.0] * (N_TAPS - len(taps)))
    args = (planes, *weights, len(taps) - 1, step, out, height, width)
    backend.launch("multiscale.smooth", _grid(out.shape, _SMOOTH_ROWS), _BLOCK, *args)
    return out


def slopes(backend: CudaBackend, planes: Array) -> Array:
    return _filter(backend, "differences", 5, planes, False)


def energies(backend: CudaBackend, planes: Array) -> Array:
    return _filter(backend, "differences", 5, planes, True)


def coherence(backend: CudaBackend, means: Array, floor: float) -> Array:
    out = backend.xp.empty((1, *means.shape[1:]), np.float32)
    backend.launch_over("multiscale.coherence", out.size, means, floor, out, out.size)
    return out


def extremes(backend: CudaBackend, planes: Array, radius: int) -> Array:
    return _filter(backend, "extremes", 2, planes, radius)


def probe(backend: CudaBackend, planes: Array, doubled: Array, distance: float) -> Array:
    return _filter(backend, "probe", 3, planes, doubled, distance)


def expand(backend: CudaBackend, layers: Sequence[Layer], out: Array) -> None:
    table, n_planes = [], 0
    for planes, level, origin in layers:
        if planes.dtype != np.float32 or not planes.flags.c_contiguous:  # The launch sees only its address.
            raise TypeError("multiscale.expand: planes must be C-contiguous and float32")
        table.append((planes.data.ptr, *planes.shape, level, *origin, n_planes))
        n_planes += len(planes)
    args = (backend.to_device(np.array(table, np.int64)), out, *out.shape[1:])
    backend.launch("multiscale.expand", (*_grid(out.shape[1:]), len(table)), _BLOCK, *args)
