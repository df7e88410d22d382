"""Spreading a run over Dask workers, and finding out which input it is that kills them."""

import time
from collections import deque
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import CancelledError
from itertools import islice
from typing import Any

from gpuseg.backends import Backend
from gpuseg.runs.cluster import WorkerSettings, require
from gpuseg.runs.identity import recipe_of
from gpuseg.runs.jobs import Engine, Job
from gpuseg.runs.record import Outcome, Progress, failure
from gpuseg.runs.resume import Task
from gpuseg.runs.stream import Stream

_CHUNK_SECONDS = 3.0  # Long enough to fill a GPU's batches, short enough to lose little with a worker.
_LARGEST_CHUNK = 2048
_LETHAL = "it kills its worker, or takes all of its memory"
_TRIES = 3


class Dispatcher:
    """Hands chunks of tasks to workers.

    Dask blames every chunk that a dead worker held. Their tasks are therefore tried again singly, and a task
    that is caught up in a second death is tried with nothing else on the cluster. Only a third makes it fail.

    Once too few inputs are left to keep every worker busy, huge ones come back. Their boxes are then shared among
    all the workers, and written here.
    """

    def __init__(
        self,
        client: Any,
        engine: Engine,
        settings: WorkerSettings,
        progress: Progress,
        n_left: Callable[[], int],
    ) -> None:
        self._client = client
        self._engine = engine
        self._recipe = recipe_of(engine.job.settings())
        self._settings = settings
        self._progress = progress
        self._n_left = n_left
        self._distributed = require("distributed")
        self._arrivals = self._distributed.as_completed(loop=client.loop)
        self._flying: dict[Any, list[Task]] = {}
        self._singles: deque[Task] = deque()
        self._suspects: deque[Task] = deque()
        self._huge: list[Task] = []
        self._size = 1

    def run(self, tasks: Iterator[Task]) -> None:
        while self._fill(tasks):
            if lost := self._collect():
                (self._singles if len(lost) > 1 else self._suspects).extend(lost)
        for task in self._suspects:
            self._submit([task])
            if self._collect():
                self._progress.finish(failure(task.source, _LETHAL))
        Stream(self._engine, self._progress, share=self._share).run(self._huge)

    def _count_threads(self) -> int:
        return max(1, sum(self._client.nthreads().values()))

    def _fill(self, tasks: Iterator[Task]) -> bool:
        """Give every worker thread a chunk to work on and one to follow; whether any is now under way."""
        n_threads = self._count_threads()
        n_places = 2 * n_threads
        while len(self._flying) < n_places:
            # Chunks shrink towards the end, so that the workers finish together.
            n_waiting = self._n_left() - len(self._huge) - sum(map(len, self._flying.values()))
            size = max(1, min(self._size, n_waiting // n_places))
            chunk = [self._singles.popleft()] if self._singles else list(islice(tasks, size))
            if not chunk:
                break
            self._submit(chunk, shares_huge=n_waiting < n_threads)
        return bool(self._flying)

    def _submit(self, tasks: list[Task], shares_huge: bool = False) -> None:
        chunk = _Chunk(self._engine.job, self._recipe, self._settings, tasks, shares_huge)
        future = self._client.submit(chunk.work, pure=False)
        self._flying[future] = tasks
        self._arrivals.add(future)

    def _collect(self) -> list[Task]:
        """Report the next chunk that ends, or return its tasks if its worker died."""
        future = next(self._arrivals)
        tasks = self._flying.pop(future)
        try:
            chunk = _result_of(future)
        except self._distributed.KilledWorker:
            return tasks
        for outcome in chunk.outcomes:
            self._progress.finish(outcome)
        if chunk.error:
            raise chunk.error
        self._huge += chunk.huge
        fitting = int(_CHUNK_SECONDS * len(tasks) / max(chunk.seconds, 1e-6))
        self._size = max(1, min(2 * self._size, fitting, _LARGEST_CHUNK))
        return []

    def _share(self, work: Callable[[Backend, Any], Any], items: Iterable[Any]) -> Iterator[Any]:
        """``work`` on each item, on the workers and in order."""

        def submit(item: Any) -> tuple[Any, Any]:
            return item, self._client.submit(_Call(self._settings, work, item).work, pure=False)

        submitted = map(submit, items)
        window = deque(islice(submitted, 2 * self._count_threads()))
        while window:
            item, future = window.popleft()
            for _ in range(_TRIES):
                try:
                    result = _result_of(future)
                    break
                except self._distributed.KilledWorker:
                    _, future = submit(item)
            else:
                raise ValueError(_LETHAL)
            window.extend(islice(submitted, 1))
            yield result


def _result_of(future: Any) -> Any:
    try:
        return future.result()
    except CancelledError as cancelled:
        raise ConnectionError(f"the cluster gave up the work: {cancelled}") from cancelled


class _Call:
    """One box on its way to a worker. Dask would look into plain arguments, and rebuild their tuples."""

    def __init__(self, settings: WorkerSettings, function: Callable[[Backend, Any], Any], item: Any) -> None:
        self._settings = settings
        self._function = function
        self._item = item

    def work(self) -> Any:
        backend = self._settings.backend()
        with backend.active():
            return self._function(backend, self._item)


class _Chunk(Progress):
    """Some tasks on their way to a worker, and what became of them on their way back."""

    def __init__(
        self, job: Job, recipe: str, settings: WorkerSettings, tasks: list[Task], shares_huge: bool
    ) -> None:
        self._job = job
        self._recipe = recipe
        self._settings = settings
        self._tasks = tasks
        self._shares_huge = shares_huge
        self.outcomes: list[Outcome] = []
        self.huge: list[Task] = []
        self.seconds = 0.0
        self.error: Exception | None = None
        """What has to stop the run."""

    def finish(self, outcome: Outcome) -> None:
        self.outcomes.append(outcome)

    def work(self) -> "_Chunk":
        started = time.perf_counter()
        try:
            if recipe_of(self._job.settings()) != self._recipe:
                raise ValueError("a worker has another version of gpuseg; install the same one everywhere")
            engine = self._job.start(self._settings.backend())
            Stream(engine, self, hand_back=self.huge.append if self._shares_huge else None).run(self._tasks)
        except (OSError, ValueError) as error:
            self.error = error
        self.seconds = time.perf_counter() - started
        return self
