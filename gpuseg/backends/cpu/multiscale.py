"""The multiscale filters on the CPU. Each works a row at a time, in loops that vectorise."""

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from gpuseg.backends.base import Backend
from gpuseg.backends.jit import inline, jit
from gpuseg.backends.primitives.multiscale import Layer

_GRAIN = 1 << 16  # Pixels that make a thread worth waking.
_ZERO, _QUARTER, _HALF, _ONE, _TWO, _TINY = map(np.float32, (0, 0.25, 0.5, 1, 2, 1e-12))


def _over_rows(
    backend: Backend, rows: Callable[..., None], planes: np.ndarray, out: np.ndarray, *args: Any
) -> None:
    """Share the rows of all planes of ``out``, which is (n_results, ..., H, W), among the threads."""
    planes = planes.reshape(-1, *planes.shape[-2:])
    out = out.reshape(len(out), len(planes), *out.shape[-2:])
    n_rows = len(planes) * out.shape[2]
    if backend.threads == 1 or n_rows * out.shape[3] < 2 * _GRAIN:
        rows(planes, out, 0, n_rows, *args)
        return
    spans = backend.spans(n_rows, _GRAIN // out.shape[3])
    backend.map(lambda span: rows(planes, out, *span, *args), spans)


def mix(backend: Backend, channels: np.ndarray, n_bands: int) -> np.ndarray:
    n_channels = len(channels)
    out = np.empty((1 + n_bands, *channels.shape[1:]), np.float32)
    _average(channels, out[0])
    if n_channels == 3:
        np.subtract(channels[0], channels[2], out=out[1])
        np.subtract(channels[1], out[0], out=out[2])
    else:
        for band in range(n_bands):
            _average(
                channels[band * n_channels // n_bands : (band + 1) * n_channels // n_bands], out[1 + band]
            )
    return out


def _average(planes: np.ndarray, out: np.ndarray) -> None:
    total = planes[0]
    for plane in planes[1:]:
        total = np.add(total, plane, out=out)
    np.multiply(total, np.float32(1 / len(planes)), out=out)


def smooth(backend: Backend, planes: np.ndarray, taps: tuple[float, ...], step: int) -> np.ndarray:
    *stack, height, width = planes.shape
    out = np.empty((*stack, -(-height // step), -(-width // step)), np.float32)
    _over_rows(backend, _smooth, planes, out[None], np.array(taps, np.float32), step)
    return out


def slopes(backend: Backend, planes: np.ndarray) -> np.ndarray:
    out = np.empty((5, *planes.shape), np.float32)
    _over_rows(backend, _differences, planes, out, False)
    return out


def energies(backend: Backend, planes: np.ndarray) -> np.ndarray:
    out = np.empty((5, *planes.shape), np.float32)
    _over_rows(backend, _differences, planes, out, True)
    return out


def coherence(backend: Backend, means: np.ndarray, floor: float) -> np.ndarray:
    a, b, magnitude = means[:3]
    return (np.sqrt(a * a + b * b) / (magnitude + np.float32(floor)))[None]


def extremes(backend: Backend, planes: np.ndarray, radius: int) -> np.ndarray:
    out = np.empty((2, *planes.shape), np.float32)
    _over_rows(backend, _extremes, planes, out, radius)
    return out


def probe(backend: Backend, planes: np.ndarray, doubled: np.ndarray, distance: float) -> np.ndarray:
    out = np.empty((3, *planes.shape), np.float32)
    _over_rows(backend, _probe, planes, out, doubled.reshape(2, -1, *planes.shape[-2:]), np.float32(distance))
    return out


def expand(backend: Backend, layers: Sequence[Layer], out: np.ndarray) -> None:
    for planes, level, origin in layers:
        _expand(planes, level, *origin, out[: len(planes)])
        out = out[len(planes) :]


@inline
def _reflect(index: int, length: int) -> int:
    if 0 <= index < length:
        return index
    index %= 2 * length
    return index if index < length else 2 * length - 1 - index


@inline
def _copy(source: np.ndarray, target: np.ndarray, length: int) -> None:
    for x in range(length):
        target[x] = source[x]


@inline
def _mirror_ends(line: np.ndarray, radius: int, width: int) -> None:
    for k in range(1, radius + 1):
        line[radius - k] = line[radius + _reflect(-k, width)]
        line[radius + width - 1 + k] = line[radius + _reflect(width - 1 + k, width)]


@jit
def _smooth(planes: np.ndarray, out: np.ndarray, start: int, stop: int, taps: np.ndarray, step: int) -> None:
    _, height, width = planes.shape
    radius = len(taps) - 1
    line = np.empty(width + 2 * radius, np.float32)
    inner = line[radius:]
    full = np.empty(width, np.float32)
    for index in range(start, stop):
        p, row = divmod(index, out.shape[2])
        y = row * step
        centre, target, tap = planes[p, y], out[0, p, row], taps[0]
        for x in range(width):
            inner[x] = tap * centre[x]
        for k in range(1, radius + 1):
            before, after, tap = (
                planes[p, _reflect(y - k, height)],
                planes[p, _reflect(y + k, height)],
                taps[k],
            )
            for x in range(width):
                inner[x] += tap * (before[x] + after[x])
        _mirror_ends(line, radius, width)
        total, tap = target if step == 1 else full, taps[0]
        for x in range(width):
            total[x] = tap * inner[x]
        for k in range(1, radius + 1):
            before, after, tap = line[radius - k :], line[radius + k :], taps[k]
            for x in range(width):
                total[x] += tap * (before[x] + after[x])
        if step > 1:
            for x in range(len(target)):
                target[x] = full[np.uint64(x * step)]


@jit
def _differences(planes: np.ndarray, out: np.ndarray, start: int, stop: int, as_energies: bool) -> None:
    _, height, width = planes.shape
    lines = np.empty((3, width + 2), np.float32)
    up, mid, down = lines[0], lines[1], lines[2]
    for index in range(start, stop):
        p, y = divmod(index, height)
        for k in range(3):
            _copy(planes[p, _reflect(y + k - 1, height)], lines[k, 1:], width)
            _mirror_ends(lines[k], 1, width)
        first = 2 if as_energies else 0
        magnitude, larger, smaller = out[first, p, y], out[first + 1, p, y], out[first + 2, p, y]
        along_x, along_y = out[(first + 3) % 5, p, y], out[(first + 4) % 5, p, y]
        # Several short loops: one that touched every row would have too many aliases to vectorise.
        for x in range(width):
            along_x[x] = mid[x + 2] - mid[x]
        for x in range(width):
            along_y[x] = down[x + 1] - up[x + 1]
        for x in range(width):
            magnitude[x] = np.sqrt(along_x[x] * along_x[x] + along_y[x] * along_y[x])
        for x in range(width):
            xx = (mid[x] + mid[x + 2]) - _TWO * mid[x + 1]
            yy = (up[x + 1] + down[x + 1]) - _TWO * mid[x + 1]
            xy = _QUARTER * ((up[x] + down[x + 2]) - (up[x + 2] + down[x]))
            mean, half = _HALF * (xx + yy), _HALF * (xx - yy)
            spread = np.sqrt(half * half + xy * xy)
            larger[x], smaller[x] = mean + spread, mean - spread
        if as_energies:
            for x in range(width):
                dx, dy, inverse = along_x[x], along_y[x], _ONE / (magnitude[x] + _TINY)
                along_x[x], along_y[x] = (dx * dx - dy * dy) * inverse, _TWO * dx * dy * inverse
            for x in range(width):
                larger[x] = larger[x] if larger[x] > _ZERO else _ZERO
                smaller[x] = -smaller[x] if smaller[x] < _ZERO else _ZERO


@inline
def _widen(lows: np.ndarray, highs: np.ndarray, low: np.ndarray, high: np.ndarray, width: int) -> None:
    for x in range(width):
        low[x] = lows[x] if lows[x] < low[x] else low[x]
    for x in range(width):
        high[x] = highs[x] if highs[x] > high[x] else high[x]


@jit
def _extremes(planes: np.ndarray, out: np.ndarray, start: int, stop: int, radius: int) -> None:
    _, height, width = planes.shape
    lows, highs = np.empty(width + 2 * radius, np.float32), np.empty(width + 2 * radius, np.float32)
    for index in range(start, stop):
        p, y = divmod(index, height)
        centre, low, high = planes[p, y], out[0, p, y], out[1, p, y]
        for target in (lows[radius:], highs[radius:], low, high):
            _copy(centre, target, width)
        for row in range(max(y - radius, 0), min(y + radius + 1, height)):
            _widen(planes[p, row], planes[p, row], lows[radius:], highs[radius:], width)
        _mirror_ends(lows, radius, width)
        _mirror_ends(highs, radius, width)
        for k in range(2 * radius + 1):
            _widen(lows[k:], highs[k:], low, high, width)
        for x in range(width):
            low[x] -= centre[x]
            high[x] -= centre[x]


@inline
def _sample(plane: np.ndarray, y: int, x: int, dy: np.float32, dx: np.float32) -> np.float32:
    last_row, last_column = plane.shape[0] - 1, plane.shape[1] - 1
    whole_y, whole_x = np.floor(dy), np.floor(dx)
    row, column = y + int(whole_y), x + int(whole_x)
    y0, y1 = np.uint64(min(max(row, 0), last_row)), np.uint64(min(max(row + 1, 0), last_row))
    x0, x1 = np.uint64(min(max(column, 0), last_column)), np.uint64(min(max(column + 1, 0), last_column))
    upper = plane[y0, x0] + (dx - whole_x) * (plane[y0, x1] - plane[y0, x0])
    lower = plane[y1, x0] + (dx - whole_x) * (plane[y1, x1] - plane[y1, x0])
    return upper + (dy - whole_y) * (lower - upper)


@jit
def _probe(
    planes: np.ndarray, out: np.ndarray, start: int, stop: int, doubled: np.ndarray, distance: np.float32
) -> None:
    _, height, width = planes.shape
    steps_x, steps_y = np.empty(width, np.float32), np.empty(width, np.float32)
    for index in range(start, stop):
        p, y = divmod(index, height)
        plane, a, b = planes[p], doubled[0, p, y], doubled[1, p, y]
        for x in range(width):
            cosine = a[x] / (np.sqrt(a[x] * a[x] + b[x] * b[x]) + _TINY)
            steps_x[x] = distance * np.sqrt(abs(_HALF + _HALF * cosine))
            steps_y[x] = (-distance if b[x] < _ZERO else distance) * np.sqrt(abs(_HALF - _HALF * cosine))
        for x in range(width):
            dx, dy, centre = steps_x[x], steps_y[x], plane[y, x]
            ahead, behind = _sample(plane, y, x, dy, dx), _sample(plane, y, x, -dy, -dx)
            out[0, p, y, x] = min(ahead, behind) - centre
            out[1, p, y, x] = max(ahead, behind) - centre
            out[2, p, y, x] = _HALF * (_sample(plane, y, x, dx, -dy) + _sample(plane, y, x, -dx, dy)) - centre


@jit
def _expand(planes: np.ndarray, level: int, first: int, top: int, left: int, out: np.ndarray) -> None:
    n_planes, n_images, height, width = out.shape
    if level == 0:
        for p in range(n_planes):
            for b in range(n_images):
                for y in range(height):
                    _copy(planes[p, first + b, top + y, left:], out[p, b, y], width)
        return
    size = 1 << level
    fractions = np.arange(size).astype(np.float32) / np.float32(size)
    column, skip = left >> level, left & (size - 1)
    n_cells = ((skip + width - 1) >> level) + 1
    n_held = min(n_cells + 1, planes.shape[3] - column)
    knots = np.empty(n_cells + 1, np.float32)
    wide = np.empty((2, n_cells * size), np.float32)  # Two rows of `planes`, enlarged along x.
    for p in range(n_planes):
        for b in range(n_images):
            ready = (top >> level) - 1
            for y in range(height):
                row = (top + y) >> level
                while ready <= row:
                    ready += 1
                    _copy(planes[p, first + b, min(ready, planes.shape[2] - 1), column:], knots, n_held)
                    knots[n_cells] = knots[n_held - 1]
                    _enlarge(knots, fractions, wide[ready & 1])
                upper, lower, target = wide[row & 1, skip:], wide[~row & 1, skip:], out[p, b, y]
                fraction = fractions[(top + y) & (size - 1)]
                for x in range(width):
                    target[x] = upper[x] + fraction * (lower[x] - upper[x])


@inline
def _enlarge(knots: np.ndarray, fractions: np.ndarray, line: np.ndarray) -> None:
    size = len(fractions)
    if size == 2:
        for cell in range(len(knots) - 1):
            line[2 * cell] = knots[cell]
            line[2 * cell + 1] = knots[cell] + _HALF * (knots[cell + 1] - knots[cell])
        return
    for cell in range(len(knots) - 1):
        value, rise = knots[cell], knots[cell + 1] - knots[cell]
        for k in range(size):
            line[np.uint64(cell * size + k)] = value + fractions[k] * rise
