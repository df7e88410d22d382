"""What became of each input: outcomes, their totals, and the JSON Lines record in the output folder."""

import json
import os
import re
from dataclasses import dataclass, field
from datetime import UTC, datetime
from pathlib import Path
from typing import Literal

_RECORD_NAME = re.compile(r"gpuseg-record(-\d+-of-\d+)?\.jsonl")
_LONGEST_LINE = 1 << 16
_FAILURES_KEPT = 1000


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
    """

    input: str
    status: Literal["done", "skipped", "failed"]
    outputs: tuple[str, ...] = ()
    seconds: float = 0.0
    error: str = ""


def explain(error: BaseException | str) -> str:
    """An error as one line for people."""
    cause = " ".join(str(error).splitlines())[:2000]
    if isinstance(error, OSError) and error.strerror:
        return f"{error.filename}: {error.strerror}" if error.filename else error.strerror
    if isinstance(error, MemoryError):
        return f"out of memory ({cause})" if cause else "out of memory"
    expected = isinstance(error, str | ValueError | TypeError | OSError)
    return cause if expected else f"{type(error).__name__}: {cause}"


def raise_if_interrupt(error: BaseException | None) -> None:
    """Ctrl-C inside compiled code comes out as the cause of a SystemError; it is no fault of an input."""
    while error is not None:
        if isinstance(error, KeyboardInterrupt):
            raise KeyboardInterrupt(*error.args) from None
        error = error.__cause__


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

    @property
    def n_left(self) -> int:
        return self.n_inputs - self.n_done - self.n_skipped - self.n_failed

    def count(self, outcome: Outcome) -> None:
        self.n_done += outcome.status == "done"
        self.n_skipped += outcome.status == "skipped"
        self.n_failed += outcome.status == "failed"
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

    Each shard has its own, since appends from several machines to one file can overwrite each other.
    """

    def __init__(self, folder: str, shard: tuple[int, int] | None) -> None:
        self.path = Path(folder, "gpuseg-record" + ("-{}-of-{}".format(*shard) if shard else "") + ".jsonl")
        self._file = self.path.open("a+b", buffering=0)
        self._drop_torn_line()

    def add(self, outcome: Outcome) -> None:
        entry = {
            "input": outcome.input,
            "status": outcome.status,
            **({"error": outcome.error} if outcome.error else {"outputs": outcome.outputs}),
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
