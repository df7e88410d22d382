"""Maps and satellite scenes, through rasterio: pixels, no data and place are what GDAL says they are."""

import math
import os
import threading
import warnings
from collections.abc import Iterator
from contextlib import contextmanager, nullcontext
from pathlib import Path
from typing import Any

import numpy as np
import rasterio
from rasterio.control import GroundControlPoint
from rasterio.enums import ColorInterp, MaskFlags
from rasterio.errors import NotGeoreferencedWarning
from rasterio.rpc import RPC
from rasterio.windows import Window

from gpuseg.core.box import Box
from gpuseg.files.chunks import CACHE_BYTES
from gpuseg.files.errors import Refusal, check_decoding, check_length
from gpuseg.files.grid import Georeference
from gpuseg.files.samples import Request, Samples

_THREAD_PIXELS = 1 << 22
_THREAD_BLOCK_PIXELS = 1 << 16
_QUIET = threading.Lock()  # Python's warning filters are shared by all threads.


def open_map(request: Request, driver: str) -> "GdalSamples | None":
    """None if GDAL knows of no place and no missing data, as where a sidecar holds only statistics."""
    samples = GdalSamples(request, driver)
    if samples.grid.georeference or samples.masked or samples.nodata is not None:
        return samples
    samples.close()
    return None


class GdalSamples(Samples):
    def __init__(self, request: Request, driver: str) -> None:
        self._path = request.path
        self._driver = driver
        self._options: dict[str, Any] = {}
        self._dataset = dataset = _open(request.path, driver)
        try:
            request.series([""])
            files = _files(dataset)
            level = request.level(range(1 + len(dataset.overviews(1)) if request.reading.level else 1))
            if level:
                self._options["overview_level"] = level - 1
            if request.threads > 1 and _gains_from_threads(dataset):
                self._options["num_threads"] = request.threads
            if self._options:
                dataset = self._reopen()
            dtype = np.result_type(*(name.replace("complex_int16", "complex64") for name in dataset.dtypes))
            block = dataset.block_shapes[0]
            super().__init__(request, (dataset.count, *dataset.shape), "SYX", dtype, chunks=(1, *block))
            self.files = files
            check_decoding(math.prod(block), dtype.itemsize)
            if driver == "ENVI":  # GDAL takes a short file for a sparse one.
                check_length(os.path.getsize(request.path), math.prod(self.stored_shape) * dtype.itemsize)
            self.describe(_lengths(dataset), container="map", georeference=_georeference(dataset))
            self._interpret(dataset)
        except BaseException:
            self.close()
            raise
        self._lock = threading.Lock()
        self._read_bytes = 0

    def close(self) -> None:
        self._dataset.close()

    def _interpret(self, dataset: Any) -> None:
        kinds = dataset.colorinterp
        structure = dataset.tags(ns="IMAGE_STRUCTURE")
        if self._driver == "JPEG" or "JPEG" in structure.get("COMPRESSION", "").split():
            self.lossy = "JPEG"
        self.bits = int(dataset.tags(1, ns="IMAGE_STRUCTURE").get("NBITS", self.bits))
        # GDAL shows white-is-zero through a grey ramp, which would be taken for a display palette.
        if structure.get("MINISWHITE") == "YES" and len(kinds) == 1 and self.bits > 1:
            self.model = "inverted"
        elif kinds == (ColorInterp.palette,) and self.dtype.kind == "u":
            colours = dataset.colormap(1)
            self.palette = np.zeros((max(256, len(colours)), 3), np.uint8)
            self.palette[: len(colours)] = [colours[index][:3] for index in range(len(colours))]
        if kinds[-1] == ColorInterp.alpha and self.n_channels > 1:
            # Unless told otherwise, GDAL itself writes red, green, blue and infrared as RGBA.
            self.alpha = "doubtful" if self._driver == "GTiff" and len(kinds) == 4 else "straight"
        flags = dataset.mask_flag_enums[0]
        self._masked_bands = [1] if MaskFlags.per_dataset in flags and MaskFlags.alpha not in flags else []
        values = dataset.nodatavals[: len(kinds) - bool(self.alpha)]
        if len(set(map(str, values))) == 1:
            self.nodata = values[0]
        else:
            self._masked_bands = list(range(1, len(values) + 1))
        self.masked = bool(self._masked_bands)

    def _reopen(self) -> Any:
        self._dataset.close()
        self._dataset = _open(self._path, self._driver, **self._options)
        return self._dataset

    def _read(self, key: tuple[slice, ...]) -> np.ndarray:
        bands = list(range(key[0].start + 1, key[0].stop + 1))
        window = Window.from_slices(*key[1:])
        block = np.empty([span.stop - span.start for span in key], self.dtype)
        # To libjpeg, a file that ends too soon is worth only a warning.
        strictly = rasterio.Env(GDAL_ERROR_ON_LIBJPEG_WARNING=True) if self.lossy else nullcontext()
        with self._lock, strictly:
            # GDAL's cache may grow to a twentieth of the memory, and its size is the whole process's affair.
            if self._read_bytes > CACHE_BYTES and self._driver not in ("PNG", "JPEG"):
                self._reopen()
                self._read_bytes = 0
            self._read_bytes += block.nbytes
            if len(set(self._dataset.dtypes)) == 1:
                return self._dataset.read(bands, window=window, out=block)
            for band, plane in zip(bands, block, strict=True):
                plane[...] = self._dataset.read(band, window=window)
        return block

    def _no_data(self, box: Box) -> np.ndarray:
        with self._lock:
            valid = self._dataset.read_masks(self._masked_bands, window=Window.from_slices(*box.slices[-2:]))
        return np.broadcast_to(~valid.all(axis=0), box.shape)


