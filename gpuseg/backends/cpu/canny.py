"""The stages of Canny's edge detector, a row at a time."""

from collections.abc import Callable

import numpy as np

from gpuseg.backends.base import Backend
from gpuseg.backends.borders import border_indices
from gpuseg.backends.jit import inline, jit

_GRAIN = 1 << 16  # Pixels that are worth a thread.


def canny_smooth(
    backend: Backend,
    images: np.ndarray,
    taps_y: np.ndarray,
    taps_x: np.ndarray,
    mode: str,
    cval: float,
    normalise: bool,
) -> np.ndarray:
    rows = border_indices(images.shape[1], len(taps_y) - 1, mode)
    columns = border_indices(images.shape[2], len(taps_x) - 1, mode)
    cast = images.dtype.type
    epsilon = cast(np.finfo(images.dtype).eps if normalise else 0)
    out = np.empty_like(images)
    _over_rows(backend, _smooth, out, images, rows, columns, taps_y, taps_x, cast(cval), epsilon)
    return out


def canny_ridges(backend: Backend, images: np.ndarray, smoothed: np.ndarray) -> np.ndarray:
    out = np.empty_like(images)
    _over_rows(backend, _ridges, out, images, smoothed)
    return out


def hysteresis(
    backend: Backend, strengths: np.ndarray, low: float, high: float, reach: int | None
) -> np.ndarray:
    edges = np.zeros(strengths.shape, bool)

    def trace(index: int) -> None:
        waiting = np.zeros(strengths.shape[1:], bool)
        np.greater_equal(
            strengths[index, 1:-1, 1:-1], _at_least(low, strengths.dtype), out=waiting[1:-1, 1:-1]
        )
        strong = np.flatnonzero(waiting & (strengths[index] >= _at_least(high, strengths.dtype)))
        queue = np.empty(np.count_nonzero(waiting), np.intp)
        queue[: len(strong)] = strong
        steps = waiting.size if reach is None else reach
        _spread(waiting.ravel(), queue, len(strong), strengths.shape[2], steps, edges[index].ravel())

    backend.map(trace, range(len(strengths)))
    return edges


def _at_least(threshold: float, dtype: np.dtype) -> np.floating:
    """``threshold`` rounded up to ``dtype``, so that comparing needs no wider type."""
    with np.errstate(over="ignore"):
        rounded = dtype.type(threshold)
        return rounded if float(rounded) >= threshold else np.nextafter(rounded, np.inf)


