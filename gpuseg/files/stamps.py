"""The note that every file written by gpuseg carries in its header."""

import json
import os
import struct
from typing import Any, BinaryIO

PNG_KEYWORD = "gpuseg"
TIFF_TAG = 65113  # From the range that TIFF leaves for private use.
NOTE_FORMAT = 1

_MAX_NOTE_BYTES = 1 << 26
_PNG_END = b"IEND\xaeB`\x82"


def note_text(kind: str, stamp: str, **fields: Any) -> str:
    """The note as ASCII JSON."""
    return json.dumps({"gpuseg": NOTE_FORMAT, "kind": kind, "stamp": stamp, **fields}, separators=(",", ":"))


def read_note(path: str | os.PathLike[str]) -> dict[str, Any] | None:
    """The note of a file that gpuseg wrote; None for any other file, or if there is no such file.

    A file that has been cut short since, as by an interrupted copy, has the empty stamp.
    """
    try:
        with open(path, "rb", buffering=1024) as file:
            start = file.read(8)
            is_png = start.startswith(b"\x89PNG")
            length = _seek_png_note(file) if is_png else _seek_tiff_note(file, start)
            note = json.loads(file.read(min(length, _MAX_NOTE_BYTES)).rstrip(b"\0").decode())
            size = file.seek(-len(_PNG_END), os.SEEK_END) + len(_PNG_END)
            whole = file.read(len(_PNG_END)) == _PNG_END if is_png else size >= int(note["bytes"])
            if not (isinstance(note["gpuseg"], int) and isinstance(note["stamp"], str)):
                return None
    except (OSError, ValueError, TypeError, KeyError, OverflowError, RecursionError, struct.error):
        return None
    return note if whole else note | {"stamp": ""}


def read_stamp(path: str | os.PathLike[str]) -> str | None:
    """The stamp that a file was written with; None unless gpuseg wrote it."""
    note = read_note(path)
    return None if note is None else note["stamp"]


def tiff_note(note: str, size: int = 0) -> str:
    """A note that also holds the size of its file, in a fixed width: a TIFF has no mark at its end."""
    return f'{note[:-1]},"bytes":"{size:016d}"}}'


def record_size(path: str | os.PathLike[str], note: str) -> None:
    """Put the size of a finished TIFF into its note."""
    with open(path, "r+b") as file:
        _seek_tiff_note(file, file.read(8))
        file.write(tiff_note(note, os.fstat(file.fileno()).st_size).encode())


def _seek_png_note(file: BinaryIO) -> int:
    """Move to the note and return its length, or 0."""
    prefix = PNG_KEYWORD.encode() + b"\0"
    while True:
        length, kind = struct.unpack(">I4s", file.read(8))
        end = file.tell() + length + 4
        if kind == b"IDAT" or not kind.isalpha():
            return 0
        if kind == b"tEXt" and length > len(prefix) and file.read(len(prefix)) == prefix:
            return length - len(prefix)
        file.seek(end)


def _seek_tiff_note(file: BinaryIO, start: bytes) -> int:
    """Move to the note and return its length, or 0. This spares resuming the cost of tifffile."""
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
