"""Launches ``coassociation.cu``."""

import math

import numpy as np

from gpuseg.backends.base import Array
from gpuseg.backends.cuda.backend import BLOCK, CudaBackend, ceil_div


def count_votes(backend: CudaBackend, maps: Array, votes: np.ndarray) -> Array:
    n_images, n_members, *shape = maps.shape
    height, width = shape[-2:]
    counts = backend.xp.empty((n_images, len(shape), *shape), np.uint16)
    grid = (ceil_div(math.prod(shape), BLOCK), n_images)
    sizes = (n_members, len(shape), math.prod(shape), height * width, width)
    arguments = (maps, backend.to_device(votes), counts, *sizes)
    backend.launch("coassociation.count_votes", grid, BLOCK, *arguments)
    return counts
