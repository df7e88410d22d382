"""Which outputs are up to date, which may be replaced, and what a killed run left behind.

Every output carries a stamp of what it was made from, and gets its name in one atomic step. The outputs are
therefore the whole state of a run, and there is no second place that a kill could put out of step with them.
"""

import functools
import hashlib
import json
import os
import stat
import time
from collections.abc import Sequence
from contextlib import suppress
from typing import Any, NamedTuple

import gpuseg
from gpuseg.core.atomic import leftover, temporary_prefix
from gpuseg.files.finding import EXTRAS
from gpuseg.files.stamps import read_kind, read_stamp
from gpuseg.runs.plan import Entry, Plan, output_path
from gpuseg.runs.record import Outcome, failure

_ABANDONED_SECONDS = 24 * 3600


class Task(NamedTuple):
    """An input that has work to be done."""

    source: str
    targets: dict[str, str]
    """The path of each kind of output, labels first."""


def recipe_of(settings: dict[str, Any]) -> str:
    """A digest of all that decides an output apart from its input."""
    return _short(json.dumps([gpuseg.__version__, settings], sort_keys=True))


def state_of(source: str) -> str:
    """A digest of a file's status, which changes whenever its contents may have."""
    status = os.stat(source)
    if stat.S_ISDIR(status.st_mode):
        os.scandir(source).close()  # A folder is an input only if it could not be listed; this says why.
    if not stat.S_ISREG(status.st_mode):
        raise ValueError("it is not an ordinary file")
    return _short(f"{status.st_size} {status.st_mtime_ns} {status.st_ctime_ns} {status.st_ino}")


def digest_of(path: str) -> str:
    """A digest of a file's contents."""
    with open(path, "rb", buffering=0) as file:
        return hashlib.file_digest(file, "sha256").hexdigest()[:32]


def stamp_of(kind: str, recipe: str, digest: str, state: str) -> str:
    return f"{kind} {recipe} {digest} {state}"


def check_replaceable(target: str | os.PathLike[str], *sources: str | os.PathLike[str]) -> str | None:
    """The stamp of the file at ``target``, if any. Raises if that is an input, or not from gpuseg."""
    try:
        status = os.lstat(target)
    except FileNotFoundError:
        return None
    if any(os.path.samestat(status, os.stat(source)) for source in sources):
        raise ValueError(f"{target} is an input and will not be replaced; write somewhere else")
    if stat.S_ISREG(status.st_mode) and not status.st_size:
        return ""  # A power cut leaves the names of the last outputs, without their contents.
    is_file = stat.S_ISREG(status.st_mode) or os.path.isfile(target)
    stamp = read_stamp(target) if is_file else None
    if stamp is None:
        cause = (
            "was edited after gpuseg wrote it"
            if is_file and read_kind(target)
            else "was not written by gpuseg"
        )
        raise ValueError(f"{target} {cause} and will not be replaced; move it, or write somewhere else")
    return stamp


class Triage:
    """Sorts the inputs of a run into those with work to do and those whose outcome is already known."""

    def __init__(self, output: str, recipe: str, kinds: Sequence[str], possible: Sequence[str]) -> None:
        self._output = output
        self._recipe = recipe
        self._kinds = kinds
        self._earlier = [k for k in possible if k not in kinds and os.path.isdir(os.path.join(output, k))]

    def __call__(self, entries: Sequence[Entry]) -> list[Task | Outcome]:
        results: list[Task | Outcome] = []
        for entry in entries:
            try:
                results.append(self._judge(entry))
            except (OSError, ValueError) as error:
                results.append(failure(entry.source, error))
        return results

    def _judge(self, entry: Entry) -> Task | Outcome:
        source = entry.source
        state = state_of(source)
        if entry.clashes:
            raise ValueError("another input has this name, and the output folder ignores case; rename one")
        targets = {kind: output_path(self._output, kind, source, entry.name) for kind in self._kinds}
        stamps = {kind: check_replaceable(target, source) for kind, target in targets.items()}
        # Extras from an earlier run are kept in step with the labels, though this run does not ask for them.
        for kind in self._earlier:
            target = output_path(self._output, kind, source, entry.name)
            if (stamp := read_stamp(target)) and stamp.startswith(kind):
                targets[kind], stamps[kind] = target, stamp
        contents = functools.cache(digest_of) if len(stamps) > 1 else digest_of
        for kind, stamp in stamps.items():
            made = (stamp or "").split()
            if len(made) != 4 or made[:2] != [kind, self._recipe]:
                return Task(source, targets)
            if made[3] != state and made[2] != contents(source):  # Copied or touched is not changed.
                return Task(source, targets)
        return Outcome(source, "skipped", tuple(targets.values()))


def sweep(plan: Plan, output: str) -> None:
    """Remove the temporaries of killed runs, but not those that other shards or runs may be writing."""
    found: dict[tuple[str, str], list[str]] = {}
    roots = [output, *filter(os.path.isdir, (os.path.join(output, kind) for kind in EXTRAS))]
    for below in plan.folders():
        for root in roots:
            folder = os.path.join(root, below) if below else root
            with suppress(OSError), os.scandir(folder) as entries:
                for name in filter(leftover, (entry.name for entry in entries)):
                    found.setdefault((folder, name.rpartition("-")[0]), []).append(os.path.join(folder, name))
    kinds = ["labels", *map(os.path.basename, roots[1:])]
    for source, name, _ in plan:
        if not found:
            return
        for kind in kinds:
            folder, file = os.path.split(output_path(output, kind, source, name))
            for path in found.pop((folder, temporary_prefix(file)), ()):
                with suppress(OSError):
                    os.unlink(path)
    for path in (path for paths in found.values() for path in paths):
        with suppress(OSError):
            if time.time() - os.stat(path).st_mtime > _ABANDONED_SECONDS:
                os.unlink(path)


def _short(text: str) -> str:
    return hashlib.blake2b(text.encode(), digest_size=8).hexdigest()
