"""Every input as stacks of planes on the model's grid, so that every box from here on has three axes."""

import itertools
from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np

from gpuseg.backends import Array, Backend
from gpuseg.classifier.forms import Conversion
from gpuseg.classifier.zoom import NO_ZOOM, Resampling
from gpuseg.core.box import Box
from gpuseg.core.source import Source

_RESAMPLED_VALUES = 1 << 23  # Of the input, at a time.


class Planes(NamedTuple):
    """Images of one shape and type, or the planes of one volume."""

    sources: Sequence[Source]
    conversion: Conversion = Conversion()
    zoom: tuple[float, ...] = NO_ZOOM
    """The size of their pixels in the model's, along Z, Y and X."""

    @property
    def own_bounds(self) -> Box:
        shape = self.sources[0].shape
        return Box.whole(shape if len(shape) == 3 else (len(self.sources), *shape))

    @property
    def resampling(self) -> Resampling | None:
        return None if self.zoom[1:] == NO_ZOOM[1:] else Resampling.of(self.own_bounds, self.zoom)

    @property
    def bounds(self) -> Box:
        """On the model's grid."""
        return self.resampling.grid if self.resampling else self.own_bounds

    def on_grid(self, places: np.ndarray) -> np.ndarray:
        return self.resampling.on_grid(places) if self.resampling else places

    def grid_over(self, box: Box) -> Box:
        return self.resampling.grid_over(box) if self.resampling else box

    def read(self, backend: Backend, box: Box) -> Array:
        """(*box.shape, C) in a box of the model's grid: on the device, and converted."""
        resampling = self.resampling
        if resampling is None:
            return self.read_own(backend, box)
        pixels = None
        n_pixels = _RESAMPLED_VALUES / self.sources[0].n_channels * min(self.zoom[1] * self.zoom[2], 1)
        side = max(int((n_pixels / box.shape[0]) ** 0.5), 16)
        for piece in box.grid((box.shape[0], side, side)):
            part = resampling.to_grid(backend, self.read_own(backend, resampling.own_under(piece)), piece)
            pixels = backend.xp.empty((*box.shape, part.shape[3]), part.dtype) if pixels is None else pixels
            pixels[piece.within(box).slices] = part
        return pixels

    def read_own(self, backend: Backend, box: Box) -> Array:
        """As :meth:`read`, in the input's own pixels."""
        if self.sources[0].ndim == 3:
            pixels = backend.to_device(self.sources[0].read(box))
        else:
            area = Box(box.start[1:], box.stop[1:])
            pixels = backend.stack([source.read(area) for source in self.sources[box.slices[0]]])
        return self.conversion.apply(backend, pixels)


def stacks_in(source: Source, box: Box) -> Iterator[tuple[tuple, Source, Box]]:
    """Each image or volume that ``box`` meets, with the part of it that the box covers.

    First comes the index that makes a stack of planes of its share in an array of the box's shape.
    """
    if source.ndim == 2:
        yield (np.newaxis,), source, Box((0, *box.start), (1, *box.stop))
    elif source.ndim == 3:
        yield (), source, box
    else:
        for step, (_, volume) in enumerate(itertools.islice(source.sections(3), *box.spans[0])):
            yield (step,), volume, Box(box.start[1:], box.stop[1:])
