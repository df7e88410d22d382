"""The range of values in each image or map of a batch."""

import numpy as np

from gpuseg.backends import Array, Backend


def reduce_each(batch: Array, method: str) -> Array:
    """(B, n_rows, ...) -> (B,). Rows go first, because a GPU gives each result one block of threads."""
    rows = getattr(batch.reshape(*batch.shape[:2], -1), method)(axis=2)
    return getattr(rows, method)(axis=1)


def extremes(backend: Backend, batch: Array) -> np.ndarray:
    """(2, B) float64 on the host, NaN for an item that holds one."""
    return np.array(backend.download_all(reduce_each(batch, "min"), reduce_each(batch, "max")), float)


def extremes_of_data(backend: Backend, batch: Array) -> np.ndarray:
    """As :func:`extremes` with NaN left out, and zeros for an item of nothing else."""
    xp = backend.xp
    missing = xp.isnan(batch)
    infinity = np.float16("inf")
    lowest = reduce_each(xp.where(missing, infinity, batch), "min")
    highest = reduce_each(xp.where(missing, -infinity, batch), "max")
    low, high = np.array(backend.download_all(lowest, highest), float)
    return np.where(low <= high, [low, high], 0)


def spread_pixels(images: Array, count: int) -> Array:
    """(B, ..., C) -> (B, n, C): a view of up to ``count`` evenly spread pixels of each image."""
    pixels = images.reshape(len(images), -1, images.shape[-1])
    return pixels[:, :: pixels.shape[1] // count + 1]
