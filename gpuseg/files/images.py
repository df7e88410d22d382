"""Reading a file as the picture that it shows."""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace
from typing import Any

import numpy as np

from gpuseg.backends import resolve
from gpuseg.files.formats import open_raster
from gpuseg.files.header import Header, check_decoding
from gpuseg.files.raster import PathLike, Raster, blaming

_BAND_PIXELS = 1 << 22
_EXTREME = 3.4e38  # Files often name a float type's last value in too few digits, as in -3.40282e+38.


def read_image(path: PathLike, *, threads: int | None = None) -> np.ndarray:
    """Read an image file as the array that the commands work on.

    Parameters
    ----------
    path : str or path
        A PNG, JPEG, TIFF, BMP, WebP, GIF, PNM or ``.npy`` file.
    threads : int, optional
        Threads for a large TIFF or ``.npy`` file; by default, one for each core.

    Returns
    -------
    ndarray
        ``(H, W)`` or ``(H, W, C)`` in the file's own type, upright as a viewer shows it. A TIFF stack has its
        planes in front, such as ``(T, Z, H, W, C)``. Palette, CMYK and 1-bit files become RGB or grey, and
        transparent areas white. A file that declares no-data comes as float, with NaN there.

    Raises
    ------
    ValueError
        If the file is damaged, not an image, or over the limits.
    """
    with open_image(path, threads=resolve("cpu", threads).threads) as image:
        header = image.header
        if not header.planes:
            return image.read()
        with blaming(path):
            check_decoding(header.n_planes * header.pixels, header.channels * header.dtype.itemsize)
        stack = np.empty((header.n_planes, *header.shape), header.dtype)
        for plane in range(header.n_planes):
            stack[plane] = image.read(plane)
        return stack.reshape(header.planes + header.shape)


@contextmanager
def open_image(path: PathLike, max_pixels: int | None = None, threads: int = 1) -> Iterator["OpenImage"]:
    """Open an image by its header, refusing planes of over ``max_pixels`` and what exceeds the limits."""
    with open_raster(path, max_pixels, threads=threads) as raster:
        with blaming(path):
            image = OpenImage(path, raster)
        yield image


