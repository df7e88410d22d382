"""Samples that lie in a file as an array does in memory."""

import math
import mmap
import os
import threading
from collections.abc import Sequence
from typing import BinaryIO, Literal

import numpy as np

from gpuseg.backends.threads import thread_map
from gpuseg.files.header import Refusal

_THREAD_BYTES = 1 << 22  # Samples that are worth a thread to copy them.


class StoredArray:
    """An uncompressed array at ``offset`` in an open file, whose parts are read on demand."""

    def __init__(
        self,
        file: BinaryIO,
        offset: int,
        shape: tuple[int, ...],
        dtype: np.dtype,
        threads: int,
        order: Literal["C", "F"] = "C",
    ) -> None:
        self._file, self._offset, self._threads = file, offset, threads
        self._shape, self._dtype, self._order = shape, dtype, order
        self._lock = threading.Lock()

    def read(self, key: tuple[int | slice, ...], axes: Sequence[int] = (0, 1, 2)) -> np.ndarray:
        """``array[key].transpose(axes)`` as a new array in native byte order."""
        native, n_bytes = self._dtype.newbyteorder("="), math.prod(self._shape) * self._dtype.itemsize
        length, end = os.fstat(self._file.fileno()).st_size, self._offset + n_bytes
        if length < end:
            raise Refusal(f"the file is truncated: it has {length:,} bytes, and its pixels need {end:,}")
        n_wanted = np.broadcast_to(np.zeros((), native), self._shape)[key].nbytes
        n_bands = max(1, min(self._threads, n_wanted // _THREAD_BYTES))
        if n_bands == 1 and n_wanted == n_bytes:
            with self._lock:
                self._file.seek(self._offset)
                self._file.readinto(data := np.empty(n_bytes, np.uint8))  # type: ignore[attr-defined]
            return np.ascontiguousarray(self._view(data, 0)[key].transpose(axes), native)
        # Mapped for this window only, since pages count as memory while they stay mapped.
        pages = mmap.mmap(self._file.fileno(), 0, access=mmap.ACCESS_READ)
        block = self._view(pages, self._offset)[key].transpose(axes)
        copy = np.empty(block.shape, native)
        bands = [slice(len(copy) * i // n_bands, len(copy) * (i + 1) // n_bands) for i in range(n_bands)]
        thread_map(lambda rows: np.copyto(copy[rows], block[rows]), bands, n_bands)
        return copy

    def _view(self, buffer: np.ndarray | mmap.mmap, offset: int) -> np.ndarray:
        return np.ndarray(self._shape, self._dtype, buffer, offset, order=self._order)
