"""Giving the regions of a label map new ids."""

import numpy as np

from gpuseg.backends import Array, Backend
from gpuseg.backends.primitives.regions import look_up, measure


def add_offsets(backend: Backend, labels: Array, offsets: np.ndarray) -> None:
    """Add (B, M) host ``offsets`` to (B, M, H, W) int32 maps, except at each image's pixels with no data."""
    no_data = labels[:, :1] >> np.int32(31)
    labels += backend.to_device(offsets, np.int32)[..., None, None]
    labels |= no_data


def renumber(backend: Backend, labels: Array) -> tuple[Array, list[int]]:
    """(B, H, W) int32 ids from 0, -1 for no data -> 1..K by first pixel in each image, 0 for no data; and each K."""
    n_images, n_ids = len(labels), int(labels.max()) + 1
    if n_images > 1:
        labels = labels.copy()
        add_offsets(backend, labels[:, None], n_ids * np.arange(n_images)[:, None])
    firsts = backend.to_host(measure(backend, labels, n_images * n_ids)[1]).reshape(n_images, n_ids)
    numbers = backend.to_device(firsts.argsort(axis=1).argsort(axis=1).ravel() + 1, np.int32)
    return look_up(backend, numbers, labels, 0), (firsts < labels.size).sum(axis=1).tolist()
