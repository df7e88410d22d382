"""Lines for people. They go to standard error, which leaves standard output for results."""

import sys


def printable(text: str) -> str:
    """``text`` with control characters spelt out, so that a file name cannot command the terminal."""
    return "".join(letter if letter.isprintable() else ascii(letter)[1:-1] for letter in text)


def say(line: str) -> None:
    print(printable(line), file=sys.stderr, flush=True)


def counted(count: int, noun: str) -> str:
    return f"{count:,} {noun}{'' if count == 1 else 's'}"
