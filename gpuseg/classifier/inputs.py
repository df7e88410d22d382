"""Images and masks as sources, with their axes settled by a mask or by a model."""

import itertools
import numbers
from collections.abc import Iterable, Iterator, Sized
from typing import Any, NamedTuple

import numpy as np

from gpuseg.backends import Array, on_gpu
from gpuseg.classifier.zoom import NO_ZOOM, Spacing, find_zoom
from gpuseg.core.arguments import as_array
from gpuseg.core.axes import PLAIN_CHANNELS, ChannelAxis, as_spacing
from gpuseg.core.box import Box
from gpuseg.core.source import ArraySource, Source, as_source
from gpuseg.execute.lazy import DaskSource, is_dask

_COLOUR_CHANNELS = 4  # A mask whose last axis is no longer than this holds colours.
_N_EXCERPTS = 16
_EXCERPT_SIDE = 128
_SEARCH_PIXELS = 1 << 22


class Example(NamedTuple):
    image: Source
    mask: Source
    """Of the image's shape, with one channel."""
    spacing: tuple[float, ...] | None
    unit: str | None
    subscript: str
    """Follows ``images`` or ``masks`` in messages."""


def training_examples(
    images: Any,
    masks: Any,
    *,
    ndim: int = 2,
    channel_axis: ChannelAxis = "auto",
    spacing: Any = None,
    bands: tuple[int, ...] | None = None,
) -> Iterator[Example]:
    """Each image with its mask, checked. Each is taken from its iterable once, when it is due."""
    for subscript, image, mask in _pairs(images, masks, ndim, channel_axis):
        name = f"images{subscript}"
        grid = _shape(mask, f"masks{subscript}")
        source = _as_source(image, _axis_by_mask(_shape(image, name), grid, ndim, channel_axis), name)
        _require_dimensions(source, ndim, name)
        labels = _as_mask(mask, source.shape, f"masks{subscript}")
        sizes = spacing_of(source, spacing, ndim)
        yield Example(_with_bands(image, source, bands, name), labels, sizes, source.unit, subscript)


def model_input(
    image: Any,
    channel_axis: ChannelAxis,
    name: str,
    *,
    ndim: int,
    n_channels: int,
    bands: tuple[int, ...] | None,
) -> Source:
    """An image for a model of ``ndim`` dimensions and ``n_channels`` channels."""
    if isinstance(channel_axis, str) and channel_axis == "auto":
        channel_axis = _axis_by_model(_shape(image, name), ndim, n_channels, bands)
    source = _as_source(image, channel_axis, name)
    _require_dimensions(source, ndim, name)
    return _with_bands(image, source, bands, name)


def spacing_of(source: Source, spacing: Any, ndim: int) -> tuple[float, ...] | None:
    """The size of a pixel along the last ``ndim`` axes: the argument, or else the source's own."""
    if spacing is None:
        return source.spacing and source.spacing[-ndim:]
    n_sizes = 3 if np.size(spacing) == 3 <= source.ndim else ndim
    sizes = as_spacing(spacing, n_sizes)
    return sizes and sizes[-ndim:]


def zoom_of(
    source: Source,
    spacing: Any,
    ndim: int,
    trained: tuple[float, ...] | None,
    unit: str | None,
    name: str,
) -> tuple[float, ...]:
    """The size of an input's pixels in those of a model that was ``trained`` on that spacing.

    A ``spacing`` argument is in the training unit. Without one, a model of volumes follows the source's own. A model
    of planes then works in pixels, since many pictures state a size that only says how large to print them.
    """
    sizes = spacing_of(source, spacing, ndim)
    if sizes is None or (spacing is None and (ndim == 2 or trained is None)):
        return NO_ZOOM
    if trained is None and ndim == 3:
        if sizes[1:] != (1, 1):
            raise ValueError(
                f"spacing is {spacing!r}, but the model was trained without one; leave it out, or pass spacing to fit"
            )
        trained = (1, 1, 1)
    own = Spacing(sizes, source.unit if spacing is None else None)
    return find_zoom(own, None if trained is None else Spacing(trained, unit), name)


def as_bands(bands: Any) -> tuple[int, ...] | None:
    if bands is None:
        return None
    chosen = list(bands) if isinstance(bands, Iterable) else [bands]
    if not chosen or not all(isinstance(band, numbers.Integral) and int(band) >= 1 for band in chosen):
        raise ValueError(f"bands is {bands!r}; pass the numbers of the channels to use, counted from 1")
    return tuple(map(int, chosen))


