"""Launching ``kernels/canny.cu``."""

from typing import Any

import numpy as np

from gpuseg.backends.base import Array
from gpuseg.backends.borders import border_indices
from gpuseg.backends.cuda.backend import CudaBackend, ceil_div

TILE_HEIGHT = 8
TILE_WIDTH = 32


def canny_smooth(
    backend: CudaBackend,
    images: Array,
    taps_y: np.ndarray,
    taps_x: np.ndarray,
    mode: str,
    cval: float,
    normalise: bool,
) -> Array:
    _, height, width = images.shape
    radius_y, radius_x = len(taps_y) - 1, len(taps_x) - 1
    rows, columns = border_indices(height, radius_y, mode), border_indices(width, radius_x, mode)
    maps = backend.to_device(np.concatenate([rows, columns]))
    taps = backend.to_device(np.concatenate([taps_y, taps_x]))
    halfway = backend.xp.empty((*images.shape, 2), images.dtype)
    out = backend.xp.empty(images.shape, images.dtype)
    epsilon = np.finfo(images.dtype).eps if normalise else 0
    _launch(backend, "canny_smooth_y", images, images, maps, taps, halfway, radius_y, cval)
    maps, taps = maps[len(rows) :], taps[len(taps_y) :]
    _launch(backend, "canny_smooth_x", images, halfway, maps, taps, out, radius_x, cval, epsilon)
    return out


def canny_ridges(backend: CudaBackend, images: Array, smoothed: Array) -> Array:
    out = backend.xp.empty(images.shape, images.dtype)
    shared = (TILE_HEIGHT + 2) * (TILE_WIDTH + 2) * (3 * images.itemsize + 1)
    _launch(backend, "canny_ridges", images, images, smoothed, out, shared=shared)
    return out


def hysteresis(backend: CudaBackend, strengths: Array, low: float, high: float, reach: int | None) -> Array:
    links = backend.xp.empty(strengths.shape, np.int32)
    edges = backend.xp.empty(strengths.shape, bool)
    _launch(backend, "start_links", strengths, strengths, links, low, high)
    if reach is None:
        _launch(backend, "join_links", links, links)
    for step in range(reach or 0):
        _launch(backend, "extend_edges", links, links, step + 1)
    _launch(backend, "mark_edges", links, links, edges, reach is None)
    return edges


def _launch(backend: CudaBackend, name: str, like: Array, *args: Any, shared: int = 0) -> None:
    """Run over the pixels of ``like``, adding its height, its width, and for floats if they are doubles."""
    n_images, height, width = like.shape
    grid = n_images * ceil_div(height, TILE_HEIGHT) * ceil_div(width, TILE_WIDTH)
    is_double = [like.itemsize == 8] if like.dtype.kind == "f" else []
    backend.launch(
        f"canny.{name}", grid, TILE_HEIGHT * TILE_WIDTH, *args, height, width, *is_double, shared=shared
    )
