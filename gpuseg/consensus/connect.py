"""Giving the regions of a label map new ids or values."""

import numpy as np

from gpuseg.backends import Array, Backend
from gpuseg.backends.primitives.regions import measure


def renumber(backend: Backend, labels: Array) -> Array:
    """(B, H, W) int32 ids from 0, -1 for no data -> 1..K by first pixel in each image, 0 for no data."""
    xp = backend.xp
    n_images, n_ids = len(labels), int(labels.max()) + 1
    if n_images > 1:
        labels = xp.where(
            labels < 0, labels, labels + n_ids * xp.arange(n_images, dtype=np.int32)[:, None, None]
        )
    _, firsts = measure(backend, labels, n_images * n_ids)
    ranks = xp.argsort(xp.argsort(firsts.reshape(n_images, n_ids), axis=1), axis=1).astype(np.int32)
    return look_up(backend, ranks.ravel() + np.int32(1), labels, 0)


def look_up(backend: Backend, table: Array, regions: Array, no_data: float) -> Array:
    """Each region's entry in ``table``, and ``no_data`` for region -1."""
    return backend.xp.concatenate([table, backend.xp.full(1, no_data, table.dtype)])[regions]
