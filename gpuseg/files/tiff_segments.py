"""Windows of compressed or tiled TIFF pages, from only the strips or tiles that they touch."""

import itertools
import math
from contextlib import AbstractContextManager
from typing import Any

import numpy as np

from gpuseg.backends.threads import thread_map
from gpuseg.files.chunks import CACHE_BYTES, ChunkCache
from gpuseg.files.errors import check_decoding, check_length

_THREAD_BYTES = 1 << 17  # Decoded samples that are worth a thread of their own.
_APERIO_YCBCR = 33003


def row_axis(series: Any) -> int | None:
    """The axis of a series that runs down its pages, if its last axes are their rows, columns and samples."""
    _, _, *page = series.keyframe.shaped
    shape = series.shape
    for axis in reversed(range(len(shape) - 1)):
        if [shape[axis], shape[axis + 1], math.prod(shape[axis + 2 :])] == page:
            return axis
    return None


class SegmentReader:
    """Keeps about one row of windows decoded, since neighbouring windows share strips and overlap."""

    def __init__(self, lock: AbstractContextManager[Any], fill: float, threads: int) -> None:
        self._lock = lock
        self._fill = fill
        self._threads = threads
        self.cache = ChunkCache()

    def read(self, series: Any, axis: int, key: tuple[slice, ...]) -> np.ndarray:
        """Slices of a series whose rows lie along ``axis``. A sheet is a page, or one band or depth of a page."""
        layout = series.keyframe
        bands, depth, height, width, samples = layout.shaped
        deep, tall, wide = (
            (layout.tiledepth, layout.tilelength, layout.tilewidth)
            if layout.is_tiled
            else (1, layout.rowsperstrip, width)
        )
        pixel_bytes = samples * layout.dtype.itemsize
        check_decoding(deep * tall * wide, pixel_bytes)
        rows, columns = key[axis : axis + 2]
        sheets = [0]
        for span, length in zip(key[:axis], series.shape, strict=False):
            sheets = [sheet * length + at for sheet in sheets for at in range(span.start, span.stop)]
        across = math.ceil(width / wide)
        down = math.ceil(height / tall)
        ys = range(rows.start // tall, math.ceil(rows.stop / tall))
        xs = range(columns.start // wide, math.ceil(columns.stop / wide))
        shape = [span.stop - span.start for span in key[: axis + 2]]
        window = np.empty((len(sheets), *shape[axis:], samples), layout.dtype)

        # All sheets of a window should fit, or strips would be decoded again for every window along them.
        segment_bytes = deep * tall * wide * pixel_bytes
        column_bytes = (len(ys) + 1) * segment_bytes * len(sheets)
        wanted = max(column_bytes * len(xs), min(column_bytes * across, CACHE_BYTES))
        is_whole = shape[axis:] == [height, width]
        budget = 0 if is_whole else min(wanted, max(4 * CACHE_BYTES, 2 * segment_bytes * bands))

        def fill(place: tuple[int, int]) -> None:
            at, y = place
            index, layer = divmod(sheets[at], bands * depth)
            band, z = divmod(layer, depth)
            first = ((band * math.ceil(depth / deep) + z // deep) * down + y) * across
            with self._lock:
                page = series[index]
            into_y, from_y = _overlap(rows, y * tall, tall)
            for x in xs:
                into_x, from_x = _overlap(columns, x * wide, wide)
                segment = self._segment(page, first + x, budget)
                # Sparse files leave out what holds no data.
                window[at, into_y, into_x] = (
                    self._fill if segment is None else segment[z % deep, from_y, from_x]
                )

        places = list(itertools.product(range(len(sheets)), ys))
        thread_map(fill, places, max(1, min(self._threads, window.nbytes // _THREAD_BYTES)))
        of_samples: Any = (..., *key[axis + 2 :])
        return window.reshape(*shape, *series.shape[axis + 2 :])[of_samples]

    def _segment(self, page: Any, index: int, budget: int) -> np.ndarray | None:
        if not (page.dataoffsets[index] and page.databytecounts[index]):
            return None
        return self.cache.get(
            (id(page.parent), page.offset, index), lambda: self._decode(page, index), budget
        )

    def _decode(self, page: Any, index: int) -> np.ndarray:
        offset = page.dataoffsets[index]
        length = page.databytecounts[index]
        layout = page.keyframe
        handle = page.parent.filehandle
        with self._lock:
            was_closed = handle.closed  # As the other files of a set are.
            handle.open()
            try:
                check_length(handle.size, offset + length)
                handle.seek(offset)
                data = handle.read(length)
                decode = layout.decode
            finally:
                if was_closed:
                    handle.close()
        segment = decode(data, index, jpegtables=page.jpegtables, jpegheader=layout.jpegheader)[0]
        return _as_rgb(segment) if layout.compression == _APERIO_YCBCR else segment


def _as_rgb(ycbcr: np.ndarray) -> np.ndarray:
    from PIL import Image

    picture = Image.frombytes("YCbCr", (ycbcr.size // 3, 1), ycbcr.tobytes())
    return np.asarray(picture.convert("RGB")).reshape(ycbcr.shape)


def _overlap(span: slice, start: int, length: int) -> tuple[slice, slice]:
    """Where a segment meets a window: within the window, and within the segment."""
    low = max(span.start, start)
    high = min(span.stop, start + length)
    return slice(low - span.start, high - span.start), slice(low - start, high - start)
