"""Writing labels and the outputs that go with them: atomically, losslessly, and with a note in the header."""

import os
import threading
from collections.abc import Iterator, Mapping, Sequence
from contextlib import closing, contextmanager, suppress
from importlib import import_module
from pathlib import Path
from typing import Any

import numpy as np

from gpuseg.core.atomic import replacing
from gpuseg.core.box import Box
from gpuseg.files import finding
from gpuseg.files.chunks import covering
from gpuseg.files.encoder import Encoder, object_code
from gpuseg.files.errors import PathLike, Refusal
from gpuseg.files.formats import open_samples
from gpuseg.files.grid import Grid, Reading
from gpuseg.files.label_codes import LabelCode, region_code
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
PLANE_CHUNK = (512, 512)
VOLUME_CHUNK = (32, 128, 128)


def output_suffix(
    kind: str,
    input_path: PathLike,
    reading: Reading = Reading(),  # noqa: B008
    n_channels: int | None = None,
) -> str:
    """The suffix of an output: that of the input's container if it can hold it, or else of PNG or TIFF."""
    path = os.fspath(input_path).rstrip(os.sep)
    suffix = finding.split_suffix(path)[1].lower()
    has_channels = kind in ("overlay", "probabilities")
    if suffix in finding.ZARR_SUFFIXES or (suffix in finding.NIFTI_SUFFIXES and kind != "overlay"):
        return suffix
    if suffix in finding.HDF5_SUFFIXES:
        return ".h5"
    if suffix in finding.MRC_SUFFIXES and not has_channels:
        return ".mrc"
    if kind == "probabilities" or suffix not in (*finding.PICTURE_SUFFIXES, ".npy"):
        return ".tif"
    if suffix == ".npy" or finding.has_sidecar(path):
        # What cannot be opened fails later, with its cause.
        with suppress(OSError, ValueError), open_samples(path, reading, n_channels=n_channels) as samples:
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
    objects: bool = False,
) -> Iterator["Writer"]:
    """A writer whose file appears when the block ends, if it ends well and every pixel has been written.

    ``grid`` is the input's. ``kind`` is one of ``EXTRAS``, or ``"labels"``: regions with 0 for no data, classes
    of ``legend`` with -1, or ``objects`` with 0 for the background and -1. ``fields`` go into the note.
    ``chunks`` are those that a Zarr or an HDF5 file is to store: the boxes should be made of whole ones.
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
    encoder = Encoder.of(kind, None if objects and kind == "labels" else legend, suffix, grid)
    wanted = tuple(chunks or (VOLUME_CHUNK if "Z" in grid.axes else PLANE_CHUNK))[-grid.ndim :]
    chunks = tuple(map(min, (1,) * (grid.ndim - len(wanted)) + wanted, grid.shape))
    module, name = _SINKS[suffix]
    with replacing(path) as temporary:
        target = Target(path, temporary, kind, grid, chunks, encoder.channels, encoder.dtype)
        try:
            with closing(getattr(import_module(f"gpuseg.files.{module}"), name)(target)) as sink:
                writer = Writer(sink, encoder, objects)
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
    objects: bool = False,
) -> None:
    """Write a whole ``(H, W)`` map, or a stack of them, so that ``read_labels`` gives the same values."""
    grid = grid or Grid(labels.shape, "TZYX"[-labels.ndim :].rjust(labels.ndim, "Q"))
    with open_writer("labels", path, grid, legend, stamp, fields, objects=objects) as writer:
        writer.write(Box.whole(grid.shape), labels)


def write_picture(
    path: PathLike, picture: np.ndarray, stamp: str = "", fields: Mapping[str, Any] | None = None
) -> None:
    """Write an ``(H, W, 3)`` uint8 picture."""
    with open_writer("overlay", path, Grid(picture.shape[:2]), stamp=stamp, fields=fields) as writer:
        writer.write(Box.whole(picture.shape[:2]), picture)


class Writer:
    """Takes the boxes of one output, each pixel once, in any order and from any thread.

    A chunk that has come in part waits in memory for the rest.
    """

    def __init__(self, sink: Sink, encode: Encoder, objects: bool) -> None:
        self._objects = objects
        self.chunks = sink.chunks
        self._sink = sink
        self._encode = encode
        self._bounds = Box.whole(sink.target.grid.shape)
        self._holds_ids = encode.kind == "labels" and encode.code is None
        self._lock = threading.Lock()
        self._waiting: dict[Box, tuple[np.ndarray, int]] = {}
        self._n_written = 0
        self._low = 0
        self._high = 0

    def write(self, box: Box, array: np.ndarray) -> None:
        """``array`` has the shape of the box, and channels after that if the output has any."""
        samples = self._encode(box, array)
        if self._holds_ids:
            samples = self._narrowed(samples)
        self._count(box)
        covered = covering(box, self.chunks, self._bounds.shape)
        if covered == box and self._sink.takes_several:
            self._sink.put(box, samples)
            return
        for chunk in covered.grid(self.chunks):
            common = chunk.overlap(box)
            piece = samples[common.within(box).slices]
            whole = piece if common == chunk else self._gather(chunk, common, piece)
            if whole is not None:
                self._sink.put(chunk, whole)

    def _count(self, box: Box) -> None:
        with self._lock:
            self._n_written += box.size
            if box.overlap(self._bounds) != box or self._n_written > self._bounds.size:
                raise Refusal(f"the box {box.spans} lies outside the image, or was written before")

    def finish(self, stamp: str, fields: Mapping[str, Any]) -> None:
        if self._n_written < self._bounds.size or self._waiting:
            raise Refusal("fewer pixels were written than the image has")
        kind = self._encode.kind
        if kind != "labels":
            names = {"classes": self._encode.classes} if self._encode.classes else {}
            nodata = None if kind == "overlay" else np.nan
            self._sink.finish(
                Meaning(make_note(kind, stamp, {**fields, **names}), self._encode.dtype, nodata=nodata)
            )
            return
        code = self._encode.code or self._code_of_ids()
        note = make_note(kind, stamp, {**fields, **code.note, **({"objects": True} if self._objects else {})})
        is_sample = code.dtype.kind == "i" or code.nodata >= 0
        self._sink.finish(Meaning(note, code.dtype, code.palette, code.nodata_sample if is_sample else None))

    def _code_of_ids(self) -> LabelCode:
        png = self._sink if isinstance(self._sink, PngSink) else None
        if self._objects:
            code = object_code(self._low, self._high, png is not None)
        else:
            code = region_code(self._low, self._high, png is None, png.samples if png else None)
        if png:
            png.samples = code.encode(png.samples)
        return code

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
