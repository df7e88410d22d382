"""Which outputs are up to date, and what a killed run left behind.

Every output carries a stamp of what it was made from, and gets its name in one atomic step. The outputs are
therefore the whole state of a run, and there is no second place that a kill could put out of step with them.
"""

import functools
import os
import time
from collections.abc import Callable, Sequence
from contextlib import suppress
from typing import NamedTuple

from gpuseg.core.atomic import leftover, remove, temporary_prefix
from gpuseg.files.finding import FOLDERS, has_sidecar
from gpuseg.files.note import Note
from gpuseg.runs.identity import digest_of, recipe_of, require_readable, state_of
from gpuseg.runs.jobs import Engine
from gpuseg.runs.origin import Origin, existing_note
from gpuseg.runs.plan import Entry, Plan
from gpuseg.runs.record import History, Outcome, failure

_ABANDONED_SECONDS = 24 * 3600


class Task(NamedTuple):
    """An input that has work to be done."""

    source: str
    targets: dict[str, str]
    """The path of each kind of output, labels first."""
    replaces: dict[str, Note]
    """The notes of the outputs that are there, and may go."""
    overwrite: bool = False


class Triage:
    """Sorts the inputs of a run into those with work to do and those whose outcome is already known."""

    def __init__(self, plan: Plan, engine: Engine, kinds: Sequence[str], overwrite: bool) -> None:
        self._path_of = plan.output_path
        self._engine = engine
        self._recipe = recipe_of(engine.job.settings())
        self._kinds = kinds
        self._overwrite = overwrite
        self._history = History(plan.output)
        others = (kind for kind in engine.extras if kind not in kinds)
        self._earlier_kinds = [kind for kind in others if os.path.isdir(os.path.join(plan.output, kind))]

    def __call__(self, entries: Sequence[Entry]) -> list[Task | Outcome]:
        results: list[Task | Outcome] = []
        for entry in entries:
            try:
                results.append(self._sort(entry))
            except (OSError, ValueError) as error:
                results.append(failure(entry.source, error))
        return results

    def _sort(self, entry: Entry) -> Task | Outcome:
        source = entry.source
        require_readable(source)
        if entry.clashes:
            raise ValueError("another input has this name, and the output folder ignores case; rename one")
        targets = {kind: self._path_of(kind, entry) for kind in self._kinds}
        notes = {kind: note for kind, target in targets.items() if (note := existing_note(target, [source]))}
        files = functools.cache(lambda: self._files_of(source, notes))
        digest = functools.cache(lambda: digest_of(files()))
        for kind, note in notes.items():
            self._check_own(source, targets[kind], note, digest)
        # Extras from an earlier run are kept in step with the labels, though this run does not ask for them.
        for kind in self._earlier_kinds:
            with suppress(ValueError):
                target = self._path_of(kind, entry)
                if note := existing_note(target, [source]):
                    self._check_own(source, target, note, digest)
                    targets[kind] = target
                    notes[kind] = note
        if len(notes) == len(targets):
            state = state_of(files())
            if all(self._is_current(kind, note, state, digest) for kind, note in notes.items()):
                return Outcome(source, "skipped", tuple(targets.values()))
        return Task(source, targets, notes, self._overwrite)

    def _check_own(self, source: str, target: str, note: Note, digest: Callable[[], str]) -> None:
        if self._overwrite:
            return
        if "origin" not in note:  # Such notes have the digest of the input without its sidecars.
            digest = functools.partial(digest_of, [source])
        origin = Origin(self._engine.job.command, (source,), self._engine.reading.series)
        origin.check_own(target, note, digest, lambda: self._history.vouches(source, target))

    def _is_current(self, kind: str, note: Note, state: str, digest: Callable[[], str]) -> bool:
        made = note["stamp"].split()
        if len(made) != 4 or made[:2] != [kind, self._recipe]:
            return False
        return made[3] == state or made[2] == digest()  # Copied or touched is not changed.

    def _files_of(self, source: str, notes: dict[str, Note]) -> Sequence[str]:
        """An input is opened only if it may consist of several files."""
        if any("files" in note for note in notes.values()) or os.path.isdir(source) or has_sidecar(source):
            with self._engine.open(source) as image:
                return image.files
        return [source]


def sweep(plan: Plan, is_alone: bool) -> None:
    """Remove the temporaries of killed runs. While another run may be writing these names, only old ones go."""
    found: dict[tuple[str, str], list[str]] = {}
    kinds = [kind for kind in FOLDERS if os.path.isdir(os.path.join(plan.output, kind))]
    for below in plan.folders():
        for root in (plan.output, *(os.path.join(plan.output, kind) for kind in kinds)):
            folder = os.path.join(root, below) if below else root
            with suppress(OSError), os.scandir(folder) as entries:
                for name in filter(leftover, (entry.name for entry in entries)):
                    found.setdefault((folder, name.rpartition("-")[0]), []).append(os.path.join(folder, name))
    for entry in plan if is_alone else ():
        if not found:
            return
        for kind in ("labels", *kinds):
            folder, file = os.path.split(plan.output_path(kind, entry))
            for path in found.pop((folder, temporary_prefix(file)), ()):
                remove(path)
    for path in (path for paths in found.values() for path in paths):
        with suppress(OSError):
            if time.time() - os.stat(path).st_mtime > _ABANDONED_SECONDS:
                remove(path)
