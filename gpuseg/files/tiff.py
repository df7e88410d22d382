"""TIFF in all its kinds, through tifffile: which axes are planes and channels, and what the samples mean."""

import logging
import math
import struct
from contextlib import suppress
from typing import Any, BinaryIO
from xml.etree import ElementTree

import numpy as np
import tifffile
from tifffile import EXTRASAMPLE, PHOTOMETRIC

from gpuseg.files.header import (
    CHANNEL_AXES,
    GDAL_NODATA,
    ORIENTATION,
    Calibration,
    Header,
    Refusal,
    check_decoding,
)
from gpuseg.files.raster import Raster, upright
from gpuseg.files.stamps import TIFF_TAG
from gpuseg.files.stored import StoredArray
from gpuseg.files.tiff_segments import SegmentReader

_GEOTAGS = (33550, 33922, 34264, 34735, 34736, 34737, 50844)  # The last is the RPC camera model.
_JPEG = (6, 7, 33007, 34892)
_VERBATIM = (1, 5, 8, 32773, 32946)  # Other decoders turn YCbCr into RGB.
_LAB = (PHOTOMETRIC.CIELAB, PHOTOMETRIC.ICCLAB, PHOTOMETRIC.ITULAB)
_IMAGEJ_KEYS = ("unit", "yunit", "zunit", "tunit", "spacing", "finterval", "xorigin", "yorigin", "zorigin")

# What tifffile logs about a damaged file is raised here as an error, so it need not be printed as well.
logging.getLogger("tifffile").addHandler(logging.NullHandler())


