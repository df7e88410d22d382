"""Choosing a reader by a file's first bytes, whatever its name says."""

import math
import os
import re
from collections.abc import Iterator
from contextlib import ExitStack, closing, contextmanager
from typing import BinaryIO

from gpuseg.core.axes import MAX_CHANNELS
from gpuseg.files.errors import MAX_PIXELS, MAX_STREAMED_PIXELS, PathLike, Refusal, blaming
from gpuseg.files.finding import has_sidecar, is_zarr
from gpuseg.files.grid import Reading
from gpuseg.files.samples import Request, Samples
from gpuseg.files.stored import NpySamples, PnmSamples

_SIGNATURES = re.compile(
    rb"(?P<Jpeg>\xff\xd8\xff)|(?P<Png>\x89PNG)|(?P<Tiff>II[*+]\0|MM\0[*+])|(?P<Npy>\x93NUMPY)"
    rb"|(?P<WebP>RIFF....WEBP)|(?P<Bmp>BM....\0\0\0\0)|(?P<Gif>GIF8)|(?P<Ppm>P[14]\s)|(?P<Pnm>P[2356]\s)"
    rb"|(?P<JP2OpenJPEG>\0\0\0\x0cjP  |\xff\x4f\xff\x51)|(?P<HFA>EHFA_HEADER)|(?P<VRT>.{0,200}<VRTDataset)"
    rb"|(?P<Hdf5>\x89HDF)|(?P<Nifti>.{344}n\+1\0|....n\+2\0)|(?P<Mrc>.{208}MAP[ \0])",
    re.DOTALL,
)
_SIGNATURE_BYTES = 348
_BY_NAME = {".nii.gz": "Nifti", ".mrc": "Mrc", ".rec": "Mrc", ".h5": "Hdf5", ".hdf5": "Hdf5", ".bmp": "Bmp"}
_PILLOW_PLUGINS = ("Jpeg", "Png", "WebP", "Bmp", "Gif", "Ppm")
_GDAL_DRIVERS = ("JP2OpenJPEG", "HFA", "VRT", "ENVI")


def format_of(path: str, file: BinaryIO) -> str | None:
    """The format of an open file. Only those without a sure signature go by their name or their header file."""
    start = file.read(_SIGNATURE_BYTES)
    file.seek(0)
    if match := _SIGNATURES.match(start):
        return match.lastgroup
    if not start:
        return None
    named = next((name for suffix, name in _BY_NAME.items() if path.lower().endswith(suffix)), None)
    headers = {f"{base}.hdr" for base in (path, os.path.splitext(path)[0])} - {path}
    return named or ("ENVI" if any(map(os.path.exists, headers)) else None)


@contextmanager
def open_samples(
    path: PathLike,
    reading: Reading = Reading(),  # noqa: B008
    *,
    labels: bool = False,
    n_channels: int | None = None,
    threads: int = 1,
) -> Iterator[Samples]:
    """The stored samples of a file, a Zarr or a folder of slices whose header is within the limits.

    ``labels`` says that it holds labels, and ``n_channels`` how many channels it should have. Both settle the
    axes of an array that names none.
    """
    if not isinstance(path, str | os.PathLike):
        raise TypeError(f"path is a {type(path).__name__}; pass the name of an image file")
    request = Request(os.fspath(path), reading, labels, n_channels, threads)
    with ExitStack() as stack:
        with blaming(path):
            try:
                file = stack.enter_context(open(path, "rb"))
            except (IsADirectoryError, PermissionError):  # Windows gives the second for a folder.
                if not os.path.isdir(path):
                    raise
                samples = _open_folder(request)
            else:
                samples = _open_file(request, file)
            stack.enter_context(closing(samples))
            _check_limits(samples, reading)
        if reading.nodata is not None:
            samples.nodata = float(reading.nodata)
        if samples.nodata is not None and math.isnan(samples.nodata):
            samples.nodata = None  # NaN says so itself.
        yield samples


def _open_folder(request: Request) -> Samples:
    if is_zarr(request.path):
        from gpuseg.files.zarrs import ZarrSamples

        return ZarrSamples(request)
    if os.path.abspath(request.path).lower().endswith(".zarr"):
        raise Refusal("the Zarr has no zarr.json, .zarray or .zgroup; a copy may have left out hidden files")
    from gpuseg.files.slices import SliceSamples

    reading = Reading(series=request.reading.series, level=request.reading.level)
    return SliceSamples(request, lambda path: open_samples(path, reading, labels=request.labels))


def _open_file(request: Request, file: BinaryIO) -> Samples:
    name = format_of(request.path, file)
    if name == "Tiff":
        from gpuseg.files.tiff import open_tiff

        return open_tiff(request, file, has_sidecar(request.path))
    if name in _PILLOW_PLUGINS:
        if name in ("Jpeg", "Png", "Bmp", "Gif") and has_sidecar(request.path):
            from gpuseg.files.gdal import open_map

            if mapped := open_map(request, name.upper()):
                return mapped
        from gpuseg.files.pictures import PictureSamples

        return PictureSamples(request, file, name)
    if name in _GDAL_DRIVERS:
        from gpuseg.files.gdal import GdalSamples

        return GdalSamples(request, name)
    if name == "Hdf5":
        from gpuseg.files.hdf5 import Hdf5Samples

        return Hdf5Samples(request)
    if name == "Nifti":
        from gpuseg.files.nifti import NiftiSamples

        return NiftiSamples(request, file)
    if name == "Mrc":
        from gpuseg.files.mrc import MrcSamples

        return MrcSamples(request, file)
    if name in ("Npy", "Pnm"):
        return NpySamples(request, file) if name == "Npy" else PnmSamples(request, file)
    if not file.read(1):
        raise Refusal("the file is empty")
    raise Refusal(
        "the file is not a PNG, JPEG, TIFF, BMP, WebP, GIF, PNM, JPEG 2000, VRT, ENVI, HDF5, NIfTI, MRC or .npy image"
    )


def _check_limits(samples: Samples, reading: Reading) -> None:
    """Refuse an image that no way of reading it could handle."""
    if 0 in samples.stored_shape:
        raise Refusal(f"the image is empty: its shape is {samples.stored_shape}")
    if samples.dtype.kind not in "biuf":
        raise Refusal(f"the pixels have type {samples.dtype}; save them as real numbers")
    if samples.n_channels > MAX_CHANNELS and reading.bands is None:
        raise Refusal(
            f"the image of shape {samples.stored_shape} has {samples.n_channels:,} channels, and the limit is "
            f"{MAX_CHANNELS:,}; choose some with --bands (bands=), or name its axes with --axes (axes=)"
        )
    limit = MAX_STREAMED_PIXELS if samples.streams else MAX_PIXELS
    height, width = samples.shape[-2:]
    if height * width > limit:
        raise Refusal(
            f"the image has {width:,} x {height:,} pixels, and the limit is {limit:,}; "
            "shrink it, cut it into pieces, or read a smaller level of a pyramid with --level (level=)"
        )
    if samples.grid.size > limit:
        raise Refusal(f"the stack of shape {samples.shape} holds more than the limit of {limit:,} pixels")
