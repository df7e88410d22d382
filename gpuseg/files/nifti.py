"""NIfTI, whose axes x, y, z and time are read backwards, and whose affine goes to the outputs untouched."""

import gzip
import io
import math
import tempfile
import threading
from collections.abc import Iterator
from contextlib import nullcontext
from typing import Any, BinaryIO

import numpy as np

from gpuseg.core.box import Box
from gpuseg.files.chunks import CACHE_BYTES
from gpuseg.files.embedding import sealed
from gpuseg.files.errors import Refusal, bio_library
from gpuseg.files.samples import Request, Samples
from gpuseg.files.sinks import Meaning, SpooledSink, Target, checksum_of
from gpuseg.files.stored import StoredArray, next_blocks

_AXES = "XYZTC"
_UNITS = {1: "m", 2: "mm", 3: "µm"}  # By the low bits of xyzt_units.
_GEOMETRY = (
    *("pixdim", "xyzt_units", "qform_code", "sform_code", "toffset", "srow_x", "srow_y", "srow_z"),
    *("quatern_b", "quatern_c", "quatern_d", "qoffset_x", "qoffset_y", "qoffset_z"),
)
_COMMENT = 6  # The code of an extension that holds text.
_LONGEST_NIFTI1 = 32767


class NiftiSamples(Samples):
    def __init__(self, request: Request, file: BinaryIO) -> None:
        request.only_image()
        self._stream = _unzipped(file)
        header = _read_header(self._stream)
        shape = header.get_data_shape()
        axes = _AXES[: len(shape)].ljust(len(shape), "Q")
        if len(shape) == 4 and shape[3] == request.n_channels:  # As several scans of one patient are kept.
            axes = "XYZC"
        self._stored = header.get_data_dtype()
        slope, intercept = header.get_slope_inter()
        self._scaling = None if slope is None or (slope, intercept) == (1, 0) else (slope, intercept)
        dtype = np.result_type(self._stored, np.float32) if self._scaling else self._stored
        super().__init__(request, shape[::-1], axes[::-1], dtype)
        unit = _UNITS.get(int(header["xyzt_units"]) & 7)
        self.describe(
            {axis: (float(str(size)), unit) for axis, size in zip("XYZ", header.get_zooms(), strict=False)},
            container="nifti",
            affine=tuple(map(tuple, header.get_best_affine().tolist())),
            metadata={
                "geometry": {key: header[key].tolist() for key in _GEOMETRY},
                "ndim": min(len(shape), 3),
            },
        )
        self._offset = header.get_data_offset() or header.single_vox_offset
        self._lock = threading.Lock()
        self._array: StoredArray | np.ndarray | None = None
        self._scratch: Any = None
        if self._stream is file:
            self._array = StoredArray(file, self._offset, self.stored_shape, self._stored, request.threads)

    def close(self) -> None:
        self._array = None
        if self._scratch is not None:
            self._scratch.close()

    def _read(self, key: tuple[slice, ...]) -> np.ndarray:
        with self._lock:
            if self._array is None:
                self._array = self._inflate()
        block = self._array[key]
        if self._scaling is None:
            return block
        slope, intercept = self._scaling
        return block * np.float64(slope) + intercept

    def _inflate(self) -> StoredArray | np.ndarray:
        """gzip can only be read from its start, so it is read once: into memory, or to disk if it is large."""
        n_bytes = math.prod(self.stored_shape) * self._stored.itemsize
        self._stream.seek(self._offset)
        blocks = next_blocks(self._stream, n_bytes)
        array: StoredArray | np.ndarray
        if n_bytes > CACHE_BYTES:
            self._scratch = tempfile.TemporaryFile()  # noqa: SIM115
            self._scratch.writelines(blocks)
            self._scratch.flush()
            array = StoredArray(self._scratch, 0, self.stored_shape, self._stored)
        else:
            array = np.frombuffer(bytearray().join(blocks), self._stored).reshape(self.stored_shape)
        while self._stream.read(1 << 20):  # Only at its end does gzip check what it gave.
            pass
        return array


