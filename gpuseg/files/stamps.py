"""The note that every file written by gpuseg carries in its header."""

import json
import os
import struct
from typing import Any, BinaryIO

from gpuseg.files import png
from gpuseg.files.tiff_tags import NOTE_TAG, Tags

NOTE_FORMAT = 1

_MAX_NOTE_BYTES = 1 << 26
_SIZE_DIGITS = 16
_PNG_PREFIX = b"gpuseg\0"


def note_text(kind: str, stamp: str, **fields: Any) -> str:
    """The note as ASCII JSON. It ends in digits that will hold the file's size."""
    note = {"gpuseg": NOTE_FORMAT, "kind": kind, "stamp": stamp, **fields, "bytes": "0" * _SIZE_DIGITS}
    return json.dumps(note, separators=(",", ":"))


def png_note(note: str, n_other_bytes: int) -> bytes:
    """The chunk that holds ``note`` in a PNG whose other parts have ``n_other_bytes``."""
    size = n_other_bytes + len(png.chunk(b"tEXt", _PNG_PREFIX)) + len(note)
    return png.chunk(b"tEXt", _PNG_PREFIX + _with_size(note, size))


def record_tiff_size(path: str | os.PathLike[str], note: str) -> None:
    """Put the size of a finished TIFF into its note."""
    with open(path, "r+b") as file:
        file.seek(Tags(file).position(NOTE_TAG))
        file.write(_with_size(note, os.fstat(file.fileno()).st_size))


def read_note(path: str | os.PathLike[str]) -> dict[str, Any] | None:
    """The note of a file that gpuseg wrote; None for any other file, or if there is no such file.

    A file that has been cut short since, as by an interrupted copy, has the empty stamp. One that another
    program has saved again has the stamp None, since it may hold somebody's corrections.
    """
    try:
        with open(path, "rb", buffering=1024) as file:
            is_png = file.read(len(png.START)) == png.START
            note = json.loads(
                (_png_text(file) if is_png else Tags(file).text(NOTE_TAG, _MAX_NOTE_BYTES)).decode()
            )
            if not (isinstance(note["gpuseg"], int) and isinstance(note["stamp"], str)):
                return None
            size, written = file.seek(0, os.SEEK_END), int(note["bytes"])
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


def _with_size(note: str, size: int) -> bytes:
    return f'{note[: -_SIZE_DIGITS - 2]}{size:0{_SIZE_DIGITS}}"}}'.encode()


def _is_whole(file: BinaryIO, is_png: bool) -> bool:
    """Whether a file is complete. One that has shrunk may only have been compressed better by an editor."""
    if is_png:
        file.seek(-len(png.END), os.SEEK_END)
        return file.read() == png.END
    from gpuseg.files.tiff import is_complete

    return is_complete(file)


def _png_text(file: BinaryIO) -> bytes:
    """The note among the chunks that follow the signature; empty if there is none."""
    while True:
        length, kind = struct.unpack(">I4s", file.read(8))
        end = file.tell() + length + 4
        if kind == b"IDAT" or not kind.isalpha():
            return b""
        if kind == b"tEXt" and length > len(_PNG_PREFIX) and file.read(len(_PNG_PREFIX)) == _PNG_PREFIX:
            return file.read(min(length - len(_PNG_PREFIX), _MAX_NOTE_BYTES))
        file.seek(end)
