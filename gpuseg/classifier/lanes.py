"""Pieces of work side by side on a GPU, so that the copies to and from the host overlap its kernels."""

from collections.abc import Callable, Sequence
from typing import TypeVar

from gpuseg.backends import Backend

T = TypeVar("T")
R = TypeVar("R")

_MOST_LANES = 4
_LANE_BYTES = 4 << 30


def count_lanes(backend: Backend) -> int:
    """The pieces that may be under way at once, each with a thread, a stream and ample memory."""
    if backend.kind == "cpu" or backend.threads == 1:
        return 1
    return max(min(backend.threads, _MOST_LANES, backend.free_bytes() // _LANE_BYTES), 1)


def in_lanes(backend: Backend, function: Callable[[Backend, T], R], items: Sequence[T]) -> list[R]:
    """As :meth:`Backend.share`, for work that starts and ends on the host, and so needs no stream in common."""
    n_lanes = count_lanes(backend) if len(items) > 1 else 1
    if n_lanes == 1:
        return backend.share(function, items)
    worker = backend.with_threads(1)

    def run(item: T) -> R:
        with worker.new_stream():
            return function(worker, item)

    return backend.with_threads(n_lanes).map(run, items)
