"""What became of each input: outcomes, their totals, and the JSON Lines record in the output folder."""

import functools
import io
import json
import os
import re
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import dataclass, field
from datetime import UTC, datetime
from pathlib import Path
from typing import Literal

_RECORD_NAME = re.compile(r"gpuseg-record(?:-(\d+)-of-(\d+))?\.jsonl")
_LONGEST_LINE = 1 << 16
_FAILURES_KEPT = 1000
_CLOCK_SLACK_SECONDS = 2


@dataclass(frozen=True, slots=True)
class Outcome:
    """What became of one input.

    Attributes
    ----------
    input : str
        Its absolute path.
    status : {"done", "skipped", "failed"}
        ``"skipped"`` means that its outputs were up to date.
    outputs : tuple of str
        The paths of its outputs, labels first.
    seconds : float
        From opening the input to closing its last output. Inputs overlap, so these do not add up.
    error : str
        Why it failed.
    n_regions : int or None
        How many regions or objects it has, if it was done and its labels are not classes.
    replaced : bool
        Whether its outputs took the place of earlier ones.
    notes : tuple of str
        What else its user should know, such as bands that were left out.
    """

    input: str
    status: Literal["done", "skipped", "failed"]
    outputs: tuple[str, ...] = ()
    seconds: float = 0.0
    error: str = ""
    n_regions: int | None = None
    replaced: bool = False
    notes: tuple[str, ...] = ()


def explain(error: BaseException | str) -> str:
    """An error as one line for people."""
    cause = " ".join(str(error).splitlines())[:2000]
    if isinstance(error, OSError) and error.strerror:
        return f"{error.filename}: {error.strerror}" if error.filename else error.strerror
    if isinstance(error, MemoryError):
        return f"out of memory ({cause})" if cause else "out of memory"
    expected = isinstance(error, str | ValueError | TypeError | OSError)
    return cause if expected else f"{type(error).__name__}: {cause}"


def failure(source: str, error: BaseException | str, seconds: float = 0.0) -> Outcome:
    """The outcome of an input that failed, with a cause that does not repeat its path."""
    return Outcome(source, "failed", seconds=seconds, error=explain(error).removeprefix(source).lstrip(": "))


@dataclass
class Summary:
    """The totals of a run.

    Attributes
    ----------
    device : str
        Where it ran, in words.
    record : Path
        The JSON Lines file that lists every input.
    n_inputs, n_done, n_skipped, n_failed : int
        How many inputs it had, and how many had each outcome.
    n_replaced : int
        How many of those that were done had earlier outputs.
    n_regions : int or None
        The regions or objects of all that were done; None if there are only classes.
    failures : list of Outcome
        The first 1,000 failures.
    passed_over : dict
        How many files in the input folders were not taken for images, by suffix, the commonest first.
    """

    device: str
    record: Path
    n_inputs: int
    n_done: int = 0
    n_skipped: int = 0
    n_failed: int = 0
    failures: list[Outcome] = field(default_factory=list)
    passed_over: dict[str, int] = field(default_factory=dict)
    n_replaced: int = 0
    n_regions: int | None = None

    @property
    def n_left(self) -> int:
        return self.n_inputs - self.n_done - self.n_skipped - self.n_failed

    def count(self, outcome: Outcome) -> None:
        self.n_done += outcome.status == "done"
        self.n_skipped += outcome.status == "skipped"
        self.n_failed += outcome.status == "failed"
        self.n_replaced += outcome.replaced
        if outcome.n_regions is not None:
            self.n_regions = (self.n_regions or 0) + outcome.n_regions
        if outcome.status == "failed" and len(self.failures) < _FAILURES_KEPT:
            self.failures.append(outcome)


class Progress:
    """Hears how a run goes, on the thread that started it. Override what you need."""

    def start(self, summary: Summary) -> None:
        """The inputs have been found. ``summary`` is kept up to date from here on."""

    def advance(self, share: float) -> None:
        """This share, from 0 to 1, of a stack or a huge image has been written."""

    def finish(self, outcome: Outcome) -> None:
        """One input has been dealt with."""


def is_record(name: str) -> bool:
    """Whether a file name is that of a record, which marks its folder as an output folder."""
    return _RECORD_NAME.fullmatch(name) is not None


