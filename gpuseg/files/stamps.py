"""The note that every file written by gpuseg carries in its header."""

import json
import os
import struct
import zlib
from typing import Any, BinaryIO

PNG_KEYWORD = "gpuseg"
TIFF_TAG = 65113  # From the range that TIFF leaves for private use.
NOTE_FORMAT = 1

_MAX_NOTE_BYTES = 1 << 26
_SIZE_DIGITS = 16
_PNG_START = b"\x89PNG\r\n\x1a\n"
_PNG_PREFIX = PNG_KEYWORD.encode() + b"\0"
_PNG_END = b"IEND\xaeB`\x82"


def note_text(kind: str, stamp: str, **fields: Any) -> str:
    """The note as ASCII JSON. It ends in the digits that :func:`record_size` fills in."""
    note = {"gpuseg": NOTE_FORMAT, "kind": kind, "stamp": stamp, **fields, "bytes": "0" * _SIZE_DIGITS}
    return json.dumps(note, separators=(",", ":"))


def read_note(path: str | os.PathLike[str]) -> dict[str, Any] | None:
    """The note of a file that gpuseg wrote; None for any other file, or if there is no such file.

    A file that has been cut short since, as by an interrupted copy, has the empty stamp. One that another
    program has saved again has the stamp None, since it may hold somebody's corrections.
    """
    try:
        with open(path, "rb", buffering=1024) as file:
            start = file.read(8)
            length = _seek_note(file, start)
            note = json.loads(file.read(min(length, _MAX_NOTE_BYTES)).rstrip(b"\0").decode())
            if not (isinstance(note["gpuseg"], int) and isinstance(note["stamp"], str)):
                return None
            size, written, is_png = file.seek(0, os.SEEK_END), int(note["bytes"]), start == _PNG_START
            # A copy that was given its full length first, and then broken off, ends in zeros.
            if size == written and (not is_png or _is_whole(file, is_png)):
                return note
            return note | {"stamp": None if size > written or _is_whole(file, is_png) else ""}
    except (OSError, ValueError, TypeError, KeyError, OverflowError, RecursionError, struct.error):
        return None


def read_stamp(path: str | os.PathLike[str]) -> str | None:
    """The stamp that a file was written with; None unless gpuseg wrote it, and nothing else since."""
    note = read_note(path)
    return None if note is None else note["stamp"]


def read_kind(path: str | os.PathLike[str]) -> str | None:
    """Which output a file is, such as ``"labels"``; None unless it comes from gpuseg."""
    return (read_note(path) or {}).get("kind")


def record_size(path: str | os.PathLike[str], note: str) -> None:
    """Put the size of a finished file into its note."""
    with open(path, "r+b") as file:
        size = str(os.fstat(file.fileno()).st_size).zfill(_SIZE_DIGITS)
        text = f'{note[: -_SIZE_DIGITS - 2]}{size}"}}'.encode()
        start = file.read(8)
        _seek_note(file, start)
        file.write(text)
        if start == _PNG_START:
            file.write(zlib.crc32(b"tEXt" + _PNG_PREFIX + text).to_bytes(4))


def _is_whole(file: BinaryIO, is_png: bool) -> bool:
    """Whether a file is complete. One that has shrunk may only have been compressed better by an editor."""
    if is_png:
        file.seek(-len(_PNG_END), os.SEEK_END)
        return file.read() == _PNG_END
    from gpuseg.files.tiff import is_complete

    return is_complete(file)


def _seek_note(file: BinaryIO, start: bytes) -> int:
    """From the end of the eight bytes ``start``, move to the note and return its length, or 0."""
    return _seek_png_note(file) if start == _PNG_START else _seek_tiff_note(file, start)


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
    """Reading the one tag here spares resuming the cost of tifffile."""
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
