"""Measures that compare two maps as images, which Faska et al. 2023 report beside IoU and Dice.

All take ``(H, W)`` or ``(H, W, C)`` arrays of one shape, and ``mask=``, an ``(H, W)`` array that is True on
the pixels to score. Pixels with no data (NaN) in either array are left out.
"""

import math
from collections.abc import Callable
from typing import Any

import numpy as np

from gpuseg.backends import Array, Backend, Device, resolve
from gpuseg.core.arguments import as_image, real_number, whole_number
from gpuseg.metrics.contingency import as_mask

_ROUNDING = 2e-15  # Of a difference between two sums over a window.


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
        return [x.sum(), y.sum(), (x * x).sum(), (y * y).sum(), (x * y).sum()]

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
        _, *products = pair.pixel_sums(lambda x, y: [(x * x).sum(), (y * y).sum(), (x * y).sum()])
        return float(_angle(np, *map(np.float64, products)))

    def angles(x: Array, y: Array) -> list[Array]:
        xp = pair.backend.xp
        return [_angle(xp, (x * x).sum(axis=1), (y * y).sum(axis=1), (x * y).sum(axis=1)).sum()]

    n, total = pair.pixel_sums(angles)
    return total / (n / pair.x.shape[2])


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
        x, y = as_image(labels, -1, "labels"), as_image(truth, -1, "truth")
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
            x, y = self.backend.download_all(self.x[row, column, :1], self.y[row, column, :1])
            return float(x[0]), float(y[0])

    def value_range(self) -> float:
        with self.backend.active():
            x, y = (array if self.mask is None else array[self.mask] for array in (self.x, self.y))
            extremes = list(map(float, self.backend.download_all(x.min(), x.max(), y.min(), y.max())))
            return max(extremes) - min(extremes)

    def pixel_sums(self, terms: Callable[[Array, Array], list[Array]]) -> list[float]:
        """The number of scored values, and the totals of ``terms``, which gets them as float64 (n, C) arrays."""

        def band(top: int, bottom: int) -> list[Array]:
            x, y = self.x[top:bottom], self.y[top:bottom]
            if self.mask is not None:
                x, y = x[self.mask[top:bottom]], y[self.mask[top:bottom]]
            x, y = (array.reshape(-1, self.x.shape[2]).astype(np.float64) for array in (x, y))
            return [x.size, *terms(x, y)]

        return self._totals(band, len(self.x), 1)

    def similarity(self, win_size: int, c1: float, c2: float) -> float:
        """The mean over windows of the luminance factor times the contrast and structure factor."""
        xp, (height, width, _) = self.backend.xp, self.x.shape
        size = min(whole_number(win_size, "win_size", 1), height, width)

        def band(top: int, bottom: int) -> list[Array]:
            x, y = (array[top : bottom + size - 1].astype(np.float64) for array in (self.x, self.y))
            index = _local_index(xp, x, y, size, c1, c2)
            if self.mask is not None:
                middle = size // 2
                centres = self.mask[top + middle : bottom + middle, middle : middle + index.shape[1]]
                index = index[centres[:, :, None] & xp.isfinite(index)]
            return [index.size, index.sum()]

        count, total = self._totals(band, height - size + 1, 4 * size)
        if not count:
            raise ValueError(f"no whole {size} x {size} window has data and its centre in mask")
        return total / count

    def _totals(self, band: Callable[[int, int], list[Array]], n_rows: int, least: int) -> list[float]:
        """The totals of what ``band(top, bottom)`` gives: a count on the host, then sums on the device."""
        step = max(least, self.backend.grain.sweep_pixels // 4 // self.x[0].size)

        def terms(worker: Backend, top: int) -> list[float]:
            count, *sums = band(top, min(top + step, n_rows))
            return [count, *map(float, worker.download_all(*sums))]

        with self.backend.active():
            rows = self.backend.share(terms, range(0, n_rows, step))
        return [math.fsum(column) for column in zip(*rows, strict=True)]


def _local_index(xp: Any, x: Array, y: Array, size: int, c1: float, c2: float) -> Array:
    """The similarity in every whole window of two float64 (H, W, C) images."""
    (height, width, n_channels), n = x.shape, size * size
    # Flat arrays are the quickest. The windows that run over the end of a row are cut off last.
    x, y = x.ravel(), y.ravel()
    index = xp.empty((height - size + 1, width, n_channels), np.float64)

    def in_windows(values: Array) -> Array:
        return _sliding_sums(_sliding_sums(values, size, width * n_channels), size, n_channels)

    with np.errstate(all="ignore"):
        sum_x, sum_y = in_windows(x), in_windows(y)
        product, squares = 2 * sum_x * sum_y, sum_x * sum_x + sum_y * sum_y
        covariance = 2 * n * in_windows(x * y) - product
        variances = n * in_windows(x * x + y * y) - squares
        luminance = _ratio(xp, product, squares, c1 * n * n, None)
        structure = _ratio(xp, covariance, variances, c2 * n * (n - 1), squares)  # Sample covariances.
        xp.multiply(luminance, structure, out=index.reshape(-1)[: len(structure)])
    return index[:, : width - size + 1]


def _sliding_sums(values: Array, size: int, stride: int) -> Array:
    """The sum of each ``size`` values that are ``stride`` apart, from spans that double."""
    count, parts, start = len(values) - (size - 1) * stride, [], 0
    for bit in range(size.bit_length()):
        if bit:
            values = values[: -stride << bit - 1] + values[stride << bit - 1 :]
        if size >> bit & 1:
            parts.append(values[start : start + count])
            start += stride << bit
    return sum(parts[1:], parts[0])


def _ratio(xp: Any, above: Array, below: Array, constant: float, cancelled: Array | None) -> Array:
    """With no constant, 0 / 0 is 1. So is what is left by rounding, if ``cancelled`` was taken off ``below``."""
    if constant:
        return (above + constant) / (below + constant)
    is_zero = below <= (0 if cancelled is None else _ROUNDING * cancelled)
    return xp.where(is_zero, 1.0, xp.clip(above / below, -1.0, 1.0))


def _angle(xp: Any, xx: Array, yy: Array, xy: Array) -> Array:
    cosine = xp.where(xx + yy == 0, 1.0, xy / xp.maximum(xp.sqrt(xx * yy), 1e-300))
    return xp.arccos(xp.minimum(xp.maximum(cosine, -1.0), 1.0))