def _unzipped(file: BinaryIO) -> Any:
    is_zipped = file.read(2) == b"\x1f\x8b"
    file.seek(0)
    return gzip.GzipFile(fileobj=file) if is_zipped else file


def _read_header(stream: Any) -> Any:
    nibabel = bio_library("nibabel")
    is_second = stream.read(8)[4:7] == b"n+2"
    stream.seek(0)
    return (nibabel.Nifti2Header if is_second else nibabel.Nifti1Header).from_fileobj(stream)


class NiftiSink(SpooledSink):
    """Channels lie along the fifth axis, as those of a vector."""

    def __init__(self, target: Target) -> None:
        self._nibabel = bio_library("nibabel")
        if not set(target.grid.axes) <= set(_AXES):
            raise Refusal(f"NIfTI cannot hold the axes {target.grid.axes}; write a .tif file")
        super().__init__(target)

    def _pieces(self, chunk: Box, samples: np.ndarray) -> Iterator[tuple[tuple[int, ...], np.ndarray]]:
        for channel, plane in enumerate(np.moveaxis(samples, -1, 0) if self.target.channels else [samples]):
            yield (channel, *chunk.start), plane

    def finish(self, meaning: Meaning) -> None:
        header = self._header(meaning.dtype)
        crc = checksum_of(data for _, data in self._replay(meaning.dtype, compressed=False))
        note = sealed(meaning.note, "crc32", crc).encode()
        header.extensions.append(self._nibabel.nifti1.Nifti1Extension(_COMMENT, note))
        start = io.BytesIO()
        header.write_to(start)
        is_zipped = self.target.path.name.lower().endswith(".gz")
        with (
            open(self.target.temporary, "wb") as file,
            gzip.GzipFile("", "wb", 1, file, mtime=0) if is_zipped else nullcontext(file) as stream,
        ):
            stream.write(start.getvalue().ljust(header.get_data_offset(), b"\0"))
            for _, data in self._replay(meaning.dtype, compressed=False):
                stream.write(data)

    def _header(self, dtype: np.dtype) -> Any:
        grid = self.target.grid
        lengths = dict(zip(grid.axes + "C", grid.shape + self.target.channels, strict=False))
        ndim = max(grid.metadata.get("ndim", 2), *(_AXES.index(axis) + 1 for axis in lengths))
        shape = [lengths.get(axis, 1) for axis in _AXES[:ndim]]
        header = (
            self._nibabel.Nifti2Header if max(shape) > _LONGEST_NIFTI1 else self._nibabel.Nifti1Header
        )()
        header.set_data_shape(shape)
        header.set_data_dtype(dtype)
        if "geometry" in grid.metadata:
            for key, value in grid.metadata["geometry"].items():
                header[key] = value
        else:
            sizes = [*reversed(grid.spacing_in("mm") or ()), 1, 1, 1][:3]
            affine = np.diag([*sizes, 1.0]) if grid.affine is None else np.array(grid.affine)
            header.set_qform(affine, "aligned")
            header.set_sform(affine, "aligned")
            header.set_xyzt_units("mm" if grid.unit else None)
        header.set_intent(
            "vector" if self.target.channels else "label" if self.target.kind == "labels" else "none"
        )
        return header


def note_text(path: str) -> bytes | None:
    with open(path, "rb") as file:
        texts = (
            one.get_content()
            for one in _read_header(_unzipped(file)).extensions
            if one.get_code() == _COMMENT
        )
        return next((text.rstrip(b"\0") for text in texts if text.startswith(b'{"gpuseg"')), None)


def checksum(path: str) -> int:
    """Of the voxels, since a program that corrects them keeps the note."""
    with open(path, "rb") as file:
        stream = _unzipped(file)
        header = _read_header(stream)
        stream.seek(header.get_data_offset())
        return checksum_of(
            next_blocks(stream, math.prod(header.get_data_shape()) * header.get_data_dtype().itemsize)
        )