def _over_rows(backend: Backend, stage: Callable[..., None], out: np.ndarray, *args: object) -> None:
    n_images, height, width = out.shape
    backend.map(lambda span: stage(*args, out, *span), backend.spans(n_images * height, 1 + _GRAIN // width))


@jit
def _smooth_row(
    ring: np.ndarray,
    y: int,
    columns: np.ndarray,
    taps_y: np.ndarray,
    taps_x: np.ndarray,
    cval: float,
    scratch: np.ndarray,
    out: np.ndarray,
) -> None:
    """Both passes, outermost taps first. ``ring`` holds the rows in reach, from ``y`` on, around a circle."""
    width, radius_y, radius_x = len(out), len(taps_y) - 1, len(taps_x) - 1
    sums, padded = scratch[0], scratch[1]
    _scale(ring[(y + radius_y) % len(ring)], taps_y[0], sums, width)
    for tap in range(radius_y, 0, -1):
        before, after = ring[(y + radius_y - tap) % len(ring)], ring[(y + radius_y + tap) % len(ring)]
        _add_pair(before, after, taps_y[tap], sums, width)
    middle = padded[radius_x:]
    for x in range(width):
        middle[x] = out.dtype.type(sums[x])
    for i in range(2 * radius_x):
        x = i if i < radius_x else i + width
        padded[x] = middle[columns[x]] if columns[x] >= 0 else cval
    _scale(middle, taps_x[0], sums, width)
    for tap in range(radius_x, 0, -1):
        _add_pair(padded[radius_x - tap :], padded[radius_x + tap :], taps_x[tap], sums, width)
    for x in range(width):
        out[x] = sums[x]


@inline
def _scale(row: np.ndarray, tap: float, sums: np.ndarray, width: int) -> None:
    for x in range(width):
        sums[x] = row[x] * tap


@inline
def _add_pair(before: np.ndarray, after: np.ndarray, tap: float, sums: np.ndarray, width: int) -> None:
    for x in range(width):
        sums[x] += (before[x] + after[x]) * tap


@jit
def _smooth(
    images: np.ndarray,
    rows: np.ndarray,
    columns: np.ndarray,
    taps_y: np.ndarray,
    taps_x: np.ndarray,
    cval: float,
    epsilon: float,
    out: np.ndarray,
    start: int,
    stop: int,
) -> None:
    height, width = images.shape[1:]
    span = len(rows) - height + 1
    values, weights = np.empty((span, width)), np.empty((span, width))
    scratch, weight = np.empty((2, len(columns))), np.empty(width, out.dtype)
    constant = np.full(width, cval)
    whole_rows = 0  # Once the ring has held nothing else, the weights stay as they are.
    for index in range(start, stop):
        image, y = divmod(index, height)
        for i in range(y if y == 0 or index == start else y + span - 1, y + span):
            value, present, n_holes = values[i % span], weights[i % span], 0
            if rows[i] < 0:
                for x in range(width):
                    value[x] = present[x] = constant[x]
            else:
                source = images[image, rows[i]]
                for x in range(width):
                    finite = np.isfinite(source[x])
                    value[x], present[x] = source[x] if finite else 0, finite
                    n_holes += not finite
            whole_rows = 0 if n_holes or rows[i] < 0 else whole_rows + 1
        result = out[image, y]
        _smooth_row(values, y, columns, taps_y, taps_x, cval, scratch, result)
        if epsilon:
            if whole_rows <= span or y == 0:
                _smooth_row(weights, y, columns, taps_y, taps_x, cval, scratch, weight)
            for x in range(width):
                result[x] /= weight[x] + epsilon


@jit
def _gradients(image: np.ndarray, y: int, steps: np.ndarray, out: np.ndarray) -> None:
    """Sobel's y slope, x slope and magnitude along one row, with the border repeated."""
    height, width = image.shape
    above, row, below = image[max(y - 1, 0)], image[y], image[min(y + 1, height - 1)]
    for x in range(width):
        steps[x + 1] = below[x] - above[x]
    steps[0], steps[-1] = steps[1], steps[-2]
    for x in range(width):
        out[0, x] = _sobel_sum(steps[x], steps[x + 1], steps[x + 2])
    for x in range(width - 2):
        out[1, x + 1] = _sobel_sum(above[x + 2] - above[x], row[x + 2] - row[x], below[x + 2] - below[x])
    for x in (0, width - 1):
        left, right = max(x - 1, 0), min(x + 1, width - 1)
        out[1, x] = _sobel_sum(above[right] - above[left], row[right] - row[left], below[right] - below[left])
    for x in range(width):
        out[2, x] = np.sqrt(out[0, x] * out[0, x] + out[1, x] * out[1, x])


@inline
def _sobel_sum(before: float, centre: float, after: float) -> float:
    return 2.0 * centre + (np.float64(before) + after)


@jit
def _ridges(images: np.ndarray, smoothed: np.ndarray, out: np.ndarray, start: int, stop: int) -> None:
    height, width = images.shape[1:]
    ring, steps = np.empty((3, 3, width), out.dtype), np.empty(width + 2, out.dtype)
    present = np.empty(width, np.bool_)
    for index in range(start, stop):
        image, y = divmod(index, height)
        for i in range(max(y - 1, 0) if y == 0 or index == start else y + 1, min(y + 2, height)):
            _gradients(smoothed[image], i, steps, ring[i % 3])
        slopes, result = ring[y % 3], out[image, y]
        above, row, below = ring[(y - 1) % 3, 2], slopes[2], ring[(y + 1) % 3, 2]
        for x in range(width):
            result[x] = -row[x]
        if y == 0 or y == height - 1:
            continue
        source = images[image, y - 1 : y + 2]
        for x in range(width):
            present[x] = np.isfinite(source[0, x]) & np.isfinite(source[1, x]) & np.isfinite(source[2, x])
        for x in range(width - 2):
            dy, dx, peak = slopes[0, x + 1], slopes[1, x + 1], row[x + 1]
            falls, steep = (dy > 0) == (dx > 0), abs(dy) > abs(dx)
            share = min(abs(dy), abs(dx)) / max(abs(dy), abs(dx))
            ahead = _between(
                above[x + 1], below[x + 1], row[x + 2], above[x + 2], below[x + 2], falls, steep, share
            )
            behind = _between(below[x + 1], above[x + 1], row[x], below[x], above[x], falls, steep, share)
            ridge = (ahead <= peak) & (behind <= peak) & present[x] & present[x + 1] & present[x + 2]
            result[x + 1] = peak if ridge else -peak


@inline
def _between(
    up: float,
    down: float,
    side: float,
    side_up: float,
    side_down: float,
    falls: bool,
    steep: bool,
    share: float,
) -> float:
    """The magnitude where the gradient leaves the 3x3 block, between a straight and a diagonal neighbour."""
    straight = (down if falls else up) if steep else side
    return (side_down if falls else side_up) * share + straight * (1.0 - share)


@jit
def _spread(
    waiting: np.ndarray, queue: np.ndarray, end: int, width: int, steps: int, edges: np.ndarray
) -> None:
    """Breadth first from the first ``end`` pixels of ``queue``, through those that are ``waiting``."""
    for i in range(end):
        waiting[queue[i]] = False
    done = 0
    while steps > 0 and done < end:
        level_end = end
        for i in range(done, level_end):
            for offset in (-width - 1, -width, -width + 1, -1, 1, width - 1, width, width + 1):
                neighbour = np.uint64(queue[i] + offset)
                if waiting[neighbour]:
                    waiting[neighbour] = False
                    queue[end] = neighbour
                    end += 1
        done, steps = level_end, steps - 1
    for i in range(end):
        edges[queue[i]] = True
