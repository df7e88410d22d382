"""The commonest TIFF: one uncompressed grey or RGB page, with no tag that could give it another meaning.

Setting up tifffile costs several times more than reading such a file, unless it is large.
"""

import struct
from itertools import accumulate
from typing import BinaryIO

import numpy as np

from gpuseg.files.header import INCH, Calibration, Header, resolution_of
from gpuseg.files.raster import Raster
from gpuseg.files.stored import StoredArray
from gpuseg.files.tiff_tags import Tags

_WIDTH, _HEIGHT, _BITS, _PHOTOMETRIC, _DESCRIPTION, _OFFSETS, _SAMPLES = 256, 257, 258, 262, 270, 273, 277
_LENGTHS, _X_RESOLUTION, _Y_RESOLUTION, _UNIT, _FORMAT = 279, 282, 283, 296, 339
# Compression, subfile type, fill order, orientation and planar configuration, with their defaults.
_DEFAULTS = {259: (1,), 254: (0,), 266: (1,), 274: (1,), 284: (1,)}
_KNOWN = {
    *(_WIDTH, _HEIGHT, _BITS, _PHOTOMETRIC, _DESCRIPTION, _OFFSETS, _SAMPLES),
    *(_LENGTHS, _X_RESOLUTION, _Y_RESOLUTION, _UNIT, _FORMAT, *_DEFAULTS),
    *(269, 278, 285, 297, 305, 306, 315),  # Names, a date and the height of the strips.
}
_CHANNELS: dict[tuple[int, ...], int] = {(1, 1): 1, (2, 3): 3}  # By photometric interpretation and samples.
_KINDS = {1: "u", 2: "i", 3: "f"}


def plain_tiff(file: BinaryIO, threads: int) -> Raster | None:
    """The raster of such a file. Any other, or a damaged one, is left to tifffile."""
    try:
        return _PlainTiff(file, threads)
    except (KeyError, ValueError, TypeError, struct.error):
        file.seek(0)
        return None


class _PlainTiff(Raster):
    def __init__(self, file: BinaryIO, threads: int) -> None:
        tags = Tags(file)
        unusual = tags.has_next_page or not _KNOWN.issuperset(tags.codes)
        if unusual or any(tags.numbers(code, *value) != value for code, value in _DEFAULTS.items()):
            raise ValueError
        (height,), (width,), (unit,) = tags.numbers(_HEIGHT), tags.numbers(_WIDTH), tags.numbers(_UNIT, INCH)
        (self.bits,), (kind,) = set(tags.numbers(_BITS)), set(tags.numbers(_FORMAT, 1))
        channels = _CHANNELS[*tags.numbers(_PHOTOMETRIC), *tags.numbers(_SAMPLES, 1)]
        stored = np.dtype(f"{tags.order}{_KINDS[kind]}{self.bits / 8:g}")
        dtype = stored.newbyteorder("=")
        resolution = resolution_of(tags.numbers(_X_RESOLUTION), tags.numbers(_Y_RESOLUTION))
        calibration = Calibration(resolution, unit)
        self.header = Header(
            height, width, channels, dtype, calibration=calibration, stored_dtype=dtype, streams=True
        )
        start, *offsets = tags.numbers(_OFFSETS)
        end = start + height * width * channels * dtype.itemsize
        in_one_piece = [start, *offsets, end] == [*accumulate(tags.numbers(_LENGTHS), initial=start)]
        own_shape = f'{{"shape": {list(self.header.shape)}}}'.encode()  # As tifffile describes every array.
        if not (start and in_one_piece and tags.text(_DESCRIPTION, 64) in (b"", own_shape)):
            raise ValueError
        self._array = StoredArray(file, start, (height, width, channels), stored, threads)

    def _decode(self, plane: int, rows: slice, columns: slice) -> np.ndarray:
        return self._array.read((rows, columns))
