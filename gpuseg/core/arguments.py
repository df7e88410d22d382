"""Checks of the arguments that many public functions share."""

import math
import numbers
from collections.abc import Iterable
from typing import Any

import numpy as np

from gpuseg.backends import Array, on_gpu
from gpuseg.backends.cuda.interop import from_tensor
from gpuseg.core.axes import ChannelAxis, find_channel_axis


def as_array(value: Any, name: str) -> Array:
    """``value`` as a NumPy or CuPy array of real numbers, where it already is and without a copy if possible."""
    if hasattr(value, "filled") and np.ma.is_masked(value):
        if value.dtype.kind != "f":
            raise TypeError(
                f"{name} is a masked array of {value.dtype}; fill it, or for an image convert it to float, "
                "so that masked pixels count as no data"
            )
        value = value.filled(np.nan)
    if on_gpu(value) and not hasattr(value, "get"):
        value = from_tensor(value)
    array = value if on_gpu(value) else np.asarray(value)
    if array.dtype.kind not in "biuf":
        found = f"has dtype {array.dtype}" if array.ndim else f"is a {type(value).__name__}"
        raise TypeError(f"{name} {found}; pass an array of real numbers")
    if array.itemsize > 8:  # Neither CuPy nor Numba has long doubles.
        return array.astype(np.float64)
    return array if array.dtype.isnative else array.astype(array.dtype.newbyteorder("="))


def as_image(image: Any, channel_axis: ChannelAxis = "auto", name: str = "image") -> Array:
    """An ``(H, W, C)`` view of an image. A 2-D image has one channel, whatever ``channel_axis`` says."""
    array = as_array(image, name)
    if array.ndim not in (2, 3) or array.size == 0:
        raise ValueError(f"{name} has shape {array.shape}; pass a non-empty (H, W) or (H, W, C) array")
    if array.ndim == 2:
        return array[:, :, None]
    axis = find_channel_axis(array.shape, channel_axis, name)
    if axis is None:
        raise ValueError(
            f"channel_axis is None for {name} of shape {array.shape}; pass one plane, or 0, 1 or -1"
        )
    return array.transpose(*(other for other in range(3) if other != axis), axis)


def check_out(out: Any, shape: tuple[int, ...], image: Any) -> None:
    """Tiles of ``image`` are read with their surroundings, so results in its place would spoil the next tile."""
    if out is None:
        return
    if tuple(getattr(out, "shape", ())) != shape:
        raise ValueError(f"out has shape {getattr(out, 'shape', None)}; pass an array of shape {shape}")
    if hasattr(out, "__dask_graph__") and out.__dask_graph__() is not None:
        raise TypeError("out is a Dask array, which stores nothing; pass the array that is to be written")
    are_on_host = isinstance(out, np.ndarray) and isinstance(image, np.ndarray)
    if out is image or (are_on_host and np.shares_memory(out, image)):
        raise ValueError(
            "out is the image itself, which is still read while out is written; pass another array"
        )


def whole_number(value: Any, name: str, low: int, high: float = math.inf) -> int:
    """``value`` as an int from ``low`` to ``high``."""
    value = _scalar(value)
    if isinstance(value, bool) or not isinstance(value, numbers.Integral):
        raise TypeError(f"{name} is {value!r}; pass a whole number{_span(low, high)}")
    if not low <= int(value) <= high:
        raise ValueError(f"{name} is {value}; pass a whole number{_span(low, high)}")
    return int(value)


def real_number(value: Any, name: str, low: float, high: float = math.inf) -> float:
    """``value`` as a finite float from ``low`` to ``high``."""
    value = _scalar(value)
    if not isinstance(value, numbers.Real):
        raise TypeError(f"{name} is {value!r}; pass a number{_span(low, high)}")
    if not (low <= float(value) <= high and math.isfinite(value)):
        raise ValueError(f"{name} is {value}; pass a finite number{_span(low, high)}")
    return float(value)


def one_of(value: Any, name: str, choices: tuple) -> None:
    if value not in choices:
        raise ValueError(f"{name} is {value!r}; pass one of {', '.join(map(repr, choices))}")


def ignored_values(ignore: Any) -> tuple[int, ...]:
    """An ``ignore`` argument, which is None, a whole number or several, as its distinct values in order."""
    if ignore is None:
        return ()
    ignore = ignore.tolist() if hasattr(ignore, "tolist") else ignore
    values = list(ignore) if isinstance(ignore, Iterable) and not isinstance(ignore, str) else [ignore]
    if not all(isinstance(value, numbers.Integral) for value in values):
        raise TypeError(
            f"ignore is {ignore!r}; pass a whole number, such as 0 or 0x9B9B9B, or several, or ()"
        )
    return tuple(sorted({int(value) for value in values}))


def _scalar(value: Any) -> Any:
    """The number in an array of no axes, which is what CuPy's ``max`` and ``percentile`` return."""
    return value.item() if getattr(value, "ndim", None) == 0 else value


def _span(low: float, high: float) -> str:
    if high < math.inf:
        return f" from {low:,} to {high:,}"
    return f" from {low:,} up" if low > -math.inf else ""
