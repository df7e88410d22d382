"""What a call would ask of a GPU: kernels, CuPy's own operations, uploads, and waits for a result."""

import sys
import threading
from collections import Counter
from contextlib import contextmanager
from pathlib import Path

import gpuseg

KINDS = ("kernels", "operations", "uploads", "waits")
# The waits inside CuPy's functions, which fetch a size or check their input.
HIDDEN_WAITS = {
    "argwhere": 1,
    "bincount": 2,
    "flatnonzero": 1,
    "nanmax": 1,
    "nanmin": 1,
    "nonzero": 1,
    "unique": 1,
}

_PACKAGE = str(Path(gpuseg.__file__).parent)
_tallies = []


class _Thread(threading.local):
    is_active = False


thread = _Thread()


@contextmanager
def tally():
    """A counter of (kind, "file:line") for what happens inside, in any thread."""
    _tallies.append(Counter())
    try:
        yield _tallies[-1]
    finally:
        _tallies.pop()


def totals(counter):
    return {kind: sum(n for (own, _), n in counter.items() if own == kind) for kind in KINDS}


def note(kind, times=1):
    """Count against the present line. Work outside ``backend.active()`` is a stray too: it would go to GPU 0."""
    if _tallies and times:
        place = line()
        count(kind, place, times)
        count("strays", place, kind != "waits" and not thread.is_active)


def count(kind, place, times):
    if _tallies and place and times:
        _tallies[-1][kind, place] += times


def line():
    """The innermost line of the package that lies above the backend's own methods."""
    frame = sys._getframe() if _tallies else None
    while frame:
        name = frame.f_code.co_filename
        if name.startswith(_PACKAGE) and not name.endswith(("/backend.py", "/base.py")):
            return f"{name[len(_PACKAGE) + 1 :]}:{frame.f_lineno}"
        frame = frame.f_back
    return None
