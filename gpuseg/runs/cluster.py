"""Spreading a run over Dask workers, and finding out which input it is that kills them."""

import logging
import signal
import time
from collections import deque
from collections.abc import Callable, Iterator
from concurrent.futures import CancelledError
from contextlib import ExitStack, contextmanager
from importlib import import_module
from itertools import islice
from typing import Any, NamedTuple

from gpuseg.backends import Backend, resolve
from gpuseg.runs.jobs import Job
from gpuseg.runs.record import Outcome, Progress, failure
from gpuseg.runs.resume import Task, recipe_of
from gpuseg.runs.stream import Stream

_CHUNK_SECONDS = 3.0  # Long enough to fill a GPU's batches, short enough to lose little with a worker.
_LARGEST_CHUNK = 2048
_LOOPBACK = "127.0.0.1"


class Order(NamedTuple):
    """What a worker needs besides its tasks."""

    job: Job
    recipe: str
    device: str
    threads: int | None


def require(module: str) -> Any:
    """One of the modules of the extra ``cluster``."""
    try:
        return import_module(module)
    except ImportError as error:
        raise ValueError(
            f"several workers or GPUs need the module {module} ({error}); install gpuseg's extra 'cluster'"
        ) from error


@contextmanager
def local_client(n_workers: int, one_per_gpu: bool) -> Iterator[Any]:
    """A client of new worker processes on this machine. Every port, the HTTP ones too, is on loopback."""
    distributed = require("distributed")
    start = require("dask_cuda").LocalCUDACluster if one_per_gpu else distributed.LocalCluster
    settings = {
        "distributed.scheduler.allowed-failures": 0,  # The Dispatcher does the retrying.
        "distributed.scheduler.http.routes": [],
        "distributed.worker.http.routes": [],
        "distributed.worker.profile.enabled": False,
    }
    with ExitStack() as stack:
        stack.enter_context(require("dask").config.set(settings))
        cluster = start(
            n_workers=n_workers,
            threads_per_worker=1,
            host=_LOOPBACK,
            dashboard_address=None,
            scheduler_kwargs={"dashboard_address": f"{_LOOPBACK}:0"},
            memory_limit=0,  # Dask would pause a worker that holds one large image, and never resume it.
            silence_logs=logging.CRITICAL,
        )
        client = stack.enter_context(distributed.Client(stack.enter_context(cluster), set_as_default=False))
        client.run(_leave_interrupts_to_parent, on_error="ignore")
        yield client


def remote_client(address: str) -> Any:
    """A client of the scheduler at ``address``, to be used as a context manager."""
    try:
        return require("distributed").Client(address, set_as_default=False)
    except OSError as error:
        raise ValueError(f"scheduler {address!r} does not answer ({error}); check its address") from error


def describe_workers(client: Any, device: str, threads: int | None) -> str:
    """The devices of a cluster in words. Raises if a worker cannot use ``device``."""
    try:
        devices = list(client.run(_describe, device, threads).values())
    except ImportError as error:
        raise ValueError(f"a worker cannot import gpuseg ({error}); install it on every machine") from error
    listed = [f"{devices.count(name)} x {name}" for name in sorted(set(devices))]
    return ", ".join(listed) or "a cluster that has no workers yet"


class Dispatcher:
    """Hands chunks of tasks to workers.

    Dask blames every chunk that a dead worker held. Their tasks are therefore tried again singly, and a task
    that is caught up in a second death is tried with nothing else on the cluster. Only a third makes it fail.
    """

    def __init__(self, client: Any, order: Order, progress: Progress, n_left: Callable[[], int]) -> None:
        self._client = client
        self._order = order
        self._progress = progress
        self._n_left = n_left
        self._distributed = require("distributed")
        self._arrivals = self._distributed.as_completed(loop=client.loop)
        self._flying: dict[Any, list[Task]] = {}
        self._singles: deque[Task] = deque()
        self._suspects: deque[Task] = deque()
        self._size = 1

    def run(self, tasks: Iterator[Task]) -> None:
        while self._fill(tasks):
            if lost := self._collect():
                (self._singles if len(lost) > 1 else self._suspects).extend(lost)
        for task in self._suspects:
            self._submit([task])
            if self._collect():
                self._progress.finish(failure(task.source, "it kills its worker, or takes all of its memory"))

    def _fill(self, tasks: Iterator[Task]) -> bool:
        """Give every worker thread a chunk to work on and one to follow; whether any is now under way."""
        n_places = 2 * max(1, sum(self._client.nthreads().values()))
        while len(self._flying) < n_places:
            # Chunks shrink towards the end, so that the workers finish together.
            n_waiting = self._n_left() - sum(map(len, self._flying.values()))
            size = max(1, min(self._size, n_waiting // n_places))
            chunk = [self._singles.popleft()] if self._singles else list(islice(tasks, size))
            if not chunk:
                break
            self._submit(chunk)
        return bool(self._flying)

    def _submit(self, chunk: list[Task]) -> None:
        future = self._client.submit(_Chunk(self._order, chunk).work, pure=False)
        self._flying[future] = chunk
        self._arrivals.add(future)

    def _collect(self) -> list[Task]:
        """Report the next chunk that ends, or return its tasks if its worker died."""
        future = next(self._arrivals)
        chunk = self._flying.pop(future)
        try:
            outcomes, seconds, error = future.result()
        except self._distributed.KilledWorker:
            return chunk
        except CancelledError as cancelled:
            raise ConnectionError(f"the cluster gave up the work: {cancelled}") from cancelled
        for outcome in outcomes:
            self._progress.finish(outcome)
        if error:
            raise error
        fitting = int(_CHUNK_SECONDS * len(chunk) / max(seconds, 1e-6))
        self._size = max(1, min(2 * self._size, fitting, _LARGEST_CHUNK))
        return []


class _Chunk(Progress):
    """Some tasks on their way to a worker."""

    def __init__(self, order: Order, tasks: list[Task]) -> None:
        self._order = order
        self._tasks = tasks
        self._outcomes: list[Outcome] = []

    def finish(self, outcome: Outcome) -> None:
        self._outcomes.append(outcome)

    def work(self) -> tuple[list[Outcome], float, Exception | None]:
        """The outcomes, the time that they took, and the error that has to stop the run, if there is one."""
        started = time.perf_counter()
        job, recipe, device, threads = self._order
        self._outcomes = []
        try:
            if recipe_of(job.settings()) != recipe:
                raise ValueError("a worker has another version of gpuseg; install the same one everywhere")
            backend = _backend(device, threads)
            Stream(job.start(backend), backend, recipe, self).run(self._tasks)
        except (OSError, ValueError) as error:
            return self._outcomes, 0.0, error
        return self._outcomes, time.perf_counter() - started, None


def _backend(device: str, threads: int | None) -> Backend:
    """A worker's backend. Dask counts one core for each task, but a GPU needs many for its files."""
    backend = resolve(device, threads)
    return resolve("cpu", 1) if threads is None and backend.kind == "cpu" else backend


def _describe(device: str, threads: int | None) -> str:
    return _backend(device, threads).describe()


def _leave_interrupts_to_parent() -> None:
    """A terminal sends Ctrl-C to the workers too, but it is the run that has to stop them."""
    signal.signal(signal.SIGINT, signal.SIG_IGN)
