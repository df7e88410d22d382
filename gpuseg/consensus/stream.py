"""Cutting a stream of images into batches, and keeping several under way."""

import math
from collections import deque
from collections.abc import Iterable, Iterator, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from itertools import chain, islice

from gpuseg.backends import Array, Backend, on_gpu
from gpuseg.consensus.batch import segment_batch
from gpuseg.consensus.preset import Preset
from gpuseg.consensus.result import Segmentation

_GPU_LANES = 4
_WINDOW_IMAGES = 64
_VALUES_UNDER_WAY = 1 << 28
_BATCH_BYTES = 12 << 30
_MAX_PADDING = 1.3
_FREE_PADDING = 10_000  # Pixels for each image, so that thumbnails of any shapes share a batch.


def segment_stream(backend: Backend, preset: Preset, images: Iterable[Array]) -> Iterator[Segmentation]:
    """Results in order. An error in ``images`` is raised once the results before it are out."""
    failures: list[Exception] = []
    n_lanes = backend.threads if backend.kind == "cpu" else min(backend.threads, _GPU_LANES)
    windows = _windows(backend, images, failures)
    ahead = list(islice(windows, 2))
    if n_lanes == 1 or len(ahead) < 2:
        for window in chain(ahead, windows):
            yield from _alone(backend, preset, window)
    else:
        yield from _in_lanes(backend, preset, chain(ahead, windows), n_lanes)
    for failure in failures:
        raise failure


def _segment_window(
    backend: Backend, preset: Preset, images: Sequence[Array], budget: int
) -> list[Segmentation]:
    results: dict[int, Segmentation] = {}
    for batch in _batches(preset, images, min(budget // 2, _BATCH_BYTES)):
        results.update(zip(batch, segment_batch(backend, preset, [images[i] for i in batch]), strict=True))
    return [results[i] for i in range(len(images))]


def _alone(backend: Backend, preset: Preset, window: Sequence[Array]) -> list[Segmentation]:
    """On the caller's thread and stream, with all the memory that is free."""
    with backend.active():
        return _segment_window(backend, preset, window, backend.free_bytes())


def _in_lanes(
    backend: Backend, preset: Preset, windows: Iterable[list[Array]], n_lanes: int
) -> Iterator[Segmentation]:
    """One window on each of several threads, so that transfers, kernels and host work overlap."""
    budget = backend.free_bytes() // n_lanes

    def run(window: list[Array]) -> list[Segmentation] | None:
        worker = backend
        if backend.kind == "cpu":  # Few large images are under way at once, so each gets more threads.
            worker = backend.with_threads(math.ceil(backend.threads * min(1, _load(window))))
        try:
            with worker.lane():
                return _segment_window(worker, preset, window, budget)
        except MemoryError:  # A future would keep the traceback, and with it the arrays that fill the device.
            return None

    pending: deque[tuple[list[Array], Future]] = deque()

    def finish() -> list[Segmentation]:
        window, future = pending.popleft()
        if (results := future.result()) is not None:
            return results
        for _, other in pending:  # It may fit once it has the device to itself.
            other.exception()
        return _alone(backend, preset, window)

    pool = ThreadPoolExecutor(n_lanes, thread_name_prefix="gpuseg-lane")
    try:
        for window in windows:
            if any(map(on_gpu, window)):  # Work on the caller's GPU arrays stays on the caller's stream.
                while pending:
                    yield from finish()
                yield from _alone(backend, preset, window)
                continue
            while pending and _load(window) + sum(_load(other) for other, _ in pending) > 1:
                yield from finish()
            pending.append((window, pool.submit(run, window)))
            while len(pending) > n_lanes + 1 or (pending and pending[0][1].done()):
                yield from finish()
        while pending:
            yield from finish()
    finally:
        pool.shutdown(cancel_futures=True)


def _load(window: Sequence[Array]) -> float:
    """A window's share of what may be under way at once."""
    return sum(image.size for image in window) / _VALUES_UNDER_WAY


def _windows(backend: Backend, images: Iterable[Array], failures: list[Exception]) -> Iterator[list[Array]]:
    """Copies of the images, whose source may use its buffer again."""
    most = 1 if backend.kind == "cpu" else _WINDOW_IMAGES
    window: list[Array] = []
    try:
        for image in images:
            with backend.active():  # CuPy copies to the current device.
                window.append(image.copy())
            if len(window) == most or _load(window) * _GPU_LANES >= 0.8:
                yield window
                window = []
    except Exception as error:
        failures.append(error)
    if window:
        yield window


def _batches(preset: Preset, images: Sequence[Array], budget: int) -> Iterator[list[int]]:
    """Positions of images that fit ``budget`` together, and are close enough in shape to be padded to one."""
    kinds = [(on_gpu(image), image.shape[2]) for image in images]
    shapes = [preset.working_shape(image.shape[:2]) for image in images]
    batch: list[int] = []
    height = width = area = 0
    for i in sorted(range(len(images)), key=lambda i: (kinds[i], shapes[i])):
        padded = max(height, shapes[i][0]) * max(width, shapes[i][1])
        if batch and (
            kinds[i] != kinds[batch[0]]
            or (len(batch) + 1) * padded * preset.bytes_per_pixel(kinds[i][1]) > budget
            or padded > _MAX_PADDING * area / len(batch) + _FREE_PADDING
        ):
            yield batch
            batch, height, width, area = [], 0, 0, 0
        batch.append(i)
        height, width, area = max(height, shapes[i][0]), max(width, shapes[i][1]), area + math.prod(shapes[i])
    yield batch
