"""What the note says that every file written by gpuseg carries. ``stamps`` finds it in a file."""

import json
from collections.abc import Mapping
from typing import Any, TypeAlias

NOTE_FORMAT = 1

Note: TypeAlias = dict[str, Any]


def make_note(kind: str, stamp: str, fields: Mapping[str, Any]) -> Note:
    """``fields`` are JSON values. The names ``bytes`` and ``crc32`` are kept for the file's seal."""
    return {"gpuseg": NOTE_FORMAT, "kind": kind, "stamp": stamp, **fields}


def parse_note(text: str | bytes | None) -> Note | None:
    """The note that a text holds, if it is one."""
    try:
        note = json.loads(text or "")
        return note if isinstance(note["gpuseg"], int) and isinstance(note["stamp"], str) else None
    except (ValueError, TypeError, KeyError, RecursionError):
        return None
