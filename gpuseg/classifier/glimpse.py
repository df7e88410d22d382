"""A few thousand pixels that stand for an image, or for a training example."""

import functools
import math
from typing import NamedTuple

import numpy as np

from gpuseg.backends import resolve
from gpuseg.classifier.forms import Conversion
from gpuseg.classifier.inputs import Example, read_on_host
from gpuseg.core.box import Box
from gpuseg.core.source import Source

MOST_CHANNELS = 8
_GOLDEN = (math.sqrt(5) - 1) / 2
_BLOCK_VALUES = 1 << 22
_BLOCK_SIDE = 1024
_MOST_BLOCKS = 8
_PER_CLASS = 1024
_MOST_CLASSES = 32


def profiled_channels(n_channels: int) -> np.ndarray:
    """Of many channels, a few stand for all."""
    return np.linspace(0, n_channels - 1, min(n_channels, MOST_CHANNELS)).round().astype(int)


def in_model_units(pieces: list[np.ndarray], conversion: Conversion) -> list[np.ndarray]:
    """Host pixels, converted, with only the channels that a profile has."""
    if conversion != Conversion():
        conversion = conversion._replace(premises=())
        pieces = [conversion.apply(resolve("cpu", 1), piece) for piece in pieces]
    n_channels = pieces[0].shape[-1]
    if n_channels <= MOST_CHANNELS:
        return pieces
    return [piece[..., profiled_channels(n_channels)] for piece in pieces]


def spread_pixels(pieces: list[np.ndarray], count: int) -> np.ndarray:
    """Up to ``count`` pixels with data, (n, C), from all over ``pieces``. Padding makes up a quarter at most."""
    pixels = np.concatenate([piece[_lattice(piece.shape[:-1], count // len(pieces))] for piece in pieces])
    if pixels.dtype.kind == "f":
        pixels = pixels[np.isfinite(pixels).all(axis=1)]
    if not len(pixels):
        return pixels
    padding = np.flatnonzero(is_padding(pixels))
    allowed = (len(pixels) - len(padding)) // 3
    return pixels if len(padding) <= allowed else np.delete(pixels, padding[allowed:], axis=0)


def is_padding(pixels: np.ndarray) -> np.ndarray:
    """Marks the commoner of the darkest and the brightest value of the first channel."""
    values = pixels[:, 0]
    return max(values == values.min(), values == values.max(), key=np.count_nonzero)


@functools.lru_cache(64)
def _lattice(shape: tuple[int, ...], count: int) -> tuple[np.ndarray, ...]:
    """Places that line up with no pattern of rows or columns."""
    size = math.prod(shape)
    ranks = np.arange(size) if size <= count else np.sort(np.arange(count) * _GOLDEN % 1 * size).astype(int)
    return np.unravel_index(ranks, shape)


class Labelled(NamedTuple):
    """Pixels of one image whose classes are known."""

    pixels: np.ndarray
    """(n, C)"""
    neighbours: np.ndarray
    """(n, C): the next pixel in the row."""
    values: np.ndarray
    """(n,): what the mask says."""


def labelled_pixels(example: Example, ignore: tuple[int, ...] | None) -> Labelled:
    """About equally many of each class, from a few blocks. Only the surroundings of labels are read."""
    image = example.image
    longest = (1,) * (image.ndim - 3) + (_BLOCK_SIDE,) * min(image.ndim, 3)
    boxes = list(image.bounds.split(min(_BLOCK_SIDE**2, _BLOCK_VALUES // image.n_channels), longest))
    parts = []
    for index in np.argsort(np.arange(len(boxes)) * _GOLDEN % 1):
        mask = read_on_host(example.mask, boxes[index])[..., 0]
        where = _some_of_each_class(mask, ignore, _PER_CLASS // min(len(boxes), _MOST_BLOCKS // 2))
        if len(where):
            places = np.stack(np.unravel_index(where, mask.shape), axis=1) + boxes[index].start
            parts.append(Labelled(*_pixels_at(image, places), mask.ravel()[where].astype(np.int64)))
        if len(parts) == _MOST_BLOCKS:
            break
    none = np.empty((0, image.n_channels), image.dtype)
    found = Labelled(*map(np.concatenate, zip(Labelled(none, none, np.arange(0)), *parts, strict=True)))
    has_data = np.isfinite(found.pixels).all(axis=1) & np.isfinite(found.neighbours).all(axis=1)
    return Labelled(*(part[has_data] for part in found))


def is_labelled(mask: np.ndarray, ignore: tuple[int, ...] | None) -> np.ndarray:
    labelled = mask >= 0
    if mask.dtype.kind == "f":
        labelled &= np.isfinite(mask)
    for value in ignore or ():
        labelled &= mask != value
    return labelled


def _some_of_each_class(mask: np.ndarray, ignore: tuple[int, ...] | None, count: int) -> np.ndarray:
    where = np.flatnonzero(is_labelled(mask, ignore))
    where = where[_lattice((len(where),), 32 * count)] if len(where) else where
    values = mask.ravel()[where]
    classes, sizes = np.unique(values, return_counts=True)
    members = (where[values == value] for value in classes[np.argsort(-sizes)[:_MOST_CLASSES]])
    return np.concatenate([where[:0], *(own[:: math.ceil(len(own) / count)] for own in members)])


def _pixels_at(image: Source, places: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The pixels, and their neighbours."""
    box = Box(tuple(places.min(axis=0).tolist()), tuple((places.max(axis=0) + 1).tolist()))
    pixels = read_on_host(image, box)
    *others, columns = (places - box.start).T
    return pixels[*others, columns], pixels[*others, np.minimum(columns + 1, box.shape[-1] - 1)]
