"""Showing a run: a bar on a terminal, plain lines in a log, and the exit status at the end."""

import os
import sys
import time
from collections.abc import Callable
from typing import Any

from gpuseg.cli.console import counted, printable, reassure, say
from gpuseg.runs import Outcome, Progress, Summary
from gpuseg.runs.record import explain

_BAR_SECONDS = 0.1
_LOG_SECONDS = 10.0
_METER = "{n:,.0f}/{total:,.0f} files, {rate_fmt}, {remaining} left{postfix}"


def show(run: Callable[..., Summary], noun: str = "region") -> int:
    """Call ``run(progress=...)`` in view of the user, and return the exit status. ``noun`` is what it counts."""
    display = _Display(noun)
    try:
        summary = run(progress=display)
    except OSError as error:
        if display.summary is None or not display.summary.n_done:
            raise
        display.note(f"gpuseg: stopped: {explain(error)}")
        return 1
    finally:
        display.close()
    if not summary.n_failed:
        return 0
    return 1 if summary.n_done or summary.n_skipped else 2


class _Display(Progress):
    def __init__(self, noun: str) -> None:
        self._noun = noun
        self.summary: Summary | None = None
        self._terminal = sys.stderr.isatty()
        self._drawn = 0

    def start(self, summary: Summary) -> None:
        self.summary = summary
        self._started = self._shown = time.monotonic()
        self._reassurance = reassure()
        say(f"{counted(summary.n_inputs, 'input')} on {summary.device}")
        if others := summary.passed_over:
            commonest = ", ".join(suffix or "other" for suffix in list(others)[:5])
            say(f"passed over {counted(sum(others.values()), 'file')} of other types: {commonest}")

    def advance(self, share: float) -> None:
        now = time.monotonic()
        if share or (self.summary and self.summary.n_done):
            self._reassurance.cancel()
        if self.summary is None or now - self._shown < (_BAR_SECONDS if self._terminal else _LOG_SECONDS):
            return
        self._shown = now
        if not self._terminal:
            say(self._meter(self.summary, share, bar_format=_METER))
            return
        width = (os.get_terminal_size(sys.stderr.fileno()).columns or 80) - 1
        line = self._meter(self.summary, share, bar_format="{percentage:3.0f}%|{bar}| " + _METER, ncols=width)
        self._draw(line)

    def finish(self, outcome: Outcome) -> None:
        if outcome.status == "failed":
            self.note(f"failed: {_nearby(outcome.input)}: {outcome.error}")
        for note in outcome.notes:
            self.note(f"note: {_nearby(outcome.input)}: {note}")
        self.advance(0.0)

    def note(self, line: str) -> None:
        self._draw("")
        say(line)

    def close(self) -> None:
        summary = self.summary
        if summary is None:
            return
        self._reassurance.cancel()
        self._draw("")
        totals = f"{summary.n_done:,} done, {summary.n_skipped:,} up to date, {summary.n_failed:,} failed"
        if summary.n_replaced:
            totals += f", {summary.n_replaced:,} replaced"
        if summary.n_regions is not None:
            totals += f", {counted(summary.n_regions, self._noun)}"
        if summary.n_left:
            totals += f", {summary.n_left:,} left for the same command to resume"
        seconds = time.monotonic() - self._started
        print(printable(f"{totals} ({seconds:.1f} s); record in {_nearby(str(summary.record))}"), flush=True)

    def _meter(self, summary: Summary, share: float, **layout: Any) -> str:
        """Skipped inputs are left out, since they would flatter the rate."""
        from tqdm import tqdm

        counts = {"up to date": summary.n_skipped, "failed": summary.n_failed}
        return tqdm.format_meter(
            summary.n_done + summary.n_failed + share,
            max(1, summary.n_inputs - summary.n_skipped),
            self._shown - self._started,
            unit="file",
            postfix=", ".join(f"{count:,} {name}" for name, count in counts.items() if count),
            ascii=not (sys.stderr.encoding or "").lower().startswith("utf"),
            **layout,
        )

    def _draw(self, line: str) -> None:
        if line or self._drawn:
            print(f"\r{line:<{self._drawn}}\r", end="", file=sys.stderr, flush=True)
            self._drawn = len(line)


def _nearby(path: str) -> str:
    """An absolute path, without the working folder if it lies in that."""
    return path.removeprefix(os.path.join(os.getcwd(), ""))
