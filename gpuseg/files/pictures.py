"""PNG, JPEG, BMP, WebP, GIF and 1-bit PNM, through Pillow."""

import io
import os
import threading
from importlib import import_module
from typing import Any, BinaryIO

import numpy as np
from PIL import Image, ImageFile

from gpuseg.files.errors import Refusal, check_decoding
from gpuseg.files.grid import INCH
from gpuseg.files.layout import is_sideways
from gpuseg.files.samples import Request, Samples

_ORIENTATION = 274
_SMALL_FILE_BYTES = 1 << 19
_BAND_PIXELS = 1 << 18  # Pillow copies twice on the way to an array, which is cheap within the cache.
_DTYPES = {"1": bool, "I;16": np.uint16, "I": np.uint16}
_WIDE_PNG_CHANNELS = {2: 3, 4: 2, 6: 4}  # By colour type.


class PictureSamples(Samples):
    streams = False

    def __init__(self, request: Request, file: BinaryIO, plugin: str) -> None:
        request.only_image()
        if ImageFile.LOAD_TRUNCATED_IMAGES:
            file = _WholeFile(file.read())
        elif os.fstat(file.fileno()).st_size <= _SMALL_FILE_BYTES:
            # Every read, seek and tell of a real file hands the interpreter to another thread.
            file = io.BytesIO(file.read())
        start = file.read(32)
        self.lossy = (
            "JPEG" if plugin == "Jpeg" else "lossy WebP" if plugin == "WebP" and _has_vp8(file) else None
        )
        file.seek(0)
        # Image.open would import every common plugin, and apply Pillow's own, lower limit on pixels.
        open_picture = getattr(import_module(f"PIL.{plugin}ImagePlugin"), f"{plugin}ImageFile")
        if isinstance(file, _WholeFile):  # Pillow would pass over a decoder's errors too.
            open_picture(io.BytesIO(file.getvalue())).verify()
        picture = open_picture(file)
        if getattr(picture, "is_animated", False):
            raise Refusal("the file is an animation; save its frames as separate files or as a TIFF stack")
        self._file = file
        self._picture = picture
        self._lock = threading.Lock()
        self._samples: np.ndarray | None = None

        # Pillow cuts 16-bit PNG with several channels down to 8 bits.
        self._wide = plugin == "Png" and start[24] == 16 and start[25] in _WIDE_PNG_CHANNELS
        channels = _WIDE_PNG_CHANNELS[start[25]] if self._wide else len(picture.getbands())
        dtype = np.uint16 if self._wide else _DTYPES.get(picture.mode, np.uint8)
        orientation = _orientation(picture)
        super().__init__(
            request, (picture.height, picture.width, channels), "YXS", dtype, orientation=orientation
        )
        self.describe(container="picture", resolution=_resolution(picture, orientation))
        if picture.mode == "P":
            check_decoding(self.grid.size, 1)
            self._decode()
            self.palette = _palette(picture)
        elif picture.mode == "CMYK":
            self.model = "cmyk"
        elif picture.mode in ("LA", "RGBA"):
            self.alpha = "straight"

    def close(self) -> None:
        self._picture.close()
        self._file.close()
        self._samples = None

    def _read(self, key: tuple[slice, ...]) -> np.ndarray:
        with self._lock:
            if self._samples is None:
                self._samples = self._wide_samples() if self._wide else self._plain_samples()
                self._picture.close()
        return self._samples[key]

    def _decode(self) -> None:
        if isinstance(self._file, _WholeFile):
            self._file.decoding = True
        self._picture.load()

    def _wide_samples(self) -> np.ndarray:
        import imagecodecs

        self._file.seek(0)
        # libpng turns a transparent colour into one more channel.
        return imagecodecs.png_decode(self._file.read())[..., : self.n_channels]

    def _plain_samples(self) -> np.ndarray:
        self._decode()
        picture = self._picture
        width, height = picture.size
        step = max(1, _BAND_PIXELS // width)
        if height <= step:
            whole = _as_array(picture)
            picture.close()  # The copy can then have its memory, and need no new pages.
            return whole.astype(self.dtype)
        samples = np.empty(self.stored_shape, self.dtype)
        for top in range(0, height, step):
            samples[top : top + step] = _as_array(picture.crop((0, top, width, min(top + step, height))))
        return samples


class _WholeFile(io.BytesIO):
    """Refuses to be read past its end, which a program may have told Pillow to make up for."""

    decoding = False

    def read(self, size: int | None = -1) -> bytes:
        data = super().read(size)
        # Pillow may ask for no more than is left, which at the end is nothing.
        if self.decoding and not data and self.tell() >= len(self.getvalue()):
            raise Refusal("the file is truncated")
        return data


def _as_array(picture: Any) -> np.ndarray:
    samples = np.atleast_3d(np.asarray(picture))
    return samples.view(np.uint8) if samples.dtype == bool else samples  # Pillow's True is the byte 255.


def _palette(picture: Any) -> np.ndarray:
    """Pillow keeps the opacities either in the palette or beside it."""
    mode = "RGBA" if picture.palette and picture.palette.mode == "RGBA" else "RGB"
    entries = np.array(picture.getpalette(mode), np.uint8).reshape(-1, len(mode))[:256]
    table = np.zeros((256, 4), np.uint8)
    table[:, 3] = 255
    table[: len(entries), : len(mode)] = entries
    transparency = picture.info.get("transparency")
    if transparency is None:
        return table[:, : len(mode)]
    if isinstance(transparency, int):
        table[transparency, 3] = 0
    else:
        table[: len(transparency), 3] = list(transparency)
    return table


def _orientation(picture: Any) -> Any:
    """The EXIF orientation. ``getexif`` would decode a PNG to look for it."""
    if "exif" not in picture.info:
        return 1
    exif = Image.Exif()
    try:
        exif.load(picture.info["exif"])
    except (SyntaxError, ValueError, OSError):
        return 1  # Viewers pass over damaged EXIF data too.
    return exif.get(_ORIENTATION, 1)


def _resolution(picture: Any, orientation: Any) -> tuple[float, float, int] | None:
    x, y = map(float, picture.info.get("dpi", (0, 0)))
    if not (0 < x < 1e8 and 0 < y < 1e8):
        return None
    return (y, x, INCH) if is_sideways(orientation) else (x, y, INCH)


def _has_vp8(file: BinaryIO) -> bool:
    """Whether a WebP file holds a lossy frame."""
    file.seek(12)
    while len(chunk := file.read(8)) == 8 and chunk[:3] != b"VP8":
        size = int.from_bytes(chunk[4:], "little")
        file.seek(size + size % 2, 1)
    return chunk[:4] == b"VP8 "
