"""Medians and line means on the CPU, on padded planes and in loops that vectorise."""

import numpy as np

from gpuseg.backends.base import Backend
from gpuseg.backends.jit import inline, jit

_GRAIN = 1 << 16  # Pixels that make a thread worth waking.


def medians(backend: Backend, planes: np.ndarray, step: int) -> np.ndarray:
    out = np.empty(planes.shape, np.float32)
    padded = _padded(planes, 2 * step)
    rows = out.reshape(-1, planes.shape[-1])
    spans = backend.spans(len(rows), _GRAIN // rows.shape[1])
    backend.map(lambda span: _medians(padded, step, rows, *span), spans)
    return out


def lines(backend: Backend, planes: np.ndarray, radius: int) -> np.ndarray:
    out = np.empty((3, *planes.shape), np.float32)
    padded = _padded(planes, radius)
    rows = out.reshape(3, -1, planes.shape[-1])
    k = np.arange(1, radius + 1)
    m = (5 * k + 6) // 12
    steps = np.array([(0 * k, k), (m, k), (k, k), (k, m), (k, 0 * k), (k, -m), (k, -k), (m, -k)])
    spans = backend.spans(rows.shape[1], _GRAIN // rows.shape[2])
    backend.map(lambda span: _lines(padded, steps, rows, *span), spans)
    return out


def _padded(planes: np.ndarray, radius: int) -> np.ndarray:
    return np.pad(planes.reshape(-1, *planes.shape[-2:]), ((0, 0), (radius,) * 2, (radius,) * 2), "symmetric")


@inline
def _lesser(a: np.float32, b: np.float32) -> np.float32:
    return a if a < b else b


@inline
def _greater(a: np.float32, b: np.float32) -> np.float32:
    return a if a > b else b


@inline
def _median(a: np.float32, b: np.float32, c: np.float32, d: np.float32, e: np.float32) -> np.float32:
    """The least and the greatest of the first four cannot be it."""
    low = _greater(_lesser(a, b), _lesser(c, d))
    high = _lesser(_greater(a, b), _greater(c, d))
    return _greater(_lesser(low, high), _lesser(_greater(low, high), e))


@inline
def _fill(out: np.ndarray, a: np.ndarray, b: np.ndarray, c: np.ndarray, d: np.ndarray, e: np.ndarray) -> None:
    for x in range(len(out)):
        out[x] = _median(a[x], b[x], c[x], d[x], e[x])


@jit
def _medians(padded: np.ndarray, step: int, out: np.ndarray, start: int, stop: int) -> None:
    line = np.empty(padded.shape[2], np.float32)
    for index in range(start, stop):
        plane, y = divmod(index, padded.shape[1] - 4 * step)
        rows = padded[plane, y:]
        _fill(line, rows[0], rows[step], rows[2 * step], rows[3 * step], rows[4 * step])
        _fill(out[index], line, line[step:], line[2 * step :], line[3 * step :], line[4 * step :])


@jit
def _lines(padded: np.ndarray, steps: np.ndarray, out: np.ndarray, start: int, stop: int) -> None:
    radius = steps.shape[2]
    width = out.shape[2]
    scale = np.float32(1) / np.float32(2 * radius + 1)
    sums = np.empty(width, np.float32)
    totals = np.empty(width, np.float32)
    for index in range(start, stop):
        plane, y = divmod(index, padded.shape[1] - 2 * radius)
        centre = padded[plane, y + radius, radius:]
        least = out[2, index]
        greatest = out[1, index]
        for x in range(width):
            totals[x] = 0
            least[x] = np.inf
            greatest[x] = -np.inf
        for line in range(len(steps)):
            for x in range(width):
                sums[x] = centre[x]
            for k in range(radius):
                ahead = padded[plane, y + radius + steps[line, 0, k], radius + steps[line, 1, k] :]
                behind = padded[plane, y + radius - steps[line, 0, k], radius - steps[line, 1, k] :]
                for x in range(width):
                    sums[x] += ahead[x] + behind[x]
            for x in range(width):
                totals[x] += sums[x]
                least[x] = _lesser(least[x], sums[x])
                greatest[x] = _greater(greatest[x], sums[x])
        below = out[0, index]
        for x in range(width):
            below[x] = (least[x] - totals[x] * np.float32(0.125)) * scale
        for x in range(width):
            greatest[x] = (greatest[x] - totals[x] * np.float32(0.125)) * scale
        for x in range(width):
            least[x] *= scale
