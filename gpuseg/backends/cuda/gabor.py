"""Launching ``kernels/gabor.cu``."""

import math

import numpy as np

from gpuseg.backends.base import Array
from gpuseg.backends.borders import border_indices
from gpuseg.backends.cuda.backend import CudaBackend, ceil_div
from gpuseg.backends.primitives.gabor import Bank, Terms

TILE_HEIGHT = 8
TILE_WIDTH = 128
THREADS = 128
_SPARE = np.zeros(TILE_WIDTH + 4, np.int32)
_BLOCKS_PER_MULTIPROCESSOR = 32  # Small images share out their terms until there are this many.


def gabor_magnitudes(
    backend: CudaBackend,
    images: Array,
    bank: Bank,
    margin: int,
    mode: str,
    cval: float,
    level: float,
    out: Array,
) -> None:
    n_images, height, width = images.shape
    n_terms, _, _, n_taps = bank.terms.taps.shape
    n_tiles = n_images * _count_tiles(height - 2 * margin, width - 2 * margin)
    shares = ceil_div(_BLOCKS_PER_MULTIPROCESSOR * backend.driver.multiprocessors, max(n_tiles, 1))
    taps = np.concatenate([bank.terms.taps.ravel(), level * bank.gains], dtype=np.float32)
    table, radius = _table(backend, bank.terms, bank.planes, height, width, mode)
    backend.launch(
        "gabor.gabor_magnitudes",
        (n_tiles, min(shares, n_terms)),
        THREADS,
        *(images, backend.to_device(taps), table, out),
        *(n_terms, n_taps, radius, cval, n_images, height, width, margin),
        shared=_shared_bytes(backend, n_taps, 4),
    )


def gabor_response(
    backend: CudaBackend, image: Array, terms: Terms, phase: float, mode: str, cval: float
) -> Array:
    height, width = image.shape
    n_terms, _, _, n_taps = terms.taps.shape
    out = backend.xp.empty((2, height, width), image.dtype)
    table, radius = _table(backend, terms, np.zeros_like(terms.radii), height, width, mode)
    backend.launch(
        f"gabor.gabor_response_{image.dtype.name}",
        _count_tiles(height, width),
        THREADS,
        *(image, backend.to_device(terms.taps), table, out),
        *(n_terms, n_taps, radius, cval, height, width, math.cos(phase), math.sin(phase)),
        shared=_shared_bytes(backend, n_taps, 8),
    )
    return out


def _count_tiles(height: int, width: int) -> int:
    return ceil_div(height, TILE_HEIGHT) * ceil_div(width, TILE_WIDTH)


def _shared_bytes(backend: CudaBackend, n_taps: int, itemsize: int) -> int:
    """The room for a tile's even and odd planes."""
    per_column = 2 * TILE_HEIGHT * itemsize
    most_taps = backend.driver.max_shared_bytes // per_column - TILE_WIDTH
    if n_taps > most_taps:
        raise ValueError(
            f"the Gabor kernel reaches over {(most_taps // 4 * 4 - 1) // 2} pixels, which is the limit on "
            f"{backend.describe()}; pass a higher frequency, smaller sigmas or device='cpu'"
        )
    return per_column * (TILE_WIDTH + n_taps)


def _table(
    backend: CudaBackend, terms: Terms, planes: np.ndarray, height: int, width: int, mode: str
) -> tuple[Array, int]:
    """The kernels' integers in one upload, and the radius that their border maps cover."""
    radius = int(terms.radii.max())
    rows, columns = (border_indices(length, radius, mode) for length in (height, width))
    entries = np.concatenate([terms.radii, planes], axis=1).ravel()
    return backend.to_device(np.concatenate([entries, rows, _SPARE, columns, _SPARE])), radius