class Record:
    """The record of a folder, open for appending.

    Each shard has its own, since appends from several machines to one file can overwrite each other. A run
    holds a shared lock on its record, by which others see that it is alive.
    """

    def __init__(self, folder: str, shard: tuple[int, int] | None) -> None:
        self.path = Path(folder, "gpuseg-record" + ("-{}-of-{}".format(*shard) if shard else "") + ".jsonl")
        self._file = self.path.open("a+b", buffering=0)
        self._shard = shard
        with self.alone() as is_alone:
            if is_alone:
                self._drop_torn_line()

    @contextmanager
    def alone(self) -> Iterator[bool]:
        """Whether no other run can be writing this one's outputs. If so, none starts during the block."""
        try:
            with ExitStack() as others:
                rivals = (others.enter_context(path.open("r+b")) for path in self._rival_records())
                try:
                    is_alone = all(_lock(file, "LOCK_EX", "LOCK_NB") for file in (self._file, *rivals))
                except OSError:
                    is_alone = False
                yield is_alone
        finally:
            _lock(self._file, "LOCK_SH")

    def _rival_records(self) -> Iterator[Path]:
        """The other records in the folder, apart from those of the other shares of the same division."""
        share, n_shares = self._shard or (0, 1)
        for path in _records_in(self.path.parent):
            numbers = _RECORD_NAME.fullmatch(path.name)
            is_apart = numbers and numbers[2] == str(n_shares) and (int(numbers[1]) - share) % n_shares
            if path != self.path and not is_apart:
                yield path

    def add(self, outcome: Outcome) -> None:
        entry = {
            "input": outcome.input,
            "status": outcome.status,
            **({"error": outcome.error} if outcome.error else {"outputs": outcome.outputs}),
            **({} if outcome.n_regions is None else {"regions": outcome.n_regions}),
            **({"replaced": True} if outcome.replaced else {}),
            **({"notes": outcome.notes} if outcome.notes else {}),
            "seconds": round(outcome.seconds, 4),
            "time": datetime.now(UTC).isoformat(timespec="milliseconds"),
        }
        line = json.dumps(entry).encode() + b"\n"
        try:
            while line:
                line = line[self._file.write(line) :]
        except OSError as error:
            self._drop_torn_line()
            raise OSError(error.errno, error.strerror, str(self.path)) from error

    def close(self) -> None:
        self._file.close()

    def _drop_torn_line(self) -> None:
        """Cut off the part of a line that a kill or a full disk left at the end."""
        start = self._file.seek(max(0, self._file.seek(0, os.SEEK_END) - _LONGEST_LINE))
        tail = self._file.read()
        if tail and not tail.endswith(b"\n"):
            self._file.truncate(start + tail.rfind(b"\n") + 1)


class History:
    """Which input each output of a folder was last made from, or found to fit, by its records."""

    def __init__(self, folder: str) -> None:
        self._folder = Path(folder)

    def vouches(self, source: str, target: str) -> bool:
        """Whether the last word on ``target`` names ``source``, and the file is no later than that."""
        time, named = self._last_words.get(hash(target), (0.0, None))
        return named == hash(source) and os.stat(target).st_mtime <= time + _CLOCK_SLACK_SECONDS

    @functools.cached_property
    def _last_words(self) -> dict[int, tuple[float, int | None]]:
        words: dict[int, tuple[float, int | None]] = {}
        for path in _records_in(self._folder):
            with path.open("rb") as lines:
                for line in lines:
                    with suppress(ValueError, KeyError, TypeError):  # A failure, or a torn line.
                        entry = json.loads(line)
                        time = datetime.fromisoformat(entry["time"]).timestamp()
                        for key in map(hash, entry["outputs"]):
                            if key not in words or words[key][0] <= time:
                                words[key] = (time, hash(entry["input"]))
        return words


def _records_in(folder: Path) -> list[Path]:
    return [path for path in folder.glob("gpuseg-record*.jsonl") if is_record(path.name)]


def _lock(file: io.IOBase, *flags: str) -> bool:
    """Whether ``flock`` took the lock. Windows needs none, since it lets nobody delete a file that is in use."""
    if os.name == "nt":
        return True
    import fcntl

    try:
        fcntl.flock(file, sum(getattr(fcntl, flag) for flag in flags))
    except OSError:  # Another run has it, or the file system has no locks.
        return False
    return True
