"""Launches ``coassociation.cu``."""

import numpy as np

from gpuseg.backends.base import Array
from gpuseg.backends.cuda.backend import BLOCK, CudaBackend, ceil_div


def count_votes(backend: CudaBackend, maps: Array, votes: np.ndarray) -> Array:
    n_images, n_members, height, width = maps.shape
    counts = backend.xp.empty((n_images, 2, height, width), np.uint16)
    grid = (ceil_div(height * width, BLOCK), n_images)
    arguments = (maps, backend.to_device(votes), counts, n_members, height * width, width)
    backend.launch("coassociation.count_votes", grid, BLOCK, *arguments)
    return counts
