import errno
import os
import re
import sys
from pathlib import Path

import pytest

from gpuseg.cli import console, progress
from gpuseg.runs import Outcome, Summary


def scripted(*statuses, error=None):
    def run(progress):
        summary = Summary("cpu", Path("record.jsonl"), len(statuses) + bool(error), passed_over={".heic": 2})
        progress.start(summary)
        for index, status in enumerate(statuses):
            outcome = Outcome(f"{index}.png", status, error="damaged" * (status == "failed"))
            summary.count(outcome)
            progress.finish(outcome)
        if error:
            raise error
        return summary

    return run


@pytest.mark.parametrize(
    ("statuses", "status"),
    [((), 0), (("done", "skipped"), 0), (("skipped", "failed"), 1), (("failed", "failed"), 2)],
)
def test_exit_status(statuses, status):
    assert progress.show(scripted(*statuses)) == status


def test_a_log_gets_plain_lines_with_rate_and_time_left(monkeypatch, capsys):
    monkeypatch.setattr(progress, "_LOG_SECONDS", 0)
    progress.show(scripted("skipped", "done", "failed"))
    shown = capsys.readouterr()
    assert "\r" not in shown.err
    assert "passed over 2 files of other types: .heic\n" in shown.err
    assert "failed: 2.png: damaged\n" in shown.err
    assert re.search(r"\n1/2 files, *[\d.]+file/s, \d\d:\d\d left, 1 up to date\n", shown.err)
    assert shown.out.startswith("1 done, 1 up to date, 1 failed")


def test_a_terminal_gets_a_bar(monkeypatch):
    monkeypatch.setattr(progress, "_BAR_SECONDS", 0)
    screen, line = os.openpty()
    with open(screen, "rb", 0) as reader, open(line, "w") as terminal, monkeypatch.context() as patch:
        patch.setattr(sys, "stderr", terminal)
        progress.show(scripted("done", "done"))
        print("end", file=terminal, flush=True)
        shown = b""
        while b"end" not in shown:
            shown += reader.read(4096)
    assert re.search(r"\r 50%\|.+\| 1/2 files, .* left", shown.decode())


def test_a_full_disk_is_one_line(capsys):
    full = OSError(errno.ENOSPC, "No space left on device", "out/1.png")
    assert progress.show(scripted("done", error=full)) == 1
    shown = capsys.readouterr()
    assert shown.err.endswith("gpuseg: stopped: out/1.png: No space left on device\n")
    assert "1 left for the same command to resume" in shown.out


@pytest.mark.parametrize("terminal", [True, False])
def test_a_long_silence_is_explained_at_a_terminal(terminal, monkeypatch, capsys):
    monkeypatch.setattr(console, "_PATIENCE_SECONDS", 0)
    monkeypatch.setattr(sys.stderr, "isatty", lambda: terminal)
    timer = console.reassure()
    if terminal:
        timer.join()
    assert ("compiles code" in capsys.readouterr().err) == terminal
