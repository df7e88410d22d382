"""What every algorithm may assume of the device it runs on."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable
from contextlib import AbstractContextManager, nullcontext
from typing import Any, Literal, TypeAlias, TypeVar

import numpy as np

from gpuseg.backends.threads import thread_map

Array: TypeAlias = Any
"""A NumPy array on the CPU backend, a CuPy array on the CUDA backend."""

T = TypeVar("T")
R = TypeVar("R")


def on_gpu(array: object) -> bool:
    """Whether ``array`` is a CuPy array or another library's CUDA tensor."""
    locate = getattr(array, "__dlpack_device__", None)
    return locate is not None and locate()[0] in (2, 13)  # DLPack's kDLCUDA and kDLCUDAManaged


class Backend(ABC):
    """An array module, a way in and out of its memory, and a budget of host threads."""

    kind: Literal["cpu", "cuda"]
    name: str
    """The ``device=`` string that selects it: ``"cpu"`` or ``"cuda:0"``."""
    xp: Any
    threads: int

    @abstractmethod
    def describe(self) -> str:
        """The device in words, for people."""

    @abstractmethod
    def to_device(self, array: Array, dtype: Any = None) -> Array:
        """``array`` as a C-contiguous array of this backend. It may be the caller's own: do not modify it."""

    @abstractmethod
    def to_host(self, array: Array) -> np.ndarray:
        """An array of this backend in host memory. On a GPU this waits for the stream."""

    @abstractmethod
    def free_bytes(self) -> int:
        """The memory that a batch or a tile may be sized against."""

    def active(self) -> AbstractContextManager[Any]:
        """A context in which this device is the calling thread's current one."""
        return nullcontext()

    def deliver(self, array: Array, to_gpu: bool) -> Array:
        """A result where the caller's input was: a CuPy array if ``to_gpu``, else a NumPy array."""
        if not to_gpu:
            return self.to_host(array)
        if self.kind == "cuda":
            return array
        import cupy

        return cupy.asarray(array)

    def map(self, function: Callable[[T], R], items: Iterable[T]) -> list[R]:
        """``function`` of each item, in order, on up to ``threads`` host threads."""
        return thread_map(function, list(items), self.threads)

    def spans(self, length: int, grain: int = 1) -> list[tuple[int, int]]:
        """``range(length)`` as at most ``threads`` (start, stop) pieces of at least ``grain`` items each."""
        n_pieces = max(1, min(self.threads, length // max(grain, 1)))
        return [(length * i // n_pieces, length * (i + 1) // n_pieces) for i in range(n_pieces)]
