"""Encoding a PNG.

Pillow chooses a filter for each row, which takes longer than a GPU needs for the labels. Differences from the
row above, coded as runs, are quicker and suit label maps better.
"""

import struct
import zlib

import numpy as np

START = b"\x89PNG\r\n\x1a\n"
END = b"\0\0\0\0IEND\xaeB`\x82"

_BAND_BYTES = 1 << 20
_GREY, _RGB, _INDEXED = 0, 2, 3  # Colour types
_UP = 2  # The filter type


def chunk(kind: bytes, data: bytes) -> bytes:
    return struct.pack(">I4s", len(data), kind) + data + struct.pack(">I", zlib.crc32(kind + data))


def header_chunks(
    samples: np.ndarray, palette: np.ndarray | None, per_metre: tuple[int, int] | None
) -> list[bytes]:
    """The start of a file for grey, RGB or ``palette`` samples of 8 or 16 bits."""
    height, width = samples.shape[:2]
    colour = _INDEXED if palette is not None else _RGB if samples.ndim == 3 else _GREY
    layout = struct.pack(">IIBBBBB", width, height, 8 * samples.itemsize, colour, 0, 0, 0)
    chunks = [START, chunk(b"IHDR", layout)]
    if palette is not None:
        chunks.append(chunk(b"PLTE", palette.tobytes()))
    if per_metre is not None:
        chunks.append(chunk(b"pHYs", struct.pack(">IIB", *per_metre, 1)))
    return chunks


def data_chunks(samples: np.ndarray) -> list[bytes]:
    """The compressed samples, and the end of the file."""
    big_endian = np.ascontiguousarray(samples, samples.dtype.newbyteorder(">"))
    rows = big_endian.reshape(len(samples), -1).view(np.uint8)
    step = max(1, _BAND_BYTES // rows.shape[1])
    compressor = zlib.compressobj(1, strategy=zlib.Z_RLE)
    pieces = []
    for top in range(0, len(rows), step):
        band = rows[top : top + step]
        lines = np.empty((len(band), 1 + rows.shape[1]), np.uint8)
        lines[:, 0] = _UP
        lines[0, 1:] = band[0] - rows[top - 1] if top else band[0]
        np.subtract(band[1:], band[:-1], out=lines[1:, 1:])
        pieces.append(compressor.compress(lines.data))
    pieces[-1] += compressor.flush()
    return [*(chunk(b"IDAT", piece) for piece in pieces if piece), END]
