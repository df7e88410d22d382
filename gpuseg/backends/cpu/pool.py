"""Reusing the memory of mid-sized arrays, as CuPy's pool does on a GPU.

Without it glibc gives an image's arrays back to the system, and the next image faults their pages in again: up to a
fifth of its time. Tuning glibc instead would change the whole process.
"""

import math
import weakref
from collections import deque
from typing import Any

import numpy as np

_SMALLEST_BYTES = 1 << 20
_LARGEST_BYTES = 1 << 24
_idle: deque[np.ndarray] = deque(maxlen=6)  # Its methods are atomic, so a finalizer needs no lock.


def pooled_empty(shape: tuple[int, ...], dtype: Any) -> np.ndarray:
    """As ``np.empty``. The memory comes back when the array and all its views are gone."""
    n_bytes = math.prod(shape) * np.dtype(dtype).itemsize
    if not _SMALLEST_BYTES <= n_bytes <= _LARGEST_BYTES:
        return np.empty(shape, dtype)
    block = _take(n_bytes)
    # Through a memoryview, so that views refer to this array and not to the block.
    root = np.frombuffer(block.data, dtype, math.prod(shape))
    weakref.finalize(root, _idle.append, block).atexit = False
    return root.reshape(shape)


def _take(n_bytes: int) -> np.ndarray:
    for _ in range(len(_idle)):
        try:
            block = _idle.popleft()
        except IndexError:  # Another thread was first.
            break
        if n_bytes <= len(block) <= 1.25 * n_bytes:
            return block
        _idle.append(block)
    return np.empty(n_bytes, np.uint8)
