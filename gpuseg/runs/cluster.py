"""Starting or joining a Dask cluster."""

import logging
import os
import signal
import threading
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from importlib import import_module
from typing import Any, NamedTuple

from gpuseg.backends import Backend, resolve
from gpuseg.core.allocator import keep_freed_memory

_LOOPBACK = "127.0.0.1"
# Dask and dask-cuda pass these to their workers by putting them into this process's environment.
_VARIABLES = ("PYTHONHASHSEED", "__DASK_PARENT_PID", "RAPIDS_NO_INITIALIZE")
_environment_lock = threading.Lock()
_environments: list[dict[str, str]] = []


class WorkerSettings(NamedTuple):
    device: str
    threads: int | None
    memory: int | None = None
    """Its share of a GPU that other workers use too."""

    def backend(self) -> Backend:
        """Dask counts one core for each task, but a GPU needs many for its files."""
        backend = resolve(self.device, self.threads)
        if self.threads is None and not backend.grain.has_own_memory:
            return backend.with_threads(1)
        return backend if self.memory is None else backend.with_memory(self.memory)

    def describe(self) -> str:
        return self.backend().describe()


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
        "distributed.nanny.pre-spawn-environ": {},  # These would be set in this process.
        "distributed.scheduler.http.routes": [],
        "distributed.worker.http.routes": [],
        "distributed.worker.profile.enabled": False,
    }
    with ExitStack() as stack:
        stack.enter_context(_environment_kept())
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
        client.run(_prepare_own_worker, on_error="ignore")
        yield client


def remote_client(address: str) -> Any:
    """A client of the scheduler at ``address``, to be used as a context manager."""
    try:
        return require("distributed").Client(address, set_as_default=False)
    except OSError as error:
        raise ValueError(f"scheduler {address!r} does not answer ({error}); check its address") from error


def describe_workers(client: Any, settings: WorkerSettings) -> str:
    """The devices of a cluster in words. Raises if a worker cannot use its device."""
    try:
        devices = list(client.run(settings.describe).values())
    except ImportError as error:
        raise ValueError(f"a worker cannot import gpuseg ({error}); install it on every machine") from error
    listed = [f"{devices.count(name)} x {name}" for name in sorted(set(devices))]
    return ", ".join(listed) or "a cluster that has no workers yet"


def _prepare_own_worker() -> None:
    """A terminal sends Ctrl-C to the workers too, but it is the run that has to stop them."""
    signal.signal(signal.SIGINT, signal.SIG_IGN)
    keep_freed_memory()


@contextmanager
def _environment_kept() -> Iterator[None]:
    """When the last of several overlapping blocks ends, the variables are as they were before the first."""
    with _environment_lock:
        present = {name: os.environ[name] for name in _VARIABLES if name in os.environ}
        _environments.append(_environments[0] if _environments else present)
    try:
        yield
    finally:
        with _environment_lock:
            before = _environments.pop()
            if not _environments:
                for name in set(_VARIABLES) - before.keys():
                    os.environ.pop(name, None)
                os.environ.update(before)
