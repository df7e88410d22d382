"""Measures that compare two maps as images, which Faska et al. 2023 report beside IoU and Dice.

All take two images or volumes of one shape, and ``mask=``, which is True on the pixels to score. Pixels with no
data (NaN) in either array are left out. ``channel_axis=`` is the axis of the channels, or None if there is none.
By default the mask's shape settles that, and without a mask a last axis of up to 16 holds channels.
"""

import math
from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np

from gpuseg.backends import Array, Backend, Device, resolve
from gpuseg.core.arguments import as_array, real_number, whole_number
from gpuseg.core.axes import PLAIN_CHANNELS, ChannelAxis, find_channel_axis
from gpuseg.core.box import Box
from gpuseg.metrics.contingency import as_mask

_ROUNDING = 2e-15  # Of a difference between two sums over a window.
_TINY = 1e-300
_ROW = 8192  # OpenBLAS starts threads of its own for a product of over 10,000 values.


def cc(
    labels: Any,
    truth: Any,
    *,
    mask: Any = None,
    channel_axis: ChannelAxis = "auto",
    device: Device = "auto",
    threads: int | None = None,
) -> float:
    """Pearson's correlation coefficient over all values, in -1..1.

    A constant array correlates with nothing: the result is then 1 if the arrays are equal, and else 0.
    """
    pair = _Pair(labels, truth, mask, channel_axis, device, threads, any_axes=True)
    # Measured from one of its own values, a constant array has a variance of exactly 0.
    origin_x, origin_y = pair.first_values()

    def moments(x: Array, y: Array) -> list[Array]:
        x -= origin_x
        y -= origin_y
        return [x.sum(), y.sum(), *_total_products(pair.backend.xp, x, y)]

    n, x, y, xx, yy, xy = pair.pixel_sums(moments)
    spread_x, spread_y = xx - x * x / n, yy - y * y / n
    if spread_x <= 0 or spread_y <= 0:
        return float(xx == yy == 0 and origin_x == origin_y)
    return min(1.0, max(-1.0, (xy - x * y / n) / math.sqrt(spread_x * spread_y)))


def sam(
    labels: Any,
    truth: Any,
    *,
    mask: Any = None,
    channel_axis: ChannelAxis = "auto",
    device: Device = "auto",
    threads: int | None = None,
) -> float:
    """The spectral angle in radians; lower is better (Kruse et al. 1993).

    With channels it is the mean over pixels of the angle between their spectra. One channel has no spectrum,
    so there it is the angle between the two whole maps. A zero vector is at a right angle to any other.
    """
    pair = _Pair(labels, truth, mask, channel_axis, device, threads)
    xp = pair.backend.xp
    if pair.x.shape[-1] == 1:
        _, xx, yy, xy = pair.pixel_sums(partial(_total_products, xp))
        cosine = xy / max(math.sqrt(xx * yy), _TINY) if xx + yy else 1.0
        return math.acos(min(max(cosine, -1.0), 1.0))

    def angles(x: Array, y: Array) -> list[Array]:
        xx, yy, xy = _products(xp, x, y)
        cosines = xp.where(xx + yy == 0, 1.0, xy / xp.maximum(xp.sqrt(xx * yy), _TINY))
        return [xp.arccos(xp.clip(cosines, -1.0, 1.0)).sum()]

    n, total = pair.pixel_sums(angles)
    return total / (n / pair.x.shape[-1])


def ssim(
    labels: Any,
    truth: Any,
    *,
    data_range: float | None = None,
    win_size: int = 7,
    mask: Any = None,
    channel_axis: ChannelAxis = "auto",
    device: Device = "auto",
    threads: int | None = None,
) -> float:
    """The mean structural similarity (Wang et al. 2004), as scikit-image computes it by default.

    Windows are uniform squares or cubes, shrink to fit, and count where ``mask`` holds their centre.
    ``data_range`` defaults to 255 for two uint8 arrays, and else to the range of the values in both.
    """
    pair = _Pair(labels, truth, mask, channel_axis, device, threads)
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
    channel_axis: ChannelAxis = "auto",
    device: Device = "auto",
    threads: int | None = None,
) -> float:
    """The universal quality index (Wang and Bovik 2002): :func:`ssim` with no constants, in 8 x 8 windows.

    A factor that is 0 / 0, because both windows are flat or both have mean 0, counts as 1.
    """
    return _Pair(labels, truth, mask, channel_axis, device, threads).similarity(win_size, 0.0, 0.0)


