"""Keeping several jobs under way on one device, and giving their results in order."""

import math
from collections import deque
from collections.abc import Callable, Iterable, Iterator, Sequence
from concurrent.futures import Future, ThreadPoolExecutor, wait
from contextlib import AbstractContextManager
from itertools import chain, islice
from typing import Any, Generic, NamedTuple, TypeVar

from gpuseg.backends import Backend

J = TypeVar("J")
R = TypeVar("R")


def run_jobs(
    backend: Backend,
    work: Callable[[Backend, J], R],
    jobs: Iterable[J],
    *,
    load: Callable[[J], float] = lambda job: 0,
    divide: Callable[[J], Sequence[J]] = lambda job: (),
) -> Iterator[tuple[J, R]]:
    """Each job with the result of ``work`` on it: lazily, and in order.

    Jobs run side by side, each on a thread and a stream of its own, so that transfers, kernels and host work
    overlap. ``work`` gets a backend with the job's share of the threads and of the memory. What it returns must
    be on the host, or have gone through ``deliver``.

    ``load`` is a job's share, from 0 to 1, of what may be under way at once. A job that runs out of memory is
    tried again with the device to itself. If that fails too, the smaller jobs that ``divide`` gives take its
    place. An error in ``jobs`` is raised once the results before it are out.
    """
    executor = _Executor(backend, work, load, divide)
    errors: list[Exception] = []
    jobs = until_error(jobs, errors)
    n_streams = backend.count_streams()
    first = list(islice(jobs, min(n_streams, 2)))
    if len(first) == 2:
        yield from executor.side_by_side(chain(_drained(first), jobs), n_streams)
    else:
        for job in chain(_drained(first), jobs):
            yield from executor.alone(job)
    for error in errors:
        raise error


def until_error(items: Iterable[J], errors: list[Exception]) -> Iterator[J]:
    """The items up to the first error, which is added to ``errors``."""
    try:
        yield from items
    except Exception as error:
        errors.append(error)


def _drained(items: list[J]) -> Iterator[J]:
    """The items of a list, which lets go of each."""
    while items:
        yield items.pop(0)


class _UnderWay(NamedTuple, Generic[J, R]):
    job: J
    load: float
    outcome: Future[list[R]]
    """The result, or nothing if memory ran out."""


class _Executor(NamedTuple, Generic[J, R]):
    backend: Backend
    work: Callable[[Backend, J], R]
    load: Callable[[J], float]
    divide: Callable[[J], Sequence[J]]

    def alone(self, job: J) -> Iterator[tuple[J, R]]:
        """On the caller's thread and stream, with all the threads and memory."""
        try:
            with self.backend.active():
                result = self.work(self.backend, job)
        except MemoryError:
            parts = self.divide(job)
            if not parts:
                raise
        else:
            yield job, result
            return
        # Outside the handler, the traceback no longer holds the arrays that filled the device.
        for part in parts:
            yield from self.alone(part)

    def side_by_side(self, jobs: Iterable[J], n_streams: int) -> Iterator[tuple[J, R]]:
        backend = self.backend
        each = backend.with_memory(backend.free_bytes() // n_streams)
        queue: deque[_UnderWay[J, R]] = deque()
        pool = ThreadPoolExecutor(n_streams, thread_name_prefix="gpuseg-stream")
        try:
            for job in jobs:
                load = min(self.load(job), 1)
                while queue and load + sum(other.load for other in queue) > 1:
                    yield from self._finish_first(queue)
                # Few large jobs are under way at once, so each gets more threads.
                threads = max(backend.threads // n_streams, math.floor(backend.threads * load))
                outcome = pool.submit(self._attempt, each.with_threads(threads), backend.new_stream(), job)
                queue.append(_UnderWay(job, load, outcome))
                while len(queue) > n_streams + 1 or (queue and queue[0].outcome.done()):
                    yield from self._finish_first(queue)
            while queue:
                yield from self._finish_first(queue)
        finally:
            pool.shutdown(cancel_futures=True)

    def _attempt(self, worker: Backend, stream: AbstractContextManager[Any], job: J) -> list[R]:
        try:
            with stream:
                return [self.work(worker, job)]
        except MemoryError:  # A future would keep the traceback, and with it the arrays that fill the device.
            return []

    def _finish_first(self, queue: deque[_UnderWay[J, R]]) -> Iterator[tuple[J, R]]:
        first = queue.popleft()
        if results := first.outcome.result():
            yield first.job, results.pop()
            return
        wait([other.outcome for other in queue])
        yield from self.alone(first.job)
