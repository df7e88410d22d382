"""What every algorithm may assume of the device it runs on."""

import copy
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable, Sequence
from contextlib import AbstractContextManager, nullcontext
from itertools import pairwise
from typing import Any, Literal, Self, TypeAlias, TypeVar

import numpy as np

from gpuseg.backends.cuda.interop import from_host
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

    def lane(self) -> AbstractContextManager[Any]:
        """As :meth:`active`, with a stream of its own, so that its work overlaps that of other threads."""
        return nullcontext()

    def stack(self, arrays: Sequence[Array]) -> Array:
        """Arrays of one shape and type as one array of this backend, which may be a view of a single one."""
        if len(arrays) == 1:
            return self.to_device(arrays[0])[None]
        return self.xp.stack([self.to_device(array) for array in arrays])

    def borrow(self, array: Array) -> np.ndarray:
        """As :meth:`to_host` but quicker, in scarce page-locked memory: copy out what is to be kept."""
        return self.borrow_all(array)[0]

    def borrow_all(self, *arrays: Array) -> list[np.ndarray]:
        """:meth:`borrow` for each array, with one wait for them all."""
        return list(map(self.to_host, arrays))

    def deliver_each(self, array: Array, to_gpu: bool, bounds: np.ndarray | None = None) -> list[Array]:
        """:meth:`deliver` for each item, or each span between ``bounds``; none keeps the others alive."""
        keys = range(len(array)) if bounds is None else [slice(*span) for span in pairwise(bounds.tolist())]
        if len(keys) == 1:
            return [self.deliver(array[keys[0]], to_gpu)]
        whole = self.deliver(array, to_gpu) if to_gpu else self.borrow(array)
        return [whole[key].copy() for key in keys]

    def deliver(self, array: Array, to_gpu: bool) -> Array:
        """A result where the caller's input was: a CuPy array if ``to_gpu``, else a NumPy array."""
        if not to_gpu:
            return self.to_host(array)
        return array if self.kind == "cuda" else from_host(array)

    def map(self, function: Callable[[T], R], items: Iterable[T]) -> list[R]:
        """``function`` of each item, in order, on up to ``threads`` host threads."""
        return thread_map(function, list(items), self.threads)

    def share(self, function: Callable[[Self, T], R], items: Iterable[T]) -> list[R]:
        """As :meth:`map` for work on this device: ``function`` also gets the backend to do it with.

        A CPU divides its threads among the items. A GPU takes them in turn, since other threads lack the
        caller's stream.
        """
        items = list(items)
        n_workers = max(min(self.threads, len(items)), 1) if self.kind == "cpu" else 1
        worker = self.with_threads(self.threads // n_workers)
        return thread_map(lambda item: function(worker, item), items, n_workers)

    def with_threads(self, threads: int) -> Self:
        """The same device, with another budget of host threads."""
        other = copy.copy(self)
        other.threads = threads
        return other

    def spans(self, length: int, grain: int = 1) -> list[tuple[int, int]]:
        """``range(length)`` as at most ``threads`` (start, stop) pieces of at least ``grain`` items each."""
        n_pieces = max(1, min(self.threads, length // max(grain, 1)))
        return [(length * i // n_pieces, length * (i + 1) // n_pieces) for i in range(n_pieces)]