class _Pair:
    """Two images on one backend, summed over in bands of rows."""

    def __init__(
        self,
        labels: Any,
        truth: Any,
        mask: Any,
        channel_axis: ChannelAxis,
        device: Device,
        threads: int | None,
        any_axes: bool = False,
    ) -> None:
        """With ``any_axes``, an array that can be read in several ways is not refused."""
        x, y = as_array(labels, "labels"), as_array(truth, "truth")
        if channel_axis == "auto" and mask is not None:
            channel_axis = None if np.ndim(mask) == x.ndim else -1
        elif channel_axis == "auto" and any_axes:
            channel_axis = None if x.ndim == 3 and x.shape[-1] > PLAIN_CHANNELS else -1
        x, y = _channels_last(x, channel_axis, "labels"), _channels_last(y, channel_axis, "truth")
        if x.shape != y.shape:
            raise ValueError(f"truth has shape {y.shape} but labels has {x.shape}; pass arrays of one shape")
        mask = as_mask(mask, x.shape[:-1])
        self.backend: Backend = resolve(device, threads, x, y)
        with self.backend.active():
            self.x, self.y = self.backend.to_device(x), self.backend.to_device(y)
            self.mask = None if mask is None else self.backend.to_device(mask)
            for array in (self.x, self.y):
                if array.dtype.kind == "f" and not (finite := self.backend.xp.isfinite(array)).all():
                    self.mask = finite.all(axis=-1) & (True if self.mask is None else self.mask)
            if self.mask is not None and not self.mask.any():
                raise ValueError("labels and truth have data on none of the same pixels")

    def first_values(self) -> tuple[float, float]:
        with self.backend.active():
            first = 0 if self.mask is None else int(self.mask.argmax()) * self.x.shape[-1]
            x, y = self.backend.download_all(*(one.ravel()[first : first + 1] for one in (self.x, self.y)))
            return float(x[0]), float(y[0])

    def value_range(self) -> float:
        with self.backend.active():
            x, y = (array if self.mask is None else array[self.mask] for array in (self.x, self.y))
            extremes = list(map(float, self.backend.download_all(x.min(), x.max(), y.min(), y.max())))
            return max(extremes) - min(extremes)

    def pixel_sums(self, terms: Callable[[Array, Array], list[Array]]) -> list[float]:
        """The number of scored values, and the totals of ``terms``, which gets them as new float64 (n, C) arrays."""

        def band(top: int, bottom: int) -> list[Array]:
            x, y = self.x[top:bottom], self.y[top:bottom]
            if self.mask is not None:
                x, y = x[self.mask[top:bottom]], y[self.mask[top:bottom]]
            # The allocator keeps one block for the next call, where it would hand two back to the system.
            floats = self.backend.xp.empty((2, *x.shape), np.float64)
            floats[0], floats[1] = x, y
            return [x.size, *terms(*floats.reshape(2, x.size // x.shape[-1], x.shape[-1]))]

        return self._totals(band, len(self.x), 2 * self.backend.grain.sweep_pixels // self.x[0].size + 1)

    def similarity(self, win_size: int, c1: float, c2: float) -> float:
        """The mean over windows of the luminance factor times the contrast and structure factor."""
        xp = self.backend.xp
        shape = self.x.shape[:-1]
        side = min(whole_number(win_size, "win_size", 1), *shape[-2:])
        window = [min(side, length) for length in shape]

        def band(top: int, bottom: int) -> list[Array]:
            x, y = (array[top : bottom + window[0] - 1].astype(np.float64) for array in (self.x, self.y))
            index = _local_index(xp, x, y, window, c1, c2)
            if self.mask is not None:
                centres = Box.whole(index.shape[:-1]).moved([size // 2 for size in window])
                index = index[self.mask[top:][centres.slices][..., None] & xp.isfinite(index)]
            return [index.size, index.sum()]

        step = max(4 * window[0], self.backend.grain.sweep_pixels // 4 // self.x[0].size)
        count, total = self._totals(band, shape[0] - window[0] + 1, step)
        if not count:
            sides = " x ".join(map(str, window))
            raise ValueError(f"no whole {sides} window has data and its centre in mask")
        return total / count

    def _totals(self, band: Callable[[int, int], list[Array]], n_rows: int, step: int) -> list[float]:
        """The totals of what ``band(top, bottom)`` gives: a count on the host, then sums on the device."""

        def terms(worker: Backend, top: int) -> list[float]:
            count, *sums = band(top, min(top + step, n_rows))
            return [count, *map(float, worker.download_all(*sums))]

        with self.backend.active():
            if n_rows <= step:
                return terms(self.backend, 0)
            rows = self.backend.share(terms, range(0, n_rows, step))
        return [math.fsum(column) for column in zip(*rows, strict=True)]


def _channels_last(array: Array, channel_axis: ChannelAxis, name: str) -> Array:
    axis = find_channel_axis(array.shape, channel_axis, name)
    grid_axes = [other for other in range(array.ndim) if other != axis]
    if len(grid_axes) not in (2, 3) or array.size == 0:
        raise ValueError(
            f"{name} has shape {array.shape}; pass a non-empty (H, W) image or (Z, H, W) volume, "
            "with or without channels"
        )
    return array[..., None] if axis is None else array.transpose(*grid_axes, axis)


def _local_index(xp: Any, x: Array, y: Array, window: list[int], c1: float, c2: float) -> Array:
    """The similarity in every whole window of two float64 ([Z,] H, W, C) images."""
    shape = x.shape
    n = math.prod(window)
    n_places = [length - size + 1 for length, size in zip(shape, window, strict=False)]
    # Flat arrays are the quickest. The windows that run over the end of a row are cut off last.
    x, y = x.ravel(), y.ravel()
    index = xp.empty((n_places[0], *shape[1:]), np.float64)

    def in_windows(values: Array) -> Array:
        for axis, size in enumerate(window):
            values = _sliding_sums(values, size, math.prod(shape[axis + 1 :]))
        return values

    with np.errstate(all="ignore"):
        sum_x, sum_y = in_windows(x), in_windows(y)
        product, squares = 2 * sum_x * sum_y, sum_x * sum_x + sum_y * sum_y
        covariance = 2 * n * in_windows(x * y) - product
        variances = n * in_windows(x * x + y * y) - squares
        luminance = _ratio(xp, product, squares, c1 * n * n, None)
        structure = _ratio(xp, covariance, variances, c2 * n * (n - 1), squares)  # Sample covariances.
        xp.multiply(luminance, structure, out=index.reshape(-1)[: len(structure)])
    return index[Box.whole(n_places).slices]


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


def _products(xp: Any, x: Array, y: Array) -> list[Array]:
    """The sums of ``x * x``, ``y * y`` and ``x * y`` along the last axis."""
    pairs = ((x, x), (y, y), (x, y))
    if xp is np:  # Several times quicker, and CuPy has no such function.
        return [np.vecdot(a, b) for a, b in pairs]
    return [(a * b).sum(axis=-1) for a, b in pairs]


def _total_products(xp: Any, x: Array, y: Array) -> list[Array]:
    """:func:`_products` of all the values."""
    x, y = x.ravel(), y.ravel()
    n_left = len(x) % _ROW
    totals = _products(xp, x[:n_left], y[:n_left])
    if len(x) > n_left:
        rows = _products(xp, x[n_left:].reshape(-1, _ROW), y[n_left:].reshape(-1, _ROW))
        totals = [total + sums.sum() for total, sums in zip(totals, rows, strict=True)]
    return totals
