"""The ``gpuseg`` command.

Each command is a module with ``add_arguments(parser)`` and ``run(options)``, which returns the exit status.
They import NumPy and the pipelines only inside ``run``, which keeps ``--help`` quick.
"""

import argparse
import os
import signal
import sys
import threading
import warnings
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from importlib import import_module

import gpuseg
from gpuseg.cli.console import say

_COMMANDS = ("segment", "fuse", "train", "predict", "evaluate", "measure", "paint", "demo", "doctor")


def main(arguments: Sequence[str] | None = None) -> int:
    """Run a command line and return its exit status."""
    options = _parser().parse_args(arguments)
    try:
        with _interruptible(), warnings.catch_warnings():
            warnings.showwarning = lambda message, *_, **__: say(f"warning: {message}")
            return options.run(options)
    except KeyboardInterrupt as interrupt:
        say("gpuseg: interrupted")
        return 128 + (interrupt.args[0] if interrupt.args else signal.SIGINT)
    except BrokenPipeError:  # The reader has gone, as `head` does; Python would complain again at exit.
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        return 1
    except (ValueError, TypeError, OSError, MemoryError) as error:
        from gpuseg.runs.record import explain

        say(f"gpuseg: {explain(error)}")
        return 2


def _parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(
        prog="gpuseg",
        description=gpuseg.__doc__,
        epilog="Exit status: 0 all done, 1 some inputs failed, 2 wrong usage or nothing could be done.",
    )
    parser.add_argument("--version", action="version", version=f"gpuseg {gpuseg.__version__}")
    commands = parser.add_subparsers(title="commands", metavar="COMMAND", required=True)
    for name in _COMMANDS:
        module = import_module(f"gpuseg.cli.{name}")
        command = commands.add_parser(name, help=module.__doc__, description=module.__doc__)
        module.add_arguments(command)
        command.set_defaults(run=module.run)
    return parser


@contextmanager
def _interruptible() -> Iterator[None]:
    """Turn Ctrl-C, and the SIGTERM that job schedulers send first, into KeyboardInterrupt."""

    def interrupt(number: int, frame: object) -> None:
        raise KeyboardInterrupt(number)

    if threading.current_thread() is not threading.main_thread():
        yield
        return
    previous = signal.signal(signal.SIGTERM, interrupt)
    try:
        yield
    except SystemError as error:
        from gpuseg.execute.failures import raise_if_interrupt

        raise_if_interrupt(error)
        raise
    finally:
        signal.signal(signal.SIGTERM, previous)
