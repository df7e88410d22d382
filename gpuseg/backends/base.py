"""What every algorithm may assume of the device it runs on."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable, Sequence
from contextlib import AbstractContextManager, nullcontext
from itertools import pairwise
from typing import Any, Literal, Self, TypeAlias, TypeVar

import numpy as np

from gpuseg.backends.cuda.interop import from_host
from gpuseg.backends.grain import Grain
from gpuseg.backends.threads import thread_map

Array: TypeAlias = Any
"""A NumPy array on the CPU backend, a CuPy array on the CUDA backend."""

T = TypeVar("T")
R = TypeVar("R")


def on_gpu(array: object) -> bool:
    """Whether ``array`` is a CuPy array, another library's CUDA tensor, or a source that reads from one."""
    locate = getattr(array, "__dlpack_device__", None)
    return locate is not None and locate()[0] in (2, 13)  # DLPack's kDLCUDA and kDLCUDAManaged


class Backend(ABC):
    """An array module, a way in and out of its memory, and a budget of host threads."""

    kind: Literal["cpu", "cuda"]
    """Where its primitives are found. Algorithms ask ``grain`` instead."""
    name: str
    """The ``device=`` string that selects it: ``"cpu"`` or ``"cuda:0"``."""
    xp: Any
    grain: Grain
    threads: int
    memory: int | None = None
    """The bytes that it was allotted, where other work shares the device."""
    results_on_gpu: bool = False
    """Where :meth:`deliver` puts results."""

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
    def _device_bytes(self) -> int:
        """The memory that the device has free for work."""

    def free_bytes(self) -> int:
        """The memory that a batch or a tile may be sized against."""
        return self._device_bytes() if self.memory is None else self.memory

    def active(self) -> AbstractContextManager[Any]:
        """A context in which this device is the calling thread's current one."""
        return nullcontext()

    def count_streams(self) -> int:
        """The jobs that are worth having under way at once."""
        return self.threads

    def new_stream(self) -> AbstractContextManager[Any]:
        """A context for another thread, in which this device is current, on a stream of its own.

        Its work comes after all that the calling thread has queued so far, and is done when the context ends.
        """
        return nullcontext()

    def stack(self, arrays: Sequence[Array]) -> Array:
        """Arrays of one shape and type as one array of this backend, which may be a view of a single one."""
        if len(arrays) == 1:
            return self.to_device(arrays[0])[None]
        return self.xp.stack([self.to_device(array) for array in arrays])

    def download(self, array: Array) -> np.ndarray:
        """As :meth:`to_host` but quicker, in scarce page-locked memory: copy out what is to be kept."""
        return self.download_all(array)[0]

    def download_all(self, *arrays: Array) -> list[np.ndarray]:
        """:meth:`download` for each array, with one wait for them all."""
        return list(map(self.to_host, arrays))

    def for_inputs(self, *inputs: object) -> Self:
        """The same device, delivering CuPy arrays if any of ``inputs`` is on a GPU, and else NumPy arrays."""
        other = self._copy()
        other.results_on_gpu = any(map(on_gpu, inputs))
        return other

    def deliver(self, array: Array) -> Array:
        """A result where the caller's input was, ready for the caller's stream."""
        return from_host(array) if self.results_on_gpu else array

    def deliver_each(self, array: Array, bounds: np.ndarray | None = None) -> list[Array]:
        """:meth:`deliver` for each item, or each span between ``bounds``; none keeps the others alive."""
        keys = range(len(array)) if bounds is None else [slice(*span) for span in pairwise(bounds.tolist())]
        if len(keys) == 1:
            return [self.deliver(array[keys[0]])]
        if self.results_on_gpu:
            return [self.deliver(array[key].copy()) for key in keys]
        whole = self.download(array)
        return [whole[key].copy() for key in keys]

    def write(self, out: Any, slices: tuple[slice, ...], values: Array) -> None:
        """``out[slices] = values``, where each may be on the host or on a GPU."""
        with self.active():
            if on_gpu(out) and not on_gpu(values):
                values = self.for_inputs(out).deliver(self.to_device(values))
            elif on_gpu(values) and not on_gpu(out):
                values = values.get()
            out[slices] = values

    def map(self, function: Callable[[T], R], items: Iterable[T]) -> list[R]:
        """``function`` of each item, in order, on up to ``threads`` host threads."""
        return thread_map(function, list(items), self.threads)

    def share(self, function: Callable[[Self, T], R], items: Iterable[T]) -> list[R]:
        """As :meth:`map` for work on this device: ``function`` also gets the backend to do it with.

        A CPU divides its threads among the items. A GPU takes them in turn, since other threads lack the
        caller's stream.
        """
        items = list(items)
        n_workers = 1 if self.grain.has_own_memory else max(min(self.threads, len(items)), 1)
        worker = self.with_threads(self.threads // n_workers)
        return thread_map(lambda item: function(worker, item), items, n_workers)

    def with_threads(self, threads: int) -> Self:
        """The same device, with another budget of host threads."""
        other = self._copy()
        other.threads = threads
        return other

    def with_memory(self, n_bytes: int) -> Self:
        """The same device, with this much of its memory to size work against."""
        other = self._copy()
        other.memory = n_bytes
        return other

    def _copy(self) -> Self:
        other = object.__new__(type(self))
        vars(other).update(vars(self))
        return other

    def spans(self, length: int, grain: int = 1) -> list[tuple[int, int]]:
        """``range(length)`` as at most ``threads`` (start, stop) pieces of at least ``grain`` items each."""
        n_pieces = max(1, min(self.threads, length // max(grain, 1)))
        return [(length * i // n_pieces, length * (i + 1) // n_pieces) for i in range(n_pieces)]
