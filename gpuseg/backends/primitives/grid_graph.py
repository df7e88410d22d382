"""The walker's graph of a pixel grid."""

from collections.abc import Sequence

import numpy as np

from gpuseg.backends.base import Array, Backend
from gpuseg.backends.primitives import primitive
from gpuseg.backends.primitives.elimination import Graph

EXCLUDED = -(2**31)


@primitive
def grid_rows(backend: Backend, nodes: Array, n_nodes: int, weights: Sequence[Array]) -> Graph:
    """The rows of a ``(D, H, W)`` grid's free pixels, with the edges to one seed added together.

    ``nodes`` is int32, and holds each pixel's column in the graph or ``EXCLUDED``; the free pixels count up
    in raster order. ``weights`` are three float64 arrays, each one shorter than ``nodes`` along its own axis.
    """


def grid_graph(backend: Backend, weights: Sequence[Array], seeds: Array) -> Graph:
    """The graph whose nodes are the free pixels of a 2-D or 3-D grid, in raster order.

    ``seeds`` is int32: 0 at a free pixel, ``k + 1`` at a pixel of seed ``k``, and negative if excluded.
    ``weights[axis]`` has the shape of ``diff(seeds, axis=axis)``, and a weight of 0 is no edge.
    """
    xp = backend.xp
    weights = [xp.ascontiguousarray(along, np.float64) for along in weights]
    if seeds.ndim == 2:
        seeds = seeds[None]
        weights = [xp.empty((0, *seeds.shape[1:]), np.float64), *(along[None] for along in weights)]
    free = seeds == 0
    ranks = xp.cumsum(free.ravel(), dtype=np.int32).reshape(seeds.shape)
    columns = xp.where(free, ranks - 1, xp.where(seeds > 0, -seeds, np.int32(EXCLUDED)))
    return grid_rows(backend, xp.ascontiguousarray(columns), int(ranks[-1, -1, -1]), weights)
