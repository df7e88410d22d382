"""The note that every file written by gpuseg carries in its header."""

import json
import os
import struct
from typing import Any, BinaryIO

PNG_KEYWORD = "gpuseg"
TIFF_TAG = 65113  # From the range that TIFF leaves for private use.
NOTE_FORMAT = 1


def note_text(kind: str, stamp: str, **fields: Any) -> str:
    """The note as ASCII JSON."""
    return json.dumps({"gpuseg": NOTE_FORMAT, "kind": kind, "stamp": stamp, **fields}, separators=(",", ":"))


def read_note(path: str | os.PathLike[str]) -> dict[str, Any] | None:
    """The note of a file that gpuseg wrote; None for any other file, or if there is no such file."""
    try:
        with open(path, "rb") as file:
            size = os.fstat(file.fileno()).st_size
            start = file.read(8)
            length = _seek_png_note(file) if start.startswith(b"\x89PNG") else _seek_tiff_note(file, start)
            note = json.loads(file.read(min(length, size)).rstrip(b"\0"))
    except (OSError, ValueError, OverflowError, RecursionError, struct.error):
        return None
    ours = (
        isinstance(note, dict) and isinstance(note.get("gpuseg"), int) and isinstance(note.get("stamp"), str)
    )
    return note if ours else None


def read_stamp(path: str | os.PathLike[str]) -> str | None:
    """The stamp that a file was written with; None unless gpuseg wrote it."""
    note = read_note(path)
    return None if note is None else note["stamp"]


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
    """Move to the note and return its length, or 0. Opening with tifffile costs ten times as much."""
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
