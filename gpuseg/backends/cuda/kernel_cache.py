"""Keeping CuPy going where its cache of compiled kernels is read-only or full.

CuPy chooses the folder as it is imported, and fails whenever it cannot save a kernel there. It checks what it
loads, so a damaged cache needs no help.
"""

import atexit
import os
import shutil
import sys
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from importlib.util import find_spec

_VARIABLE = "CUPY_CACHE_DIR"
_DEFAULT = "~/.cupy/kernel_cache"
_ROOM_BYTES = 64 << 20


@contextmanager
def writable_kernel_cache() -> Iterator[None]:
    """A context in which to import CuPy. If need be, it then works in a temporary copy of its cache."""
    chosen = os.environ.get(_VARIABLE)
    folder = chosen or os.path.expanduser(_DEFAULT)
    if "cupy" in sys.modules or find_spec("cupy") is None or _has_room(folder):
        yield
        return
    copy = tempfile.mkdtemp(prefix="gpuseg-kernels-")
    atexit.register(shutil.rmtree, copy, ignore_errors=True)
    with suppress(OSError):
        for name in os.listdir(folder):
            os.symlink(os.path.abspath(os.path.join(folder, name)), os.path.join(copy, name))
    os.environ[_VARIABLE] = copy
    try:
        yield
    finally:
        if chosen is None:
            del os.environ[_VARIABLE]
        else:
            os.environ[_VARIABLE] = chosen


def _has_room(folder: str) -> bool:
    try:
        os.makedirs(folder, exist_ok=True)
        with tempfile.TemporaryFile(dir=folder, buffering=0) as probe:
            probe.write(b"\0")  # A quota shows only here.
        return shutil.disk_usage(folder).free >= _ROOM_BYTES
    except OSError:
        return False
