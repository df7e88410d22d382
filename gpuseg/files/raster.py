"""The samples of a file as they are stored, which ``images`` reads as a picture and ``labels`` as a mask."""

import errno
import os
from abc import ABC, abstractmethod
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any, Literal, TypeAlias

import numpy as np

from gpuseg.files.header import Header, Refusal, check_decoding

PathLike: TypeAlias = str | os.PathLike[str]

# EXIF and TIFF orientation -> (stored rows run backwards, stored columns run backwards, axes are swapped)
_TURNS = {2: (0, 1, 0), 3: (1, 1, 0), 4: (1, 0, 0), 5: (0, 0, 1), 6: (1, 0, 1), 7: (1, 1, 1), 8: (0, 1, 1)}


@contextmanager
def blaming(path: PathLike) -> Iterator[None]:
    """Turn whatever a decoder raises on a bad file into a ValueError that names the file."""
    try:
        yield
    except Refusal as error:
        raise ValueError(f"{path}: {error}") from None
    except MemoryError:
        raise
    except Exception as error:
        # Decoders raise OSError too, with no errno, or with EINVAL after seeking to a damaged offset.
        if isinstance(error, OSError) and error.errno not in (None, errno.EINVAL):
            raise
        cause = " ".join(str(error).split()) or type(error).__name__
        raise ValueError(
            f"{path}: the file is damaged, cut short or of an unsupported kind ({cause})"
        ) from error


def upright(pair: tuple[Any, Any], orientation: Any) -> tuple[Any, Any]:
    """A stored (height, width) or (x, y) pair as it is shown."""
    return (pair[1], pair[0]) if _TURNS.get(orientation, (0, 0, 0))[2] else pair


class Raster(ABC):
    """One open file. ``header`` counts the stored channels, alpha included."""

    header: Header
    orientation: Any = 1
    palette: np.ndarray | None = None
    """(256, 3) or (256, 4) uint8 colours, if the samples are indices."""
    model: Literal["plain", "inverted", "cmyk"] = "plain"
    alpha: Literal["straight", "premultiplied", "doubtful"] | None = None
    """What the last channel is. Many TIFF writers call any fourth band alpha, hence ``"doubtful"``."""
    nodata: float | None = None
    bits: int = 8
    lossy: str | None = None
    """The name of the compression, if it changes values."""

    @abstractmethod
    def _decode(self, plane: int, rows: slice, columns: slice) -> np.ndarray:
        """A new (h, w, C) array of a window, in stored orientation."""

    def close(self) -> None:  # noqa: B027
        """Release what the decoder holds."""

    def window(self, plane: int, rows: slice | None = None, columns: slice | None = None) -> np.ndarray:
        """A new (h, w, C) array of an upright window. Slices have both ends, within the image."""
        header = self.header
        rows, columns = rows or slice(0, header.height), columns or slice(0, header.width)
        pixels = (rows.stop - rows.start) * (columns.stop - columns.start)
        check_decoding(pixels, header.channels * header.dtype.itemsize)
        if self.orientation not in _TURNS:
            return self._decode(plane, rows, columns)
        *backwards, swapped = _TURNS[self.orientation]
        spans = upright(((rows, header.height), (columns, header.width)), self.orientation)
        stored = (
            slice(length - span.stop, length - span.start) if flip else span
            for (span, length), flip in zip(spans, backwards, strict=True)
        )
        block = np.flip(self._decode(plane, *stored), tuple(axis for axis in (0, 1) if backwards[axis]))
        return np.ascontiguousarray(block.swapaxes(0, 1) if swapped else block)
