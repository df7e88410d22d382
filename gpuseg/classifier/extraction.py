"""Features of any part of an image or a volume, with the values that they would have in the whole.

All pixels are treated as a stack of planes, so every box here has three axes. A *tile* is read once, with its
halo. It is worked through in *slabs* of planes, which get the wide filters, and those in *blocks*, which stay in
a CPU's cache while they get the narrow filters and are classified.
"""

import functools
import itertools
import math
from collections.abc import Callable, Iterator, Sequence
from typing import NamedTuple

import numpy as np

from gpuseg.backends import Array, Backend
from gpuseg.backends.primitives.multiscale import Layer
from gpuseg.classifier.forms import Conversion
from gpuseg.core.box import Box
from gpuseg.core.source import Source
from gpuseg.execute.tiles import Halo, Tile, run_tiles
from gpuseg.features.planes import FILL_REACH, Scaling, enlarge, fill_holes, scale_channels
from gpuseg.features.sets import ALIGNMENT, FeatureSet

_ALIGNMENT = (1, ALIGNMENT, ALIGNMENT)
_SHORTEST_TILE_SIDE = 256
_SMALLEST_SHARED_BLOCK = 1 << 13
_MOST_ROWS = 1 << 16  # Keeps a long, narrow block within the limits of a CUDA grid.


class Planes(NamedTuple):
    """A stack of planes: images of one shape and type, or the planes of one volume."""

    sources: Sequence[Source]
    conversion: Conversion = Conversion()

    @property
    def bounds(self) -> Box:
        shape = self.sources[0].shape
        return Box.whole(shape if len(shape) == 3 else (len(self.sources), *shape))

    def read(self, backend: Backend, box: Box) -> Array:
        """(*box.shape, C) on the device, converted."""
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


def tiles_of(box: Box, shape: tuple[int, ...]) -> list[Box]:
    """The fewest and most even tiles of up to ``shape``."""
    return list(box.split(math.prod(shape), shape))