def is_in_memory(source: Source) -> bool:
    if not isinstance(source, ArraySource):
        return False
    return on_gpu(source.array) or (
        isinstance(source.array, np.ndarray) and not isinstance(source.array, np.memmap)
    )


def array_behind(source: Source) -> Any:
    """The array that a source reads, or None."""
    whole = source.whole if isinstance(source, _Bands) else source
    return whole.array if isinstance(whole, ArraySource) else None


def read_excerpts(source: Source) -> list[np.ndarray]:
    """Pieces that stand for a source, each (..., C) on the host. They depend only on its shape and values.

    A small source is read whole. If the pieces of a large one are blank, it is searched for one that is not.
    """
    if source.bounds.size <= _N_EXCERPTS * _EXCERPT_SIDE**2:
        return [read_on_host(source, source.bounds)]
    pieces = [read_on_host(source, box) for box in _spread_boxes(source.shape)]
    if any(map(_varies, pieces)):
        return pieces
    rest = (
        read_on_host(source, box) for box in source.bounds.split(_SEARCH_PIXELS // source.n_channels, 2048)
    )
    return pieces + list(itertools.islice(filter(_varies, rest), 1))


def read_on_host(source: Source, box: Box) -> np.ndarray:
    pixels = source.read(box)
    return pixels.get() if on_gpu(pixels) else pixels


def _spread_boxes(shape: tuple[int, ...]) -> Iterator[Box]:
    """Squares in planes, on a lattice that puts each in another sixteenth of every axis."""
    size = np.minimum(shape, (1,) * (len(shape) - 2) + (_EXCERPT_SIDE,) * 2)
    strides = np.array((3, 5, 1, 7)[-len(shape) :])
    for index in range(_N_EXCERPTS):
        fractions = (index * strides % _N_EXCERPTS + 0.5) / _N_EXCERPTS
        start = (fractions * (shape - size + 1)).astype(int)
        yield Box(tuple(start.tolist()), tuple((start + size).tolist()))


def _varies(piece: np.ndarray) -> bool:
    values = piece[np.isfinite(piece).all(axis=-1)]
    return bool((values != values[:1]).any())


class _Bands(Source):
    """Some channels of a source."""

    def __init__(self, whole: Source, bands: tuple[int, ...]) -> None:
        self.whole = whole
        self._channels = np.array(bands) - 1
        self.shape = whole.shape
        self.axes = whole.axes
        self.n_channels = len(bands)
        self.dtype = whole.dtype
        self.spacing = whole.spacing
        self.unit = whole.unit
        self.chunks = whole.chunks

    def read(self, box: Box) -> Array:
        return self.whole.read(box)[..., self._channels]

    def __dlpack_device__(self) -> tuple[int, int]:
        return self.whole.__dlpack_device__()


def _with_bands(image: Any, source: Source, bands: tuple[int, ...] | None, name: str) -> Source:
    """Bands that only reorder are taken from an array too. A file's source has already been read with them."""
    if bands is None:
        return source
    holds_just_those = isinstance(image, Source) or source.n_channels < max(bands)
    if holds_just_those and source.n_channels == len(bands):
        return source
    if source.n_channels < max(bands):
        raise ValueError(
            f"{name} has {source.n_channels} channels, but the bands are {bands}; "
            f"pass an image with {max(bands)} channels or more, or with just those {len(bands)}"
        )
    if isinstance(source, DaskSource):
        return DaskSource(source.array[..., np.array(bands) - 1])
    return _Bands(source, bands)


def _as_source(array: Any, channel_axis: ChannelAxis, name: str) -> Source:
    source = as_source(array, channel_axis, name=name)
    if source is not array and isinstance(source, ArraySource) and is_dask(source.array):
        return DaskSource.of(source)
    return source


def _require_dimensions(source: Source, ndim: int, name: str) -> None:
    if source.ndim < ndim:
        raise ValueError(
            f"{name} is a plane of shape {source.shape}, but ndim is 3; pass a (Z, H, W) volume, "
            "with channel_axis=None if it has no channels"
        )


def _shape(array: Any, name: str) -> tuple[int, ...]:
    return tuple(array.shape if hasattr(array, "shape") else as_array(array, name).shape)


def _without(shape: tuple[int, ...], axis: int) -> tuple[int, ...]:
    return shape[:axis] + shape[axis:][1:]


def _axis_by_mask(
    shape: tuple[int, ...], grid: tuple[int, ...], ndim: int, channel_axis: ChannelAxis
) -> ChannelAxis:
    """The axis that the image has and the mask lacks. The argument stands where the shapes do not settle it."""
    if not (isinstance(channel_axis, str) and channel_axis == "auto"):
        return channel_axis
    if len(grid) > ndim and grid[-1] <= _COLOUR_CHANNELS:
        grid = grid[:-1]
    if shape == grid:
        return None
    axes = [axis for axis in range(len(shape)) if _without(shape, axis) == grid]
    if len(axes) == 1:
        return axes[0]
    if not axes and len(shape) == len(grid):
        return None  # The mask is then refused for its shape.
    return "auto"


def _axis_by_model(
    shape: tuple[int, ...], ndim: int, n_channels: int, bands: tuple[int, ...] | None
) -> ChannelAxis:
    """The axis that has the model's number of channels, or ``"auto"`` where that does not settle it."""
    if len(shape) <= ndim:
        return None if n_channels == 1 or len(shape) < 3 else -1
    if shape[-1] <= PLAIN_CHANNELS:
        return -1
    if n_channels == 1 and bands is None:
        return None
    axes = [axis for axis, length in enumerate(shape) if length == n_channels]
    return axes[0] if len(axes) == 1 and (bands is None or axes[0] == len(shape) - 1) else "auto"


def _as_mask(mask: Any, shape: tuple[int, ...], name: str) -> Source:
    found = _shape(mask, name)
    if isinstance(mask, Source) and mask.n_channels > 1:
        found = (*found, mask.n_channels)
    if found not in (shape, (*shape, 1)):
        colours = "; gpuseg.read_labels turns colours into such values" if found[:-1] == shape else ""
        raise ValueError(
            f"{name} has shape {found} but its image has {shape}; pass one value per pixel{colours}"
        )
    return _as_source(mask, None if found == shape else -1, name)


def _pairs(images: Any, masks: Any, ndim: int, channel_axis: ChannelAxis) -> Iterator[tuple[str, Any, Any]]:
    """The subscript, the image and the mask of each example."""
    for name, value in (("images", images), ("masks", masks)):
        is_collection = hasattr(value, "__iter__") or hasattr(value, "__getitem__")
        if isinstance(value, str) or not (is_collection or _is_array(value)):
            raise TypeError(
                f"{name} is {value!r}; pass an array or a list of arrays, as gpuseg's readers give"
            )
    single = _is_one_mask(images, masks, ndim, channel_axis)
    if single:
        images = images if isinstance(images, (list, tuple)) else [images]
        masks = [masks]
    elif _is_array(images) and isinstance(masks, (list, tuple)) and len(masks) == 1:
        images = images if _shape(images, "images")[0] == 1 and not isinstance(images, Source) else [images]
    if isinstance(images, Sized) and isinstance(masks, Sized) and len(images) != len(masks):
        raise ValueError(
            f"there are {len(images)} images and {len(masks)} masks; pass one mask for each image"
        )
    missing = object()
    for index, (image, mask) in enumerate(itertools.zip_longest(images, masks, fillvalue=missing)):
        if image is missing or mask is missing:
            shorter = "images" if image is missing else "masks"
            raise ValueError(f"{shorter} ends after {index} items; pass one mask for each image")
        yield "" if single else f"[{index}]", image, mask


def _is_array(value: Any) -> bool:
    return on_gpu(value) or any(
        hasattr(value, name) for name in ("shape", "__array__", "__array_interface__")
    )


def _is_one_mask(images: Any, masks: Any, ndim: int, channel_axis: ChannelAxis) -> bool:
    """Whether ``masks`` belongs to one image or stack, or else holds a mask for each item of ``images``."""
    if not _is_array(masks):
        return False
    grid = _shape(masks, "masks")
    if len(grid) <= ndim or isinstance(masks, Source):
        return True
    if not _is_array(images):
        return isinstance(images, Sized) and len(images) == 1 != grid[0]
    shape = _shape(images, "images")
    if not isinstance(channel_axis, numbers.Integral) or isinstance(images, Source):
        return True
    # A numbered axis is first tried as one of each item.
    item = shape[1:] if len(shape) == 3 else _without(shape[1:], int(channel_axis))
    return (shape[0], *item) != grid