class OpenImage:
    """An open image file, whose planes are decoded on demand."""

    def __init__(self, path: PathLike, raster: Raster) -> None:
        self.path = path
        self._raster = raster
        stored = raster.header
        self._table = _colour_table(raster)
        self._full = 1.0 if stored.dtype.kind == "f" else (1 << raster.bits) - 1
        self._alpha = (
            "straight" if self._table is not None and self._table.shape[1] in (2, 4) else raster.alpha
        )
        self._see_through: bool | None = None
        if self._alpha == "doubtful":
            self._survey_alpha()
        # In a map, as opposed to a picture, transparency means that nothing was measured.
        self._holes = bool(stored.calibration.geotags and self._alpha and self._is_see_through())
        channels = stored.channels if self._table is None else self._table.shape[1]
        channels -= (self._alpha is not None) + (raster.model == "cmyk")
        plain = np.dtype(np.uint8) if stored.dtype == bool else stored.dtype
        has_nodata = self._holes or raster.nodata is not None
        dtype = np.result_type(plain, np.float32) if has_nodata else plain
        self.header: Header = replace(stored, channels=channels, dtype=dtype)

    def read(self, plane: int = 0) -> np.ndarray:
        """One plane, ``(H, W)`` or ``(H, W, C)``. Planes are counted in C order."""
        return self.window(plane, slice(0, self.header.height), slice(0, self.header.width))

    def lazy(self, plane: int = 0) -> "LazyPlane":
        """One plane that is decoded as it is sliced, for as long as the file is open."""
        return LazyPlane(self, plane)

    def window(self, plane: int, rows: slice, columns: slice) -> np.ndarray:
        """Part of a plane. Both slices have both ends, within the image."""
        if not 0 <= plane < self.header.n_planes:
            raise IndexError(f"plane is {plane}, but {self.path} has planes 0 to {self.header.n_planes - 1}")
        with blaming(self.path):
            picture = self._develop(self._raster.window(plane, rows, columns))
        return picture[:, :, 0] if self.header.channels == 1 else picture

    def _develop(self, samples: np.ndarray) -> np.ndarray:
        """Stored samples as grey, RGB or measured channels."""
        raster, picture = self._raster, self._expand(samples)
        missing = (
            None
            if raster.nodata is None
            else nodata_pixels(samples[:, :, : self.header.channels], raster.nodata)
        )
        if self._alpha:
            picture, alpha = picture[:, :, :-1], picture[:, :, -1:]
        if raster.model == "inverted" and picture.dtype.kind in "bu":
            picture = ~picture if picture.dtype == bool else self._full - picture
        elif raster.model == "cmyk":
            light = self._full - picture.astype(np.float32)
            picture = _rounded(light[:, :, :3] * light[:, :, 3:] / self._full, picture.dtype)
        if picture.dtype == bool:
            picture = picture * np.uint8(255)
        if self._holes:
            missing = (alpha[:, :, 0] == 0) | (False if missing is None else missing)
        elif self._alpha and self._is_see_through(alpha):
            opacity = alpha / np.float32(self._full)
            colour = picture if self._alpha == "premultiplied" else picture * opacity
            picture = _rounded(np.minimum(colour + self._full * (1 - opacity), self._full), picture.dtype)
        picture = np.ascontiguousarray(picture, self.header.dtype)
        if missing is not None:
            picture[missing] = np.nan
        return picture

    def _expand(self, samples: np.ndarray) -> np.ndarray:
        return samples if self._table is None else self._table.take(samples[:, :, 0], axis=0)

    def _is_see_through(self, alpha: np.ndarray | None = None) -> bool:
        """Whether alpha varies over the file. ``alpha`` saves decoding again if it is all there is."""
        if self._see_through is None:
            stored = self._raster.header
            if alpha is not None and alpha.size == stored.pixels * stored.n_planes:
                self._see_through = bool(alpha.min() != alpha.max())
            else:
                self._survey_alpha()
        return bool(self._see_through)

    def _survey_alpha(self) -> None:
        """Settle whether the last channel is constant, is transparency, or is a measured band after all."""
        stored = self._raster.header
        step = max(1, _BAND_PIXELS // stored.width)
        ends, extreme = set(), 0
        for plane in range(stored.n_planes):
            for top in range(0, stored.height, step):
                band = self._raster.window(plane, slice(top, min(top + step, stored.height)))
                alpha = self._expand(band)[:, :, -1]
                ends |= {alpha.min(), alpha.max()}
                extreme += int(np.count_nonzero((alpha == 0) | (alpha == self._full)))
        self._see_through = len(ends) > 1
        if self._alpha == "doubtful":
            opaque_or_clear = max(ends) == self._full and extreme >= 0.75 * stored.pixels * stored.n_planes
            self._alpha = "straight" if opaque_or_clear or not self._see_through else None


class LazyPlane:
    """One plane of an open image, with the ``shape``, ``dtype`` and 2-D slicing of an array."""

    def __init__(self, image: OpenImage, plane: int) -> None:
        self._image, self._plane = image, plane
        self.shape = image.header.shape
        self.dtype = image.header.dtype
        self.ndim = len(self.shape)

    def __getitem__(self, key: Any) -> np.ndarray:
        key = key if isinstance(key, tuple) else (key,)
        rows, columns, *rest = (*key, slice(None)) if len(key) == 1 else key
        if not (isinstance(rows, slice) and isinstance(columns, slice)):
            raise TypeError(f"the index is {key!r}; pass a slice of rows and a slice of columns")
        ys, xs = range(self.shape[0])[rows], range(self.shape[1])[columns]
        if ys and xs and ys.step == xs.step == 1:
            return self._image.window(self._plane, _extent(ys), _extent(xs))[:, :, *rest]
        # Strided slices are read in bands, so that a sample of a huge image stays small.
        sample = np.empty((len(ys), len(xs), *self.shape[2:]), self.dtype)
        count = max(1, _BAND_PIXELS // (self.shape[1] * abs(ys.step)))
        for i in range(0, len(ys) if xs else 0, count):
            band = self._image.window(self._plane, _extent(ys[i : i + count]), _extent(xs))
            sample[i : i + count] = band[:: ys.step, :: xs.step]
        return sample[:, :, *rest]


def nodata_pixels(samples: np.ndarray, nodata: float) -> np.ndarray:
    """Where every band holds the no-data value: in pure red, two bands are 0 and the pixel is valid."""
    if abs(nodata) > _EXTREME:
        same = np.abs(samples) > np.float32(_EXTREME)
    else:
        with np.errstate(over="ignore"):
            same = samples == (samples.dtype.type(nodata) if samples.dtype.kind == "f" else nodata)
    # A negative marker is no measurement, so one band that holds it spoils the pixel.
    return same.any(axis=2) if nodata < 0 else same.all(axis=2)


def _extent(indices: range) -> slice:
    return slice(min(indices[0], indices[-1]), max(indices[0], indices[-1]) + 1)


def _rounded(values: np.ndarray, dtype: np.dtype) -> np.ndarray:
    return (values if dtype.kind == "f" else np.rint(values)).astype(dtype)


def _colour_table(raster: Raster) -> np.ndarray | None:
    """What each palette index shows, or None if the samples are intensities themselves."""
    table = raster.palette
    if table is None:
        return None
    steps = np.abs(np.diff(table[:, :3].astype(int), axis=0)).max(axis=1)
    if raster.header.streams and steps.max() <= 24 and np.count_nonzero(steps) > 127:
        return None  # A TIFF whose palette is one smooth ramp holds intensities.
    return table[:, 2:] if (table[:, :2] == table[:, 2:3]).all() else table
