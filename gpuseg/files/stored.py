"""Samples that lie in a file as an array does in memory: .npy and PNM files, and the body of others."""

import math
import mmap
import os
import re
import tempfile
import threading
import weakref
from collections.abc import Callable, Hashable, Iterator
from contextlib import AbstractContextManager
from typing import Any, BinaryIO, Literal

import numpy as np
from numpy.lib import format as npy_format

from gpuseg.backends.threads import thread_map
from gpuseg.files.errors import check_decoding, check_length
from gpuseg.files.samples import Request, Samples

_THREAD_BYTES = 1 << 22  # Samples that are worth a thread to copy them.
_BLOCK_BYTES = 1 << 20
_PNM_HEADER = re.compile(rb"P([2356])" + rb"(?:\s|#[^\r\n]*+)+(\d+)" * 3 + rb"\s")
_PNM_HEADER_BYTES = 1 << 16


class StoredArray:
    """An uncompressed array at ``offset`` in an open file, whose parts are read on demand."""

    def __init__(
        self,
        file: BinaryIO,
        offset: int,
        shape: tuple[int, ...],
        dtype: np.dtype,
        threads: int = 1,
        order: Literal["C", "F"] = "C",
        lock: AbstractContextManager[Any] | None = None,
    ) -> None:
        self._file = file
        self._offset = offset
        self._shape = shape
        self._dtype = dtype
        self._threads = threads
        self._order = order
        self._lock = lock or threading.Lock()  # Guards the position in the file.

    def __getitem__(self, key: tuple[slice, ...]) -> np.ndarray:
        """A new array. The slices have both their ends."""
        n_bytes = math.prod(self._shape) * self._dtype.itemsize
        check_length(os.fstat(self._file.fileno()).st_size, self._offset + n_bytes)
        n_wanted = math.prod(span.stop - span.start for span in key) * self._dtype.itemsize
        n_bands = max(1, min(self._threads, n_wanted // _THREAD_BYTES))
        if n_bands == 1 and n_wanted == n_bytes:
            data = np.empty(n_bytes, np.uint8)
            with self._lock:
                self._file.seek(self._offset)
                self._file.readinto(data)  # type: ignore[attr-defined]
            return self._view(data, 0)
        # Mapped for this window only, since pages count as memory while they stay mapped.
        pages = mmap.mmap(self._file.fileno(), 0, access=mmap.ACCESS_READ)
        block = self._view(pages, self._offset)[key]
        copy = np.empty(block.shape, self._dtype.newbyteorder("="))
        axis = next((axis for axis, length in enumerate(copy.shape) if length >= n_bands), 0)
        bands = zip(np.array_split(copy, n_bands, axis), np.array_split(block, n_bands, axis), strict=True)
        thread_map(lambda band: np.copyto(*band), list(bands), n_bands)
        return copy

    def _view(self, buffer: np.ndarray | mmap.mmap, offset: int) -> np.ndarray:
        return np.ndarray(self._shape, self._dtype, buffer, offset, order=self._order)


class Scratch:
    """Decoded arrays that are kept in a temporary file, which goes when this does. Any thread may use it."""

    def __init__(self) -> None:
        self._lock = threading.Lock()
        self._file: Any = None
        self._arrays: dict[Hashable, StoredArray] = {}

    def __contains__(self, name: Hashable) -> bool:
        return name in self._arrays

    def get(self, name: Hashable, decode: Callable[[], np.ndarray]) -> StoredArray | np.ndarray:
        if name in self._arrays:
            return self._arrays[name]
        array = np.ascontiguousarray(decode())
        with self._lock:
            if self._file is None:
                self._file = tempfile.TemporaryFile()  # noqa: SIM115
                weakref.finalize(self, self._file.close)
            offset = self._file.seek(0, os.SEEK_END)
            self._file.write(array.data)
            self._file.flush()
            self._arrays[name] = StoredArray(self._file, offset, array.shape, array.dtype, lock=self._lock)
        return array


def next_blocks(file: BinaryIO, n_bytes: int) -> Iterator[bytes]:
    """The next bytes of a file, some at a time. Raises EOFError if it ends before them."""
    for left in range(n_bytes, 0, -_BLOCK_BYTES):
        block = file.read(min(left, _BLOCK_BYTES))
        if len(block) < min(left, _BLOCK_BYTES):
            raise EOFError("it ends before its pixels do")
        yield block


class NpySamples(Samples):
    def __init__(self, request: Request, file: BinaryIO) -> None:
        request.only_image()
        major, _ = npy_format.read_magic(file)
        read = npy_format.read_array_header_1_0 if major == 1 else npy_format.read_array_header_2_0
        shape, fortran, dtype = read(file)
        super().__init__(request, shape, None, dtype)
        self.describe()
        self._array = StoredArray(file, file.tell(), shape, dtype, request.threads, "F" if fortran else "C")

    def _read(self, key: tuple[slice, ...]) -> np.ndarray:
        return self._array[key]


class PnmSamples(Samples):
    """Grey and colour PNM. Pillow would cut 16-bit colours to 8 bits, and stretch the numbers of a mask."""

    def __init__(self, request: Request, file: BinaryIO) -> None:
        request.only_image()
        header = _PNM_HEADER.match(file.read(_PNM_HEADER_BYTES))
        if header is None or not 0 < int(header[4]) <= 0xFFFF:
            raise ValueError("its header is not valid")
        kind, width, height, largest = map(int, header.groups())
        shape = (height, width, 3 if kind in (3, 6) else 1)
        dtype = np.dtype(">u2" if largest > 0xFF else "u1")
        super().__init__(request, shape, "YXS", dtype)
        self.describe(container="picture")
        self._array: StoredArray | np.ndarray = StoredArray(file, header.end(), shape, dtype, request.threads)
        if kind in (2, 3):
            check_decoding(height * width, shape[2] * dtype.itemsize)
            file.seek(header.end())
            self._array = np.fromstring(
                re.sub(rb"#[^\r\n]*", b"", file.read()), dtype.str[1:], sep=" "
            ).reshape(shape)
        self._levels = None
        full = np.iinfo(dtype).max
        if largest != full and not (request.labels and self.n_channels == 1):  # Class numbers have no scale.
            self._levels = np.rint(np.arange(largest + 1) / largest * full).astype(self.dtype)

    def _read(self, key: tuple[slice, ...]) -> np.ndarray:
        samples = self._array[key]
        return samples if self._levels is None else self._levels.take(samples, mode="clip")
