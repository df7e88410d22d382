"""Writing labels and the outputs that go with them: atomically, losslessly, and with a note in the header."""

import os
from collections.abc import Iterator
from contextlib import closing, contextmanager
from dataclasses import replace
from itertools import product
from pathlib import Path

import numpy as np

from gpuseg.core.atomic import replacing
from gpuseg.files.finding import EXTRAS, TIFF_SUFFIXES
from gpuseg.files.header import MAX_PIXELS, Header
from gpuseg.files.label_codes import LabelCode, class_code, region_code
from gpuseg.files.legend import Legend
from gpuseg.files.raster import PathLike
from gpuseg.files.sinks import Meaning, PngSink, TiffSink
from gpuseg.files.stamps import note_text, record_size


def output_suffix(kind: str, input_path: PathLike) -> str:
    """The suffix of an output: TIFF for TIFF input and for probabilities, and else PNG."""
    is_tiff = os.path.splitext(input_path)[1].lower() in TIFF_SUFFIXES
    return ".tif" if is_tiff or kind == "probabilities" else ".png"


@contextmanager
def open_writer(
    kind: str,
    path: PathLike,
    header: Header,
    legend: Legend | None = None,
    stamp: str = "",
    tile: int | None = None,
) -> Iterator["Writer"]:
    """A writer whose file appears when the block ends, if it ends well and every piece has been added.

    ``header`` is the input's: it gives the size, the planes and the calibration. ``kind`` is ``"labels"``
    (regions with 0 for no data or, given ``legend``, classes with -1) or one of ``EXTRAS``.
    """
    with closing(Writer(kind, Path(path), header, legend, tile)) as writer:
        yield writer
        writer.finish(stamp)


def write_labels(
    path: PathLike,
    labels: np.ndarray,
    header: Header | None = None,
    legend: Legend | None = None,
    stamp: str = "",
) -> None:
    """Write a whole ``(H, W)`` map, or a stack of them, so that ``read_labels`` gives the same values."""
    if header is None:
        *planes, height, width = labels.shape
        header = Header(
            height, width, planes=tuple(planes), plane_axes="TZ"[2 - len(planes) :].rjust(len(planes), "Q")
        )
    with open_writer("labels", path, header, legend, stamp) as writer:
        for plane in labels.reshape(-1, *labels.shape[-2:]):
            writer.add(plane)


def write_picture(path: PathLike, picture: np.ndarray, stamp: str = "") -> None:
    """Write an ``(H, W, 3)`` uint8 picture."""
    with open_writer("overlay", path, Header(picture.shape[0], picture.shape[1]), stamp=stamp) as writer:
        writer.add(picture)


class Writer:
    """Takes the planes of one output in order or, given ``tile``, the tiles of each plane in raster order."""

    def __init__(
        self, kind: str, path: Path, header: Header, legend: Legend | None, tile: int | None
    ) -> None:
        self._is_tiff = path.suffix.lower() in TIFF_SUFFIXES
        if kind != "labels" and kind not in EXTRAS:
            raise ValueError(f"kind is {kind!r}; pass 'labels' or one of {', '.join(EXTRAS)}")
        if not self._is_tiff and path.suffix.lower() != ".png":
            raise ValueError(
                f"{path}: outputs are lossless PNG or TIFF; pass a name that ends in .png or .tif"
            )
        if not self._is_tiff and (header.n_planes > 1 or kind == "probabilities"):
            raise ValueError(f"{path}: a PNG holds neither a stack nor probabilities; these need a .tif name")
        if not self._is_tiff and header.pixels > MAX_PIXELS:
            raise ValueError(
                f"{path}: the limit for a PNG is {MAX_PIXELS:,} pixels; save the input as a TIFF"
            )
        if tile is not None and (tile < 16 or tile % 16):
            raise ValueError(f"tile is {tile}; pass a multiple of 16")
        self._kind, self._path, self._header, self._legend = kind, path, header, legend
        tall, wide = self._step = (tile or header.height, tile or header.width)
        self._places = product(
            range(header.n_planes), range(0, header.height, tall), range(0, header.width, wide)
        )
        self._code: LabelCode | None = None
        if kind == "labels" and legend is not None:
            self._code = class_code(legend, self._is_tiff, bool(header.calibration.geotags))
        self._low = self._high = 0
        self._dtype = np.dtype(np.uint8)
        folder = path.parent
        if not folder.is_dir():
            folder.mkdir(parents=True, exist_ok=True)
        if header.planes and header.n_planes == 1:
            header = replace(header, planes=(), plane_axes="")
        self._sink = TiffSink(header, folder, tile) if self._is_tiff else PngSink(header)

    def add(self, array: np.ndarray) -> None:
        """The next plane or tile. Tiles at the right and lower edges are cropped to the image."""
        place = next(self._places, None)
        if place is None:
            raise ValueError(f"{self._path}: more pieces were added than the image has")
        _, top, left = place
        size = (min(self._step[0], self._header.height - top), min(self._step[1], self._header.width - left))
        if array.shape[:2] != size:
            raise ValueError(f"{self._path}: the piece has shape {array.shape}, where {size} comes next")
        samples = self._encode(array)
        self._dtype = samples.dtype
        self._sink.add(samples, top, left)

    def finish(self, stamp: str) -> None:
        if next(self._places, None) is not None:
            raise ValueError(f"{self._path}: fewer pieces were added than the image has")
        if self._code is not None:
            note = note_text("labels", stamp, **self._code.note)
            meaning = Meaning(note, self._dtype, self._code.palette, self._code.nodata_sample)
        elif self._kind == "overlay":
            meaning = Meaning(note_text("overlay", stamp), self._dtype)
        else:
            legend = self._legend if self._kind == "probabilities" else None
            names = {} if legend is None else {"classes": [legend.name(value) for value in legend.classes]}
            meaning = Meaning(note_text(self._kind, stamp, **names), self._dtype, nodata=np.nan, rgb=False)
        with replacing(self._path) as temporary:
            self._sink.write(temporary, meaning)
            record_size(temporary, meaning.note)

    def close(self) -> None:
        self._sink.close()

    def _encode(self, array: np.ndarray) -> np.ndarray:
        if self._kind == "overlay":
            return array.astype(np.uint8, casting="safe", copy=False)
        if self._kind != "labels":
            if self._is_tiff:
                return (array[:, :, 0] if array.shape[2:] == (1,) else array).astype(np.float32, copy=False)
            return (np.fmin(np.fmax(array, 0), 1) * np.float32(65535) + 0.5).astype(np.uint16)  # NaN is 0.
        if array.dtype.kind not in "biu":
            raise TypeError(f"labels has dtype {array.dtype}; pass whole numbers")
        if self._legend is None:
            # The type widens as ids grow, and the sink widens what it already holds.
            self._low, self._high = min(self._low, int(array.min())), max(self._high, int(array.max()))
            in_pieces = array.size < self._header.pixels
            if in_pieces and not self._is_tiff and (self._low < 0 or self._high > 0xFFFF):
                raise ValueError(
                    f"{self._path}: a PNG written in tiles holds ids from 0 to 65535; use a .tif"
                )
            self._code = region_code(self._low, self._high, self._is_tiff, array)
        assert self._code is not None
        return self._code.encode(array)
