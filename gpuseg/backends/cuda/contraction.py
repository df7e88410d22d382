"""Launches ``contraction.cu``."""

import math
from typing import NamedTuple

import numpy as np

from gpuseg.backends.base import Array
from gpuseg.backends.cuda.backend import BLOCK, CudaBackend, ceil_div

NO_EDGE = 0xFFFFFFFF
_TILE_THREADS = 512
_TILE_PIXELS = 4 * _TILE_THREADS
_N_ROUNDS = 24  # Twice as many leave under 3% fewer nodes of a photograph.
_SLOTS_PER_PIXEL = 2


class Graph(NamedTuple):
    """The nodes of each image, and the edges between them by number."""

    forests: Array
    """(G, n_pixels) int32: each pixel's root, or at a root minus the size of its node."""
    lasts: Array
    """(G, n_pixels) float32: at a root, the cost of the node's latest join."""
    costs: Array
    """(G, length) uint32: the bits of each cost, and after an image's last edge ``NO_EDGE``."""
    pairs: Array
    """(G, length) uint64: the roots at the two ends of each edge, side by side."""


def contract(backend: CudaBackend, images: Array, least_scales: np.ndarray, diagonals: bool) -> Graph:
    """Make joins in (G, C, [Z,] H, W) images that every scale from the (G,) ``least_scales`` up would make."""
    xp = backend.xp
    n_images, n_channels, *shape = images.shape
    shape = [1, *shape][-3:]
    n_axes = 3 if shape[0] > 1 else 2
    n_directions = 3**n_axes // 2 if diagonals else n_axes
    n_pixels = math.prod(shape)
    sizes = (*shape, n_directions)
    grid = (ceil_div(n_pixels, BLOCK), n_images)
    costs = xp.empty((n_images, n_directions, n_pixels), np.uint32)
    backend.launch("contraction.edge_costs", grid, BLOCK, images, costs, n_channels, *sizes)

    forests = xp.empty((n_images, n_pixels), np.int32)
    lasts = xp.empty_like(forests, np.float32)
    tile = _tile_shape(shape)
    backend.launch(
        "contraction.contract",
        (math.prod(map(ceil_div, shape, tile)), n_images),
        _TILE_THREADS,
        *(images, costs, backend.to_device(least_scales, np.float32), forests, lasts),
        *(n_channels, *sizes, *tile, _N_ROUNDS),
    )

    n_slots = _SLOTS_PER_PIXEL * n_pixels
    table = xp.full((n_images, n_slots), -1, np.int64).view(np.uint64)
    backend.launch("contraction.claim_pairs", grid, BLOCK, costs, forests, table, n_slots, *sizes)
    chosen = xp.empty_like(forests, np.uint16)
    counts = xp.zeros(math.prod(grid) + 1, np.int32)
    backend.launch(
        "contraction.choose_edges", grid, BLOCK, costs, forests, table, chosen, counts[1:], n_slots, *sizes
    )
    del table

    starts = xp.cumsum(counts, dtype=np.int64)
    length = max(int(np.diff(backend.to_host(starts[:: grid[0]])).max()), 1)
    listed = xp.full((n_images, length), NO_EDGE, np.uint32)
    pairs = xp.empty_like(listed, np.uint64)
    backend.launch(
        "contraction.list_edges", grid, BLOCK, costs, forests, chosen, starts, listed, pairs, length, *sizes
    )
    return Graph(forests, lasts, listed, pairs)


def _tile_shape(shape: list[int]) -> list[int]:
    """As near to a cube as the grid allows, so that few pixels lie at a tile's border."""
    tile = [1, 1, 1]
    while math.prod(tile) < _TILE_PIXELS and (short := [k for k in (2, 1, 0) if tile[k] < shape[k]]):
        tile[min(short, key=tile.__getitem__)] *= 2
    return tile
