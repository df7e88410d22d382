"""Regions of a chosen size or number at full resolution, for images and volumes of any size.

A small image is merged whole. A large one is merged tile by tile, and the tiles are stitched. Where tiles cannot
meet the goal by themselves, they make smaller regions, the leaves, whose graph is then merged as a whole.
"""

from collections import Counter
from collections.abc import Iterable, Iterator
from typing import Any

import numpy as np

from gpuseg.backends import Array, Backend
from gpuseg.core.box import Box
from gpuseg.core.source import Source
from gpuseg.regions.colours import Picture, choose_conversion
from gpuseg.regions.goal import ONE_TILE, Goal
from gpuseg.regions.merging import Geometry, Merging, merge_window
from gpuseg.regions.result import Regions
from gpuseg.regions.tiling import Runner, Tiling

__all__ = ["Goal", "Regions", "find_regions", "stream_regions", "write_regions"]


def find_regions(backend: Backend, source: Source, goal: Goal, mask: Source | None = None) -> Regions:
    """The regions of a 2-D or 3-D ``source``, in memory. ``mask`` is nonzero where pixels count."""
    picture = Picture(source, mask)
    geometry = Geometry.of(source.shape, source.spacing)
    with backend.active():
        if source.bounds.size <= ONE_TILE:
            return Regions(*_merge_whole(backend, picture, goal), geometry)
        tiling = Tiling.plan(backend, picture, goal)
        leaves = np.empty(source.shape, np.int32)
        graph = tiling.graph(backend, out=leaves)
        merging = Merging(backend, graph, geometry, even=goal.size is not None)
        if not tiling.meets_goal:
            merging.absorb_small(goal.min_size)
            leaves = merging.restart(leaves)
            merging.pursue(goal, source.bounds.size)
        return Regions(leaves, merging, geometry)


def stream_regions(
    backend: Backend,
    source: Source,
    goal: Goal,
    mask: Source | None = None,
    chunks: tuple[int, ...] | None = None,
    run: Runner | None = None,
) -> Iterator[tuple[Box, np.ndarray]]:
    """The labels of :func:`find_regions`, as finished boxes of host int32.

    The boxes are those of ``source.bounds.grid(chunks)``, in order. Without ``chunks`` they are the tiles, which takes
    the least memory. ``run(work, tiles)`` may do the heavy part elsewhere: it gives ``work(backend, tile)`` for each
    tile, in order, and ``work`` can be pickled if the source and the mask can.
    """
    picture = Picture(source, mask)
    if source.bounds.size <= ONE_TILE:
        with backend.active():
            leaves, merging = _merge_whole(backend, picture, goal)
            labels = backend.to_host(merging.restart(leaves) + np.int32(1))
        boxes: Iterator[tuple[Box, np.ndarray]] = iter([(source.bounds, labels)])
    else:
        boxes = _stream_tiles(backend, picture, goal, run)
    return boxes if chunks is None else in_chunks(boxes, source.bounds, chunks)


def write_regions(backend: Backend, source: Source, goal: Goal, out: Any, mask: Source | None = None) -> int:
    """Write the labels of :func:`find_regions` to slices of ``out``, and return the number of regions."""
    dtype = np.dtype(getattr(out, "dtype", np.int32))
    largest = np.iinfo(dtype).max if dtype.kind in "iu" else 2 ** (np.finfo(dtype).nmant + 1)
    n_regions = 0
    for box, labels in stream_regions(backend, source, goal, mask):
        n_regions = max(n_regions, int(labels.max()))
        if n_regions > largest:
            raise ValueError(
                f"out is {dtype}, which cannot hold over {largest:,} regions; pass an int32 array"
            )
        backend.write(out, box.slices, labels)
    return n_regions


def _merge_whole(backend: Backend, picture: Picture, goal: Goal) -> tuple[Array, Merging]:
    conversion = choose_conversion(backend, picture, is_large=False)
    leaves, merging = merge_window(backend, picture, conversion, picture.source.bounds, goal)
    leaves = merging.restart(leaves)
    merging.pursue(goal, picture.source.bounds.size)
    return leaves, merging


def _stream_tiles(
    backend: Backend, picture: Picture, goal: Goal, run: Runner | None
) -> Iterator[tuple[Box, np.ndarray]]:
    """Leaves are found twice, first for their graph, so that they need not be stored."""
    with backend.active():
        tiling = Tiling.plan(backend, picture, goal)
        numbers = None
        if not tiling.meets_goal:
            geometry = Geometry.of(picture.source.shape, picture.source.spacing)
            merging = Merging(backend, tiling.graph(backend, run), geometry, even=goal.size is not None)
            merging.absorb_small(goal.min_size)
            merging.pursue(goal, picture.source.bounds.size)
            numbers = np.append(np.int32(0), backend.to_host(merging.take_groups()) + 1)
            del merging
    for tile, ids, _ in tiling.stitched(backend, run):
        core = ids[tile.inner.slices]
        yield tile.core, core if numbers is None else numbers[core]


def in_chunks(
    boxes: Iterable[tuple[Box, np.ndarray]], bounds: Box, chunks: tuple[int, ...]
) -> Iterator[tuple[Box, np.ndarray]]:
    """Boxes that cover ``bounds``, cut and put together as its grid of ``chunks``, in order."""
    wanted = bounds.grid(chunks)
    due = next(wanted, None)
    arrays: dict[Box, np.ndarray] = {}
    n_filled: Counter[Box] = Counter()
    for box, values in boxes:
        for corner in box.grown(0, bounds, chunks).grid(chunks):
            chunk = Box.whole(chunks).moved(corner.start).overlap(bounds)
            if chunk not in arrays:
                arrays[chunk] = np.empty(chunk.shape, values.dtype)
            shared = chunk.overlap(box)
            arrays[chunk][shared.within(chunk).slices] = values[shared.within(box).slices]
            n_filled[chunk] += shared.size
        while due is not None and n_filled[due] == due.size:
            del n_filled[due]
            yield due, arrays.pop(due)
            due = next(wanted, None)
