"""The .mat files of the Berkeley segmentation benchmark."""

import struct
import zlib
from typing import BinaryIO

import numpy as np

from gpuseg.core.masks import whole_numbers
from gpuseg.files.errors import PathLike, Refusal, check_decoding
from gpuseg.files.grid import Grid
from gpuseg.files.label_source import Coding, LabelSource, from_array

_VARIABLES = ("groundTruth", "segs")
_HEADER_BYTES = 128
_COMPRESSED = 15
_BYTES_PER_PIXEL = 2  # The benchmark's maps are uint16.


def read_segmentations(path: PathLike) -> LabelSource:
    """(N, H, W): each person's map from ``groundTruth``, or each scale's map from ``segs``."""
    from scipy.io import loadmat, whosmat

    with open(path, "rb") as file:
        check_decoding(_inflated_bytes(file) // _BYTES_PER_PIXEL, _BYTES_PER_PIXEL)
        file.seek(0)
        content = loadmat(file, variable_names=_VARIABLES)
        name = next((name for name in _VARIABLES if name in content), None)
        if name is None:
            found = ", ".join(name for name, _, _ in whosmat(file)) or "nothing"
            raise Refusal(f"the file holds {found}; a BSDS file has a cell array 'groundTruth' or 'segs'")
    cells = content[name]
    if cells.dtype.names:  # A struct array, where BSDS has a cell array of structs.
        maps = list(cells["Segmentation"].flat)
    else:
        maps = [cell["Segmentation"].item() if cell.dtype.names else cell for cell in cells.flat]
    if len({one.shape for one in maps}) != 1 or maps[0].ndim != 2 or not maps[0].size:
        raise Refusal(f"'{name}' must be a cell array of label maps of one size")
    stack = whole_numbers(np.ascontiguousarray(np.stack(maps)), str(path))
    return LabelSource(Grid(stack.shape, "ZYX"), from_array(stack), Coding(regions=True, alternatives=True))


def _inflated_bytes(file: BinaryIO) -> int:
    """The size of all variables, from their tags. SciPy cannot tell the size of a cell without loading it."""
    header = file.read(_HEADER_BYTES)
    tag = struct.Struct("<II" if header.endswith(b"IM") else ">II")
    total = 0
    while header.endswith((b"IM", b"MI")) and len(start := file.read(tag.size)) == tag.size:
        kind, length = tag.unpack(start)
        end = file.tell() + length
        if kind == _COMPRESSED:
            _, length = tag.unpack(zlib.decompressobj().decompress(file.read(1024), tag.size))
        total += length
        file.seek(end)
    return total
