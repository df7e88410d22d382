"""The basins of a height map in one tile, with their moments and their contacts."""

import math
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from gpuseg.backends import Array, Backend
from gpuseg.backends.primitives.moments import Moments, sum_moments
from gpuseg.backends.primitives.watershed import climbing_moves, find_basins
from gpuseg.core.box import Box
from gpuseg.objects.graph import OUTSIDE, Contacts


class Pieces(NamedTuple):
    """The basins of one tile. Those that climb out of it end at a pixel of the next tile.

    A place is a flat index in the whole image.
    """

    ends: Array
    """The place at which each piece's pixels stop climbing."""
    is_peak: Array
    """Whether that lies in this tile."""
    rim_places: Array
    rim_pieces: Array
    """The piece of each pixel at which one of another tile may end."""
    moments: Moments
    contacts: Contacts


def find_pieces(
    backend: Backend, values: Array, core: Box, bounds: Box, spacing: Sequence[float]
) -> tuple[Array, Pieces]:
    """The int32 piece of each pixel of ``core``, or -1, and what is known of the pieces.

    ``values`` are uint16, for the core and one more pixel all round within ``bounds``. Channel 0 is the height,
    which is 0 outside the objects. With more channels, contacts sum them all, and outlines are contacts too.
    """
    xp = backend.xp
    inner = (slice(1, -1),) * core.ndim
    values = _with_ring(xp, values, core, bounds)
    heights = backend.to_device(values[..., 0])
    basins, ends = find_basins(backend, heights, climbing_moves(heights.shape, spacing))
    in_core = xp.zeros(heights.shape, bool)
    in_core[inner] = True
    pieces = backend.to_device(basins[inner])
    moments = sum_moments(backend, pieces, 0, len(ends), core.start, backend.to_device(values[inner]))

    def places(pixels: Array) -> Array:
        total = xp.zeros(len(pixels), np.int64)
        for axis, corner in enumerate(core.start):
            at = pixels // math.prod(heights.shape[axis + 1 :]) % heights.shape[axis]
            total = total * bounds.shape[axis] + at + (corner - 1)
        return total

    rim = ends[:0]
    if core != bounds:
        on_rim = in_core & (basins >= 0)
        on_rim[(slice(2, -2),) * core.ndim] = False
        (rim,) = on_rim.ravel().nonzero()
    contacts = _contacts(xp, basins, values, in_core.ravel())
    return pieces, Pieces(places(ends), in_core.take(ends), places(rim), basins.take(rim), moments, contacts)


def _with_ring(xp: Any, values: Array, core: Box, bounds: Box) -> Array:
    """Beyond the image, its edge is repeated with no height."""
    window = core.grown(1, bounds)
    widths = [
        (1 + window.start[axis] - start, 1 + stop - window.stop[axis])
        for axis, (start, stop) in enumerate(core.spans)
    ]
    padded = xp.pad(values, [*widths, (0, 0)], "edge")
    for axis, (before, after) in enumerate(widths):
        for end in [0] * before + [-1] * after:
            padded[(*[slice(None)] * axis, end, ..., 0)] = 0
    return padded


def _contacts(xp: Any, basins: Array, values: Array, in_core: Array) -> Contacts:
    """A pair of neighbours belongs to the tile that holds the first of them that has a height."""
    flat = basins.ravel()
    values = values.reshape(flat.size, -1)
    is_rich = values.shape[1] > 1
    inside = flat != OUTSIDE
    befores = []
    afters = []
    for axis in range(basins.ndim):
        stride = math.prod(basins.shape[axis + 1 :])
        differs = flat[:-stride] != flat[stride:]
        (before,) = (differs if is_rich else differs & inside[:-stride] & inside[stride:]).nonzero()
        before = before[in_core.take(xp.where(inside.take(before), before, before + stride))]
        befores.append(before)
        afters.append(before + stride)
    before = xp.concatenate(befores)
    after = xp.concatenate(afters)
    one = values.take(before, axis=0).T.astype(np.float64)
    other = values.take(after, axis=0).T.astype(np.float64)
    columns = [xp.ones((1, len(before))), *([one + other, xp.abs(one - other)] if is_rich else [])]
    saddles = xp.minimum(one[0], other[0])
    return Contacts(flat.take(before), flat.take(after), saddles, xp.concatenate(columns).T).pooled(xp)
