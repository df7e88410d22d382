"""Pixels that are read a box at a time, from memory, a chunked array or a file."""

import threading
from abc import ABC, abstractmethod
from collections.abc import Iterator
from contextlib import AbstractContextManager, nullcontext
from typing import Any

import numpy as np

from gpuseg.backends import Array, on_gpu
from gpuseg.core.arguments import as_array
from gpuseg.core.axes import ChannelAxis, as_spacing, find_channel_axis
from gpuseg.core.box import Box

AXES = "TZYX"
SPATIAL_AXES = "ZYX"
_ON_HOST = (1, 0)


class Source(ABC):
    """A grid of pixels, each with ``n_channels`` values. Any thread may read it."""

    shape: tuple[int, ...]
    """Of the grid, without the channels."""
    axes: str
    """A letter for each axis of the grid. The last are ``"YX"`` or ``"ZYX"``."""
    n_channels: int
    dtype: np.dtype
    """Of what :meth:`read` gives."""
    spacing: tuple[float, ...] | None = None
    """The size of a pixel along each of the axes Z, Y and X that it has, if that is known."""
    unit: str | None = None
    """Of ``spacing``: a key of ``METRES``, if it is known."""
    chunks: tuple[int, ...] | None = None
    """The shape of the pieces of the grid that are stored together, if it is stored in pieces."""

    @abstractmethod
    def read(self, box: Box) -> Array:
        """(*box.shape, n_channels), with NaN for no data. It may be a view: do not modify it."""

    def __dlpack_device__(self) -> tuple[int, int]:
        """Where the arrays that it gives live, in DLPack's terms, so that it chooses a device as an array does."""
        return _ON_HOST

    @property
    def ndim(self) -> int:
        return len(self.shape)

    @property
    def bounds(self) -> Box:
        return Box.whole(self.shape)

    def section(self, index: tuple[int, ...]) -> "Source":
        """The plane or volume at an index on the first axes."""
        return _Section(self, index) if index else self

    def sections(self, ndim: int) -> Iterator[tuple[tuple[int, ...], "Source"]]:
        """Each plane (``ndim=2``) or volume (``ndim=3``) in raster order, with its index on the axes before."""
        return ((index, self.section(index)) for index in np.ndindex(self.shape[:-ndim]))

    def copy(self) -> "Source":
        """All its pixels in memory of their own, with what is known of them."""
        copy = ArraySource(self.read(self.bounds).copy(), self.ndim)
        copy.describe_like(self)
        return copy

    def describe_like(self, other: "Source") -> None:
        """Take over all that is known of another source's pixels."""
        for name in ("shape", "axes", "n_channels", "dtype", "spacing", "unit", "chunks"):
            setattr(self, name, getattr(other, name))


class ArraySource(Source):
    """Anything with ``shape``, ``dtype`` and slicing: NumPy, CuPy, Zarr, HDF5, Dask or a memory map."""

    def __init__(self, array: Any, channel_axis: int | None, spacing: Any = None) -> None:
        self.array = array
        self.channel_axis = channel_axis
        self.shape = self._on_grid(array.shape)
        self.axes = AXES[-self.ndim :]
        self.n_channels = 1 if channel_axis is None else array.shape[channel_axis]
        self.dtype = as_array(np.zeros(1, array.dtype), "image").dtype
        self.spacing = as_spacing(spacing, min(self.ndim, len(SPATIAL_AXES)))
        if chunks := getattr(array, "chunksize", None) or getattr(array, "chunks", None):
            self.chunks = self._on_grid(chunks)
        # Another library's array may not bear being read by several threads.
        in_memory = on_gpu(array) or isinstance(array, np.ndarray)
        self._reading: AbstractContextManager[Any] = nullcontext() if in_memory else threading.Lock()

    def read(self, box: Box) -> Array:
        key = list(box.slices)
        if self.channel_axis is not None and self.channel_axis < self.ndim:
            key.insert(self.channel_axis, slice(None))
        with self._reading:
            pixels = as_array(self.array[tuple(key)], "image")
        if self.channel_axis is None:
            return pixels[..., None]
        return pixels.transpose(*self._on_grid(range(pixels.ndim)), self.channel_axis)

    def __dlpack_device__(self) -> tuple[int, int]:
        return self.array.__dlpack_device__() if on_gpu(self.array) else _ON_HOST

    def _on_grid(self, values: Any) -> tuple[int, ...]:
        """A value for each axis of the array, without that of the channels."""
        return tuple(int(value) for axis, value in enumerate(values) if axis != self.channel_axis)


class _Section(Source):
    """What is left of a source when its first axes are fixed."""

    def __init__(self, whole: Source, index: tuple[int, ...]) -> None:
        self._whole = whole
        self._index = index
        self.shape = whole.shape[len(index) :]
        self.axes = whole.axes[len(index) :]
        self.n_channels = whole.n_channels
        self.dtype = whole.dtype
        self.spacing = whole.spacing and whole.spacing[-self.ndim :]
        self.unit = whole.unit
        self.chunks = whole.chunks and whole.chunks[len(index) :]

    def read(self, box: Box) -> Array:
        after = tuple(at + 1 for at in self._index)
        pixels = self._whole.read(Box(self._index + box.start, after + box.stop))
        return pixels[(0,) * len(self._index)]

    def __dlpack_device__(self) -> tuple[int, int]:
        return self._whole.__dlpack_device__()


def as_source(
    image: Any, channel_axis: ChannelAxis = "auto", spacing: Any = None, name: str = "image"
) -> Source:
    """An image, a volume or a series of volumes as a source. Nothing is read or copied.

    A source is returned as it is.
    """
    if isinstance(image, Source):
        return image
    if hasattr(image, "chunksizes") and image.chunks:  # xarray around Dask.
        image = image.data
    if not _is_lazy(image):
        image = as_array(image, name)
    as_array(np.zeros(1, image.dtype), name)
    shape = tuple(image.shape)
    axis = find_channel_axis(shape, channel_axis, name)
    if not 2 <= len(shape) - (axis is not None) <= len(AXES) or 0 in shape:
        raise ValueError(
            f"{name} has shape {shape}; pass a non-empty (H, W) image or (Z, H, W) volume, with or without channels"
        )
    return ArraySource(image, axis, spacing)


def held_in_memory(source: Source) -> Source:
    """All of a source, read now."""
    held = ArraySource(source.read(source.bounds), source.ndim)
    held.describe_like(source)
    held.chunks = None
    return held


def _is_lazy(image: Any) -> bool:
    """Whether it stays where it is, to be sliced. A masked array or another library's tensor is converted."""
    if on_gpu(image) or np.ma.isMaskedArray(image) or not hasattr(image, "__getitem__"):
        return False
    return hasattr(image, "shape") and isinstance(getattr(image, "dtype", None), np.dtype)
