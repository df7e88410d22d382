"""Features of any part of an image or a volume, with the values that they would have in the whole.

A *tile* is read once, with its halo. It is worked through in *slabs* of planes, which get the wide filters, and
those in *blocks*, which get the narrow filters and are classified.
"""

import functools
import math
import operator
from collections.abc import Callable, Iterator, Sequence
from typing import NamedTuple

import numpy as np

from gpuseg.backends import Array, Backend
from gpuseg.backends.primitives.multiscale import Layer
from gpuseg.classifier.stacks import Planes, stacks_in
from gpuseg.core.box import Box
from gpuseg.core.source import Source
from gpuseg.execute.tiles import Halo, Tile, run_tiles
from gpuseg.features.planes import FILL_REACH, Scaling, count_bands, enlarge, fill_holes, scale_channels
from gpuseg.features.sets import ALIGNMENT, FeatureSet
from gpuseg.features.volume import Ruler, Surroundings

_ALIGNMENT = (1, ALIGNMENT, ALIGNMENT)
_SHORTEST_TILE_SIDE = 256
_HOST_BLOCK_BYTES = 30 << 20  # The C allocator maps a larger array afresh each time, at a page fault a page.
_SMALLEST_BLOCK = 1 << 12
_SMALLEST_SHARED_BLOCK = 1 << 13
_DEPTH_PER_REACH = 4  # Then a tile's halo is half as deep as its core.
_SECTION_BYTES = 24  # What the filters across planes keep of a voxel, for each channel or band.
_SHALLOWEST_SECTION = 16
_LARGEST_SECTION = 1 << 27
_MOST_ROWS = 1 << 16  # Keeps a long, narrow block within the limits of a CUDA grid.


def tiles_of(box: Box, shape: tuple[int, ...]) -> list[Box]:
    """The fewest and most even tiles of up to ``shape``."""
    return [box] if all(map(operator.le, box.shape, shape)) else list(box.split(math.prod(shape), shape))


