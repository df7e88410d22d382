"""Writing labels and the outputs that go with them: atomically, losslessly, and with a note in the header."""

import os
import threading
from collections.abc import Iterator, Mapping, Sequence
from contextlib import closing, contextmanager, suppress
from dataclasses import dataclass, replace
from importlib import import_module
from pathlib import Path
from typing import Any

import numpy as np

from gpuseg.core.atomic import replacing
from gpuseg.core.box import Box
from gpuseg.files import finding
from gpuseg.files.errors import PathLike, Refusal
from gpuseg.files.formats import open_samples
from gpuseg.files.grid import Grid, Reading
from gpuseg.files.label_codes import LabelCode, class_code, region_code
from gpuseg.files.legend import Legend
from gpuseg.files.note import make_note
from gpuseg.files.sinks import Meaning, PngSink, Sink, Target

_SINKS = {
    ".png": ("sinks", "PngSink"),
    **dict.fromkeys(finding.TIFF_SUFFIXES, ("tiff_sink", "TiffSink")),
    **dict.fromkeys(finding.ZARR_SUFFIXES, ("zarrs", "ZarrSink")),
    **dict.fromkeys(finding.HDF5_SUFFIXES, ("hdf5", "Hdf5Sink")),
    **dict.fromkeys(finding.NIFTI_SUFFIXES, ("nifti", "NiftiSink")),
    **dict.fromkeys(finding.MRC_SUFFIXES, ("mrc", "MrcSink")),
}
OUTPUT_SUFFIXES = frozenset(_SINKS)
_PLANE_CHUNK = (512, 512)
_VOLUME_CHUNK = (32, 128, 128)


def output_suffix(
    kind: str,
    input_path: PathLike,
    reading: Reading = Reading(),  # noqa: B008
    many_ids: bool = False,
) -> str:
    """The suffix of an output: that of the input's container if it can hold it, or else of PNG or TIFF.

    ``many_ids`` says that labels may run past 65,535, where the plain numbers of PNG and MRC end.
    """
    path = os.fspath(input_path).rstrip(os.sep)
    suffix = finding.split_suffix(path)[1].lower()
    has_channels = kind in ("overlay", "probabilities")
    needs_width = many_ids and kind == "labels"
    if suffix in finding.ZARR_SUFFIXES or (suffix in finding.NIFTI_SUFFIXES and kind != "overlay"):
        return suffix
    if suffix in finding.HDF5_SUFFIXES:
        return ".h5"
    if suffix in finding.MRC_SUFFIXES and not (has_channels or needs_width):
        return ".mrc"
    if kind == "probabilities" or needs_width or suffix not in (*finding.PICTURE_SUFFIXES, ".npy"):
        return ".tif"
    if suffix == ".npy" or finding.has_sidecar(path):
        # What cannot be opened fails later, with its cause.
        with suppress(OSError, ValueError), open_samples(path, reading) as samples:
            return ".tif" if samples.ndim > 2 or samples.grid.georeference else ".png"
        return ".tif"
    return ".png"


@contextmanager
def open_writer(
    kind: str,
    path: PathLike,
    grid: Grid,
    legend: Legend | None = None,
    stamp: str = "",
    fields: Mapping[str, Any] | None = None,
    chunks: Sequence[int] | None = None,
) -> Iterator["Writer"]:
    """A writer whose file appears when the block ends, if it ends well and every pixel has been written.

    ``grid`` is the input's. ``kind`` is ``"labels"`` (regions with 0 for no data or, given ``legend``, classes
    with -1) or one of ``EXTRAS``. ``fields`` go into the note. ``chunks`` are those that a Zarr or an HDF5
    file is to store: the boxes that will come should be made of whole ones.
    """
    path = Path(path)
    suffix = finding.split_suffix(path.name)[1].lower()
    if kind != "labels" and kind not in finding.EXTRAS:
        raise ValueError(f"kind is {kind!r}; pass 'labels' or one of {', '.join(finding.EXTRAS)}")
    if suffix not in _SINKS:
        raise ValueError(
            f"{path}: outputs are lossless; pass a name that ends in .png, .tif, .zarr, .h5, .nii.gz or .mrc"
        )
    if not path.parent.is_dir():
        path.parent.mkdir(parents=True, exist_ok=True)
    encoder = _Encoder.of(kind, legend, suffix, grid)
    wanted = tuple(chunks or (_VOLUME_CHUNK if "Z" in grid.axes else _PLANE_CHUNK))[-grid.ndim :]
    chunks = tuple(map(min, (1,) * (grid.ndim - len(wanted)) + wanted, grid.shape))
    module, name = _SINKS[suffix]
    with replacing(path) as temporary:
        target = Target(path, temporary, kind, grid, chunks, encoder.channels, encoder.dtype)
        try:
            with closing(getattr(import_module(f"gpuseg.files.{module}"), name)(target)) as sink:
                writer = Writer(sink, encoder)
                yield writer
                writer.finish(stamp, fields or {})
        except Refusal as error:
            raise ValueError(f"{path}: {error}") from None


