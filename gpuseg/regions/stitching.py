"""One numbering for regions that were found tile by tile, in one pass and with no seam.

Each tile finds regions in its whole window. In raster order, a tile claims whole every region that touches its core.
So its claims reach into the cores of later tiles, and end at a boundary that it saw in the picture. Where a later
tile's region has lost pixels to a claim, each connected remnant becomes a region if it is most of what there was, and
otherwise goes to the claim beside it. No id changes once it is given.
"""

from collections import defaultdict

import numpy as np

from gpuseg.backends.jit import inline, jit
from gpuseg.core.box import Box, per_axis
from gpuseg.execute.tiles import Halo, Tile
from gpuseg.regions.merging import as_volume

MOST_IDS = 2**31 - 1

_SEEN = -1


class Stitcher:
    """Takes the tiles of ``halo.bounds.grid(tile_shape)`` in order, and remembers only their overlaps."""

    def __init__(self, halo: Halo, tile_shape: tuple[int, ...], min_size: int) -> None:
        self.n_ids = 0
        self._halo = halo
        self._tile_shape = tile_shape
        self._min_size = min_size
        self._claims: defaultdict[tuple[int, ...], list[tuple[Box, np.ndarray]]] = defaultdict(list)

    def add(
        self, tile: Tile, regions: np.ndarray, sizes: np.ndarray, in_core: np.ndarray
    ) -> tuple[np.ndarray, np.ndarray]:
        """The int32 ids of the window, from 1, and the region that each new id came from.

        ``regions`` are connected and count from 0, with -1 for no data. Each has one of the int64 ``sizes``, and
        ``in_core`` says whether it touches the core. Ids are 0 for no data, and where they are left to a later tile.
        """
        if self.n_ids + tile.window.size > MOST_IDS:
            raise ValueError(f"the image has about {MOST_IDS:,} regions or more; ask for larger ones")
        ids = np.zeros(regions.shape, np.int32)
        claims = self._claims.pop(tile.core.start, [])
        has_lost = np.zeros(len(sizes), bool)
        for box, claimed in claims:
            ids[box.slices] = claimed
            has_lost[regions[box.slices][claimed > 0]] = True

        origins = np.flatnonzero(in_core & ~has_lost)
        table = np.zeros(len(sizes) + 1, np.int32)
        table[origins + 1] = self.n_ids + 1 + np.arange(len(origins))
        self.n_ids += len(origins)
        if claims:
            remnants = self._place_remnants(
                tile, regions, sizes * (has_lost & in_core), ids, [box for box, _ in claims]
            )
            origins = np.concatenate([origins, remnants])
            self.n_ids += len(remnants)
        _fill(table, regions.reshape(-1), ids.reshape(-1))
        self._hand_on(tile, ids)
        return ids, origins

    def _place_remnants(
        self, tile: Tile, regions: np.ndarray, sizes: np.ndarray, ids: np.ndarray, claimed: list[Box]
    ) -> np.ndarray:
        ndim = regions.ndim
        reach = per_axis(self._halo.reach, ndim)
        # The windows of earlier tiles end on the faces of this box.
        unseen = Box(tuple(np.add(tile.inner.start, reach)), tuple(np.subtract(tile.inner.stop, reach)))
        boxes = np.array([[(0, 1)] * (3 - ndim) + list(box.spans) for box in (tile.inner, unseen, *claimed)])
        queue, origins = np.empty((int(sizes.max(initial=0)), 3), np.int32), np.empty(ids.size, np.int32)
        arrays = as_volume(regions, ndim), sizes, boxes, as_volume(ids, ndim), queue, origins
        return origins[: _place_remnants(*arrays, self.n_ids, self._min_size)]

    def _hand_on(self, tile: Tile, ids: np.ndarray) -> None:
        halo = self._halo
        for near in tile.window.grown(halo.reach, halo.bounds, self._tile_shape).grid(self._tile_shape):
            if near.start > tile.core.start:
                window = halo.around(Box.whole(self._tile_shape).moved(near.start)).window
                shared = window.overlap(tile.window)
                self._claims[near.start].append(
                    (shared.within(window), ids[shared.within(tile.window).slices].copy())
                )


