"""Launches ``merge.cu``."""

import math

import numpy as np

from gpuseg.backends.base import Array
from gpuseg.backends.cuda.backend import BLOCK, CudaBackend, ceil_div
from gpuseg.backends.primitives.merge import N_BINS
from gpuseg.backends.primitives.regions import Borders

_PIXELS_PER_THREAD = 8


def merge_regions(
    backend: CudaBackend,
    regions: Array,
    starts: np.ndarray,
    touching: Borders,
    bins: Array,
    lightness: Array,
    limits: np.ndarray,
    floors: np.ndarray,
) -> Array:
    xp = backend.xp
    n_images, n_members, *shape = regions.shape
    n_pixels = math.prod(shape)
    n_maps = n_images * n_members
    n_stages = limits.shape[2]
    n_regions = int(starts[-1])
    n_edges = len(touching.columns) // 2

    counts, moments = xp.zeros((n_regions, N_BINS), np.int32), xp.zeros((n_regions, 3), np.uint64)
    grid = (ceil_div(n_pixels, BLOCK * _PIXELS_PER_THREAD), n_maps)
    backend.launch(
        "merge.describe", grid, BLOCK, regions, bins, lightness, counts, moments, n_pixels, n_members
    )

    tables = xp.empty((n_stages, n_regions), np.int32)
    backend.launch(
        "merge.agglomerate",
        n_maps,
        N_BINS,
        *(backend.to_device(starts, np.int32), *touching),
        *(backend.to_device(limits, np.float32), backend.to_device(floors, np.int32), counts, moments),
        *(xp.empty_like(counts, np.uint16), xp.empty((3, n_regions), np.int32)),
        *(xp.empty((4, n_edges), np.int64), tables, n_stages, n_regions, n_edges),
    )
    stages = xp.empty((n_images, n_members, n_stages, *shape), np.int32)
    grid = (ceil_div(n_pixels, BLOCK), n_maps)
    backend.launch("merge.paint", grid, BLOCK, regions, tables, stages, n_pixels, n_stages, n_regions)
    return stages
