"""Lines for people. They go to standard error, which leaves standard output for results."""

import sys
import threading

_PATIENCE_SECONDS = 4.0
_COMPILING = "Still working. A first run also compiles code, which can take a minute and is then cached."


def printable(text: str) -> str:
    """``text`` with control characters spelt out, so that a file name cannot command the terminal."""
    return "".join(letter if letter.isprintable() else ascii(letter)[1:-1] for letter in text)


def say(line: str) -> None:
    print(printable(line), file=sys.stderr, flush=True)


def reassure() -> threading.Timer:
    """Tell a person at a terminal why nothing seems to happen, unless this is cancelled within a few seconds."""
    timer = threading.Timer(_PATIENCE_SECONDS, say, [_COMPILING])
    timer.daemon = True
    if sys.stderr.isatty():
        timer.start()
    return timer


def counted(count: int, noun: str) -> str:
    return f"{count:,} {noun}{'' if count == 1 else 's'}"
