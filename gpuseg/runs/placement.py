"""Where a run's work is done: in this process, on local workers, or on a cluster."""

from collections.abc import Iterator
from contextlib import ExitStack
from itertools import chain

from gpuseg.backends import resolve
from gpuseg.backends.cuda.driver import gpu_count
from gpuseg.backends.threads import available_threads
from gpuseg.core.arguments import whole_number
from gpuseg.runs.cluster import Dispatcher, Order, describe_workers, local_client, remote_client, require
from gpuseg.runs.record import Progress, Summary
from gpuseg.runs.resume import Task
from gpuseg.runs.stream import Stream

_MOST_WORKERS = 1024


class Placement:
    """Checks the choice of device and workers, and starts the job once so that a wrong one fails at once."""

    def __init__(
        self, order: Order, workers: int | None, scheduler: str | None, resources: ExitStack
    ) -> None:
        every_gpu = order.device == "cuda:all"
        order = order._replace(device="cuda") if every_gpu else order
        self._client = None
        self._workers = None if workers is None else whole_number(workers, "workers", 1, _MOST_WORKERS)
        if scheduler is not None:
            if workers is not None:
                raise ValueError("workers starts a cluster and scheduler joins one; pass only one of them")
            order.job.start(resolve("cpu", order.threads))
            self._client = resources.enter_context(remote_client(scheduler))
            self._order = order
            self.description = describe_workers(self._client, order.device, order.threads)
            return
        self._one_per_gpu = every_gpu and gpu_count() > 1
        if self._one_per_gpu:
            self._workers = whole_number(workers or gpu_count(), "workers, one for each GPU,", 1, gpu_count())
        threads = order.threads
        if self._workers:
            require("dask_cuda" if self._one_per_gpu else "distributed")
            threads = max(1, available_threads() // self._workers) if threads is None else threads
        self._backend = resolve(order.device, threads)
        self._engine = order.job.start(self._backend)
        # Workers are told the device by name, so none of them can fall back to another.
        self._order = order._replace(device=self._backend.name, threads=self._backend.threads)
        self.description = self._backend.describe()
        if self._one_per_gpu:
            self.description = f"{self._workers} GPUs like {self.description}"
        elif self._workers:
            self.description = f"{self._workers} x {self.description}"

    @property
    def has_workers(self) -> bool:
        return self._client is not None or self._workers is not None

    def run(self, tasks: Iterator[Task], progress: Progress, summary: Summary) -> None:
        if not self.has_workers:
            Stream(self._engine, self._backend, self._order.recipe, progress).run(tasks)
            return
        first = next(tasks, None)
        if first is None:  # A run with nothing left to do starts no workers.
            return
        with self._client or local_client(self._workers or 1, self._one_per_gpu) as client:
            Dispatcher(client, self._order, progress, lambda: summary.n_left).run(chain([first], tasks))
