"""Where an output came from, and whether it may be replaced."""

import json
import os
import stat
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from typing import Any

from gpuseg.files.errors import PathLike
from gpuseg.files.note import Note
from gpuseg.files.stamps import read_checked_note, read_note
from gpuseg.runs.identity import short_digest

_COMMAND_OF_KIND = {"boundaries": "segment", "probabilities": "predict"}


@dataclass(frozen=True)
class Origin:
    """The command and the inputs that an output is about to be made by."""

    command: str
    paths: tuple[str, ...]
    """Absolute."""
    series: int | str | None = None

    @property
    def fields(self) -> dict[str, Any]:
        """For the output's note, which holds no path."""
        series = {} if self.series is None else {"series": self.series}
        return {"command": self.command, "origin": short_digest(json.dumps(self.paths)), **series}

    def check_own(
        self, target: PathLike, note: Note, digest: Callable[[], str], vouched: Callable[[], bool]
    ) -> None:
        """Raise unless this command made ``target``, from these paths or from files with this ``digest``.

        ``vouched`` asks the record, which knows inputs that were moved, and those of notes without an origin.
        """
        command = note.get("command") or _command_in_older(note) or self.command
        if command == self.command == "demo":  # It has no input.
            return
        if command != self.command:
            cause = f"was made by gpuseg {command}"
        elif note.get("series") != self.series:
            cause = "came from another series"
        elif (
            note.get("origin") == self.fields["origin"]
            or note["stamp"].split()[2:3] == [digest()]
            or vouched()
        ):
            return
        else:
            cause = "came from another input" if "origin" in note else "may have come from another input"
        raise ValueError(
            f"{os.fspath(target)} {cause}; write somewhere else, or pass --overwrite to replace it"
        )


def stamp_of(kind: str, recipe: str, digest: str, state: str) -> str:
    return f"{kind} {recipe} {digest} {state}"


def existing_note(target: PathLike, inputs: Iterable[PathLike] = ()) -> Note | None:
    """The note of the output at ``target``, or None if there is nothing of worth.

    Raises if it is an input, was not written by gpuseg, or has been edited since. No option overrules that.
    """
    try:
        status = os.lstat(target)
    except FileNotFoundError:
        return None
    name = os.fspath(target)
    if any(os.path.samestat(status, os.stat(path)) for path in filter(os.path.exists, inputs)):
        raise ValueError(f"{name} is an input and will not be replaced; write somewhere else")
    if stat.S_ISREG(status.st_mode) and not status.st_size:
        return None  # A power cut leaves the names of the last outputs, without their contents.
    is_ordinary = stat.S_ISREG(status.st_mode) or os.path.isfile(target) or os.path.isdir(target)
    note = read_checked_note(target) if is_ordinary else None
    if note is None or note["stamp"] is None:
        cause = "was edited after gpuseg wrote it" if note else "was not written by gpuseg"
        raise ValueError(f"{name} {cause} and will not be replaced; move it, or write somewhere else")
    is_cut_short = not note["stamp"] and (read_note(target) or note)["stamp"]
    return None if is_cut_short else note


def check_replaceable(target: PathLike, origin: Origin, digest: str, overwrite: bool) -> None:
    """For a command that writes one file and keeps no record."""
    note = existing_note(target, origin.paths)
    if note is not None and not overwrite:
        origin.check_own(target, note, lambda: digest, lambda: False)


def _command_in_older(note: Note) -> str | None:
    """What a note without a command still shows of it."""
    if not note["stamp"]:
        return "fuse" if note.get("kind") == "labels" else "demo"
    if note.get("kind") == "labels":
        return "segment" if note.get("regions") else "predict"
    return _COMMAND_OF_KIND.get(note.get("kind", ""))
