"""A GPU as a backend. The driver is an argument, so the tests can run the launch code without one."""

from collections.abc import Callable, Sequence
from contextlib import AbstractContextManager
from typing import Any, Protocol

import numpy as np

from gpuseg.backends.base import Array, Backend, on_gpu
from gpuseg.backends.cuda.loader import signatures
from gpuseg.backends.grain import GPU_GRAIN

Extent = int | tuple[int, ...]
BLOCK = 256
_MOST_STREAMS = 4
_STREAM_BYTES = 1 << 29  # With less for each, one large batch is better than several small ones.
_CAST_ON_HOST = 1 << 14  # Up to this many values, casting takes less time than launching a kernel for it.


def ceil_div(length: int, step: int) -> int:
    return -(-length // step)


class Driver(Protocol):
    """One GPU: its arrays, and a way to run a kernel on the current stream."""

    xp: Any
    ordinal: int
    model: str
    multiprocessors: int
    max_shared_bytes: int

    def run(
        self, stem: str, name: str, grid: tuple[int, ...], block: tuple[int, ...], args: Sequence, shared: int
    ) -> None: ...
    def upload(self, array: np.ndarray) -> Array: ...
    def download(self, array: Array) -> np.ndarray: ...
    def download_into(self, arrays: Sequence[Array], outs: Sequence[np.ndarray]) -> None: ...
    def pinned(self, shape: tuple[int, ...], dtype: np.dtype) -> np.ndarray: ...
    def record(self, launches: Callable[[], None]) -> Callable[[], None]: ...
    def new_stream(self) -> AbstractContextManager[Any]: ...
    def hand_over(self, array: Array) -> Array: ...
    def csr_matrix(self, data: Array, indices: Array, indptr: Array, shape: tuple[int, int]) -> Any: ...
    def free_bytes(self) -> int: ...
    def active(self) -> AbstractContextManager[Any]: ...


class CudaBackend(Backend):
    kind = "cuda"
    grain = GPU_GRAIN

    def __init__(self, driver: Driver, threads: int) -> None:
        self.driver = driver
        self.xp = driver.xp
        self.name = f"cuda:{driver.ordinal}"
        self.threads = threads

    def describe(self) -> str:
        return f"{self.name} ({self.driver.model})"

    def to_device(self, array: Array, dtype: Any = None) -> Array:
        if not on_gpu(array):
            early = dtype if np.size(array) <= _CAST_ON_HOST else None
            array = self.driver.upload(np.asarray(array, early, order="C"))
        return self.xp.asarray(array, dtype, order="C")

    def to_host(self, array: Array) -> np.ndarray:
        return self.driver.download(array)

    def download_all(self, *arrays: Array) -> list[np.ndarray]:
        copies = [self.driver.pinned(array.shape, array.dtype) for array in arrays]
        self.driver.download_into(arrays, copies)
        return copies

    def stack(self, arrays: Sequence[Array]) -> Array:
        if len(arrays) == 1 or on_gpu(arrays[0]):
            return super().stack(arrays)
        staged = self.driver.pinned((len(arrays), *arrays[0].shape), arrays[0].dtype)
        return self.driver.upload(np.stack(arrays, out=staged))

    def deliver(self, array: Array) -> Array:
        return self.driver.hand_over(array) if self.results_on_gpu else self.to_host(array)

    def count_streams(self) -> int:
        return max(min(self.threads, _MOST_STREAMS, self.free_bytes() // _STREAM_BYTES), 1)

    def new_stream(self) -> AbstractContextManager[Any]:
        return self.driver.new_stream()

    def _device_bytes(self) -> int:
        return self.driver.free_bytes()

    def active(self) -> AbstractContextManager[Any]:
        return self.driver.active()

    def launch(self, kernel: str, grid: Extent, block: Extent, *args: Any, shared: int = 0) -> None:
        """Run ``"<stem>.<entry point>"``. Arrays are checked and scalars cast by its C signature.

        ``None`` is a null pointer, ``shared`` is the dynamic shared memory in bytes, and an empty grid does
        nothing.
        """
        stem, name = kernel.split(".")
        grid = grid if isinstance(grid, tuple) else (grid,)
        block = block if isinstance(block, tuple) else (block,)
        typed = []
        for (label, dtype, is_array), value in zip(signatures(stem)[name], args, strict=True):
            if not is_array:
                assert dtype is not None
                value = dtype.type(int(value) if dtype.kind in "iu" else value)  # Raises on overflow.
            elif value is None:
                value = np.uint64(0)
            elif not isinstance(value, self.xp.ndarray) or not value.flags.c_contiguous:
                raise TypeError(f"{kernel}: {label} must be a C-contiguous device array")
            elif dtype is not None and value.dtype != dtype:
                raise TypeError(f"{kernel}: {label} must be {dtype}, not {value.dtype}")
            typed.append(value)
        if all(grid):
            self.driver.run(stem, name, tuple(map(int, grid)), block, typed, shared)

    def launch_over(self, kernel: str, n_threads: int, *args: Any) -> None:
        """Run a kernel with at least ``n_threads`` threads, in blocks of 256 along x."""
        self.launch(kernel, ceil_div(n_threads, BLOCK), BLOCK, *args)
