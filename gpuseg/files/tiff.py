"""TIFF in all its kinds, through tifffile: its axes, and what its samples mean."""

import json
import logging
import threading
from contextlib import suppress
from typing import Any, BinaryIO

import numpy as np
import tifffile
from tifffile import EXTRASAMPLE, PHOTOMETRIC

from gpuseg.files.embedding import TIFF_TAG
from gpuseg.files.errors import Refusal, check_decoding
from gpuseg.files.grid import Georeference
from gpuseg.files.layout import is_sideways, settled_axes
from gpuseg.files.samples import Request, Samples
from gpuseg.files.stored import StoredArray
from gpuseg.files.tiff_scale import scale_of
from gpuseg.files.tiff_segments import SegmentReader, row_axis
from gpuseg.files.tiff_series import (
    check_chain,
    choose_series,
    path_of,
    paths_of,
    present_part,
    with_companion,
)

GEOTAGS = (33550, 33922, 34264, 34735, 34736, 34737, 50844)  # The last is the RPC camera model.
GDAL_NODATA = 42113
_ORIENTATION = 274
CLASS_NAMES = "gpuseg_class_names"
"""A key in the description that tifffile writes."""
_JPEG = (6, 7, 33007, 34892)
_VERBATIM = (1, 5, 8, 32773, 32946)  # Other decoders turn YCbCr into RGB.
_LAB = (PHOTOMETRIC.CIELAB, PHOTOMETRIC.ICCLAB, PHOTOMETRIC.ITULAB)

# What tifffile logs about a damaged file is raised here as an error, so it need not be printed as well.
logging.getLogger("tifffile").addHandler(logging.NullHandler())


def open_tiff(request: Request, file: BinaryIO, has_sidecar: bool) -> Samples:
    """A map goes to GDAL, unless it is a stack of pages, of which GDAL would see the first alone."""
    tiff: Any = tifffile.TiffFile(file, is_mmstack=False)  # That would join all positions of a stage.
    check_chain(tiff)
    first = tiff.pages.first
    has_mask = len(tiff.pages) > 1 and tiff.pages.get(1).is_mask
    if not (has_sidecar or has_mask or any(code in first.tags for code in GEOTAGS)):
        return TiffSamples(request, file, tiff)
    from gpuseg.files.gdal import open_map

    others = map(tiff.pages.get, range(1, len(tiff.pages)))
    is_stack = not all(page.is_reduced or page.is_mask for page in others)
    mapped = open_map(Request(request.path) if is_stack else request, "GTiff")
    if mapped is None:
        return TiffSamples(request, file, tiff)
    if not is_stack:
        tiff.close()
        return mapped
    mapped.close()
    stack = TiffSamples(request, file, tiff, mapped.grid.georeference)
    stack.files = mapped.files
    stack.nodata = mapped.nodata
    return stack


