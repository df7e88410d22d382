"""Reading the note of a file, and telling whether the file is still as gpuseg wrote it."""

import os
from collections.abc import Callable
from importlib import import_module
from typing import BinaryIO

from gpuseg.files.embedding import PNG_START, embedded_text
from gpuseg.files.errors import PathLike
from gpuseg.files.formats import format_of
from gpuseg.files.note import Note, parse_note

_PNG_END = b"IEND\xaeB`\x82"
_MODULES = {
    "Hdf5": "hdf5",
    "Nifti": "nifti",
    "Mrc": "mrc",
    ".csv": "side_notes",
    ".gpkg": "side_notes",
    ".geojson": "side_notes",
}
"""By format, or else by suffix. Each has ``note_text(path)`` and ``checksum(path)``, as has ``zarrs``."""


def read_note(path: PathLike) -> Note | None:
    """The note of a file that gpuseg wrote; None for any other file, or if there is no such file."""
    return _note_and_check(os.fspath(path))[0]


def read_kind(path: PathLike) -> str | None:
    """Which output a file is, such as ``"labels"``; None unless it comes from gpuseg."""
    return (read_note(path) or {}).get("kind")


def read_checked_note(path: PathLike) -> Note | None:
    """The note, with a stamp that can be trusted.

    A file that has been cut short since, as by an interrupted copy, has the empty stamp. One that another
    program has changed has the stamp None, since it may hold somebody's corrections.
    """
    note, check = _note_and_check(os.fspath(path))
    if note is None:
        return None
    try:
        return note if check(note) else note | {"stamp": None}
    except EOFError:
        return note | {"stamp": ""}
    except (OSError, ValueError, TypeError, KeyError, RuntimeError):
        return note | {"stamp": None}


def read_stamp(path: PathLike) -> str | None:
    """The stamp that a file was written with; None unless gpuseg wrote it, and nothing else since."""
    return (read_checked_note(path) or {}).get("stamp")


def _note_and_check(path: str) -> tuple[Note | None, Callable[[Note], bool]]:
    """The check says whether the file is unchanged, and raises EOFError if it was cut short."""
    try:
        name = "zarrs"
        if not os.path.isdir(path):
            with open(path, "rb", buffering=1024) as file:
                name = _MODULES.get(format_of(path, file) or os.path.splitext(path)[1].lower(), "")
                if not name:
                    note = parse_note(embedded_text(file))
                    size = file.seek(0, os.SEEK_END)
                    is_png = note is not None and _is_png(file)
                    closed = not is_png or _has_png_end(file)
                    return note, lambda note: _has_its_size(path, size - int(note["bytes"]), is_png, closed)
        module = import_module(f"gpuseg.files.{name}")
        return parse_note(module.note_text(path)), lambda note: module.checksum(path) == int(note["crc32"])
    except MemoryError:
        raise
    except Exception:  # The libraries raise anything on a damaged file, which then has no note.
        return None, bool


def _has_its_size(path: str, growth: int, is_png: bool, closed: bool) -> bool:
    """A file that has shrunk but is complete was compressed better by an editor."""
    # A copy that was given its full length first, and then broken off, ends in zeros.
    if growth == 0 and closed:
        return True
    if growth > 0 or (closed if is_png else _is_whole_tiff(path)):
        return False
    raise EOFError


def _is_png(file: BinaryIO) -> bool:
    file.seek(0)
    return file.read(len(PNG_START)) == PNG_START


def _has_png_end(file: BinaryIO) -> bool:
    file.seek(-len(_PNG_END), os.SEEK_END)
    return file.read() == _PNG_END


def _is_whole_tiff(path: str) -> bool:
    from gpuseg.files.tiff_series import is_complete

    with open(path, "rb") as file:
        return is_complete(file)