def write_labels(
    path: PathLike,
    labels: np.ndarray,
    grid: Grid | None = None,
    legend: Legend | None = None,
    stamp: str = "",
    fields: Mapping[str, Any] | None = None,
) -> None:
    """Write a whole ``(H, W)`` map, or a stack of them, so that ``read_labels`` gives the same values."""
    grid = grid or Grid(labels.shape, "TZYX"[-labels.ndim :].rjust(labels.ndim, "Q"))
    with open_writer("labels", path, grid, legend, stamp, fields) as writer:
        writer.write(Box.whole(grid.shape), labels)


def write_picture(
    path: PathLike, picture: np.ndarray, stamp: str = "", fields: Mapping[str, Any] | None = None
) -> None:
    """Write an ``(H, W, 3)`` uint8 picture."""
    with open_writer("overlay", path, Grid(picture.shape[:2]), stamp=stamp, fields=fields) as writer:
        writer.write(Box.whole(picture.shape[:2]), picture)


@dataclass(frozen=True)
class _Encoder:
    """From the arrays of a pipeline to the samples of a file. Region ids stay as they are."""

    kind: str
    dtype: np.dtype
    channels: tuple[int, ...] = ()
    code: LabelCode | None = None
    classes: tuple[str, ...] = ()

    @classmethod
    def of(cls, kind: str, legend: Legend | None, suffix: str, grid: Grid) -> "_Encoder":
        is_png = suffix == ".png"
        if kind == "overlay":
            return cls(kind, np.dtype(np.uint8), (3,))
        if kind == "probabilities":
            if legend is None:
                raise ValueError("legend is None; probabilities need the classes of their channels")
            names = tuple(map(legend.name, legend.classes))
            return cls(kind, np.dtype(np.float32), (len(names),) if len(names) > 1 else (), classes=names)
        if kind != "labels":
            return cls(kind, np.dtype(np.uint16 if is_png else np.float32))
        if legend is None:
            return cls(kind, np.dtype(np.int32))
        one_sample = grid.georeference is not None or suffix not in finding.TIFF_SUFFIXES
        code = class_code(legend, not is_png, one_sample)
        return cls(kind, code.dtype, code.encode(np.array([-1])).shape[1:], code)

    def __call__(self, box: Box, array: np.ndarray) -> np.ndarray:
        given = box.shape if self.kind == "labels" else box.shape + self.channels
        if array.shape not in (given, (*given, 1)):
            raise ValueError(f"the {self.kind} have shape {array.shape}, where their box needs {given}")
        array = array.reshape(given)
        if self.kind == "labels":
            if array.dtype.kind not in "biu":
                raise TypeError(f"labels has dtype {array.dtype}; pass whole numbers")
            return array if self.code is None else self.code.encode(array)
        if self.dtype == np.uint16:
            return (np.fmin(np.fmax(array, 0), 1) * np.float32(65535) + 0.5).astype(np.uint16)  # NaN is 0.
        return array.astype(self.dtype, casting="safe" if self.kind == "overlay" else "unsafe", copy=False)


@dataclass(frozen=True)
class Part:
    """Writes boxes of whole chunks into an unfinished Zarr. It can be pickled, and so work in any process."""

    sink: Sink
    encode: _Encoder

    def write(self, box: Box, array: np.ndarray) -> None:
        if _chunks_around(box, self.sink) != box:
            raise ValueError(f"the box {box.spans} is not made of whole chunks of shape {self.sink.chunks}")
        self.sink.put(box, self.encode(box, array))