def placed_geotiff(place: Georeference) -> tuple[bytes, bool]:
    """A GeoTIFF of one pixel, whose tags state a place as GDAL does, and whether they can hold its CRS."""
    options: dict[str, Any] = {"crs": place.crs, "rpcs": place.rpcs and RPC(**place.rpcs)}
    if place.transform:
        options["transform"] = rasterio.Affine(*place.transform)
    elif place.gcps:
        options |= {
            "gcps": [GroundControlPoint(*point) for point in place.gcps],
            "crs": place.crs or rasterio.CRS(),
        }
    with _quietly(), rasterio.Env(GDAL_PAM_ENABLED=False), rasterio.MemoryFile() as file:
        file.open(driver="GTiff", width=1, height=1, count=1, dtype="uint8", **options).close()
        with file.open() as written:
            holds_crs = place.crs is None or bool(written.crs or written.gcps[1])
        return file.read(), holds_crs


@contextmanager
def _quietly() -> Iterator[None]:
    with _QUIET, warnings.catch_warnings(action="ignore", category=NotGeoreferencedWarning):
        yield


def _open(path: str, driver: str | None, **options: Any) -> Any:
    with _quietly():
        return rasterio.open(Path(path).absolute(), driver=driver, **options)


def _gains_from_threads(dataset: Any) -> bool:
    """GDAL hands each block to a thread, which costs more than it saves on thin strips or plain pixels."""
    is_large = math.prod(dataset.shape) > _THREAD_PIXELS
    has_large_blocks = math.prod(dataset.block_shapes[0]) >= _THREAD_BLOCK_PIXELS
    return dataset.driver == "GTiff" and is_large and has_large_blocks and bool(dataset.compression)


def _files(dataset: Any) -> tuple[str, ...]:
    """With the sidecars, and all that a VRT is made of."""
    files = dict.fromkeys(dataset.files)
    waiting = list(files)[1:] if dataset.driver == "VRT" else []
    for name in waiting:
        if not os.path.isfile(name):
            raise Refusal(f"it is made of {name}, which is no file on this machine")
        if name.lower().endswith(".vrt"):
            with _open(name, "VRT") as inner:
                waiting += [other for other in inner.files if other not in files]
                files |= dict.fromkeys(inner.files)
    return tuple(files)


def _georeference(dataset: Any) -> Georeference | None:
    points, their_crs = dataset.gcps
    crs = dataset.crs or their_crs
    place = Georeference(
        crs.to_wkt() if crs else None,
        None if dataset.transform.is_identity else tuple(dataset.transform)[:6],
        tuple((point.row, point.col, point.x, point.y, point.z or 0.0) for point in points),
        dataset.rpcs.to_dict() if dataset.rpcs else None,
    )
    return None if place == Georeference() else place


def _lengths(dataset: Any) -> dict[str, tuple[float, str | None]]:
    """The size of a pixel: in metres on a projected map, and else in the units of its transform."""
    if dataset.transform.is_identity:
        return {}
    projected = bool(dataset.crs and dataset.crs.is_projected)
    metres = dataset.crs.linear_units_factor[1] if projected else 1
    return {
        axis: (size * metres, "m" if projected else None)
        for axis, size in zip("XY", dataset.res, strict=True)
    }