class Extractor(NamedTuple):
    """All that decides the features of an image."""

    features: FeatureSet
    scaling: Scaling

    @property
    def n_features(self) -> int:
        return len(self.features.features)

    def run(
        self, backend: Backend, work: Callable[[Backend, Tile], None], planes: Planes, cores: Sequence[Box]
    ) -> None:
        """Do ``work`` on each core, with the halo that its features need."""
        halo = Halo(planes.bounds, (0, self.features.halo, self.features.halo), _ALIGNMENT)
        load = self.load(backend, cores[0], len(cores)) if len(cores) > 1 else 1
        for _ in run_tiles(backend, work, cores, halo, load=load):
            pass

    def tile_shape(self, backend: Backend, source: Source, kept_bytes: int = 0) -> tuple[int, int, int]:
        """The largest tile that is worth having. The caller keeps ``kept_bytes`` for each pixel of a slab."""
        grain = backend.grain
        budget = backend.free_bytes() // 2
        side = math.isqrt(budget // (self._slab_bytes + kept_bytes)) - 2 * self.features.halo
        side = min(max(side, _SHORTEST_TILE_SIDE), grain.tile_side)
        if grain.has_own_memory and not backend.results_on_gpu and backend.count_streams() > 1:
            side = min(side, grain.tile_side // 2)  # The copies of one tile overlap the kernels of another.
        area = math.prod(min(length, side) for length in source.shape[-2:])
        depth = _slab_depth(backend, area)
        if source.chunks and source.ndim > 2:  # A chunk is decoded once, not once for each of its planes.
            room = budget // (area * (source.n_channels * source.dtype.itemsize + 4))
            depth = max(depth, min(source.chunks[-3], room))
        return depth, side, side

    def load(self, backend: Backend, core: Box, n_tiles: float = math.inf) -> float:
        """The share of the device that each of ``n_tiles`` tiles like ``core`` should get."""
        *_, height, width = core.shape
        window = (height + 2 * self.features.halo) * (width + 2 * self.features.halo)
        n_fitting = backend.free_bytes() // 2 // (window * self._slab_bytes + 8 * core.size)
        if backend.grain.has_own_memory:
            return 1 / max(n_fitting, 1)
        # Tiles divide a CPU's threads evenly, and only if there are enough of them for none to stand idle long.
        most = max(min(n_fitting, n_tiles / 4, backend.threads), 1)
        return 1 / max(count for count in range(1, int(most) + 1) if backend.threads % count == 0)

    def blocks(self, backend: Backend, box: Box) -> list[Box]:
        grain = backend.grain
        n_pixels = min(grain.block_pixels, max(backend.free_bytes() // (16 * self.n_features), 1024))
        if not grain.has_own_memory and backend.threads > 1:  # Several blocks each, so that none waits long.
            n_pixels = min(n_pixels, max(box.size // (4 * backend.threads), _SMALLEST_SHARED_BLOCK))
        return list(box.split(n_pixels, (n_pixels, _MOST_ROWS, grain.block_width)))

    @property
    def _slab_bytes(self) -> int:
        """The memory that the wide filters need for each pixel of a slab."""
        return 120 + 20 * len(self.scaling.gain)


class Slab(NamedTuple):
    """Some planes of a window, with their wide filters done."""

    features: FeatureSet
    box: Box
    channels: Array
    """(C, *box.shape), scaled, and with their holes filled."""
    valid: Array | None
    """Where there is data, or None if that is everywhere."""
    context: list[Layer]

    def features_in(self, backend: Backend, block: Box) -> Array:
        """(n_features, *block.shape)"""
        margin = self.features.margin
        patch = block.grown((0, margin, margin), self.box)
        channels = backend.xp.ascontiguousarray(self.channels[:, *patch.within(self.box).slices])
        layers = _from(block.within(patch), self.features.detail(backend, channels))
        layers += _from(block.within(self.box), self.context)
        return enlarge(backend, layers, block.shape)


class Window:
    """The pixels of a tile and its halo, on the device."""

    def __init__(self, backend: Backend, extractor: Extractor, planes: Planes, box: Box) -> None:
        self._backend = backend
        self._extractor = extractor
        self._box = box
        self._held = box
        self._pixels = planes.read(backend, box)
        self._has_holes = self._pixels.dtype.kind == "f" and not backend.xp.isfinite(self._pixels).all()
        if self._has_holes:
            self._held = box.grown((0, FILL_REACH, FILL_REACH), planes.bounds, _ALIGNMENT)
        if self._held != box:
            self._pixels = planes.read(backend, self._held)

    def split(self, box: Box) -> Iterator[Box]:
        """``box`` in runs of planes, each of which makes a slab."""
        _, height, width = box.shape
        return box.grid((_slab_depth(self._backend, height * width), height, width))

    def slab(self, run: Box) -> Slab:
        """The planes that ``run`` meets."""
        box = _planes_of(self._box, run)
        channels, valid = self._scaled(box)
        features = self._extractor.features
        return Slab(features, box, channels, valid, features.context(self._backend, channels))

    def _scaled(self, box: Box) -> tuple[Array, Array | None]:
        """The channels of whole planes of the window, and where they have data if the window has holes."""
        backend = self._backend
        held = _planes_of(self._held, box)
        pixels = self._pixels[held.within(self._held).slices[0]]
        channels = scale_channels(backend, pixels, self._extractor.scaling)
        if not self._has_holes:
            return channels, None
        valid = backend.xp.isfinite(pixels).all(axis=3)
        inner = box.within(held).slices
        return backend.xp.ascontiguousarray(fill_holes(backend, channels, valid)[:, *inner]), valid[inner]


def features_of(backend: Backend, extractor: Extractor, planes: Planes, box: Box) -> Array:
    """(*box.shape, n_features) in a box of the one source of ``planes``, where the backend delivers results."""
    xp = backend.xp if backend.results_on_gpu else np
    features = xp.empty((*box.shape, extractor.n_features), np.float32)

    def fill_block(out: Array, part: Box, slab: Slab, worker: Backend, block: Box) -> None:
        values = slab.features_in(worker, block)
        values = values if worker.results_on_gpu else worker.to_host(values)
        out[block.within(part).slices] = values.transpose(1, 2, 3, 0)

    def fill_tile(out: Array, part: Box, stack: Planes, worker: Backend, tile: Tile) -> None:
        window = Window(worker, extractor, stack, tile.window)
        for core in window.split(tile.core):
            fill = functools.partial(fill_block, out, part, window.slab(core))
            worker.share(fill, extractor.blocks(worker, core))

    [source] = planes.sources
    shape = extractor.tile_shape(backend, source)
    for index, section, part in stacks_in(source, box):
        stack = Planes([section], planes.conversion)
        fill = functools.partial(fill_tile, features[index], part, stack)
        extractor.run(backend, fill, stack, tiles_of(part, shape))
    return backend.deliver(features) if backend.results_on_gpu else features


def _slab_depth(backend: Backend, area: int) -> int:
    return math.ceil(backend.grain.batch_pixels / area)


def _planes_of(box: Box, run: Box) -> Box:
    """The rows and columns of ``box``, in the planes of ``run``."""
    return Box((run.start[0], *box.start[1:]), (run.stop[0], *box.stop[1:]))


def _from(box: Box, layers: list[Layer]) -> list[Layer]:
    """The layers, to be enlarged from the corner of ``box`` on."""
    return [Layer(layer.planes, layer.level, box.start) for layer in layers]
