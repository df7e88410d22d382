"""Windows of compressed or tiled TIFF pages, from only the strips or tiles that they touch."""

import math
import threading
from collections import OrderedDict
from typing import Any

import numpy as np

from gpuseg.backends.threads import thread_map
from gpuseg.files.header import CHANNEL_AXES, Refusal, check_decoding

_CACHE_BYTES = 256 << 20
_THREAD_BYTES = 1 << 17  # Decoded samples that are worth a thread of their own.


class SegmentReader:
    """Keeps about one row of windows decoded, since neighbouring windows share strips and overlap."""

    def __init__(self, handle: Any, nodata: float | None, threads: int) -> None:
        self.lock = threading.RLock()
        self._handle = handle
        self._nodata = nodata
        self._threads = threads
        self._cache: OrderedDict[tuple[int, int], np.ndarray] = OrderedDict()
        self._cached_bytes = 0

    def clear(self) -> None:
        self._cache.clear()
        self._cached_bytes = 0

    def read(self, series: Any, sheet: int, rows: slice, columns: slice) -> np.ndarray:
        """An (h, w, samples) window of one sheet: a page, or one band or depth of a page."""
        key = series.keyframe
        bands, depth, height, width, samples = key.shaped
        index, band, z = map(int, np.unravel_index(sheet, (len(series), bands, depth)))
        with self.lock:
            page = series[index]
        deep, tall, wide = (
            (key.tiledepth, key.tilelength, key.tilewidth) if key.is_tiled else (1, key.rowsperstrip, width)
        )
        pixel_bytes = samples * key.dtype.itemsize
        check_decoding(deep * tall * wide, pixel_bytes)
        across, down = math.ceil(width / wide), math.ceil(height / tall)
        base = (band * math.ceil(depth / deep) + z // deep) * down * across
        ys = range(rows.start // tall, math.ceil(rows.stop / tall))
        xs = range(columns.start // wide, math.ceil(columns.stop / wide))
        window = np.empty((rows.stop - rows.start, columns.stop - columns.start, samples), key.dtype)

        # All sheets of a window must fit, or strips would be decoded again for every window along them.
        column_bytes = (len(ys) + 1) * deep * tall * wide * pixel_bytes * _channel_sheets(series)
        whole = window.shape[:2] == (height, width)
        budget = 0 if whole else max(column_bytes * len(xs), min(column_bytes * across, _CACHE_BYTES))

        def fill(y: int) -> None:
            into_y, from_y = _overlap(rows, y * tall, tall)
            for x in xs:
                into_x, from_x = _overlap(columns, x * wide, wide)
                segment = self._segment(page, base + y * across + x, budget)
                if segment is not None:
                    window[into_y, into_x] = segment[z % deep, from_y, from_x]
                else:  # Sparse files leave out what holds no data.
                    window[into_y, into_x] = key.nodata if self._nodata is not None else 0

        thread_map(fill, ys, max(1, min(self._threads, window.nbytes // _THREAD_BYTES)))
        return window

    def _segment(self, page: Any, index: int, budget: int) -> np.ndarray | None:
        name = (page.offset, index)
        offset, length = page.dataoffsets[index], page.databytecounts[index]
        if not (offset and length):
            return None
        if offset + length > self._handle.size:
            raise Refusal(
                f"the file is truncated: it has {self._handle.size:,} bytes, and its pixels need more"
            )
        with self.lock:
            if name in self._cache:
                self._cache.move_to_end(name)
                return self._cache[name]
            self._handle.seek(offset)
            data = self._handle.read(length)
            decode = page.keyframe.decode
        segment = decode(data, index, jpegtables=page.jpegtables, jpegheader=page.keyframe.jpegheader)[0]
        with self.lock:
            if budget and name not in self._cache:
                self._cache[name] = segment
                self._cached_bytes += segment.nbytes
                while self._cached_bytes > budget:
                    self._cached_bytes -= self._cache.popitem(last=False)[1].nbytes
        return segment


def _channel_sheets(series: Any) -> int:
    """The number of sheets that the channels of one plane are spread over."""
    leading = zip(series.axes.partition("Y")[0], series.shape, strict=False)
    return math.prod(size for axis, size in leading if axis in CHANNEL_AXES)


def _overlap(span: slice, start: int, length: int) -> tuple[slice, slice]:
    """Where a segment meets a window: within the window, and within the segment."""
    low, high = max(span.start, start), min(span.stop, start + length)
    return slice(low - span.start, high - span.start), slice(low - start, high - start)
