"""Where a writer's samples wait until the file is complete, and the encoders that then write it."""

import tempfile
import zlib
from collections.abc import Iterator
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from gpuseg.files.header import CENTIMETRE, GDAL_NODATA, INCH, Header
from gpuseg.files.legend import unpack
from gpuseg.files.stamps import PNG_KEYWORD, TIFF_TAG

_STRIP_BYTES = 1 << 18
_SPOOL_BYTES = 1 << 24
_CLASSIC_TIFF_BYTES = 2**32 - 2**26


class Meaning(NamedTuple):
    """What a file says about its samples."""

    note: str
    dtype: np.dtype
    palette: np.ndarray | None = None
    nodata: float | None = None
    rgb: bool = True
    """Whether three channels are colours."""


class PngSink:
    """One plane, gathered in memory."""

    def __init__(self, header: Header) -> None:
        self._header = header
        self._samples: Any = None

    def add(self, samples: np.ndarray, top: int, left: int) -> None:
        size = (self._header.height, self._header.width)
        if samples.shape[:2] == size:
            self._samples = samples.copy()
            return
        if self._samples is None:
            self._samples = np.empty(size + samples.shape[2:], samples.dtype)
        self._samples = self._samples.astype(np.result_type(self._samples, samples), copy=False)
        self._samples[top : top + samples.shape[0], left : left + samples.shape[1]] = samples

    def write(self, path: Path, meaning: Meaning) -> None:
        from PIL import Image, PngImagePlugin

        picture = Image.fromarray(self._samples)
        if meaning.palette is not None:
            picture.putpalette(unpack(meaning.palette).tobytes())
        text = PngImagePlugin.PngInfo()
        text.add_text(PNG_KEYWORD, meaning.note)
        options: dict[str, Any] = {"pnginfo": text, "compress_level": 1, "compress_type": zlib.Z_RLE}
        calibration = self._header.calibration
        if calibration.resolution and calibration.unit in (INCH, CENTIMETRE):
            dpi = [value * (1 if calibration.unit == INCH else 2.54) for value in calibration.resolution]
            options["dpi"] = dpi if max(dpi) < 1e8 else None  # PNG holds 32 bits of pixels per metre.
        with open(path, "wb") as file:
            picture.save(file, "PNG", **options)

    def close(self) -> None:
        self._samples = None


class TiffSink:
    """Compressed strips or tiles, spooled beside the file, since its type is known only at the end."""

    def __init__(self, header: Header, folder: Path, tile: int | None) -> None:
        self._header, self._tile = header, tile
        self._rows = max(1, _STRIP_BYTES // header.width)
        self._spool = tempfile.SpooledTemporaryFile(_SPOOL_BYTES, dir=str(folder))  # noqa: SIM115
        self._segments: list[tuple[int, np.dtype]] = []
        self._channels: tuple[int, ...] = ()

    def add(self, samples: np.ndarray, top: int, left: int) -> None:
        self._channels = samples.shape[2:]
        if self._tile is None:
            pieces = [samples[row : row + self._rows] for row in range(0, len(samples), self._rows)]
        else:
            pieces = [np.zeros((self._tile, self._tile, *self._channels), samples.dtype)]
            pieces[0][: samples.shape[0], : samples.shape[1]] = samples
        for piece in pieces:
            self._segments.append((self._spool.write(_deflate(piece)), piece.dtype))

    def write(self, path: Path, meaning: Meaning) -> None:
        import tifffile

        header, calibration = self._header, self._header.calibration
        shape = (*header.planes, header.height, header.width, *self._channels)
        tags = [(TIFF_TAG, 2, 0, meaning.note), *calibration.geotags]
        if meaning.nodata is not None:
            tags.append((GDAL_NODATA, 2, 0, str(meaning.nodata)))
        rgb = meaning.rgb and self._channels == (3,)
        options: dict[str, Any] = {"photometric": "rgb" if rgb else "minisblack"}
        if meaning.palette is not None:
            options = {"photometric": "palette", "colormap": unpack(meaning.palette).T * np.uint16(257)}
        if self._channels:
            options["planarconfig"] = "contig"
        if calibration.resolution:
            options |= {"resolution": calibration.resolution, "resolutionunit": calibration.unit}
        options |= {"tile": (self._tile, self._tile)} if self._tile else {"rowsperstrip": self._rows}
        options |= self._description(shape, plain=rgb or not self._channels)
        grown = sum(length * meaning.dtype.itemsize // kind.itemsize + 64 for length, kind in self._segments)
        with tifffile.TiffWriter(
            path, bigtiff=grown > _CLASSIC_TIFF_BYTES, ome=options.pop("ome", False)
        ) as tiff:
            tiff.write(
                self._replay(meaning.dtype),
                shape=shape,
                dtype=meaning.dtype,
                compression="zlib",
                software="gpuseg",
                extratags=[(*tag, True) for tag in tags],
                **options,
            )

    def close(self) -> None:
        self._spool.close()

    def _description(self, shape: tuple[int, ...], plain: bool) -> dict[str, Any]:
        """The axes and the pixel size, in the input's own convention where that can hold them."""
        import tifffile

        header, calibration = self._header, self._header.calibration
        planes = header.plane_axes
        axes = planes + "YX" + "S" * len(self._channels)
        if calibration.ome is not None:
            # OME calls every kind of plane Z or T.
            named = axes if set(planes) <= set("TZ") else "TZ"[-len(planes) :] + axes[len(planes) :]
            if len(named) == len(shape):
                return {"ome": True, "metadata": {"axes": named, **calibration.ome}}
        if calibration.imagej is not None and plain and planes in ("", "Z", "T", "TZ", "I"):
            text = tifffile.imagej_description(shape, axes.replace("I", "Z"), **calibration.imagej)
            return {"metadata": None, "description": text.encode()}
        return {"metadata": {"axes": axes, **(calibration.imagej or calibration.ome or {})}}

    def _replay(self, dtype: np.dtype) -> Iterator[bytes]:
        self._spool.seek(0)
        for length, kind in self._segments:
            data = self._spool.read(length)
            yield (
                data if kind == dtype else _deflate(np.frombuffer(zlib.decompress(data), kind).astype(dtype))
            )


def _deflate(samples: np.ndarray) -> bytes:
    # Floats barely shrink, and trying costs more than computing them.
    return zlib.compress(np.ascontiguousarray(samples).data, 0 if samples.dtype.kind == "f" else 1)
