"""Starting or joining a Dask cluster."""

import logging
import os
import signal
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from importlib import import_module
from typing import Any, NamedTuple

from gpuseg.backends import Backend, resolve
from gpuseg.core.allocator import keep_freed_memory

_LOOPBACK = "127.0.0.1"
# Dask passes a hash seed to its workers by putting it into this process's environment.
_SEED_VARIABLE = "PYTHONHASHSEED"
_DASKS_SEED = "6640"
_OWN_SEED = os.environ.get(_SEED_VARIABLE)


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
        stack.callback(_restore_seed)  # A worker that is started again sets it again.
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
        _restore_seed()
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


def _restore_seed() -> None:
    if os.environ.get(_SEED_VARIABLE) == _DASKS_SEED:
        del os.environ[_SEED_VARIABLE]
        os.environ.update({} if _OWN_SEED is None else {_SEED_VARIABLE: _OWN_SEED})