class TiffRaster(Raster):
    def __init__(self, file: BinaryIO, threads: int) -> None:
        self._file, self._threads = file, threads
        self._tiff = tiff = tifffile.TiffFile(file)
        _check_chain(tiff)
        calibration_source = tiff.ome_metadata
        if tiff.is_ome and any(one.is_multifile or None in list(one) for one in tiff.series):
            # One file of an OME set stands for its own pages.
            tiff.close()
            file.seek(0)
            self._tiff = tiff = tifffile.TiffFile(file, is_ome=False)
        self._series = _main_series(tiff)
        first = self._series[0]
        page = first.keyframe
        if first.dtype is None:
            raise Refusal(f"{page.bitspersample}-bit samples of format {page.sampleformat} are not supported")
        self._axes = axes = _axes(first)
        sizes = list(zip(axes, first.shape, strict=True))
        planes = [(axis, size) for axis, size in sizes if axis not in "YX" + CHANNEL_AXES]
        self._inner_planes = tuple(size for _, size in planes)
        if len(self._series) > 1:
            planes.insert(0, ("I", len(self._series)))
        channels = math.prod(size for axis, size in sizes if axis in CHANNEL_AXES)

        geotags = tuple(_copy(tag) for tag in page.tags if tag.code in _GEOTAGS)
        self.orientation = 1 if geotags else page.tags.valueof(ORIENTATION, 1)  # GIS programs ignore it.
        height, width = upright((dict(sizes)["Y"], dict(sizes)["X"]), self.orientation)
        calibration = Calibration(
            _resolution(page, self.orientation),
            int(page.resolutionunit),
            geotags,
            _imagej_scale(tiff),
            _ome_scale(calibration_source),
        )
        dtype = np.dtype(first.dtype).newbyteorder("=")
        self._paged = _follows_pages(first, axes)
        self.header = Header(
            height,
            width,
            channels,
            dtype,
            tuple(size for _, size in planes),
            "".join(axis for axis, _ in planes),
            calibration,
            streams=self._paged or first.dataoffset is not None,
        )
        self._interpret(page)
        self._segments = SegmentReader(tiff.filehandle, self.nodata, threads)
        self._loaded: dict[int, np.ndarray] = {}

    def close(self) -> None:
        self._tiff.close()
        # tifffile's objects form cycles, so decoded pixels would otherwise wait for the garbage collector.
        self._segments.clear()
        self._loaded.clear()

    def _interpret(self, page: Any) -> None:
        channels, calibration = self.header.channels, self.header.calibration
        self.bits = page.bitspersample if isinstance(page.bitspersample, int) else 8
        self.lossy = "JPEG" if page.compression in _JPEG else None
        with suppress(ValueError):
            self.nodata = float(page.tags.valueof(GDAL_NODATA, "").replace(",", "."))
        if channels != page.samplesperpixel:
            return
        # Microscopy formats hold measurements, and their palettes only say how to display them.
        measured = (calibration.imagej, calibration.ome) != (None, None) and TIFF_TAG not in page.tags
        if page.photometric == PHOTOMETRIC.PALETTE and channels == 1 and self.bits <= 8 and not measured:
            colours = page.colormap.T[:256]
            self.palette = np.zeros((256, 3), np.uint8)
            self.palette[: len(colours)] = colours >> 8 if colours.max() > 255 else colours
        elif page.photometric == PHOTOMETRIC.MINISWHITE and channels == 1 and not measured:
            self.model = "inverted"
        elif page.photometric == PHOTOMETRIC.SEPARATED and channels - len(page.extrasamples) == 4:
            self.model = "cmyk"
        elif page.photometric in _LAB or (
            page.photometric == PHOTOMETRIC.YCBCR and page.compression in _VERBATIM
        ):
            raise Refusal(f"the colours are stored as {page.photometric.name}; save the image as RGB")
        if self.header.dtype.kind in "uf":
            # OpenCV writes RGBA without saying what the fourth band is.
            unnamed = not page.extrasamples and (page.photometric, channels) == (PHOTOMETRIC.RGB, 4)
            if page.extrasamples == (EXTRASAMPLE.ASSOCALPHA,):
                self.alpha = "premultiplied"
            elif page.extrasamples == (EXTRASAMPLE.UNASSALPHA,) or unnamed:
                self.alpha = "doubtful"

    def _decode(self, plane: int, rows: slice, columns: slice) -> np.ndarray:
        which, plane = divmod(plane, math.prod(self._inner_planes))
        series, axes = self._series[which], self._axes
        position = iter(np.unravel_index(plane, self._inner_planes))
        spans = {"Y": rows, "X": columns} | dict.fromkeys(CHANNEL_AXES, slice(None))
        key = tuple(spans[axis] if axis in spans else int(next(position)) for axis in axes)
        if series.dataoffset is None and self._paged:
            # A sheet is one (Y, X, samples) layer of one page.
            leading = series.shape[: axes.index("Y")]
            sheets = np.arange(math.prod(leading)).reshape(leading)[key[: len(leading)]]
            blocks = [self._segments.read(series, int(sheet), rows, columns) for sheet in np.ravel(sheets)]
            return blocks[0] if len(blocks) == 1 else np.concatenate(blocks, axis=2)
        kept = [axis for axis in axes if axis in spans]
        order = sorted(range(len(kept)), key=lambda i: "XY".find(kept[i]), reverse=True)
        size = (rows.stop - rows.start, columns.stop - columns.start, self.header.channels)
        return self._read(which, key, order).reshape(size)

    def _read(self, which: int, key: tuple[int | slice, ...], order: list[int]) -> np.ndarray:
        """Part of a series, as ``StoredArray.read``. Pages that do not follow its axes are decoded once."""
        series, dtype = self._series[which], self.header.dtype
        with self._segments.lock:
            if series.dataoffset is not None:
                stored = dtype.newbyteorder(self._tiff.byteorder)
                array = StoredArray(self._file, series.dataoffset, series.shape, stored, self._threads)
                return array.read(key, order)
            if which not in self._loaded:
                check_decoding(series.size // self.header.channels, self.header.channels * dtype.itemsize)
                self._loaded = {which: series.asarray(maxworkers=self._threads)}
            return np.array(self._loaded[which][key].transpose(order), dtype, order="C")


def is_complete(file: BinaryIO) -> bool:
    """Whether a TIFF has all of its pages and pixels."""
    file.seek(0)
    try:
        with tifffile.TiffFile(file) as tiff:
            _check_chain(tiff)
            ends = (np.add(page.dataoffsets, page.databytecounts).max() for page in tiff.pages)
            return bool(max(ends) <= tiff.filehandle.size)
    except (tifffile.TiffFileError, ValueError, struct.error):
        return False


def _check_chain(tiff: Any) -> None:
    """Refuse a stack whose last pages are missing, which tifffile reads as a shorter one."""
    if not len(tiff.pages):
        raise Refusal("the file is truncated or damaged: it has no pages")
    tiff.filehandle.seek(tiff.pages.next_page_offset)
    following = tiff.filehandle.read(tiff.tiff.offsetsize)
    promised = (tiff.imagej_metadata or {}).get("images", 1)
    # ImageJ saves a large stack as one page with all the pixels behind it.
    one_for_all = promised > 1 and len(tiff.pages) == 1
    if any(following) or (one_for_all and tiff.series[0].size < promised * tiff.pages.first.size):
        raise Refusal(f"the file is truncated or damaged after page {len(tiff.pages):,}")


def _main_series(tiff: Any) -> list[Any]:
    """The series that hold the image. Thumbnails, previews and slide labels are passed over."""
    every = [one for one in tiff.series if not one.keyframe.is_mask]
    largest = max(every, key=lambda one: one.keyframe.size)
    form = (largest.shape, largest.axes, largest.dtype)
    main = [one for one in every if (one.shape, one.axes, one.dtype) == form]
    for other in every:
        minor = other.keyframe.is_reduced or 4 * other.keyframe.size <= largest.keyframe.size
        if not minor and (other.shape, other.axes, other.dtype) != form:
            raise Refusal(
                f"the file holds separate images, {largest.dtype} {largest.shape} and {other.dtype} "
                f"{other.shape}; save each as a file of its own"
            )
    return main


def _axes(series: Any) -> str:
    axes, shape = series.axes, series.shape
    if axes.count("Y") != 1 or axes.count("X") != 1:
        raise Refusal(f"the image has axes {axes}; it needs one Y axis and one X axis")
    # Given an (H, W, C) array and no axes, tifffile writes H pages of W x C pixels.
    if series.kind == "shaped" and axes == "QYX" and shape[2] <= 32 and 2 * shape[2] <= min(shape[:2]):
        return "YXC"
    return axes


def _follows_pages(series: Any, axes: str) -> bool:
    """Whether the last axes of a series are the rows, columns and samples of its pages."""
    _, _, height, width, samples = series.keyframe.shaped
    start = axes.index("Y")
    tail = series.shape[start:]
    plain = axes[start + 1 : start + 2] == "X" and all(axis in CHANNEL_AXES for axis in axes[start + 2 :])
    return plain and (*tail[:2], math.prod(tail[2:])) == (height, width, samples)


def _copy(tag: Any) -> tuple[int, int, int, Any]:
    value = tag.value
    if isinstance(value, str):
        # Other tags hold offsets into this text, and tifffile's form of it is stripped.
        tag.parent.filehandle.seek(tag.valueoffset)
        value = tag.parent.filehandle.read(tag.count)
    return (
        tag.code,
        int(tag.dtype),
        tag.count,
        value if isinstance(value, bytes) else tuple(np.ravel(value).tolist()),
    )


def _resolution(page: Any, orientation: Any) -> tuple[float, float] | None:
    fractions = [page.tags.valueof(code) for code in (282, 283)]
    if not all(isinstance(pair, tuple) and len(pair) == 2 and min(pair) > 0 for pair in fractions):
        return None
    x, y = (numerator / denominator for numerator, denominator in fractions)
    return upright((x, y), orientation)


def _imagej_scale(tiff: Any) -> dict[str, Any] | None:
    metadata = tiff.imagej_metadata
    return None if metadata is None else {key: metadata[key] for key in _IMAGEJ_KEYS if key in metadata}


def _ome_scale(xml: str | None) -> dict[str, Any] | None:
    if xml is None:
        return None
    try:
        pixels = ElementTree.fromstring(xml).find(".//{*}Pixels")
    except ElementTree.ParseError:
        return None
    stated = {} if pixels is None else pixels.attrib
    return {key: value for key, value in stated.items() if key.startswith(("PhysicalSize", "TimeIncrement"))}
