"""NumPy's .npy files, a window at a time."""

from typing import BinaryIO

import numpy as np
from numpy.lib import format as npy_format

from gpuseg.files.header import Header, Refusal
from gpuseg.files.raster import Raster
from gpuseg.files.stored import StoredArray


class NpyRaster(Raster):
    """An array names no axes: three of them are (H, W, C) in an image, and mostly (N, H, W) in labels."""

    def __init__(self, file: BinaryIO, labels: bool, threads: int) -> None:
        major, _ = npy_format.read_magic(file)
        read = npy_format.read_array_header_1_0 if major == 1 else npy_format.read_array_header_2_0
        shape, fortran, dtype = read(file)
        if len(shape) not in (2, 3):
            raise Refusal(f"the array has shape {shape}; save (H, W) or (H, W, C), or a stack as a TIFF")
        planes = shape[:1] if labels and len(shape) == 3 and shape[2] > 4 else ()
        height, width, channels = (*shape[len(planes) :], 1)[:3]
        if min(width, channels) > 16 and (height <= 8 or height < width == channels):
            raise Refusal(
                f"the array of shape {shape} seems to have its channels first; save it as (H, W, C)"
            )
        native = dtype.newbyteorder("=")
        self.header = Header(height, width, channels, native, planes, "I" * len(planes), streams=True)
        stored = (self.header.n_planes, height, width, channels)
        self._array = StoredArray(file, file.tell(), stored, dtype, threads, "F" if fortran else "C")

    def _decode(self, plane: int, rows: slice, columns: slice) -> np.ndarray:
        return self._array.read((plane, rows, columns))
