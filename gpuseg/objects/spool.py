"""Labels that wait on disk between two passes over a huge image."""

import tempfile
import threading
import weakref
import zlib
from collections import defaultdict
from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

import numpy as np

from gpuseg.core.box import Box

_CELL_SIDE = 256


class _Part(NamedTuple):
    box: Box
    offset: int
    length: int


class Spool:
    """An array in a compressed temporary file. Each pixel is written once, and any thread may then read it."""

    def __init__(self, shape: Sequence[int], dtype: Any) -> None:
        self.shape = tuple(shape)
        self.dtype = np.dtype(dtype)
        self._cell_shape = (1,) * (len(shape) - 2) + (_CELL_SIDE,) * 2
        self._parts: dict[tuple[int, ...], list[_Part]] = defaultdict(list)
        self._lock = threading.Lock()
        self._file = tempfile.TemporaryFile(prefix="gpuseg-")  # noqa: SIM115
        weakref.finalize(self, self._file.close)

    def __setitem__(self, slices: Sequence[slice], values: np.ndarray) -> None:
        box = Box.from_slices(slices, self.shape)
        for cell in self._cells(box):
            part = cell.overlap(box)
            packed = zlib.compress(np.ascontiguousarray(values[part.within(box).slices], self.dtype).data, 1)
            with self._lock:
                self._parts[cell.start].append(_Part(part, self._file.seek(0, 2), len(packed)))
                self._file.write(packed)

    def __getitem__(self, slices: Sequence[slice]) -> np.ndarray:
        box = Box.from_slices(slices, self.shape)
        values = np.zeros(box.shape, self.dtype)
        for cell in self._cells(box):
            for part in self._parts.get(cell.start, ()):
                if (shared := part.box.overlap(box)).size:
                    values[shared.within(box).slices] = self._unpacked(part)[shared.within(part.box).slices]
        return values

    def _cells(self, box: Box) -> Iterator[Box]:
        return box.grown(0, Box.whole(self.shape), self._cell_shape).grid(self._cell_shape)

    def _unpacked(self, part: _Part) -> np.ndarray:
        with self._lock:
            self._file.seek(part.offset)
            packed = self._file.read(part.length)
        return np.frombuffer(zlib.decompress(packed), self.dtype).reshape(part.box.shape)
