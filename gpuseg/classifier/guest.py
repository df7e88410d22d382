"""Running the training libraries so that the host process does not notice, and Ctrl-C does.

OpenMP keeps its settings and its workers with the thread that calls it, and those workers do not survive a
fork. So the libraries are called from a thread that ends with the training, while the caller waits.
"""

import contextlib
import os
import threading
from collections.abc import Callable, Iterator
from concurrent.futures import CancelledError, ThreadPoolExecutor, wait
from contextlib import AbstractContextManager, ExitStack
from typing import Any, TypeVar

from gpuseg.backends import Backend

R = TypeVar("R")
_POLL_SECONDS = 0.2  # On Windows, Ctrl-C does not end a wait.


class Stop(threading.Event):
    """Set when the caller was interrupted. Long loops call :meth:`check`."""

    def check(self, *_: Any) -> None:
        if self.is_set():
            raise CancelledError


class SharedLimit:
    """A number of threads that a library keeps for the whole process, and that overlapping calls share."""

    def __init__(self, apply: Callable[[int], AbstractContextManager[Any]] = contextlib.nullcontext) -> None:
        self._apply = apply
        self._applied = ExitStack()
        self._reset()
        if hasattr(os, "register_at_fork"):
            os.register_at_fork(after_in_child=self._reset)

    def _reset(self) -> None:
        self._applied.close()
        self._changed = threading.Condition()
        self._n_users = 0
        self._threads = 0

    @contextlib.contextmanager
    def at_most(self, threads: int, stop: Stop) -> Iterator[int]:
        """The limit in force. The first user sets it, one who wants it lower waits, and the last lifts it."""
        with self._changed:
            while self._n_users and self._threads > threads:
                stop.check()
                self._changed.wait(_POLL_SECONDS)
            if not self._n_users:
                self._applied.enter_context(self._apply(threads))
                self._threads = threads
            self._n_users += 1
        try:
            yield self._threads
        finally:
            with self._changed:
                self._n_users -= 1
                if not self._n_users:
                    self._applied.close()
                    self._changed.notify_all()


def _limit_blas(threads: int) -> AbstractContextManager[Any]:
    import scipy.linalg  # noqa: F401  (Only a BLAS that is loaded can be limited.)
    from threadpoolctl import ThreadpoolController

    return ThreadpoolController().select(user_api="blas").limit(limits=threads)


_BLAS = SharedLimit(_limit_blas)
LIGHTGBM_THREADS = SharedLimit()
"""Every call of LightGBM sets one number for all its boosters, which size their buffers by it."""


def run_apart(backend: Backend, work: Callable[[Stop], R]) -> R:
    """The result of ``work``, from a thread of its own. An interrupt stops it, and is then raised here."""
    stop = Stop()
    stream = backend.new_stream()

    def guarded() -> R:
        # BLAS rounds differently with its number of threads, so the folds are what runs side by side.
        with stream, _BLAS.at_most(1, stop):
            return work(stop)

    with ThreadPoolExecutor(1, thread_name_prefix="gpuseg-training") as thread:
        try:
            outcome = thread.submit(guarded)
            while not outcome.done():
                wait([outcome], _POLL_SECONDS)
        finally:
            stop.set()
    return outcome.result()
