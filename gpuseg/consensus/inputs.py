"""Checking what a caller passes with each image: its axes, its mask, its embedding and where its labels go."""

import copy
import itertools
from collections.abc import Callable, Iterable, Iterator
from typing import Any, NamedTuple

import numpy as np

from gpuseg.backends import Array, Backend, on_gpu
from gpuseg.consensus.members import has_data
from gpuseg.consensus.request import Image, Request
from gpuseg.core.arguments import as_array, check_out
from gpuseg.core.axes import ChannelAxis, as_spacing
from gpuseg.core.source import Source, as_source
from gpuseg.ops.planes import check_grid_size

_NEARLY_SQUARE = 1.25  # Up to this ratio of their sides, pixels count as square for the consensus.
_END = object()


class Input(NamedTuple):
    """An image or a volume, which may not have been read yet, and what belongs to it."""

    source: Source
    mask: Source | None
    embedding: Array | None
    out: Any

    @property
    def proportions(self) -> tuple[float, ...] | None:
        """The sides of a pixel, unless they are about equal."""
        spacing = self.source.spacing
        return spacing if spacing and max(spacing) > _NEARLY_SQUARE * min(spacing) else None

    def load(self, backend: Backend) -> Image:
        """The whole image, with NaN outside its mask."""
        try:
            check_grid_size(self.source.shape)
        except ValueError as error:
            raise ValueError(f"{error}, or any number with size= in the default preset") from None
        pixels = self.source.read(self.source.bounds)
        if self.mask is not None:
            valid = has_data(backend.to_device(self.mask.read(self.mask.bounds)))
            exact = np.promote_types(pixels.dtype, np.float32)
            masked = backend.xp.where(valid, backend.to_device(pixels, exact), np.float32("nan"))
            pixels = masked if on_gpu(pixels) else backend.to_host(masked)
        return Image(pixels, self.proportions, self.embedding)


def as_input(
    image: Any,
    mask: Any,
    embedding: Any,
    out: Any,
    *,
    request: Request,
    channel_axis: ChannelAxis,
    spacing: Any,
    name: str = "image",
) -> Input:
    source = as_source(image, channel_axis, name=name)
    if source.ndim > (2 if request.preset == "paper" else 3):
        takes = "(H, W) images" if request.preset == "paper" else "(H, W) images and (Z, H, W) volumes"
        raise ValueError(
            f"{name} has shape {source.shape} without its channels; the {request.preset} preset takes {takes}, "
            "so name its channel_axis or pass a part at a time"
        )
    if spacing is not None:
        source = copy.copy(source)
        source.spacing = as_spacing(spacing, source.ndim)
    return Input(
        source,
        None if mask is None else _as_mask(mask, source, name),
        None if embedding is None else _as_embedding(embedding, source, request),
        None if out is None else _as_out(out, source, image),
    )


def each_with_its_own(images: Iterable[Any], **companions: Any) -> Iterator[tuple[Any, ...]]:
    """Each image, followed by its item of each of the ``companions``, which are iterables or None."""
    for name, given in companions.items():
        if given is not None and not isinstance(given, Iterable):
            raise TypeError(f"{name} is a {type(given).__name__}; pass a list with one for each image")
    streams = {
        name: itertools.repeat(None) if given is None else iter(given) for name, given in companions.items()
    }
    for i, image in enumerate(images):
        items = {name: next(stream, _END) for name, stream in streams.items()}
        for name, item in items.items():
            if item is _END:
                raise ValueError(f"{name} ends after {i} items; pass one for each image")
        yield image, *items.values()


def kept(items: Any, backend_for: Callable[[Array], Backend]) -> Any:
    """The items, safe to be worked on later. Only a list or an array is sure not to use a buffer again."""
    is_safe = isinstance(items, list | tuple | np.ndarray) or on_gpu(items) or not isinstance(items, Iterable)
    return items if is_safe else (_copied(item, backend_for) for item in items)


def _copied(item: Any, backend_for: Callable[[Array], Backend]) -> Any:
    if on_gpu(item) and not isinstance(item, Source):
        with backend_for(item).active():  # CuPy copies to the current device.
            return as_array(item, "image").copy()
    if isinstance(item, np.memmap) or not (isinstance(item, np.ndarray) or hasattr(item, "__dlpack__")):
        return item
    return np.asanyarray(item).copy()


def _as_mask(mask: Any, source: Source, name: str) -> Source:
    shape = mask.shape if hasattr(mask, "shape") else np.shape(mask)
    if tuple(shape) != source.shape:
        raise ValueError(
            f"mask has shape {tuple(shape)} but {name} has {source.shape}; pass True for each pixel with data"
        )
    return as_source(mask, None, name="mask")


def _as_embedding(embedding: Any, source: Source, request: Request) -> Array:
    if request.preset == "paper":
        raise ValueError("embedding was given, which the paper preset does not take; use the default preset")
    embedding = as_array(embedding, "embedding")
    if embedding.ndim != source.ndim + 1 or embedding.size == 0:
        layout = "(h, w, D)" if source.ndim == 2 else "(z, h, w, D)"
        raise ValueError(f"embedding has shape {embedding.shape}; pass a non-empty {layout} grid of features")
    return embedding


def _as_out(out: Any, source: Source, image: Any) -> Any:
    check_out(out, source.shape, image)
    dtype = np.dtype(getattr(out, "dtype", np.int32))
    if dtype.kind not in "iu" or dtype.itemsize < 4:
        raise ValueError(
            f"out has dtype {dtype}, which may not hold every label; pass int32, uint32 or int64"
        )
    return out
