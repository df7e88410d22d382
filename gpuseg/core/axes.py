"""Which axis of an array holds its channels, and how far apart its pixels are."""

import math
import numbers
from collections.abc import Sequence
from typing import Any, Literal, TypeAlias

import numpy as np

MAX_CHANNELS = 1024
PLAIN_CHANNELS = 16
"""A last axis up to this long is taken for channels. A longer one may as well be the columns of a volume."""
METRES = {"pm": 1e-12, "Å": 1e-10, "nm": 1e-9, "µm": 1e-6, "mm": 1e-3, "cm": 1e-2, "inch": 0.0254, "m": 1.0}
"""The length of each unit that a spacing may have."""

ChannelAxis: TypeAlias = int | Literal["auto"] | None
"""The axis of the channels, None if there is none, or ``"auto"`` to take a short last axis for them."""


def find_channel_axis(shape: Sequence[int], channel_axis: ChannelAxis, name: str = "image") -> int | None:
    """The axis of the channels, counted from 0. An array with two axes has none, whatever is passed."""
    shape = tuple(shape)
    ndim = len(shape)
    if ndim <= 2 or channel_axis is None:
        return None
    if isinstance(channel_axis, str) and channel_axis == "auto":
        if shape[-1] > PLAIN_CHANNELS:
            raise ValueError(
                f"{name} has shape {shape}, which can be read in several ways; pass channel_axis=None if it "
                f"has no channels, as a volume, channel_axis=0 if it has {shape[0]} channels that come first, "
                f"or channel_axis=-1 if it has {shape[-1]} that come last"
            )
        return ndim - 1
    if not isinstance(channel_axis, numbers.Integral) or not -ndim <= int(channel_axis) < ndim:
        raise ValueError(
            f"channel_axis is {channel_axis!r} for {name} of shape {shape}; "
            f"pass an axis from {-ndim} to {ndim - 1}, or None if it has no channels"
        )
    axis = int(channel_axis) % ndim
    if shape[axis] > MAX_CHANNELS:
        raise ValueError(
            f"{name} of shape {shape} has {shape[axis]:,} channels, and the limit is {MAX_CHANNELS:,}; "
            "if the channels lie on another axis, name it with channel_axis="
        )
    return axis


def as_spacing(spacing: Any, ndim: int) -> tuple[float, ...] | None:
    """A ``spacing`` argument as the size of a pixel along each of ``ndim`` axes. One number serves them all."""
    if spacing is None:
        return None
    sizes = np.ravel(spacing).tolist()
    if len(sizes) == 1:
        sizes *= ndim
    if len(sizes) != ndim or not all(
        isinstance(size, (int, float)) and 0 < size < math.inf for size in sizes
    ):
        raise ValueError(f"spacing is {spacing!r}; pass {ndim} positive numbers, in the order of the axes")
    return tuple(map(float, sizes))
