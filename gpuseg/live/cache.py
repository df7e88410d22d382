"""The features of tiles, kept on the device within a budget of memory."""

import functools
from collections import OrderedDict
from collections.abc import Iterator
from typing import NamedTuple

from gpuseg.backends import Array, Backend
from gpuseg.classifier.extraction import Extractor, Planes, Slab, Window, features_of
from gpuseg.core.box import Box


class Block(NamedTuple):
    """A part of a tile that stays in a CPU's cache while it is classified."""

    box: Box
    features: Array
    """(n_features, box.size)"""
    valid: Array | None
    """Where there is data, or None if that is everywhere."""


class FeatureCache:
    """Boxes have three axes, and are in the pixels of their image. Calls may not overlap."""

    def __init__(self, backend: Backend, extractor: Extractor, ndim: int, budget: int) -> None:
        self._backend = backend
        self._extractor = extractor
        self._pixel_bytes = 4 * extractor.n_features
        self._budget = budget
        self._tiles: OrderedDict[tuple, list[Block]] = OrderedDict()
        self.n_bytes = 0
        self.levels = [feature.level for feature in extractor.features.features]
        side = backend.grain.tile_side // (2 if ndim == 2 else 4)
        depth = 1 if ndim == 2 else 8
        while side > 64 and 4 * depth * side**2 * self._pixel_bytes > budget:
            side //= 2
        self.tile_shape = (depth, side, side)

    def tiles_in(self, planes: Planes, box: Box) -> Iterator[Box]:
        """The tiles that ``box`` meets."""
        covered = box.grown(0, planes.own_bounds, self.tile_shape)
        return (self.tile_at(planes, part.start) for part in covered.grid(self.tile_shape))

    def tile_at(self, planes: Planes, corner: tuple[int, ...]) -> Box:
        return Box.whole(self.tile_shape).moved(corner).overlap(planes.own_bounds)

    def blocks(self, planes: Planes, tile: Box, *, urgent: bool) -> list[Block]:
        """Only an ``urgent`` tile displaces others, so that a sweep does not drive out what is in view."""
        key = (planes.sources[0], tile)
        if key in self._tiles:
            if urgent:
                self._tiles.move_to_end(key)
            return self._tiles[key]
        needed = tile.size * self._pixel_bytes
        while urgent and self._tiles and self.n_bytes + needed > self._budget:
            (_, oldest), _ = self._tiles.popitem(last=False)
            self.n_bytes -= oldest.size * self._pixel_bytes
        blocks = self._extract(planes, tile)
        if self.n_bytes + needed <= self._budget:
            self._tiles[key] = blocks
            self.n_bytes += needed
        return blocks

    def _extract(self, planes: Planes, tile: Box) -> list[Block]:
        if planes.resampling:
            return [self._resampled(planes, tile)]
        backend = self._backend
        extractor = self._extractor
        window = Window(backend, extractor, planes, extractor.halo(planes).around(tile).window)
        blocks: list[Block] = []
        for slab in window.slabs(tile):
            blocks += backend.share(functools.partial(_block, slab), extractor.blocks(backend, slab.core))
        return blocks

    def _resampled(self, planes: Planes, tile: Box) -> Block:
        """The features are made on the grid of the first image, and brought back."""
        backend = self._backend
        features = backend.to_device(features_of(backend, self._extractor, planes, tile))
        valid = backend.xp.isfinite(planes.read_own(backend, tile)).all(axis=3)
        return Block(tile, backend.xp.ascontiguousarray(features.reshape(tile.size, -1).T), valid)


def _block(slab: Slab, backend: Backend, box: Box) -> Block:
    valid = None if slab.valid is None else slab.valid[box.within(slab.box).slices].copy()
    return Block(box, slab.features_in(backend, box).reshape(-1, box.size), valid)
