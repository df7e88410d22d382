"""The note of a table or a file of polygons. It is a hidden file beside it, since other programs show these whole."""

import hashlib
import json
import os
import zlib
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from gpuseg.core.atomic import replacing
from gpuseg.files.errors import PathLike
from gpuseg.files.note import Note, parse_note

_BLOCK_BYTES = 1 << 22


@contextmanager
def replacing_with_note(path: PathLike, note: Note) -> Iterator[Path]:
    """As ``replacing``. The note of the old file is kept too, so that a file has its own at every moment."""
    Path(path).parent.mkdir(parents=True, exist_ok=True)
    with replacing(path) as temporary:
        yield temporary
        lines = [json.dumps(note | {"crc32": checksum(temporary)}), note_text(path) or ""]
        with replacing(_beside(path)) as listing:
            listing.write_text("\n".join(lines), "ascii")


def note_text(path: PathLike) -> str | None:
    """The note that fits the file or, if it has been changed, the last that was written."""
    try:
        notes = [note for line in _beside(path).read_bytes().splitlines() if (note := parse_note(line))]
        found = checksum(path)
    except OSError:
        return None
    notes.sort(key=lambda note: note.get("crc32") != found)
    return json.dumps(notes[0]) if notes else None


def checksum(path: PathLike) -> int:
    total = 0
    with open(path, "rb") as file:
        while block := file.read(_BLOCK_BYTES):
            total = zlib.crc32(block, total)
    return total


def _beside(path: PathLike) -> Path:
    folder, name = os.path.split(path)
    return Path(folder, f".gpuseg-{hashlib.sha256(os.fsencode(name)).hexdigest()[:24]}.note")
