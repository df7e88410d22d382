"""What lies beyond the edge of an image, in the modes of ``scipy.ndimage``."""

import functools

import numpy as np

_SYNONYMS = {"grid-constant": "constant", "grid-mirror": "reflect", "grid-wrap": "wrap"}
MODES = ("constant", "nearest", "reflect", "mirror", "wrap", *_SYNONYMS)


@functools.lru_cache(16)
def border_indices(length: int, radius: int, mode: str) -> np.ndarray:
    """The int32 index that each of ``range(-radius, length + radius)`` stands for; -1 is the constant."""
    mode = _SYNONYMS.get(mode, mode)
    indices = np.arange(-radius, length + radius, dtype=np.int32)
    for beyond in (indices[:radius], indices[length + radius :]):
        if mode == "constant":
            beyond[:] = -1
        elif mode == "nearest":
            beyond[:] = np.where(beyond < 0, 0, length - 1)
        elif mode == "wrap":
            beyond %= length
        else:
            repeated = int(mode == "reflect")
            period = max(2 * (length - 1 + repeated), 1)
            beyond %= period
            np.minimum(beyond, period - repeated - beyond, out=beyond)
    indices.flags.writeable = False
    return indices