@inline
def _beside(z: int, y: int, x: int, side: int) -> tuple[int, int, int]:
    step = 2 * (side & 1) - 1
    return z + step * (side >> 1 == 0), y + step * (side >> 1 == 1), x + step * (side >> 1 == 2)


@inline
def _belongs(regions: np.ndarray, z: int, y: int, x: int, region: int) -> bool:
    depth, height, width = regions.shape
    return 0 <= z < depth and 0 <= y < height and 0 <= x < width and regions[z, y, x] == region


@jit
def _place_remnants(
    regions: np.ndarray,
    sizes: np.ndarray,
    boxes: np.ndarray,
    ids: np.ndarray,
    queue: np.ndarray,
    origins: np.ndarray,
    n_ids: int,
    min_size: int,
) -> int:
    """Give an id to each remnant that touches the core, and return the number of new ones.

    ``boxes`` are the core, the box on whose faces earlier windows end, and then those that hold claims. Regions
    whose ``sizes`` are 0 are passed over. A claim that a window cut off takes even a remnant that is nearly whole,
    or else that straight cut would show.
    """
    n_new = 0
    for box in boxes[2:]:
        # A remnant lies beside a claim, so it has a pixel in one of these boxes or just outside.
        for z in range(max(box[0, 0] - 1, 0), min(box[0, 1] + 1, ids.shape[0])):
            for y in range(max(box[1, 0] - 1, 0), min(box[1, 1] + 1, ids.shape[1])):
                for x in range(max(box[2, 0] - 1, 0), min(box[2, 1] + 1, ids.shape[2])):
                    region = regions[z, y, x]
                    if ids[z, y, x] != 0 or region < 0 or sizes[region] == 0:
                        continue
                    queue[0, 0], queue[0, 1], queue[0, 2] = z, y, x
                    size, in_core, neighbour, is_cut_off = _flood(regions, boxes[0], boxes[1], ids, queue)
                    if not in_core:
                        continue
                    if size >= min_size and 16 * size > (15 if is_cut_off else 8) * sizes[region]:
                        origins[n_new] = region
                        n_new += 1
                        neighbour = n_ids + n_new
                    for i in range(size):
                        ids[queue[i, 0], queue[i, 1], queue[i, 2]] = neighbour
    return n_new


@jit
def _flood(
    regions: np.ndarray, core: np.ndarray, unseen: np.ndarray, ids: np.ndarray, queue: np.ndarray
) -> tuple[int, bool, int, bool]:
    """List in ``queue`` the remnant of its first pixel, and mark it as seen.

    Returns its size, whether it touches the core, the claim that most of its lost faces border on (or any, if
    there is no majority), and whether over a quarter of them lie where a window ended and not at a boundary.
    """
    region = regions[queue[0, 0], queue[0, 1], queue[0, 2]]
    ids[queue[0, 0], queue[0, 1], queue[0, 2]] = _SEEN
    size, n_done = 1, 0
    in_core = False
    neighbour = lead = straight = 0
    while n_done < size:
        pixel = queue[n_done]
        n_done += 1
        n_inside = 0
        for axis in range(3):
            n_inside += core[axis, 0] <= pixel[axis] < core[axis, 1]
        in_core |= n_inside == 3
        for side in range(6):
            z, y, x = _beside(pixel[0], pixel[1], pixel[2], side)
            if not _belongs(regions, z, y, x, region):
                continue
            if ids[z, y, x] == 0:
                ids[z, y, x] = _SEEN
                queue[size, 0], queue[size, 1], queue[size, 2] = z, y, x
                size += 1
            elif ids[z, y, x] > 0:
                neighbour = neighbour if lead else ids[z, y, x]
                lead += 1 if ids[z, y, x] == neighbour else -1
                straight += 3 if pixel[side >> 1] + (side & 1) == unseen[side >> 1, side & 1] else -1
    return size, in_core, neighbour, straight > 0


@jit
def _fill(table: np.ndarray, regions: np.ndarray, ids: np.ndarray) -> None:
    for p in range(len(ids)):
        ids[p] = max(ids[p], table[np.uint32(regions[p] + 1)])