class Extractor(NamedTuple):
    """All that decides the features of an image."""

    features: FeatureSet
    scaling: Scaling

    @property
    def n_features(self) -> int:
        return len(self.features.features)

    def ruler(self, zoom: tuple[float, ...]) -> Ruler | None:
        """The measure of the filters across planes, if there are any."""
        density = self.features.density
        return Ruler((density[0] / zoom[0], *density[1:])) if density else None

    def reach(self, planes: Planes) -> int:
        """The planes on either side that features depend on."""
        ruler = self.ruler(planes.zoom)
        return ruler.reach if ruler else 0

    def halo(self, planes: Planes, border: Sequence[int] = (0, 0, 0)) -> Halo:
        """For the features of a core and its ``border``. A set's own halo has room for a border of one pixel."""
        within = self.features.halo + max(border[1] - 1, 0)
        return Halo(planes.bounds, (self.reach(planes) + border[0], within, within), _ALIGNMENT)

    def run(
        self, backend: Backend, work: Callable[[Backend, Tile], None], cores: Sequence[Box], halo: Halo
    ) -> None:
        """Do ``work`` on each core with its halo."""
        load = self.load(backend, cores[0], len(cores)) if len(cores) > 1 else 1
        for _ in run_tiles(backend, work, cores, halo, load=load):
            pass

    def tile_shape(
        self, backend: Backend, source: Source, reach: int = 0, kept_bytes: int = 0, result_bytes: int = 0
    ) -> tuple[int, int, int]:
        """The largest tile that is worth having.

        Its halo has ``reach`` planes on either side. The caller keeps ``kept_bytes`` for each pixel of a slab, and
        ``result_bytes`` for each of the tile.
        """
        grain = backend.grain
        budget = backend.free_bytes() // 2
        side = math.isqrt(budget // (self._slab_bytes + kept_bytes)) - 2 * self.features.halo
        side = min(max(side, _SHORTEST_TILE_SIDE), grain.tile_side)
        if grain.has_own_memory and not backend.results_on_gpu and backend.count_streams() > 1:
            side = min(side, grain.tile_side // 2)  # The copies of one tile overlap the kernels of another.
        sides = [side, side]
        if self.features.density:
            pixel_bytes = self._slab_bytes + kept_bytes + _SHALLOWEST_SECTION * _SECTION_BYTES
            sides = _fitting_sides(source.shape[-2:], side, self.features.halo, budget // pixel_bytes)
        area = math.prod(map(min, source.shape[-2:], sides))
        depth = _slab_depth(backend, area)
        # The planes whose pixels and results fit. A chunk is decoded once, not once for each of its planes.
        room = budget // (area * (source.n_channels * source.dtype.itemsize + result_bytes))
        chunk = source.chunks[-3] if source.chunks and source.ndim > 2 else 1
        wanted = _DEPTH_PER_REACH * reach + (_LARGEST_SECTION // 8 // area if reach else 0)
        depth = max(depth, reach, min(math.ceil(max(wanted, 1) / chunk) * chunk, room))
        return depth, sides[0], sides[1]

    def load(self, backend: Backend, core: Box, n_tiles: float = math.inf) -> float:
        """The share of the device that each of ``n_tiles`` tiles like ``core`` should get."""
        *_, height, width = core.shape
        window = (height + 2 * self.features.halo) * (width + 2 * self.features.halo)
        n_bytes = window * self._slab_bytes + core.size * (_SECTION_BYTES if self.features.density else 8)
        n_fitting = backend.free_bytes() // 2 // n_bytes
        if backend.grain.has_own_memory:
            return 1 / max(n_fitting, 1)
        # Tiles divide a CPU's threads evenly, and only if there are enough of them for none to stand idle long.
        most = max(min(n_fitting, n_tiles / 4, backend.threads), 1)
        return 1 / max(count for count in range(1, int(most) + 1) if backend.threads % count == 0)

    def blocks(self, backend: Backend, box: Box) -> list[Box]:
        if box.size <= _SMALLEST_BLOCK:
            return [box]
        grain = backend.grain
        n_pixels = grain.block_pixels if grain.has_own_memory else _HOST_BLOCK_BYTES // (4 * self.n_features)
        n_pixels = min(n_pixels, max(backend.free_bytes() // (16 * self.n_features), _SMALLEST_BLOCK))
        if not grain.has_own_memory and backend.threads > 1:  # Two blocks each, so that none waits long.
            n_pixels = min(n_pixels, max(math.ceil(box.size / (2 * backend.threads)), _SMALLEST_SHARED_BLOCK))
        return list(box.split(n_pixels, (n_pixels, _MOST_ROWS, grain.block_width)))

    @property
    def _slab_bytes(self) -> int:
        """The memory that the wide filters need for each pixel of a slab."""
        return 120 + 20 * len(self.scaling.gain)


class Slab(NamedTuple):
    """Some planes of a window, with their wide filters done."""

    features: FeatureSet
    core: Box
    """What it was made for."""
    box: Box
    """The planes of the core, with the rows and columns of the window."""
    channels: Array
    """(C, *box.shape), scaled, and with their holes filled."""
    valid: Array | None
    """Where there is data, or None if that is everywhere."""
    context: list[Layer]
    surroundings: Surroundings | None
    context_across: list[Layer]

    def features_in(self, backend: Backend, block: Box) -> Array:
        """(n_features, *block.shape)"""
        margin = self.features.margin
        patch = block.grown((0, margin, margin), self.box)
        channels = backend.xp.ascontiguousarray(self.channels[:, *patch.within(self.box).slices])
        layers = _from(block.within(patch), self.features.detail(backend, channels))
        layers += _from(block.within(self.box), self.context)
        if self.surroundings:
            layers += self.surroundings.detail(
                backend, block.moved((0, -self.box.start[1], -self.box.start[2]))
            )
            layers += _from(block.within(self.box), self.context_across)
        return enlarge(backend, layers, block.shape)


class Window:
    """The pixels of a tile and its halo, on the device."""

    def __init__(self, backend: Backend, extractor: Extractor, planes: Planes, box: Box) -> None:
        self._backend = backend
        self._extractor = extractor
        self._box = box
        self._ruler = extractor.ruler(planes.zoom)
        self._depth = planes.bounds.shape[0]
        self._held = box
        self._pixels = planes.read(backend, box)
        self._has_holes = self._pixels.dtype.kind == "f" and not backend.xp.isfinite(self._pixels).all()
        if self._has_holes:
            self._held = box.grown((0, FILL_REACH, FILL_REACH), planes.bounds, _ALIGNMENT)
        if self._held != box:
            self._pixels = planes.read(backend, self._held)

    def slabs(self, box: Box) -> Iterator[Slab]:
        """A slab for each few planes of ``box``, in order."""
        _, height, width = box.shape
        for section in tiles_of(box, (self._section_depth(box), height, width)):
            surroundings = self._surroundings(section)
            for core in section.grid((_slab_depth(self._backend, height * width), height, width)):
                yield self._slab(core, surroundings)
            del surroundings

    def _slab(self, core: Box, surroundings: Surroundings | None) -> Slab:
        features = self._extractor.features
        span = range(*core.spans[0])
        channels, valid = self._scaled(span)
        context = features.context(self._backend, channels)
        across = surroundings.context(span) if surroundings else []
        return Slab(
            features, core, _planes_of(self._box, span), channels, valid, context, surroundings, across
        )

    def _section_depth(self, box: Box) -> int:
        """The planes that share their filters across planes."""
        if self._ruler is None:
            return box.shape[0]
        voxel_bytes = _SECTION_BYTES + 4 * count_bands(len(self._extractor.scaling.gain))
        n_voxels = min(self._backend.free_bytes() // 2 // voxel_bytes, _LARGEST_SECTION)
        return max(n_voxels // math.prod(self._box.shape[1:]), _SHALLOWEST_SECTION)

    def _surroundings(self, section: Box) -> Surroundings | None:
        if self._ruler is None:
            return None
        span = range(*section.spans[0])
        run = _slab_depth(self._backend, math.prod(self._box.shape[1:]))
        return Surroundings(
            self._backend, self._ruler, lambda planes: self._scaled(planes)[0], self._depth, span, run
        )

    def _scaled(self, span: range) -> tuple[Array, Array | None]:
        """The channels of whole planes of the window, and where they have data if the window has holes."""
        backend = self._backend
        held = _planes_of(self._held, span)
        pixels = self._pixels[held.within(self._held).slices[0]]
        channels = scale_channels(backend, pixels, self._extractor.scaling)
        if not self._has_holes:
            return channels, None
        valid = backend.xp.isfinite(pixels).all(axis=3)
        inner = _planes_of(self._box, span).within(held).slices
        return backend.xp.ascontiguousarray(fill_holes(backend, channels, valid)[:, *inner]), valid[inner]


def features_of(backend: Backend, extractor: Extractor, planes: Planes, box: Box) -> Array:
    """(*box.shape, n_features) in a box of the one source of ``planes``, where the backend delivers results."""
    xp = backend.xp if backend.results_on_gpu else np
    features = xp.empty((*box.shape, extractor.n_features), np.float32)

    def fill_tile(stack: Planes, part: Box, out: Array, worker: Backend, tile: Tile) -> None:
        border = (0, 1, 1) if stack.resampling else 0
        window = Window(worker, extractor, stack, tile.window)
        for slab in window.slabs(tile.core.grown(border, stack.bounds)):
            for block in extractor.blocks(worker, slab.core.overlap(tile.core)):
                extent = block.grown(border, stack.bounds)
                values = slab.features_in(worker, extent)
                if stack.resampling:
                    block = stack.resampling.own_in(block).overlap(part)
                    values = stack.resampling.to_own(worker, values, extent, block)
                values = values if worker.results_on_gpu else worker.to_host(values)
                out[block.within(part).slices] = values.transpose(1, 2, 3, 0)

    [source] = planes.sources
    shape = extractor.tile_shape(backend, source, reach=extractor.reach(planes))
    for index, section, part in stacks_in(source, box):
        stack = planes._replace(sources=[section])
        fill = functools.partial(fill_tile, stack, part, features[index])
        extractor.run(backend, fill, tiles_of(stack.grid_over(part), shape), extractor.halo(stack))
    return backend.deliver(features) if backend.results_on_gpu else features


def _fitting_sides(plane: Sequence[int], side: int, halo: int, n_pixels: int) -> list[int]:
    """The sides of a tile, halved from ``side`` in turn until it has at most ``n_pixels`` with its halo."""
    sides = [side, side]

    def window(length: int, own: int) -> int:
        n_neighbours = min(math.ceil(length / own) - 1, 2)
        return min(own + n_neighbours * halo, length)

    while math.prod(map(window, plane, sides)) > n_pixels and max(sides) >= 2 * _SHORTEST_TILE_SIDE:
        sides[sides.index(max(sides))] //= 2
    return sides


def _slab_depth(backend: Backend, area: int) -> int:
    return math.ceil(backend.grain.batch_pixels / area)


def _planes_of(box: Box, span: range) -> Box:
    """The rows and columns of ``box``, in other planes."""
    return Box((span.start, *box.start[1:]), (span.stop, *box.stop[1:]))


def _from(box: Box, layers: list[Layer]) -> list[Layer]:
    """The layers, to be enlarged from the corner of ``box`` on."""
    plane, row, column = box.start
    return [Layer(planes, level, (origin[0] + plane, row, column)) for planes, level, origin in layers]
