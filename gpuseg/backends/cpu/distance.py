"""Distances along the rows, and then a search across them that stops once no nearer pixel can follow."""

import math

import numpy as np

from gpuseg.backends.base import Backend
from gpuseg.backends.jit import jit

_BLOCK = 128  # The columns that search together.


def squared_distances(backend: Backend, mask: np.ndarray, weights: tuple[int, ...], limit: int) -> np.ndarray:
    distances = np.empty(mask.shape, np.int32)
    width = mask.shape[-1]
    rows = mask.reshape(-1, width)
    spans = backend.spans(len(rows), backend.grain.sweep_pixels // width)
    backend.map(
        lambda span: _along_rows(rows, weights[-1], limit, *span, distances.reshape(rows.shape)), spans
    )
    for axis in range(mask.ndim - 1):
        distances = _along_axis(backend, distances, axis, weights[axis])
    return distances


def _along_axis(backend: Backend, distances: np.ndarray, axis: int, weight: int) -> np.ndarray:
    before = distances.reshape(math.prod(distances.shape[:axis]), distances.shape[axis], -1)
    after = np.empty_like(before)
    spans = backend.spans(before.shape[0] * before.shape[1], backend.grain.sweep_pixels // before.shape[2])
    backend.map(lambda span: _across_rows(before, weight, *span, after), spans)
    return after.reshape(distances.shape)


@jit
def _along_rows(mask: np.ndarray, weight: int, limit: int, start: int, stop: int, out: np.ndarray) -> None:
    width = mask.shape[1]
    far = int(math.sqrt(limit / weight)) + 1
    for row in range(start, stop):
        steps = far
        for x in range(width):
            steps = (steps + 1) * mask[row, x]
            out[row, x] = steps
        steps = far
        for back in range(width):
            column = np.uint64(width - 1 - back)
            steps = min(steps + 1, out[row, column])
            out[row, column] = min(steps * steps * weight, limit)


@jit
def _across_rows(before: np.ndarray, weight: int, start: int, stop: int, after: np.ndarray) -> None:
    _, length, width = before.shape
    for line in range(start, stop):
        group, at = divmod(line, length)
        for left in range(0, width, _BLOCK):
            best = after[group, at, left : left + _BLOCK]
            for step in range(length):
                one = before[group, max(at - step, 0), left : left + _BLOCK]
                other = before[group, min(at + step, length - 1), left : left + _BLOCK]
                cost = np.int32(weight * step * step)
                worst = np.int32(0)
                for x in range(len(best)):
                    found = np.int32(min(one[x], other[x]) + cost)
                    best[x] = min(best[x], found) if step else found
                    worst = max(worst, best[x])
                if worst <= weight * (step + 1) ** 2:
                    break
