"""MRC, the volumes of electron tomography. The rows and columns are the stored ones, as mrcfile gives them."""

import math
from typing import Any, BinaryIO

import numpy as np

from gpuseg.core.box import Box
from gpuseg.files.embedding import sealed
from gpuseg.files.errors import Refusal, bio_library, check_length
from gpuseg.files.samples import Request, Samples
from gpuseg.files.sinks import Meaning, SpooledSink, Target, checksum_of
from gpuseg.files.stored import StoredArray, next_blocks

_HEADER_BYTES = 1024
_RECORD_BYTES = 80
_MACHINE_STAMP = 212
_GEOMETRY = (
    "mx",
    "my",
    "mz",
    "nxstart",
    "nystart",
    "nzstart",
    "cella",
    "cellb",
    "origin",
    "mapc",
    "mapr",
    "maps",
    "ispg",
)
_IMOD_STAMP = (1146047817).to_bytes(4, "little")


class MrcSamples(Samples):
    def __init__(self, request: Request, file: BinaryIO) -> None:
        request.only_image()
        utils = bio_library("mrcfile.utils")
        header = _read_header(file)
        shape = utils.data_shape_from_header(header)
        dtype = utils.data_dtype_from_header(header)
        # IMOD says in a flag of its own whether bytes are signed.
        start = header.tobytes()
        if dtype == np.int8 and start[152:156] == _IMOD_STAMP and not start[156] & 1:
            dtype = np.dtype(np.uint8)
        super().__init__(request, shape, "TZYX"[-len(shape) :], dtype)
        cell = [float(str(header.cella[axis])) / (int(header[f"m{axis}"]) or np.inf) for axis in "xyz"]
        order = [int(header[key]) - 1 for key in ("mapc", "mapr", "maps")]
        sizes = [cell[axis] for axis in order] if sorted(order) == [0, 1, 2] else cell
        geometry = {key: header[key].tolist() for key in _GEOMETRY}
        if len(shape) == 4 and self.shape != shape:  # These say how the planes are grouped into volumes.
            depth = self.shape[-3] if self.ndim > 2 else 1
            geometry["mz"] = depth
            geometry["cella"] = (*geometry["cella"][:2], cell[2] * depth)
            del geometry["ispg"]
        self.describe(
            {axis: (float(f"{size:.6g}"), "Å") for axis, size in zip("XYZ", sizes, strict=True)},
            container="mrc",
            metadata={"cell": geometry},
        )
        self._array = StoredArray(file, _HEADER_BYTES + int(header.nsymbt), shape, dtype, request.threads)

    def _read(self, key: tuple[slice, ...]) -> np.ndarray:
        return self._array[key]


def _read_header(file: BinaryIO) -> Any:
    """Microscopes often leave out the signature and the byte order, which ``mrcfile.open`` warns of."""
    dtype = bio_library("mrcfile.dtypes").HEADER_DTYPE
    data = file.read(_HEADER_BYTES)
    check_length(len(data), _HEADER_BYTES)
    order = ">" if data[_MACHINE_STAMP] == 0x11 else "<"
    return np.frombuffer(data, dtype.newbyteorder(order)).view(np.recarray).reshape(())


class MrcSink(SpooledSink):
    """The note is the extended header. MRC has no unsigned bytes and no wide integers."""

    def __init__(self, target: Target) -> None:
        self._mrcfile = bio_library("mrcfile")
        if target.channels or target.grid.ndim > 4:
            raise Refusal("MRC holds volumes without channels; write a .tif file")
        super().__init__(target)

    def put(self, chunk: Box, samples: np.ndarray) -> None:
        if samples.dtype.kind == "i" and not np.array_equal(samples.astype(np.float32), samples):
            raise Refusal(f"MRC holds whole numbers up to {1 << 24:,}; write a .tif file")
        super().put(chunk, samples)

    def finish(self, meaning: Meaning) -> None:
        grid = self.target.grid
        dtype = np.dtype(np.uint16 if meaning.dtype.kind == "u" else np.float32)
        crc = checksum_of(data for _, data in self._replay(dtype, compressed=False))
        note = sealed(meaning.note, "crc32", crc).encode()
        note += b" " * (-len(note) % _RECORD_BYTES)
        with self._mrcfile.new(self.target.temporary) as file:
            file.set_extended_header(np.frombuffer(note, "V1"))
            header = file.header
            header.exttyp = "MRCO"  # The kind that is lines of text.
            header.mode = self._mrcfile.utils.mode_from_dtype(dtype)
            header.nx = header.mx = grid.shape[-1]
            header.ny = header.my = grid.shape[-2]
            header.nz = grid.size // (grid.shape[-2] * grid.shape[-1])
            header.mz = grid.shape[-3] if grid.ndim > 2 else 1
            header.ispg = {2: 0, 3: 1, 4: 401}[grid.ndim]
            file.voxel_size = (*reversed(grid.spacing_in("Å") or ()), 0, 0, 0)[:3]
            for key, value in grid.metadata.get("cell", {}).items():
                header[key] = value
            header.label[0] = "gpuseg"  # In place of the time, so that equal labels give equal files.
            start = header.tobytes() + note
        with open(self.target.temporary, "wb") as body:
            body.write(start)
            body.writelines(data for _, data in self._replay(dtype, compressed=False))


def note_text(path: str) -> bytes:
    with open(path, "rb") as file:
        return file.read(max(0, int(_read_header(file).nsymbt)))


def checksum(path: str) -> int:
    """Of the voxels, since a program that corrects them keeps the note."""
    utils = bio_library("mrcfile.utils")
    with open(path, "rb") as file:
        header = _read_header(file)
        file.seek(_HEADER_BYTES + int(header.nsymbt))
        n_voxels = math.prod(utils.data_shape_from_header(header))
        return checksum_of(next_blocks(file, n_voxels * utils.data_dtype_from_header(header).itemsize))
