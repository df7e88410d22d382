"""Reading the note of a file, and telling whether the file is still as gpuseg wrote it."""

import os
from importlib import import_module
from types import ModuleType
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
    return _find(path)[0]


def read_kind(path: PathLike) -> str | None:
    """Which output a file is, such as ``"labels"``; None unless it comes from gpuseg."""
    return (read_note(path) or {}).get("kind")


def read_checked_note(path: PathLike) -> Note | None:
    """The note, with a stamp that can be trusted.

    A file that has been cut short since, as by an interrupted copy, has the empty stamp. One that another
    program has changed has the stamp None, since it may hold somebody's corrections.
    """
    note, module = _find(path)
    if note is None:
        return None
    try:
        if module is None:
            is_unchanged = _has_its_size(path, int(note["bytes"]))
        else:
            is_unchanged = module.checksum(os.fspath(path)) == int(note["crc32"])
        return note if is_unchanged else note | {"stamp": None}
    except EOFError:
        return note | {"stamp": ""}
    except (OSError, ValueError, TypeError, KeyError, RuntimeError):
        return note | {"stamp": None}


def _find(path: PathLike) -> tuple[Note | None, ModuleType | None]:
    """The note, and the module of its format unless that is PNG or TIFF."""
    path = os.fspath(path)
    try:
        name: str | None = "zarrs"
        if not os.path.isdir(path):
            with open(path, "rb", buffering=1024) as file:
                name = _MODULES.get(format_of(path, file) or os.path.splitext(path)[1].lower())
                if name is None:
                    return parse_note(embedded_text(file)), None
        module = import_module(f"gpuseg.files.{name}")
        return parse_note(module.note_text(path)), module
    except MemoryError:
        raise
    except Exception:  # The libraries raise anything on a damaged file, which then has no note.
        return None, None


def _has_its_size(path: PathLike, written: int) -> bool:
    """Whether a PNG or a TIFF is as it was written. Raises EOFError if it was cut short."""
    with open(path, "rb", buffering=0) as file:
        is_png = file.read(len(PNG_START)) == PNG_START
        size = file.seek(0, os.SEEK_END)
        # A copy that was given its full length first, and then broken off, ends in zeros.
        if size == written and (not is_png or _is_whole(file, is_png)):
            return True
        # One that has shrunk but is whole was compressed better by an editor.
        if size > written or _is_whole(file, is_png):
            return False
    raise EOFError


def _is_whole(file: BinaryIO, is_png: bool) -> bool:
    if is_png:
        file.seek(-len(_PNG_END), os.SEEK_END)
        return file.read() == _PNG_END
    from gpuseg.files.tiff_series import is_complete

    return is_complete(file)
