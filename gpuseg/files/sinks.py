"""What the encoders of all formats share, and the one for PNG."""

import tempfile
import threading
import zlib
from abc import ABC, abstractmethod
from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple

import numpy as np

from gpuseg.core.box import Box
from gpuseg.files.embedding import PNG_KEYWORD, record_size, sealed
from gpuseg.files.errors import MAX_PIXELS
from gpuseg.files.grid import CENTIMETRE, INCH, Grid
from gpuseg.files.legend import unpack
from gpuseg.files.note import Note

_STRIP_PIXELS = 1 << 18
_SPOOL_BYTES = 1 << 24


class Target(NamedTuple):
    """What is known of an output before its first sample."""

    path: Path
    temporary: Path
    kind: str
    grid: Grid
    chunks: tuple[int, ...]
    """For the formats that can store any."""
    channels: tuple[int, ...]
    """The length of the last axis, if there is one."""
    dtype: np.dtype
    """For a format that must know at once. Region ids may turn out to fit a narrower type."""


class Meaning(NamedTuple):
    """What is known once all samples have come."""

    note: Note
    dtype: np.dtype
    palette: np.ndarray | None = None
    nodata: float | None = None


class Sink(ABC):
    """Takes each chunk of an output once, in any order and from any thread, and makes the temporary file."""

    chunks: tuple[int, ...]
    takes_several = False
    """Whether it takes several chunks at once."""

    def __init__(self, target: Target) -> None:
        self.target = target

    @abstractmethod
    def put(self, chunk: Box, samples: np.ndarray) -> None: ...

    @abstractmethod
    def finish(self, meaning: Meaning) -> None: ...

    def close(self) -> None:  # noqa: B027
        """Release what it holds."""


class SpooledSink(Sink):
    """Keeps compressed chunks beside the file, since their order and their type are settled only at the end."""

    def __init__(self, target: Target, chunks: tuple[int, ...] | None = None, padded: bool = False) -> None:
        super().__init__(target)
        *planes, height, width = target.grid.shape
        self.chunks = chunks or (*(1 for _ in planes), min(height, max(1, _STRIP_PIXELS // width)), width)
        self._padded = padded
        self._spool = tempfile.SpooledTemporaryFile(_SPOOL_BYTES, dir=str(target.path.parent))  # noqa: SIM115
        self._lock = threading.Lock()
        self._places: dict[tuple[int, ...], tuple[int, int, np.dtype]] = {}

    def put(self, chunk: Box, samples: np.ndarray) -> None:
        if self._padded and chunk.shape != self.chunks:
            whole = np.zeros(self.chunks + samples.shape[chunk.ndim :], samples.dtype)
            whole[Box.whole(chunk.shape).slices] = samples
            samples = whole
        for key, piece in self._pieces(chunk, samples):
            data = _deflate(piece)
            with self._lock:
                self._places[key] = (self._spool.tell(), self._spool.write(data), piece.dtype)

    def close(self) -> None:
        self._spool.close()

    def _pieces(self, chunk: Box, samples: np.ndarray) -> Iterator[tuple[tuple[int, ...], np.ndarray]]:
        """The parts of a chunk that the file stores apart, each with a key that sorts as they are stored."""
        yield chunk.start, samples

    def _n_bytes(self, dtype: np.dtype) -> int:
        """At most about this much is stored."""
        return sum(length * dtype.itemsize // kind.itemsize + 64 for _, length, kind in self._places.values())

    def _replay(self, dtype: np.dtype, compressed: bool) -> Iterator[tuple[tuple[int, ...], bytes]]:
        """The key and the bytes of each piece as ``dtype``, in order."""
        for key, (offset, length, kind) in sorted(self._places.items()):
            self._spool.seek(offset)
            data = self._spool.read(length)
            if kind != dtype or not compressed:
                samples = np.frombuffer(zlib.decompress(data), kind).astype(dtype, copy=False)
                data = _deflate(samples) if compressed else samples.tobytes()
            yield key, data


def checksum_of(blocks: Iterator[bytes]) -> int:
    crc = 0
    for block in blocks:
        crc = zlib.crc32(block, crc)
    return crc


def _deflate(samples: np.ndarray) -> bytes:
    # Floats barely shrink, and trying costs more than computing them.
    return zlib.compress(np.ascontiguousarray(samples).data, 0 if samples.dtype.kind == "f" else 1)


class PngSink(Sink):
    """One plane, which is one chunk."""

    def __init__(self, target: Target) -> None:
        super().__init__(target)
        if target.grid.ndim > 2 or target.kind == "probabilities":
            raise ValueError(
                f"{target.path}: a PNG holds neither a stack nor probabilities; these need a .tif name"
            )
        if target.grid.size > MAX_PIXELS:
            raise ValueError(
                f"{target.path}: the limit for a PNG is {MAX_PIXELS:,} pixels; save the input as a TIFF"
            )
        self.chunks = target.grid.shape
        self.samples = np.empty(0)

    def put(self, chunk: Box, samples: np.ndarray) -> None:
        self.samples = samples.copy()

    def finish(self, meaning: Meaning) -> None:
        from PIL import Image, PngImagePlugin

        picture = Image.fromarray(self.samples)
        if meaning.palette is not None:
            picture.putpalette(unpack(meaning.palette).tobytes())
        text = PngImagePlugin.PngInfo()
        text.add_text(PNG_KEYWORD, sealed(meaning.note, "bytes"))
        with open(self.target.temporary, "wb") as file:
            picture.save(
                file, "PNG", pnginfo=text, compress_level=1, compress_type=zlib.Z_RLE, dpi=self._dpi()
            )
        record_size(self.target.temporary, meaning.note)

    def close(self) -> None:
        self.samples = np.empty(0)

    def _dpi(self) -> list[float] | None:
        *counts, unit = self.target.grid.resolution or (0, 0, 0)
        dpi = [count * (1 if unit == INCH else 2.54) for count in counts]
        return dpi if unit in (INCH, CENTIMETRE) and max(dpi) < 1e8 else None  # PNG has 32 bits for it.
