"""What is asked for, and how an image is cut into tiles for it. Nothing here depends on the device."""

import math
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from gpuseg.core.source import Source
from gpuseg.execute.tiles import Halo

ONE_TILE = 1 << 22
"""The most pixels that are taken whole."""
TILE_PIXELS = {2: 1536**2, 3: 128**3}
LARGEST_IN_TILES = 4096
"""Larger regions would need too wide a halo, and are joined from smaller ones."""

_HALO_WIDTHS = {2: 3.5, 3: 2}  # In widths of a region.
_LEAST_HALO = 4


class Goal(NamedTuple):
    """With neither ``size`` nor ``n_regions``, regions join for as long as only noise tells them apart."""

    size: float | None = None
    n_regions: int | None = None
    min_size: int = 1

    def regions_in(self, n_pixels: int) -> int | None:
        """The regions to make of this many valid pixels, if the goal says."""
        return self.n_regions if self.size is None else max(round(n_pixels / self.size), 1)


def tile_shape(source: Source) -> tuple[int, ...]:
    return tuple(max(round(side), 1) for side in _sides(source, TILE_PIXELS[source.ndim]))


def halo_for(source: Source, size: float) -> Halo:
    """A halo that holds the regions on a tile's edge, if they have about ``size`` pixels."""
    widths = _HALO_WIDTHS[3 if sum(length > 1 for length in source.shape) == 3 else 2]
    return Halo(
        source.bounds, tuple(max(math.ceil(widths * side), _LEAST_HALO) for side in _sides(source, size))
    )


def _sides(source: Source, n_pixels: float) -> Sequence[float]:
    """In pixels, of the box of this size that fits in the image and is as near a cube in space as it can be."""
    spacing = np.array(source.spacing or (1,) * source.ndim, float)
    shortest, longest = spacing.min(), (spacing * source.shape).max()
    for _ in range(60):
        length = math.sqrt(shortest * longest)
        sides = np.clip(length / spacing, 1, source.shape)
        if sides.prod() < n_pixels:
            shortest = length
        else:
            longest = length
    return sides.round(3).tolist()
