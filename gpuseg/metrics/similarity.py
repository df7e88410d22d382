"""Measures that compare two maps as images, which Faska et al. 2023 report beside IoU and Dice.

All take ``(H, W)`` or ``(H, W, C)`` arrays of one shape, and ``mask=``, an ``(H, W)`` array that is True on
the pixels to score. Pixels with no data (NaN) in either array are left out.
"""

import math
from collections.abc import Callable
from typing import Any

import numpy as np

from gpuseg.backends import Array, Backend, Device, resolve
from gpuseg.metrics.contingency import as_mask, map_pieces
from gpuseg.ops.arguments import as_image, real_number, whole_number

_BAND_VALUES = {"cpu": 1 << 15, "cuda": 1 << 24}  # On the CPU, a band's temporaries stay in the cache.


def cc(
    labels: Any, truth: Any, *, mask: Any = None, device: Device = "auto", threads: int | None = None
) -> float:
    """Pearson's correlation coefficient over all values, in -1..1.

    A constant array correlates with nothing: the result is then 1 if the arrays are equal, and else 0.
    """
    pair = _Pair(labels, truth, mask, device, threads)
    # Measured from one of its own values, a constant array has a variance of exactly 0.
    origin_x, origin_y = pair.first_values()

    def moments(x: Array, y: Array) -> list[Array]:
        x, y = x - origin_x, y - origin_y
        return [x.size, x.sum(), y.sum(), (x * x).sum(), (y * y).sum(), (x * y).sum()]

    n, x, y, xx, yy, xy = pair.pixel_sums(moments)
    spread_x, spread_y = xx - x * x / n, yy - y * y / n
    if spread_x <= 0 or spread_y <= 0:
        return float(xx == yy == 0 and origin_x == origin_y)
    return min(1.0, max(-1.0, (xy - x * y / n) / math.sqrt(spread_x * spread_y)))


def sam(
    labels: Any, truth: Any, *, mask: Any = None, device: Device = "auto", threads: int | None = None
) -> float:
    """The spectral angle in radians; lower is better (Kruse et al. 1993).

    With channels it is the mean over pixels of the angle between their spectra. One channel has no spectrum,
    so there it is the angle between the two whole maps. A zero vector is at a right angle to any other.
    """
    pair = _Pair(labels, truth, mask, device, threads)
    if pair.x.shape[2] == 1:
        products = pair.pixel_sums(lambda x, y: [(x * x).sum(), (y * y).sum(), (x * y).sum()])
        return float(_angle(np, *map(np.float64, products)))

    def angles(x: Array, y: Array) -> list[Array]:
        xp = pair.backend.xp
        return [len(x), _angle(xp, (x * x).sum(axis=1), (y * y).sum(axis=1), (x * y).sum(axis=1)).sum()]

    n, total = pair.pixel_sums(angles)
    return total / n


def ssim(
    labels: Any,
    truth: Any,
    *,
    data_range: float | None = None,
    win_size: int = 7,
    mask: Any = None,
    device: Device = "auto",
    threads: int | None = None,
) -> float:
    """The mean structural similarity (Wang et al. 2004), as scikit-image computes it by default.

    Windows are uniform, shrink to fit a small image, and count where ``mask`` holds their centre.
    ``data_range`` defaults to 255 for two uint8 arrays, and else to the range of the values in both.
    """
    pair = _Pair(labels, truth, mask, device, threads)
    if data_range is None:
        data_range = 255 if pair.x.dtype == pair.y.dtype == np.uint8 else pair.value_range()
    scale = real_number(data_range, "data_range", 0)
    return pair.similarity(win_size, (0.01 * scale) ** 2, (0.03 * scale) ** 2)


def uqi(
    labels: Any,
    truth: Any,
    *,
    win_size: int = 8,
    mask: Any = None,
    device: Device = "auto",
    threads: int | None = None,
) -> float:
    """The universal quality index (Wang and Bovik 2002): :func:`ssim` with no constants, in 8 x 8 windows.

    A factor that is 0 / 0, because both windows are flat or both have mean 0, counts as 1.
    """
    return _Pair(labels, truth, mask, device, threads).similarity(win_size, 0.0, 0.0)


