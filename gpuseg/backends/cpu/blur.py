"""The CPU twin of ``blur.cu``."""

from collections.abc import Sequence

import numpy as np

from gpuseg.backends.base import Backend
from gpuseg.backends.cpu.pool import pooled_empty
from gpuseg.backends.jit import inline, jit


def blur(
    backend: Backend,
    planes: np.ndarray,
    kernels: Sequence[np.ndarray],
    row_kernels: Sequence[np.ndarray] | None = None,
) -> np.ndarray:
    n_images, n_channels, height, width = planes.shape
    out = pooled_empty((n_images, len(kernels), n_channels, height, width), np.float32)
    spans = backend.spans(height, grain=1 + 100_000 // width)
    across = row_kernels or kernels

    def run(task: tuple[int, ...]) -> None:
        image, kernel, span = task
        _blur_rows(planes[image], kernels[kernel], across[kernel], *spans[span], out[image, kernel])

    backend.map(run, np.ndindex(n_images, len(kernels), len(spans)))
    return out


@inline
def _reflect(index: int, length: int) -> int:
    index %= 2 * length
    return index if index < length else 2 * length - 1 - index


@jit
def _blur_rows(
    planes: np.ndarray, down: np.ndarray, across: np.ndarray, start: int, stop: int, out: np.ndarray
) -> None:
    n_channels, height, width = planes.shape
    radius = len(across) - 1
    padded = np.empty(width + 2 * radius, np.float32)
    middle = padded[radius : radius + width]
    for c in range(n_channels):
        for y in range(start, stop):
            centre, row = planes[c, y], out[c, y]
            for x in range(width):
                middle[x] = down[0] * centre[x]
            for t in range(1, len(down)):
                _add_pair(
                    planes[c, _reflect(y - t, height)], planes[c, _reflect(y + t, height)], down[t], middle
                )
            if _nan_spread(centre, middle):
                for x in range(width):
                    if np.isnan(middle[x]) and not np.isnan(centre[x]):
                        middle[x] = _within_run(planes[c].reshape(-1)[x:], y, width, height, down)
            for t in range(1, radius + 1):
                padded[radius - t] = middle[_reflect(-t, width)]
                padded[radius + width - 1 + t] = middle[_reflect(width - 1 + t, width)]
            for x in range(width):
                row[x] = across[0] * middle[x]
            for t in range(1, radius + 1):
                _add_pair(padded[radius - t :], padded[radius + t :], across[t], row)
            if _nan_spread(middle, row):
                for x in range(width):
                    if np.isnan(row[x]) and not np.isnan(middle[x]):
                        # A literal 1 would be a type of its own to Numba, and cost a second compile.
                        row[x] = _within_run(middle, x, np.int64(1), width, across)


@jit
def _add_pair(before: np.ndarray, after: np.ndarray, weight: float, sums: np.ndarray) -> None:
    for x in range(len(sums)):
        sums[x] += weight * (before[x] + after[x])


@jit
def _nan_spread(given: np.ndarray, blurred: np.ndarray) -> bool:
    spread = False
    for x in range(len(given)):
        spread |= np.isnan(blurred[x]) != np.isnan(given[x])
    return spread


@jit
def _within_run(line: np.ndarray, centre: int, stride: int, length: int, kernel: np.ndarray) -> float:
    """One sum, mirrored at the nearest NaN on each side."""
    radius = len(kernel) - 1
    first = last = centre
    while first > max(0, centre - radius) and not np.isnan(line[(first - 1) * stride]):
        first -= 1
    while last < min(length - 1, centre + radius) and not np.isnan(line[(last + 1) * stride]):
        last += 1
    total = kernel[0] * line[centre * stride]
    for t in range(1, radius + 1):
        before = first + _reflect(centre - t - first, last - first + 1)
        after = first + _reflect(centre + t - first, last - first + 1)
        total += kernel[t] * (line[before * stride] + line[after * stride])
    return total
