"""Finding a GPU that works, and driving it through CuPy."""

import functools
import os
import threading
from collections.abc import Callable, Iterator, Sequence
from contextlib import AbstractContextManager, contextmanager, suppress
from typing import Any

import numpy as np

from gpuseg.backends.base import Array
from gpuseg.backends.cuda import loader
from gpuseg.backends.cuda.backend import CudaBackend
from gpuseg.backends.cuda.kernel_cache import writable_kernel_cache


class DeviceError(ValueError, RuntimeError):
    """A GPU was asked for and cannot be used; the message says why."""


class CupyDriver:
    """One GPU."""

    def __init__(self, ordinal: int) -> None:
        import cupy

        properties = cupy.cuda.runtime.getDeviceProperties(ordinal)
        self.xp = cupy
        self.ordinal = ordinal
        self.model = properties["name"].decode()
        self.multiprocessors = properties["multiProcessorCount"]
        self.max_shared_bytes = properties["sharedMemPerBlockOptin"]
        self._idle_streams: list[Any] = []
        self._job = threading.local()
        self._modules: dict[str, Any] = {}
        self._kernels: dict[tuple[str, str], Any] = {}

    def _kernel(self, stem: str, name: str) -> Any:
        if (stem, name) not in self._kernels:
            if stem not in self._modules:
                self._modules[stem] = self.xp.RawModule(code=loader.source(stem), options=loader.OPTIONS)
            kernel = self._modules[stem].get_function(name)
            kernel.max_dynamic_shared_size_bytes = self.max_shared_bytes - kernel.shared_size_bytes
            self._kernels[stem, name] = kernel
        return self._kernels[stem, name]

    def run(
        self, stem: str, name: str, grid: tuple[int, ...], block: tuple[int, ...], args: Sequence, shared: int
    ) -> None:
        self._kernel(stem, name)(grid, block, tuple(args), shared_mem=shared)

    def upload(self, array: np.ndarray) -> Array:
        return self.xp.asarray(array)

    def download(self, array: Array) -> np.ndarray:
        return array.get()

    def download_into(self, arrays: Sequence[Array], outs: Sequence[np.ndarray]) -> None:
        try:
            for array, out in zip(arrays, outs, strict=True):
                if array.size:
                    array.get(out=out, blocking=False)
        finally:  # No copy may be under way when its target is freed.
            self.xp.cuda.get_current_stream().synchronize()

    def pinned(self, shape: tuple[int, ...], dtype: np.dtype) -> np.ndarray:
        from cupyx import empty_pinned

        if all(shape):
            with suppress(MemoryError, self.xp.cuda.runtime.CUDARuntimeError):
                return empty_pinned(shape, dtype)
        return np.empty(shape, dtype)  # Page-locked memory is scarce, and copies work without it.

    def record(self, launches: Callable[[], None]) -> Callable[[], None]:
        """A call that repeats ``launches``, which may not allocate or download, on the current stream."""
        with self.xp.cuda.Stream(non_blocking=True) as stream:
            stream.begin_capture()
            try:
                launches()
            finally:
                graph = stream.end_capture()
        return graph.launch

    def new_stream(self) -> AbstractContextManager[Any]:
        with self.active():
            caller = self.xp.cuda.get_current_stream()
            return self._on_own_stream(caller, caller.record())

    @contextmanager
    def _on_own_stream(self, caller: Any, queued: Any) -> Iterator[None]:
        # CuPy's memory pool keeps freed blocks by stream, so streams are used again and never dropped.
        with self.active():
            try:
                stream = self._idle_streams.pop()
            except IndexError:
                stream = self.xp.cuda.Stream(non_blocking=True)
            self._job.caller = caller
            self._job.results = []
            try:
                with stream:
                    stream.wait_event(queued)
                    yield
            finally:
                self._job.caller = None
                stream.synchronize()
                self._job.results.clear()
                self._idle_streams.append(stream)

    def hand_over(self, array: Array) -> Array:
        """``array`` in memory of the caller's stream.

        The pool gives a freed block back to the stream that allocated it, at once. The next job on that stream
        could then write to a result that the caller's kernels are still reading. For the same reason the
        copy is kept until this job is done, since the job may go on to use it and drop it.
        """
        caller = getattr(self._job, "caller", None)
        if caller is None:
            return array
        with caller:
            result = self.xp.empty(array.shape, array.dtype)
        self._job.results.append(result)
        block_is_free = caller.record()  # Its last user may not be done.
        self.xp.cuda.get_current_stream().wait_event(block_is_free)
        result[...] = array
        return result

    def csr_matrix(self, data: Array, indices: Array, indptr: Array, shape: tuple[int, int]) -> Any:
        from cupyx.scipy.sparse import csr_matrix

        return csr_matrix((data, indices, indptr), shape=shape)

    def free_bytes(self) -> int:
        pool = self.xp.get_default_memory_pool()
        with self.active():
            free = self.xp.cuda.runtime.memGetInfo()[0] + pool.free_bytes()
            return min(free, pool.get_limit() - pool.used_bytes()) if pool.get_limit() else free

    def active(self) -> AbstractContextManager[Any]:
        return self.xp.cuda.Device(self.ordinal)


