"""Cutting a stream of images into batches that share their launches."""

import math
from collections import defaultdict
from collections.abc import Callable, Hashable, Iterable, Iterator, Sequence
from typing import Generic, NamedTuple, TypeVar

from gpuseg.backends import Backend
from gpuseg.execute.jobs import run_jobs, until_error

T = TypeVar("T")
R = TypeVar("R")

_VALUES_UNDER_WAY = 1 << 28
_WINDOW_VALUES = _VALUES_UNDER_WAY // 5  # Leaves room for a window on each of a GPU's streams.
_BATCH_BYTES = 12 << 30
_MAX_PADDING = 1.15
_THUMBNAIL_PIXELS = 128 * 128  # Up to this size, padding costs less than another batch would.


class Demand(NamedTuple):
    """What an image asks of the device."""

    kind: Hashable
    """Only images of one kind share a batch."""
    shape: tuple[int, ...]
    """The grid that it is worked on. Images of one kind may be padded to a common shape."""
    bytes_per_pixel: int
    """The memory that the work needs at its peak, for each pixel of that grid."""
    n_values: int
    """The size of the image itself, which is held until its result is out."""


class _Entry(NamedTuple, Generic[T]):
    item: T
    demand: Demand


def run_batches(
    backend: Backend,
    work: Callable[[Backend, list[T]], Sequence[R]],
    items: Iterable[T],
    demand: Callable[[T], Demand],
    *,
    window_images: int,
    window_pixels: float = math.inf,
) -> Iterator[R]:
    """A result for each item, lazily and in order, from ``work`` on batches of like items.

    Items are read ahead in windows, which end at ``window_images`` items or once they have ``window_pixels``
    pixels. Each window is a job of :func:`run_jobs`, and is sorted into batches that fit the job's memory.
    """

    def work_on_window(worker: Backend, window: list[_Entry[T]]) -> list[R]:
        budget = min(worker.free_bytes() // 2, _BATCH_BYTES)
        results: dict[int, R] = {}
        for batch in sort_into_batches([entry.demand for entry in window], budget):
            outcomes = work(worker, [window[position].item for position in batch])
            results.update(zip(batch, outcomes, strict=True))
        return [results[position] for position in range(len(window))]

    entries = (_Entry(item, demand(item)) for item in items)
    windows = _windows(entries, window_images, window_pixels)
    for _, results in run_jobs(backend, work_on_window, windows, load=_load, divide=_halves):
        yield from results


def sort_into_batches(demands: Sequence[Demand], budget: int) -> Iterator[list[int]]:
    """Positions of images that are of one kind, close enough in shape to be padded, and fit ``budget`` bytes."""
    kinds = defaultdict(list)
    for position, demand in enumerate(demands):
        kinds[demand.kind].append(position)
    for positions in kinds.values():
        positions.sort(key=lambda position: demands[position].shape)
        batch: list[int] = []
        padded = demands[positions[0]].shape
        own_pixels = 0
        for position in positions:
            demand = demands[position]
            padded = tuple(map(max, padded, demand.shape))
            own_pixels += math.prod(demand.shape)
            pixels = (len(batch) + 1) * math.prod(padded)
            wasteful = pixels > _MAX_PADDING * own_pixels and math.prod(padded) > _THUMBNAIL_PIXELS
            if batch and (wasteful or pixels * demand.bytes_per_pixel > budget):
                yield batch
                batch = []
                padded = demand.shape
                own_pixels = math.prod(demand.shape)
            batch.append(position)
        yield batch


def _windows(entries: Iterable[_Entry[T]], most_images: int, most_pixels: float) -> Iterator[list[_Entry[T]]]:
    """Runs of entries. Those before an error are given before it is raised."""
    errors: list[Exception] = []
    window: list[_Entry[T]] = []
    n_pixels = n_values = 0
    for entry in until_error(entries, errors):
        window.append(entry)
        n_pixels += math.prod(entry.demand.shape)
        n_values += entry.demand.n_values
        if len(window) >= most_images or n_pixels >= most_pixels or n_values >= _WINDOW_VALUES:
            yield window
            window = []
            n_pixels = n_values = 0
    if window:
        yield window
    for error in errors:
        raise error


def _load(window: list[_Entry[T]]) -> float:
    return sum(entry.demand.n_values for entry in window) / _VALUES_UNDER_WAY


def _halves(window: list[T]) -> list[list[T]]:
    middle = len(window) // 2
    return [window[:middle], window[middle:]] if middle else []
