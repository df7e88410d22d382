"""Where a run's work is done: in this process, on local workers, or on a cluster."""

from collections.abc import Iterator
from contextlib import ExitStack
from itertools import chain

from gpuseg.backends import gpu_count, resolve
from gpuseg.backends.threads import available_threads
from gpuseg.core.arguments import whole_number
from gpuseg.runs.cluster import WorkerSettings, describe_workers, local_client, remote_client, require
from gpuseg.runs.dispatch import Dispatcher
from gpuseg.runs.jobs import Job
from gpuseg.runs.record import Progress, Summary
from gpuseg.runs.resume import Task
from gpuseg.runs.stream import Stream

_MOST_WORKERS = 1024


class Workers:
    """Checks the choice of device and workers, and starts the job once so that a wrong one fails at once."""

    def __init__(
        self,
        job: Job,
        device: str,
        threads: int | None,
        count: int | None,
        scheduler: str | None,
        resources: ExitStack,
    ) -> None:
        every_gpu = device == "cuda:all"
        device = "cuda" if every_gpu else device
        self._client = None
        self._count = None if count is None else whole_number(count, "workers", 1, _MOST_WORKERS)
        self._one_per_gpu = every_gpu and scheduler is None and gpu_count() > 1
        if scheduler is not None:
            if count is not None:
                raise ValueError("workers starts a cluster and scheduler joins one; pass only one of them")
            self.engine = job.start(resolve("cpu", threads))
            self._client = resources.enter_context(remote_client(scheduler))
            self._settings = WorkerSettings(device, threads)
            self.description = describe_workers(self._client, self._settings)
            return
        if self._one_per_gpu:
            self._count = whole_number(count or gpu_count(), "workers, one for each GPU,", 1, gpu_count())
        if self._count:
            require("dask_cuda" if self._one_per_gpu else "distributed")
            threads = max(1, available_threads() // self._count) if threads is None else threads
        backend = resolve(device, threads)
        self.engine = job.start(backend)
        shares_memory = self._count and backend.grain.has_own_memory and not self._one_per_gpu
        memory = backend.free_bytes() // (self._count or 1) if shares_memory else None
        # Workers are told the device by name, so none of them can fall back to another.
        self._settings = WorkerSettings(backend.name, backend.threads, memory)
        self.description = backend.describe()
        if self._one_per_gpu:
            self.description = f"{self._count} GPUs like {self.description}"
        elif self._count:
            self.description = f"{self._count} x {self.description}"

    @property
    def are_other_processes(self) -> bool:
        return self._client is not None or self._count is not None

    def run(self, tasks: Iterator[Task], progress: Progress, summary: Summary) -> None:
        if not self.are_other_processes:
            Stream(self.engine, progress).run(tasks)
            return
        first = next(tasks, None)
        if first is None:  # A run with nothing left to do starts no workers.
            return
        with self._client or local_client(self._count or 1, self._one_per_gpu) as client:
            dispatcher = Dispatcher(client, self.engine, self._settings, progress, lambda: summary.n_left)
            dispatcher.run(chain([first], tasks))
