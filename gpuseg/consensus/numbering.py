"""Giving the regions of label maps new ids."""

import numpy as np

from gpuseg.backends import Array, Backend
from gpuseg.backends.primitives.regions import look_up, measure


def add_offsets(backend: Backend, labels: Array, offsets: np.ndarray) -> None:
    """Add (B, M) host ``offsets`` to (B, M, *grid) int32 maps. An image's pixels with no data stay -1."""
    maps = labels.reshape(*offsets.shape, -1)
    no_data = maps[:, :1] < 0
    maps += backend.to_device(offsets, np.int32)[..., None]
    fill_no_data(maps, no_data)


def fill_no_data(labels: Array, no_data: Array) -> None:
    """Set int32 ``labels`` to -1 where ``no_data`` is true. The two broadcast."""
    # -1 has every bit set. This is several times quicker than a masked copy.
    labels |= -no_data.astype(np.int32)


def renumber(backend: Backend, labels: Array) -> tuple[Array, list[int]]:
    """(B, *grid) int32 ids from 0, -1 for no data -> 1..K by first pixel in each image, 0 for no data; and each K."""
    n_images = len(labels)
    n_ids = int(labels.max()) + 1
    if n_images > 1:
        labels = labels.copy()
        add_offsets(backend, labels, n_ids * np.arange(n_images)[:, None])
    _, firsts = measure(backend, labels, n_images * n_ids)
    firsts = backend.to_host(firsts).reshape(n_images, n_ids)
    ranks = firsts.argsort(axis=1).argsort(axis=1)
    counts = (firsts < labels.size).sum(axis=1)
    return look_up(backend, backend.to_device(ranks.ravel() + 1, np.int32), labels, 0), counts.tolist()