class Writer:
    """Takes the boxes of one output, each pixel once, in any order and from any thread.

    A chunk that has come in part waits in memory for the rest.
    """

    def __init__(self, sink: Sink, encode: _Encoder) -> None:
        self.chunks = sink.chunks
        self._sink = sink
        self._encode = encode
        self._bounds = Box.whole(sink.target.grid.shape)
        self._numbers_regions = encode.kind == "labels" and encode.code is None
        self._lock = threading.Lock()
        self._waiting: dict[Box, tuple[np.ndarray, int]] = {}
        self._n_written = 0
        self._low = 0
        self._high = 0

    def write(self, box: Box, array: np.ndarray) -> None:
        """``array`` has the shape of the box, and channels after that if the output has any."""
        samples = self._encode(box, array)
        if self._numbers_regions:
            samples = self._narrowed(samples)
        self.filled(box)
        covered = _chunks_around(box, self._sink)
        if covered == box and self._sink.is_shared:
            self._sink.put(box, samples)
            return
        for chunk in covered.grid(self.chunks):
            common = chunk.overlap(box)
            piece = samples[common.within(box).slices]
            whole = piece if common == chunk else self._gather(chunk, common, piece)
            if whole is not None:
                self._sink.put(chunk, whole)

    def part(self) -> Part | None:
        """What other processes write with, if the format allows that. Report each box to :meth:`filled`."""
        return Part(self._sink, self._encode) if self._sink.is_shared else None

    def filled(self, box: Box) -> None:
        """Count a box as written."""
        with self._lock:
            self._n_written += box.size
            if box.overlap(self._bounds) != box or self._n_written > self._bounds.size:
                raise Refusal(f"the box {box.spans} lies outside the image, or was written before")

    def finish(self, stamp: str, fields: Mapping[str, Any]) -> None:
        if self._n_written < self._bounds.size or self._waiting:
            raise Refusal("fewer pixels were written than the image has")
        sink = self._sink
        kind = self._encode.kind
        code = self._encode.code
        if self._numbers_regions and isinstance(sink, PngSink):
            code = region_code(self._low, self._high, False, sink.samples)
            sink.samples = code.encode(sink.samples)
        elif self._numbers_regions:
            code = region_code(self._low, self._high, True)
            code = replace(code, form="numbers") if sink.is_shared else code
        if code is not None:
            note = make_note(kind, stamp, {**fields, **code.note})
            sink.finish(Meaning(note, code.dtype, code.palette, code.nodata_sample))
            return
        names = {"classes": self._encode.classes} if self._encode.classes else {}
        nodata = None if kind == "overlay" else np.nan
        sink.finish(Meaning(make_note(kind, stamp, {**fields, **names}), self._encode.dtype, nodata=nodata))

    def _narrowed(self, ids: np.ndarray) -> np.ndarray:
        """In the narrowest type for the ids so far. The sink widens in the end what it took before."""
        low = int(ids.min())
        high = int(ids.max())
        with self._lock:
            self._low = min(self._low, low)
            self._high = max(self._high, high)
            dtype = region_code(self._low, self._high, True).dtype
        return ids.astype(dtype, copy=False)

    def _gather(self, chunk: Box, common: Box, piece: np.ndarray) -> np.ndarray | None:
        """The whole chunk, if this piece completes it."""
        with self._lock:
            held, count = self._waiting.pop(chunk, (None, 0))
            if held is None:
                held = np.empty(chunk.shape + piece.shape[chunk.ndim :], piece.dtype)
            held = held.astype(np.result_type(held, piece), copy=False)
            held[common.within(chunk).slices] = piece
            if count + common.size == chunk.size:
                return held
            self._waiting[chunk] = (held, count + common.size)
            return None


def _chunks_around(box: Box, sink: Sink) -> Box:
    """The smallest box of whole chunks that holds ``box``."""
    start = tuple(at // step * step for at, step in zip(box.start, sink.chunks, strict=True))
    stop = tuple(-(-at // step) * step for at, step in zip(box.stop, sink.chunks, strict=True))
    return Box(start, stop).overlap(Box.whole(sink.target.grid.shape))
