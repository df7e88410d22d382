"""The note as text, and its place in a PNG or a TIFF, where resuming reads it without an image library."""

import json
import os
import struct
import zlib
from typing import BinaryIO

from gpuseg.files.note import Note

PNG_KEYWORD = "gpuseg"
TIFF_TAG = 65113  # From the range that TIFF leaves for private use.
PNG_START = b"\x89PNG\r\n\x1a\n"

_MAX_NOTE_BYTES = 1 << 26
_PNG_PREFIX = PNG_KEYWORD.encode() + b"\0"


def sealed(note: Note, seal: str, value: int = 0) -> str:
    """The note as ASCII JSON, with the size or checksum of its file. The text is as long for any value."""
    return json.dumps({**note, seal: f"{value:016}"}, separators=(",", ":"))


def embedded_text(file: BinaryIO) -> bytes:
    """The note's text in a PNG or a TIFF; empty if there is none."""
    return file.read(min(_seek_note(file), _MAX_NOTE_BYTES)).rstrip(b"\0")


def record_size(path: str | os.PathLike[str], note: Note) -> None:
    """Put the size of a finished PNG or TIFF into its note."""
    with open(path, "r+b") as file:
        text = sealed(note, "bytes", os.fstat(file.fileno()).st_size).encode()
        is_png = file.read(8) == PNG_START
        _seek_note(file)
        file.write(text)
        if is_png:
            file.write(zlib.crc32(b"tEXt" + _PNG_PREFIX + text).to_bytes(4))


def _seek_note(file: BinaryIO) -> int:
    """Move to the note and return its length, or 0."""
    file.seek(0)
    start = file.read(8)
    return _seek_png_note(file) if start == PNG_START else _seek_tiff_note(file, start)


def _seek_png_note(file: BinaryIO) -> int:
    while True:
        length, kind = struct.unpack(">I4s", file.read(8))
        end = file.tell() + length + 4
        if kind == b"IDAT" or not kind.isalpha():
            return 0
        if kind == b"tEXt" and length > len(_PNG_PREFIX) and file.read(len(_PNG_PREFIX)) == _PNG_PREFIX:
            return length - len(_PNG_PREFIX)
        file.seek(end)


def _seek_tiff_note(file: BinaryIO, start: bytes) -> int:
    order = {b"II": "<", b"MM": ">"}.get(start[:2])
    if order is None:
        return 0
    version, offset = struct.unpack(order + "HI", start[2:])
    count, entry = struct.Struct(order + "H"), struct.Struct(order + "HHII")
    if version == 43:  # BigTIFF
        count, entry = struct.Struct(order + "Q"), struct.Struct(order + "HHQQ")
        (offset,) = count.unpack(file.read(8))
    file.seek(offset)
    (n_entries,) = count.unpack(file.read(count.size))
    for code, _, length, position in entry.iter_unpack(file.read(entry.size * min(n_entries, 4096))):
        if code == TIFF_TAG:
            file.seek(position)
            return length
    return 0
