"""The CPU twin of ``voxels.cu``. Each filter works a row at a time, in loops that vectorise."""

from collections.abc import Callable

import numpy as np

from gpuseg.backends.base import Backend
from gpuseg.backends.jit import inline, jit
from gpuseg.backends.primitives.voxels import TRISECTION

_GRAIN = 1 << 16  # Voxels that make a thread worth waking.
_RUN = 1024  # Voxels whose sums stay in the fastest cache.
_ZERO, _HALF, _ONE, _TWO, _TINY = map(np.float32, (0, 0.5, 1, 2, 1e-18))
_TENSOR_ENTRIES = ((0, 0), (1, 1), (2, 2), (0, 1), (0, 2), (1, 2))
_THIRD = np.float32(1 / 3)
_SIXTH = np.float32(1 / 6)
_C0, _C1, _C2, _C3, _C4, _C5, _C6 = map(np.float32, TRISECTION)


def smooth_across(backend: Backend, volumes: np.ndarray, taps: np.ndarray, span: range) -> np.ndarray:
    *stack, depth, height, width = volumes.shape
    area = height * width
    out = np.empty((*stack, len(span), height, width), np.float32)
    given = volumes.reshape(-1, depth, area)
    smoothed = out.reshape(-1, len(span), area)
    pieces = backend.spans(area, _GRAIN // len(span) + 1)
    backend.map(lambda piece: _smooth_across(given, taps, span.start, *piece, smoothed), pieces)
    return out


def derivatives(
    backend: Backend, volume: np.ndarray, span: range, stride: int, factors: tuple[float, float, float]
) -> np.ndarray:
    return _differentiate(backend, _derivatives, 10, volume, span, stride, factors)


def gradient_products(
    backend: Backend, volume: np.ndarray, span: range, stride: int, factors: tuple[float, float, float]
) -> np.ndarray:
    return _differentiate(backend, _gradient_products, 6, volume, span, stride, factors)


def _differentiate(
    backend: Backend,
    over_rows: Callable[..., None],
    n_results: int,
    volume: np.ndarray,
    span: range,
    stride: int,
    factors: tuple[float, float, float],
) -> np.ndarray:
    _, height, width = volume.shape
    out = np.empty((n_results, len(span), height, width), np.float32)
    scales = np.array(factors, np.float32)
    pieces = backend.spans(len(span) * height, _GRAIN // width)
    backend.map(lambda rows: over_rows(volume, span.start, stride, scales, *rows, out), pieces)
    return out


def eigenvalues(backend: Backend, tensors: np.ndarray) -> np.ndarray:
    out = np.empty((3, *tensors.shape[1:]), np.float32)
    pieces = backend.spans(out[0].size, _GRAIN)
    backend.map(lambda piece: _eigenvalues(tensors.reshape(6, -1), *piece, out.reshape(3, -1)), pieces)
    return out


@inline
def _reflect(index: int, length: int) -> int:
    index %= 2 * length
    return index if index < length else 2 * length - 1 - index


@jit
def _smooth_across(
    volumes: np.ndarray, taps: np.ndarray, first: int, start: int, stop: int, out: np.ndarray
) -> None:
    depth = volumes.shape[1]
    for index in range(len(volumes)):
        for at in range(start, stop, _RUN):
            length = min(_RUN, stop - at)
            for plane in range(out.shape[1]):
                z = first + plane
                total = out[index, plane, at:]
                centre = volumes[index, z, at:]
                tap = taps[0]
                for x in range(length):
                    total[x] = tap * centre[x]
                for k in range(1, len(taps)):
                    before = volumes[index, _reflect(z - k, depth), at:]
                    after = volumes[index, _reflect(z + k, depth), at:]
                    tap = taps[k]
                    for x in range(length):
                        total[x] += tap * (before[x] + after[x])


@inline
def _pad(row: np.ndarray, line: np.ndarray) -> None:
    width = len(row)
    inner = line[1:]
    for x in range(width):
        inner[x] = row[x]
    line[0] = row[0]
    line[width + 1] = row[width - 1]


@inline
def _slope(before: np.ndarray, after: np.ndarray, factor: np.float32, out: np.ndarray) -> None:
    for x in range(len(out)):
        out[x] = (after[x] - before[x]) * (_HALF * factor)


@inline
def _bend(
    before: np.ndarray, centre: np.ndarray, after: np.ndarray, factor: np.float32, out: np.ndarray
) -> None:
    for x in range(len(out)):
        out[x] = ((before[x] + after[x]) - _TWO * centre[x]) * (factor * factor)


@jit
def _derivatives(
    volume: np.ndarray, first: int, stride: int, factors: np.ndarray, start: int, stop: int, out: np.ndarray
) -> None:
    depth, height, width = volume.shape
    along_z, along_y, along_x = factors[0], factors[1], factors[2]
    line = np.empty(width + 2, np.float32)
    slopes = np.empty((2, width), np.float32)
    for index in range(start, stop):
        plane, y = divmod(index, height)
        z = first + plane
        front = volume[max(z - stride, 0)]
        back = volume[min(z + stride, depth - 1)]
        up = max(y - 1, 0)
        down = min(y + 1, height - 1)
        centre = volume[z, y]
        dz, dy, dx = out[1, plane, y], out[2, plane, y], out[3, plane, y]

        _slope(front[y], back[y], along_z, dz)
        _slope(volume[z, up], volume[z, down], along_y, dy)
        _bend(front[y], centre, back[y], along_z, out[4, plane, y])
        _bend(volume[z, up], centre, volume[z, down], along_y, out[5, plane, y])
        _pad(centre, line)
        _slope(line, line[2:], along_x, dx)
        _bend(line, centre, line[2:], along_x, out[6, plane, y])

        # A mixed derivative is the slope of a slope.
        _slope(front[up], back[up], along_z, slopes[0])
        _slope(front[down], back[down], along_z, slopes[1])
        _slope(slopes[0], slopes[1], along_y, out[7, plane, y])
        _pad(dz, line)
        _slope(line, line[2:], along_x, out[8, plane, y])
        _pad(dy, line)
        _slope(line, line[2:], along_x, out[9, plane, y])

        length = out[0, plane, y]
        for x in range(width):
            length[x] = np.sqrt(dz[x] * dz[x] + dy[x] * dy[x] + dx[x] * dx[x])


@jit
def _gradient_products(
    volume: np.ndarray, first: int, stride: int, factors: np.ndarray, start: int, stop: int, out: np.ndarray
) -> None:
    depth, height, width = volume.shape
    line = np.empty(width + 2, np.float32)
    gradient = np.empty((3, width), np.float32)
    for index in range(start, stop):
        plane, y = divmod(index, height)
        z = first + plane
        _slope(volume[max(z - stride, 0), y], volume[min(z + stride, depth - 1), y], factors[0], gradient[0])
        _slope(volume[z, max(y - 1, 0)], volume[z, min(y + 1, height - 1)], factors[1], gradient[1])
        _pad(volume[z, y], line)
        _slope(line, line[2:], factors[2], gradient[2])
        for entry, (row, column) in enumerate(_TENSOR_ENTRIES):
            one, other, product = gradient[row], gradient[column], out[entry, plane, y]
            for x in range(width):
                product[x] = one[x] * other[x]


@inline
def _trisect(cosine: np.float32) -> np.float32:
    """``2 cos(a / 3)`` from ``cos(a)``."""
    square = _HALF + _HALF * cosine
    t = np.sqrt(square if square > _ZERO else _ZERO)
    return _C0 + t * (_C1 + t * (_C2 + t * (_C3 + t * (_C4 + t * (_C5 + t * _C6)))))


@jit
def _eigenvalues(tensors: np.ndarray, start: int, stop: int, out: np.ndarray) -> None:
    # Short loops through rows of their own: one that touched all nine arrays would not vectorise.
    means = np.empty(_RUN, np.float32)
    spreads = np.empty(_RUN, np.float32)
    cosines = np.empty(_RUN, np.float32)
    for at in range(start, stop, _RUN):
        length = min(_RUN, stop - at)
        zz, yy, xx = tensors[0, at:], tensors[1, at:], tensors[2, at:]
        zy, zx, yx = tensors[3, at:], tensors[4, at:], tensors[5, at:]
        for i in range(length):
            mean = (zz[i] + yy[i] + xx[i]) * _THIRD
            a, b, c = zz[i] - mean, yy[i] - mean, xx[i] - mean
            d, e, f = zy[i], zx[i], yx[i]
            spread = np.sqrt(((a * a + b * b + c * c) + _TWO * (d * d + e * e + f * f)) * _SIXTH)
            inverse = _ONE / (spread + _TINY)
            a, b, c = a * inverse, b * inverse, c * inverse
            d, e, f = d * inverse, e * inverse, f * inverse
            means[i] = mean
            spreads[i] = spread
            cosines[i] = _HALF * (a * (b * c - f * f) - d * (d * c - f * e) + e * (d * f - b * e))
        largest, middle, smallest = out[0, at:], out[1, at:], out[2, at:]
        for i in range(length):
            above = spreads[i] * _trisect(cosines[i])
            below = spreads[i] * _trisect(-cosines[i])
            largest[i] = means[i] + above
            middle[i] = means[i] + (below - above)
            smallest[i] = means[i] - below