@functools.cache
def _driver(ordinal: int) -> CupyDriver:
    driver = CupyDriver(ordinal)
    with driver.active():
        driver.xp.arange(2).get()  # A device can be listed and still fail to compile or run a kernel.
    return driver


_FORKED = "start processes with multiprocessing's method 'spawn'"
_was_forked_after_start = False


@functools.cache
def _survey() -> tuple[int, str]:
    """The number of GPUs, and the reason if there is none."""
    if _was_forked_after_start:
        return 0, f"this process was forked after CUDA had started, which CUDA does not allow; {_FORKED}"
    try:
        with writable_kernel_cache():
            import cupy
    except (ImportError, OSError) as error:
        return 0, f"CuPy cannot be imported ({_first_line(error)}); install the extra cuda12 or cuda13"
    try:
        return cupy.cuda.runtime.getDeviceCount(), "CUDA lists no device"
    except RuntimeError as error:
        return 0, f"CUDA does not start ({_first_line(error)}); {_remedy(error)}"


def _remedy(error: Exception) -> str:
    """Another library may have started CUDA before a fork. The child then gets an error of initialisation."""
    if "cudaErrorInitializationError" in str(error):
        return f"if this process was forked, {_FORKED}"
    return "check the NVIDIA driver with nvidia-smi"


def _after_fork() -> None:
    """The parent's drivers stay in their cache, unused: freeing them would call CUDA."""
    global _was_forked_after_start
    if _survey.cache_info().currsize and gpu_count():
        _was_forked_after_start = True
        _survey.cache_clear()


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_after_fork)


def _first_line(error: Exception) -> str:
    return str(error).strip("=\n ").partition("\n")[0]


def gpu_count() -> int:
    return _survey()[0]


def open_device(ordinal: int | None, threads: int) -> CudaBackend:
    """The backend of one GPU; ``None`` is CuPy's current device."""
    count, reason = _survey()
    if count == 0:
        raise DeviceError(f"device 'cuda' is not available: {reason}, or pass device 'cpu'")
    import cupy

    if ordinal is not None and ordinal >= count:
        raise DeviceError(f"device is 'cuda:{ordinal}', but the GPUs here are numbered 0 to {count - 1}")
    name = "cuda" if ordinal is None else f"cuda:{ordinal}"
    try:
        return CudaBackend(_driver(cupy.cuda.runtime.getDevice() if ordinal is None else ordinal), threads)
    except (RuntimeError, OSError, ImportError, cupy.cuda.compiler.CompileException) as error:
        cause = f"{_first_line(error)}; {_remedy(error)}"
        raise DeviceError(f"device {name!r} cannot run kernels: {cause}") from error
