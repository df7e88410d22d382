"""Choosing a decoder by a file's first bytes, whatever its name says."""

import os
import re
from collections.abc import Iterator
from contextlib import closing, contextmanager
from typing import BinaryIO

from gpuseg.files.header import Refusal, check_header
from gpuseg.files.raster import PathLike, Raster, blaming

_SIGNATURES = re.compile(
    rb"(?P<Jpeg>\xff\xd8\xff)|(?P<Png>\x89PNG)|(?P<Tiff>II[*+]\0|MM\0[*+])|(?P<Npy>\x93NUMPY)"
    rb"|(?P<WebP>RIFF....WEBP)|(?P<Bmp>BM)|(?P<Gif>GIF8)|(?P<Ppm>P[1-6]\s)",
    re.DOTALL,
)


@contextmanager
def open_raster(
    path: PathLike, max_pixels: int | None = None, labels: bool = False, threads: int = 1
) -> Iterator[Raster]:
    """The stored samples of a file whose header is within the limits. ``labels`` says what it holds."""
    if not isinstance(path, str | os.PathLike):
        raise TypeError(f"path is a {type(path).__name__}; pass the name of an image file")
    with open(path, "rb") as file:
        with blaming(path):
            raster = _decoder(file, labels, threads)
        with closing(raster):
            with blaming(path):
                check_header(raster.header, max_pixels)
            yield raster


def _decoder(file: BinaryIO, labels: bool, threads: int) -> Raster:
    start = file.read(12)
    file.seek(0)
    match = _SIGNATURES.match(start)
    if not start:
        raise Refusal("the file is empty")
    if match is None:
        raise Refusal("the file is not a PNG, JPEG, TIFF, BMP, WebP, GIF, PNM or .npy image")
    if match.lastgroup == "Tiff":
        from gpuseg.files.tiff import TiffRaster

        return TiffRaster(file, threads)
    if match.lastgroup == "Npy":
        from gpuseg.files.npy import NpyRaster

        return NpyRaster(file, labels, threads)
    from gpuseg.files.pictures import PictureRaster

    return PictureRaster(file, str(match.lastgroup), labels)
