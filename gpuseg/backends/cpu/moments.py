"""Sums over regions, a run of equal labels at a time."""

import numpy as np

from gpuseg.backends.base import Backend
from gpuseg.backends.jit import inline, jit
from gpuseg.backends.primitives.moments import (
    AXIS_PAIRS,
    HIGH,
    LOW,
    ORIGIN,
    SQUARES,
    SUM,
    Moments,
    outline_steps,
)

_STEPS = outline_steps()
_NATIVE = (np.uint8, np.uint16, np.float32, np.float64)
_OFF_OUTLINE = -1


def sum_moments(
    backend: Backend, labels: np.ndarray, first: int, n_rows: int, corner: tuple[int, ...], values: np.ndarray
) -> Moments:
    ndim = labels.ndim
    n_channels = values.shape[-1]
    if values.dtype not in _NATIVE:
        values = values.astype(np.promote_types(values.dtype, np.float32))
    moments = Moments(
        np.zeros(n_rows), np.empty((n_rows, ndim + n_channels, 5)), np.zeros((n_rows, len(AXIS_PAIRS[ndim])))
    )
    planes = labels.reshape(-1, *labels.shape[-2:])
    _sum_runs(planes, first, (0, *corner)[-3:], values.reshape(labels.size * n_channels), ndim, *moments)
    return moments


@inline
def _begin(spreads: np.ndarray, row: int, variable: int, value: float) -> None:
    spreads[row, variable, LOW] = value
    spreads[row, variable, HIGH] = value
    spreads[row, variable, ORIGIN] = value
    spreads[row, variable, SUM] = 0
    spreads[row, variable, SQUARES] = 0


@inline
def _add(
    spreads: np.ndarray, row: int, variable: int, low: float, high: float, total: float, squares: float
) -> None:
    spreads[row, variable, LOW] = min(spreads[row, variable, LOW], low)
    spreads[row, variable, HIGH] = max(spreads[row, variable, HIGH], high)
    spreads[row, variable, SUM] += total
    spreads[row, variable, SQUARES] += squares


@jit
def _sum_runs(
    planes: np.ndarray,
    first: int,
    corner: tuple[int, ...],
    values: np.ndarray,
    ndim: int,
    counts: np.ndarray,
    spreads: np.ndarray,
    products: np.ndarray,
) -> None:
    depth, height, width = planes.shape
    n_channels = spreads.shape[1] - ndim
    starts = np.zeros(width + 1, np.uint32)
    for plane in range(depth):
        for line in range(height):
            labels = planes[plane, line]
            n_runs = np.uint64(1)
            for column in range(1, width):
                starts[n_runs] = column
                n_runs += np.uint64(labels[np.uint64(column)] != labels[np.uint64(column - 1)])
            starts[n_runs] = width
            z = float(corner[0] + plane)
            y = float(corner[1] + line)
            for run in range(n_runs):
                start = starts[run]
                if labels[start] < first:
                    continue
                row = np.uint64(labels[start] - first)
                length = np.int64(starts[run + 1]) - start
                x = float(corner[2] + start)
                at = ((plane * height + line) * width + start) * n_channels
                if counts[row] == 0:
                    _begin(spreads, row, 0, z)  # In a plane, y then takes its place.
                    _begin(spreads, row, ndim - 2, y)
                    _begin(spreads, row, ndim - 1, x)
                    for channel in range(n_channels):
                        _begin(spreads, row, ndim + channel, values[at + channel])
                n = float(length)
                counts[row] += n
                dy = y - spreads[row, ndim - 2, ORIGIN]
                dx = x - spreads[row, ndim - 1, ORIGIN]
                along = n * dx + n * (n - 1) / 2
                squares = n * dx * (dx + n - 1) + n * (n - 1) * (2 * n - 1) / 6
                _add(spreads, row, ndim - 2, y, y, n * dy, n * dy * dy)
                _add(spreads, row, ndim - 1, x, x + n - 1, along, squares)
                products[row, -1] += dy * along
                if ndim == 3:
                    dz = z - spreads[row, 0, ORIGIN]
                    _add(spreads, row, 0, z, z, n * dz, n * dz * dz)
                    products[row, 0] += n * dz * dy
                    products[row, 1] += dz * along
                for channel in range(n_channels):
                    origin = spreads[row, ndim + channel, ORIGIN]
                    low = high = values[at + channel]
                    total = squares = 0.0
                    for step in range(length):
                        value = values[np.uint64(at + channel + step * n_channels)]
                        low = min(low, value)
                        high = max(high, value)
                        total += value - origin
                        squares += (value - origin) ** 2
                    _add(spreads, row, ndim + channel, low, high, total, squares)


def sum_outlines(
    backend: Backend, labels: np.ndarray, first: int, n_rows: int, inner: tuple[slice, ...]
) -> np.ndarray:
    steps = np.zeros((n_rows, 3), np.int64)
    rows, columns = inner
    _sum_outlines(labels, first, rows.start, rows.stop, columns.start, columns.stop, _STEPS, steps)
    return steps


@jit
def _mark_outline(labels: np.ndarray, y: int, marks: np.ndarray) -> None:
    """``marks[1 + x]`` becomes the label at (y, x) if that pixel is on an outline."""
    height, width = labels.shape
    for x in range(width):
        marks[1 + x] = labels[y, x] if 0 <= y < height else _OFF_OUTLINE
    if 0 < y < height - 1:
        above = labels[y - 1]
        here = labels[y]
        below = labels[y + 1]
        for x in range(width - 2):
            own = here[x + 1]
            is_inside = (
                (here[x] == own) & (here[x + 2] == own) & (above[x + 1] == own) & (below[x + 1] == own)
            )
            marks[x + 2] = _OFF_OUTLINE if is_inside else own


@jit
def _sum_outlines(
    labels: np.ndarray,
    first: int,
    top: int,
    bottom: int,
    left: int,
    right: int,
    table: np.ndarray,
    steps: np.ndarray,
) -> None:
    width = labels.shape[1]
    marks = np.full((3, width + 2), _OFF_OUTLINE, np.int32)
    codes = np.zeros(width, np.uint8)
    columns = np.zeros(width + 1, np.uint32)
    for y in range(top - 2, bottom):
        above = marks[(y + 2) % 3]
        here = marks[(y + 3) % 3]
        below = marks[(y + 4) % 3]
        _mark_outline(labels, y + 1, below)
        if y < top:
            continue
        for x in range(width):
            own = here[x + 1]
            vertical = (above[x + 1] == own) + (below[x + 1] == own)
            horizontal = (here[x] == own) + (here[x + 2] == own)
            diagonal = (above[x] == own) + (above[x + 2] == own) + (below[x] == own) + (below[x + 2] == own)
            codes[x] = (vertical + 3 * horizontal + 9 * diagonal) * (own >= first)
        n_found = np.uint64(0)
        for x in range(left, right):
            columns[n_found] = x
            n_found += np.uint64(codes[np.uint64(x)] != 0)
        for column in columns[:n_found]:
            row = np.uint64(here[column + 1] - first)
            for direction in range(3):
                steps[row, direction] += table[codes[column], direction]
