"""The chunks under a box, and decoded ones that are kept because neighbouring boxes share them."""

import math
import shutil
import tempfile
import threading
from collections import OrderedDict
from collections.abc import Callable, Hashable, Sequence
from typing import Any

import numpy as np

from gpuseg.backends.threads import thread_map
from gpuseg.core.box import Box
from gpuseg.files.errors import check_decoding
from gpuseg.files.stored import Scratch

CACHE_BYTES = 256 << 20
"""What one open file may keep."""
_PIECE_BYTES = 8 << 20
_PIECE_SIDE = 256


class ChunkCache:
    """Forgets first what was used longest ago. Any thread may use it."""

    def __init__(self) -> None:
        self._lock = threading.Lock()
        self._chunks: OrderedDict[Hashable, np.ndarray] = OrderedDict()
        self._n_bytes = 0

    def get(self, name: Hashable, decode: Callable[[], np.ndarray], budget: int) -> np.ndarray:
        """A chunk, which is then kept within a ``budget`` of bytes for them all, unless that is 0."""
        with self._lock:
            if name in self._chunks:
                self._chunks.move_to_end(name)
                return self._chunks[name]
        chunk = decode()
        with self._lock:
            if budget and name not in self._chunks:
                self._chunks[name] = chunk
                self._n_bytes += chunk.nbytes
                while self._n_bytes > budget:
                    self._n_bytes -= self._chunks.popitem(last=False)[1].nbytes
        return chunk

    def clear(self) -> None:
        with self._lock:
            self._chunks.clear()
            self._n_bytes = 0


class ChunkedArray:
    """Windows of a Zarr or HDF5 array with these stored ``axes``, without decoding a chunk anew for each.

    A *slab* is the chunks that hold one plane. If it is too large for memory, and its planes are read one by one,
    its chunks are kept in a temporary file.
    """

    def __init__(self, array: Any, axes: str, threads: int) -> None:
        check_decoding(math.prod(array.chunks), array.dtype.itemsize)
        self._array = array
        self._threads = threads
        self._across = [at for at, axis in enumerate(axes) if axis not in "YXCS"]
        slab = [array.chunks[at] if at in self._across else length for at, length in enumerate(array.shape)]
        self._slab_bytes = math.prod(slab) * array.dtype.itemsize
        # Small chunks are taken several at a time, since each call costs as much as decoding one.
        self._pieces = list(array.chunks)
        for at in map(axes.index, "XY"):
            room = _PIECE_BYTES // (math.prod(self._pieces) * array.dtype.itemsize)
            self._pieces[at] *= max(1, min(room, _PIECE_SIDE // array.chunks[at]))
        self._cache = ChunkCache()
        self._lock = threading.Lock()
        self._slabs: dict[tuple[int, ...], Scratch] = {}

    def __getitem__(self, key: tuple[slice, ...]) -> np.ndarray:
        array = self._array
        box = Box.from_slices(key, array.shape)
        if covering(box, array.chunks, array.shape) == box:
            return array[key]
        covered = covering(box, self._pieces, array.shape)
        scratch = self._scratch_for(box, covered)
        if scratch is None and covered.size * array.dtype.itemsize > CACHE_BYTES:
            return array[key]
        window = np.empty(box.shape, array.dtype)

        def fill(chunk: Box) -> None:
            common = chunk.overlap(box)
            if scratch is None:
                decoded: Any = self._cache.get(chunk, lambda: array[chunk.slices], CACHE_BYTES)
            else:
                decoded = scratch.get(chunk, lambda: array[chunk.slices])
            window[common.within(box).slices] = decoded[common.within(chunk).slices]

        thread_map(fill, list(covered.grid(self._pieces)), self._threads)
        return window

    def close(self) -> None:
        self._cache.clear()
        self._slabs.clear()

    def _scratch_for(self, box: Box, covered: Box) -> Scratch | None:
        is_flat = all(box.shape[at] == 1 for at in self._across)
        if (
            self._slab_bytes <= CACHE_BYTES
            or not is_flat
            or all(covered.shape[at] == 1 for at in self._across)
        ):
            return None
        slab = tuple(covered.start[at] for at in self._across)
        with self._lock:
            if slab not in self._slabs:
                # Threads may still ask for the last planes of the slab before.
                self._slabs = dict(list(self._slabs.items())[-1:])
                if shutil.disk_usage(tempfile.gettempdir()).free < 2 * self._slab_bytes:
                    return None
                self._slabs[slab] = Scratch()
            return self._slabs[slab]


def covering(box: Box, chunks: Sequence[int], shape: Sequence[int]) -> Box:
    """The smallest box of whole chunks that holds ``box``, within an array of ``shape``."""
    start = tuple(at // step * step for at, step in zip(box.start, chunks, strict=True))
    stop = tuple(math.ceil(at / step) * step for at, step in zip(box.stop, chunks, strict=True))
    return Box(start, stop).overlap(Box.whole(shape))
