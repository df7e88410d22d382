"""Two faults that only a GPU would show: work on the wrong device, and arrays that outlive their stream's job."""

import threading
import weakref
from contextlib import contextmanager

import numpy as np

from tests.host import traffic

_allocations = weakref.WeakValueDictionary()


class _Thread(threading.local):
    job = None
    """The allocations of the job that it runs, each with its line."""


_thread = _Thread()


@contextmanager
def active():
    before = traffic.thread.is_active
    traffic.thread.is_active = True
    try:
        yield
    finally:
        traffic.thread.is_active = before


@contextmanager
def new_stream():
    """CuPy would give the memory of an array that escapes to the stream's next job, while others still read it."""
    job = _thread.job = []
    try:
        with active():
            yield
    finally:
        _thread.job = None
    for allocation, line in job:
        traffic.count("escapes", line, allocation() is not None and allocation().size > 0)


def register(memory):
    while isinstance(memory.base, np.ndarray):
        memory = memory.base
    if id(memory) not in _allocations:
        _allocations[id(memory)] = memory
        if _thread.job is not None:
            _thread.job.append((weakref.ref(memory), traffic.line()))


def handed_over(memory):
    """In a job, a copy that is not the job's."""
    if _thread.job is not None:
        memory = memory.copy()
        _allocations[id(memory)] = memory
    return memory


def faults(counter):
    return sorted(key for key in counter if key[0] in ("escapes", "strays"))


@contextmanager
def no_faults():
    with traffic.tally() as seen:
        yield
    assert faults(seen) == []
