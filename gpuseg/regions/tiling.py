"""The regions of a large image, tile by tile, and the graph of them all."""

from collections.abc import Callable, Iterable, Iterator
from typing import NamedTuple, TypeAlias

import numpy as np

from gpuseg.backends import Backend
from gpuseg.backends.primitives.adjacency import RegionGraph, contract, region_graph
from gpuseg.backends.primitives.regions import measure
from gpuseg.core.box import Box
from gpuseg.execute.jobs import run_jobs
from gpuseg.execute.tiles import Halo, Tile, run_tiles
from gpuseg.regions.colours import Conversion, Picture, choose_conversion
from gpuseg.regions.goal import LARGEST_IN_TILES, Goal, halo_for, tile_shape
from gpuseg.regions.merging import Geometry, as_triple, as_volume, merge_window
from gpuseg.regions.stitching import Stitcher

_LEAVES_PER_REGION = 4
_LARGEST_LEAF = 1024
_ALIKE_LEAF = 256  # The usual size of a leaf whose parts differ only by noise.
_BYTES_PER_PIXEL = {2: 55, 3: 100}
_BYTES_PER_COLOUR = 7


class TileRegions(NamedTuple):
    """The regions of a window, on the host."""

    regions: np.ndarray
    """Int32 from 0, with -1 for no data."""
    sizes: np.ndarray
    means: np.ndarray
    in_core: np.ndarray


class _Part(NamedTuple):
    """Some regions, their pixels in one core, and pairs of regions as in a graph."""

    regions: np.ndarray
    sizes: np.ndarray
    first: np.ndarray
    second: np.ndarray
    lengths: np.ndarray


Runner: TypeAlias = Callable[[Callable[[Backend, Tile], TileRegions], Iterable[Tile]], Iterable[TileRegions]]


class Tiling(NamedTuple):
    """All that the tiles of one image share."""

    picture: Picture
    conversion: Conversion
    goal: Goal
    """Of each tile."""
    meets_goal: bool
    """Whether that is the image's own goal."""
    halo: Halo
    tile_shape: tuple[int, ...]

    @classmethod
    def plan(cls, backend: Backend, picture: Picture, goal: Goal) -> "Tiling":
        meets_goal = goal.size is not None and max(goal.size, 2 * goal.min_size) <= LARGEST_IN_TILES
        if not meets_goal:
            size = goal.size if goal.n_regions is None else picture.count_valid(backend) / goal.n_regions
            leaf = None if size is None else min(max(size / _LEAVES_PER_REGION, 1), _LARGEST_LEAF)
            goal = Goal(size=leaf, min_size=min(goal.min_size, _LARGEST_LEAF // 2))
        halo = halo_for(picture.source, max(goal.size or _ALIKE_LEAF, 2 * goal.min_size))
        conversion = choose_conversion(backend, picture, is_large=True)
        return cls(picture, conversion, goal, meets_goal, halo, tile_shape(picture.source))

    def divide(self, backend: Backend, tile: Tile) -> TileRegions:
        """The heavy part: a function of the tile alone."""
        regions, merging = merge_window(backend, self.picture, self.conversion, tile.window, self.goal)
        merging.pursue(self.goal, tile.window.size, largest_alike=4 * _ALIKE_LEAF)
        regions = merging.restart(regions)
        core_sizes, _ = measure(backend, backend.to_device(regions[tile.inner.slices]), merging.n_regions)
        regions, sizes, sums, core_sizes = backend.download_all(regions, *merging.graph[:2], core_sizes)
        return TileRegions(regions, sizes, (sums / sizes[:, None]).astype(np.float32), core_sizes > 0)

    def stitched(self, backend: Backend, run: Runner | None) -> Iterator[tuple[Tile, np.ndarray, np.ndarray]]:
        """Each tile, the ids of its window, and the mean features of the ids that are new."""
        cores = list(self.halo.bounds.grid(self.tile_shape))
        tiles = [self.halo.around(core) for core in cores]
        if run is None:
            per_pixel = _BYTES_PER_PIXEL[len(self.tile_shape)] + _BYTES_PER_COLOUR * len(
                self.conversion.weights
            )
            load = per_pixel * max(tile.window.size for tile in tiles) / backend.free_bytes()
            results = run_tiles(backend, self.divide, cores, self.halo, load=load, divisible=False)
        else:
            results = zip(tiles, run(self.divide, tiles), strict=True)
        stitcher = Stitcher(self.halo, self.tile_shape, self.goal.min_size)
        for tile, found in results:
            ids, origins = stitcher.add(tile, found.regions, found.sizes, found.in_core)
            yield tile, ids, found.means[origins]

    def graph(
        self, backend: Backend, run: Runner | None = None, out: np.ndarray | None = None
    ) -> RegionGraph:
        """The graph of the stitched regions, which are also written to ``out``, counted from 0."""
        means = []

        def tiles() -> Iterator[tuple[Tile, np.ndarray]]:
            for tile, ids, new_means in self.stitched(backend, run):
                means.append(new_means)
                yield tile, ids

        def work(worker: Backend, job: tuple[Tile, np.ndarray]) -> _Part:
            tile, ids = job
            if out is not None:
                np.subtract(ids[tile.inner.slices], 1, out=out[tile.core.slices])
            return self._part_of_graph(worker, tile, ids)

        parts = [part for _, part in run_jobs(backend, work, tiles(), load=lambda job: 1 / 4)]
        return _whole_graph(backend, parts, np.concatenate(means))

    def _part_of_graph(self, backend: Backend, tile: Tile, ids: np.ndarray) -> _Part:
        """The core's share of the graph, with its borders to earlier cores."""
        xp, source, inner = backend.xp, self.picture.source, tile.inner
        with_rim = Box(tuple(max(at - 1, 0) for at in inner.start), inner.stop)
        ids = as_volume(backend.to_device(ids[with_rim.slices]), source.ndim)
        highest = int(ids.max())
        lowest = int(xp.where(ids > 0, ids, np.int32(max(highest, 1))).min())
        regions = xp.maximum(ids - np.int32(lowest), -1)
        corner = as_triple(inner.within(with_rim).start)
        no_features = xp.empty((0, *regions.shape), np.int16)
        faces = Geometry.of(source.shape, source.spacing).faces
        graph = region_graph(backend, regions, highest - lowest + 1, no_features, faces, corner)
        sizes, first, second, lengths = backend.download_all(graph.sizes, *graph[2:])
        present, offset = np.flatnonzero(sizes), lowest - 1
        return _Part(present + offset, sizes[present], first + offset, second + offset, lengths.copy())


def _whole_graph(backend: Backend, parts: list[_Part], means: np.ndarray) -> RegionGraph:
    regions, shares, *pairs = map(np.concatenate, zip(*parts, strict=True))
    parts.clear()
    sizes = np.bincount(regions, shares, len(means)).astype(np.int64)
    sums = np.rint(means * sizes[:, None]).astype(np.int64)
    graph = RegionGraph(*map(backend.to_device, (sizes, sums, *pairs)))
    return contract(backend, graph, backend.xp.arange(len(sizes), dtype=np.int32), len(sizes))