class TiffSamples(Samples):
    def __init__(
        self, request: Request, file: BinaryIO, tiff: Any, place: Georeference | None = None
    ) -> None:
        tiff, companions = with_companion(tiff, file)
        self._tiff = tiff
        self._threads = request.threads
        chosen = choose_series(tiff, request)
        self._series = [present_part(tiff, request.level(one.levels)) for one in chosen]
        series = self._series[0]
        page = series.keyframe
        if series.dtype is None or page.dtype is None:
            raise Refusal(f"{page.bitspersample}-bit samples of format {page.sampleformat} are not supported")

        self._row_axis = row_axis(series)
        self._stacked = len(chosen) > 1
        shape = (len(chosen),) * self._stacked + series.shape
        # The scenes of an OME file are not the slices of a volume.
        axes = ("R" if tiff.is_ome else "I") * self._stacked + series.axes
        orientation = 1 if place else page.tags.valueof(_ORIENTATION, 1)  # GIS programs ignore it.
        super().__init__(
            request,
            shape,
            _axes(shape, axes, request),
            series.dtype,
            pinned=axes.endswith("YXS"),
            orientation=orientation,
            chunks=self._stored_chunks(shape),
        )
        self.streams = self._row_axis is not None or series.dataoffset is not None
        members = paths_of(self._series) - {path_of(tiff)} if tiff.is_ome else ()
        self._has_members = bool(members)
        self.files += tuple(sorted({*members, *companions}))
        self._calibrate(chosen[0], orientation, place)
        self._interpret(page)
        self._file = file
        self._lock = threading.RLock()
        self._segments = SegmentReader(self._lock, self.nodata or 0, request.threads)
        self._loaded: dict[int, np.ndarray] = {}

    def close(self) -> None:
        self._tiff.close()
        # tifffile's objects form cycles, so decoded pixels would otherwise wait for the garbage collector.
        self._segments.cache.clear()
        self._loaded.clear()

    def _stored_chunks(self, shape: tuple[int, ...]) -> tuple[int, ...] | None:
        series = self._series[0]
        page = series.keyframe
        if self._row_axis is None or series.dataoffset is not None:
            return None
        segment = (page.tilelength, page.tilewidth) if page.is_tiled else (page.rowsperstrip, page.imagewidth)
        n_leading = self._row_axis + self._stacked
        return (1,) * n_leading + segment + shape[n_leading + 2 :]

    def _calibrate(self, full: Any, orientation: int, place: Georeference | None) -> None:
        image = self._tiff.series.index(full) if full.kind == "ome" else 0
        lengths, fields = scale_of(self._tiff, full.keyframe, image)
        page = self._series[0].keyframe
        if page.shape != full.keyframe.shape:
            shrinking = {
                "Y": full.keyframe.imagelength / page.imagelength,
                "X": full.keyframe.imagewidth / page.imagewidth,
            }
            lengths = {axis: (size * shrinking.get(axis, 1), unit) for axis, (size, unit) in lengths.items()}
            fields = {"container": "tiff"}
        if is_sideways(orientation):
            lengths = {{"X": "Y", "Y": "X"}.get(axis, axis): length for axis, length in lengths.items()}
            x, y, unit = fields.get("resolution") or (1, 1, 1)
            fields = {"container": "tiff", "resolution": None if lengths else (y, x, unit)}
        self.describe(lengths, georeference=place, **fields)

    def _interpret(self, page: Any) -> None:
        channels = self.n_channels
        self.bits = page.bitspersample if isinstance(page.bitspersample, int) else 8
        self.lossy = "JPEG" if page.compression in _JPEG else None
        with suppress(ValueError):
            self.nodata = float(page.tags.valueof(GDAL_NODATA, "").replace(",", "."))
        if f'"{CLASS_NAMES}":' in (page.shaped_description or ""):
            with suppress(
                ValueError, KeyError, AttributeError
            ):  # Another program means something else by it.
                names = json.loads(page.shaped_description)[CLASS_NAMES]
                self.class_names = {int(value): str(name) for value, name in names.items()}
        if channels != page.samplesperpixel:
            return
        # Microscopy formats hold measurements, and their palettes only say how to display them.
        measured = (self._tiff.is_imagej or self._tiff.is_ome) and TIFF_TAG not in page.tags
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
        if self.dtype.kind in "uf":
            # OpenCV writes RGBA without saying what the fourth band is.
            unnamed = not page.extrasamples and (page.photometric, channels) == (PHOTOMETRIC.RGB, 4)
            if page.extrasamples == (EXTRASAMPLE.ASSOCALPHA,):
                self.alpha = "premultiplied"
            elif page.extrasamples == (EXTRASAMPLE.UNASSALPHA,) or unnamed:
                self.alpha = "doubtful"

    def _read(self, key: tuple[slice, ...]) -> np.ndarray:
        if not self._stacked:
            return self._read_series(0, key)
        return np.stack([self._read_series(which, key[1:]) for which in range(key[0].start, key[0].stop)])

    def _read_series(self, which: int, key: tuple[slice, ...]) -> np.ndarray:
        series = self._series[which]
        if series.dataoffset is not None and not self._has_members:
            stored = self.dtype.newbyteorder(self._tiff.byteorder)
            offset = series.dataoffset
            return StoredArray(self._file, offset, series.shape, stored, self._threads, lock=self._lock)[key]
        if self._row_axis is not None:
            return self._segments.read(series, self._row_axis, key)
        with self._lock:  # Pages that do not follow the axes are decoded once.
            if which not in self._loaded:
                check_decoding(series.size // self.n_channels, self.n_channels * self.dtype.itemsize)
                self._loaded = {which: series.asarray(maxworkers=self._threads)}
            return self._loaded[which][key]


def _axes(shape: tuple[int, ...], axes: str, request: Request) -> str:
    """Pages that the file does not name are planes, unless a model or their shape says that they are channels."""
    if axes not in ("QYX", "IYX") or request.labels:
        return axes
    if axes == "IYX":
        return "CYX" if shape[0] == request.n_channels else axes
    # Given an (H, W, C) array and no axes, tifffile writes H pages of W x C pixels.
    is_narrow = shape[2] <= 32 and 2 * shape[2] <= min(shape[:2])
    return "YXC" if is_narrow else settled_axes(shape, request.n_channels) or axes
