"""The chunks under a box, and decoded ones that are kept because neighbouring boxes share them."""

import math
import threading
from collections import OrderedDict
from collections.abc import Callable, Hashable, Sequence

import numpy as np

from gpuseg.core.box import Box

CACHE_BYTES = 256 << 20
"""What one open file may keep."""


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


def covering(box: Box, chunks: Sequence[int], shape: Sequence[int]) -> Box:
    """The smallest box of whole chunks that holds ``box``, within an array of ``shape``."""
    start = tuple(at // step * step for at, step in zip(box.start, chunks, strict=True))
    stop = tuple(math.ceil(at / step) * step for at, step in zip(box.stop, chunks, strict=True))
    return Box(start, stop).overlap(Box.whole(shape))
