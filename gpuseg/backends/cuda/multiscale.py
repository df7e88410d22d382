"""The multiscale filters on a GPU."""

import math
from typing import Any

import numpy as np

from gpuseg.backends.base import Array
from gpuseg.backends.cuda.backend import CudaBackend, ceil_div
from gpuseg.backends.primitives.multiscale import N_TAPS

_BLOCK = (32, 8)
_SMOOTH_ROWS = 16  # As in multiscale.cu.


def _launch(
    backend: CudaBackend, name: str, shape: tuple[int, ...], *args: Any, rows: int = _BLOCK[1]
) -> None:
    """Cover ``shape``, (..., H, W), with blocks of ``rows`` rows."""
    grid = (math.prod(shape[:-2]), ceil_div(shape[-1], _BLOCK[0]), ceil_div(shape[-2], rows))
    backend.launch(f"multiscale.{name}", (grid[0] * grid[1], grid[2]), _BLOCK, *args)


def _filter(backend: CudaBackend, name: str, n_results: int, planes: Array, *args: Any) -> Array:
    out = backend.xp.empty((n_results, *planes.shape), np.float32)
    _launch(backend, name, planes.shape, planes, *args, out, *planes.shape[-2:], planes.size)
    return out


def smooth(backend: CudaBackend, planes: Array, taps: tuple[float, ...], step: int) -> Array:
    *stack, height, width = planes.shape
    out = backend.xp.empty((*stack, ceil_div(height, step), ceil_div(width, step)), np.float32)
    weights = (*taps, *[0.0] * (N_TAPS - len(taps)))
    args = (planes, *weights, len(taps) - 1, step, out, height, width)
    _launch(backend, "smooth", out.shape, *args, rows=_SMOOTH_ROWS)
    return out


def slopes(backend: CudaBackend, planes: Array) -> Array:
    return _filter(backend, "differences", 5, planes, False)


def energies(backend: CudaBackend, planes: Array) -> Array:
    return _filter(backend, "differences", 5, planes, True)


def extremes(backend: CudaBackend, planes: Array, radius: int) -> Array:
    return _filter(backend, "extremes", 2, planes, radius)


def probe(backend: CudaBackend, planes: Array, doubled: Array, distance: float) -> Array:
    return _filter(backend, "probe", 3, planes, doubled, distance)


def expand(backend: CudaBackend, planes: Array, level: int, origin: tuple[int, int, int], out: Array) -> None:
    _launch(backend, "expand", out.shape[1:], planes, level, *origin, out, *planes.shape, *out.shape[1:])