class _Pair:
    """Two images on one backend, summed over in bands of rows."""

    def __init__(self, labels: Any, truth: Any, mask: Any, device: Device, threads: int | None) -> None:
        x, y = as_image(labels, name="labels"), as_image(truth, name="truth")
        if x.shape != y.shape:
            raise ValueError(f"truth has shape {y.shape} but labels has {x.shape}; pass arrays of one shape")
        mask = as_mask(mask, x.shape[:2])
        self.backend: Backend = resolve(device, threads, x, y)
        with self.backend.active():
            self.x, self.y = self.backend.to_device(x), self.backend.to_device(y)
            self.mask = None if mask is None else self.backend.to_device(mask)
            for array in (self.x, self.y):
                if array.dtype.kind == "f" and not (finite := self.backend.xp.isfinite(array)).all():
                    self.mask = finite.all(axis=2) & (True if self.mask is None else self.mask)
            if self.mask is not None and not self.mask.any():
                raise ValueError("labels and truth have data on none of the same pixels")

    def first_values(self) -> tuple[float, float]:
        with self.backend.active():
            row, column = divmod(0 if self.mask is None else int(self.mask.argmax()), self.x.shape[1])
            return float(self.x[row, column, 0]), float(self.y[row, column, 0])

    def value_range(self) -> float:
        with self.backend.active():
            scored = [array if self.mask is None else array[self.mask] for array in (self.x, self.y)]
            return max(float(array.max()) for array in scored) - min(float(array.min()) for array in scored)

    def pixel_sums(self, terms: Callable[[Array, Array], list[Array]]) -> list[float]:
        """The totals of ``terms``, which is given the scored pixels as float64 (n, C) arrays."""

        def band(top: int, bottom: int) -> list[Array]:
            x, y = self.x[top:bottom], self.y[top:bottom]
            if self.mask is not None:
                x, y = x[self.mask[top:bottom]], y[self.mask[top:bottom]]
            return terms(*(array.reshape(-1, self.x.shape[2]).astype(np.float64) for array in (x, y)))

        return self._totals(band, len(self.x), 1)

    def similarity(self, win_size: int, c1: float, c2: float) -> float:
        """The mean over windows of the luminance factor times the contrast and structure factor."""
        xp, (height, width, _) = self.backend.xp, self.x.shape
        size = min(whole_number(win_size, "win_size", 1), height, width)
        n = size * size

        def band(top: int, bottom: int) -> list[Array]:
            x, y = (array[top : bottom + size - 1].astype(np.float64) for array in (self.x, self.y))
            with np.errstate(invalid="ignore"):
                sum_x, sum_y = _box_sums(x, size), _box_sums(y, size)
                product, squares = 2 * sum_x * sum_y, sum_x * sum_x + sum_y * sum_y
                covariance = 2 * n * _box_sums(x * y, size) - product
                variances = n * _box_sums(x * x + y * y, size) - squares
                index = _ratio(xp, product, squares, c1 * n * n)
                index *= _ratio(xp, covariance, variances, c2 * n * (n - 1))  # Sample covariances.
            if self.mask is not None:
                centres = self.mask[
                    top + size // 2 : bottom + size // 2, size // 2 : size // 2 + index.shape[1]
                ]
                index = index[centres[:, :, None] & xp.isfinite(index)]
            return [index.size, index.sum()]

        count, total = self._totals(band, height - size + 1, 4 * size)
        if not count:
            raise ValueError(f"no whole {size} x {size} window has data and its centre in mask")
        return total / count

    def _totals(self, band: Callable[[int, int], list[Array]], n_rows: int, least: int) -> list[float]:
        step = max(least, _BAND_VALUES[self.backend.kind] // self.x[0].size)

        def terms(top: int) -> list[float]:
            return [float(term) for term in band(top, min(top + step, n_rows))]

        with self.backend.active():
            rows = map_pieces(self.backend, terms, range(0, n_rows, step))
        return [math.fsum(column) for column in zip(*rows, strict=True)]


def _box_sums(values: Array, size: int) -> Array:
    """The sum of every whole size x size window, from spans that double. Flat windows stay exact."""
    for _ in range(2):
        count, total, done = len(values) - size + 1, None, 0
        for bit in range(size.bit_length()):
            if bit:
                values = values[: -(1 << bit - 1)] + values[1 << bit - 1 :]
            if size >> bit & 1:
                part = values[done : done + count]
                total, done = part if total is None else total + part, done + (1 << bit)
        assert total is not None
        values = total.swapaxes(0, 1)
    return values


def _ratio(xp: Any, above: Array, below: Array, constant: float) -> Array:
    if constant:
        return (above + constant) / (below + constant)
    return xp.where(below <= 0, 1.0, xp.minimum(xp.maximum(above / xp.maximum(below, 1e-300), -1.0), 1.0))


def _angle(xp: Any, xx: Array, yy: Array, xy: Array) -> Array:
    cosine = xp.where(xx + yy == 0, 1.0, xy / xp.maximum(xp.sqrt(xx * yy), 1e-300))
    return xp.arccos(xp.minimum(xp.maximum(cosine, -1.0), 1.0))
