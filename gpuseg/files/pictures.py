"""PNG, JPEG, BMP, WebP, GIF and PNM, through Pillow."""

import io
import os
import threading
from importlib import import_module
from typing import Any, BinaryIO

import numpy as np
from PIL import Image, ImageFile

from gpuseg.files.header import INCH, ORIENTATION, Calibration, Header, Refusal
from gpuseg.files.raster import Raster, upright

_SMALL_FILE_BYTES = 1 << 19
_BAND_PIXELS = 1 << 18  # Pillow copies twice on the way to an array, which is cheap within the cache.
_DTYPES = {"1": bool, "I;16": np.uint16, "I": np.uint16}  # "I" is 16-bit PNM.
_WIDE_PNG_CHANNELS = {2: 3, 4: 2, 6: 4}  # By colour type.


class PictureRaster(Raster):
    def __init__(self, file: BinaryIO, kind: str, labels: bool) -> None:
        if os.fstat(file.fileno()).st_size <= _SMALL_FILE_BYTES:
            # Every read, seek and tell of a real file hands the interpreter to another thread.
            file = io.BytesIO(file.read())
        start = file.read(32)
        self.lossy = "JPEG" if kind == "Jpeg" else "lossy WebP" if kind == "WebP" and _has_vp8(file) else None
        file.seek(0)
        # Image.open would import every common plugin, and apply Pillow's own, lower limit on pixels.
        picture = getattr(import_module(f"PIL.{kind}ImagePlugin"), f"{kind}ImageFile")(file)
        if getattr(picture, "is_animated", False):
            raise Refusal("the file is an animation; save its frames as separate files or as a TIFF stack")
        levels = _stop_rescaling(picture) if kind == "Ppm" else None
        self._levels = None if labels and picture.mode != "RGB" else levels  # Class numbers have no scale.
        self._file, self._picture = file, picture
        self._lock = threading.Lock()
        self._samples: np.ndarray | None = None

        # Pillow cuts 16-bit PNG with several channels down to 8 bits.
        self._wide = kind == "Png" and start[24] == 16 and start[25] in _WIDE_PNG_CHANNELS
        channels = _WIDE_PNG_CHANNELS[start[25]] if self._wide else len(picture.getbands())
        dtype = np.dtype(np.uint16 if self._wide else _DTYPES.get(picture.mode, np.uint8))
        self.bits = 8 * dtype.itemsize
        if picture.mode == "P":
            self.palette = _palette(picture)
        elif picture.mode == "CMYK":
            self.model = "cmyk"
        elif picture.mode in ("LA", "RGBA"):
            self.alpha = "straight"
        self.orientation = _orientation(picture)
        height, width = upright(picture.size[::-1], self.orientation)
        calibration = _calibration(picture, self.orientation)
        self.header = Header(height, width, channels, dtype, calibration=calibration)

    def close(self) -> None:
        self._picture.close()
        self._file.close()
        self._samples = None

    def _decode(self, plane: int, rows: slice, columns: slice) -> np.ndarray:
        with self._lock:
            if (columns.stop - columns.start, rows.stop - rows.start) == self._picture.size:
                return self._load()
            if self._samples is None:
                self._samples = self._load()
        return self._samples[rows, columns].copy()

    def _load(self) -> np.ndarray:
        if self._wide:
            import imagecodecs

            self._file.seek(0)
            # libpng turns a transparent colour into one more channel.
            return np.ascontiguousarray(
                imagecodecs.png_decode(self._file.read())[..., : self.header.channels]
            )
        picture, (width, height) = self._picture, self._picture.size
        picture.load()
        samples = np.empty((height, width, self.header.channels), self.header.dtype)
        step = max(1, _BAND_PIXELS // width)
        for top in range(0, height, step):
            band = np.asarray(
                picture.crop((0, top, width, min(top + step, height))) if height > step else picture
            )
            # Pillow's True is the byte 255.
            samples[top : top + step] = np.atleast_3d(band.view(np.uint8) if band.dtype == bool else band)
        return samples if self._levels is None else self._levels.take(samples, mode="clip")


def _palette(picture: Any) -> np.ndarray:
    layout, data = picture.palette.getdata()
    entries = np.frombuffer(data, np.uint8).reshape(-1, len(layout))[:256]
    table = np.zeros((256, 4), np.uint8)
    table[: len(entries), :3] = entries[:, [layout.index(band) for band in "RGB"]]
    table[:, 3] = 255
    transparency = picture.info.get("transparency")
    if transparency is None:
        return table[:, :3]
    if isinstance(transparency, int):
        table[transparency, 3] = 0
    else:
        table[: len(transparency), 3] = list(transparency)
    return table


def _stop_rescaling(picture: Any) -> np.ndarray | None:
    """Make a PNM file give its stored samples, and return the table that stretches them to the full range.

    Pillow would stretch them pixel by pixel in Python, if the file's maximum is not that of its type.
    """
    decoder, extents, offset, arguments = picture.tile[0]
    if decoder == "raw" or picture.mode == "1":
        return None
    largest, wide = arguments[-1], picture.mode == "I"
    if largest > 255 and not wide:
        raise Refusal("the file is a PPM with 16-bit colours; save it as PNG or TIFF, which keep them")
    full = 0xFFFF if wide else 0xFF
    if decoder == "ppm":
        decoder, arguments = "raw", "I;16B" if wide else picture.mode
    else:
        arguments = (arguments[0], full)
    picture.tile = [ImageFile._Tile(decoder, extents, offset, arguments)]
    return np.rint(np.arange(largest + 1) / largest * full).astype(np.uint16 if wide else np.uint8)


def _orientation(picture: Any) -> Any:
    """The EXIF orientation. ``getexif`` would decode a PNG to look for it."""
    if "exif" not in picture.info:
        return 1
    exif = Image.Exif()
    try:
        exif.load(picture.info["exif"])
    except (SyntaxError, ValueError, OSError):
        return 1  # Viewers pass over damaged EXIF data too.
    return exif.get(ORIENTATION, 1)


def _calibration(picture: Any, orientation: Any) -> Calibration:
    x, y = map(float, picture.info.get("dpi", (0, 0)))
    return Calibration(upright((x, y), orientation), INCH) if 0 < x < 1e8 and 0 < y < 1e8 else Calibration()


def _has_vp8(file: BinaryIO) -> bool:
    """Whether a WebP file holds a lossy frame."""
    file.seek(12)
    while len(chunk := file.read(8)) == 8 and chunk[:3] != b"VP8":
        size = int.from_bytes(chunk[4:], "little")
        file.seek(size + size % 2, 1)
    return chunk[:4] == b"VP8 "
