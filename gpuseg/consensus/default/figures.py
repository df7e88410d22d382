"""Objects on a plain ground, such as cells or ink, at full resolution."""

from typing import NamedTuple

import numpy as np

from gpuseg.backends import Array, Backend
from gpuseg.backends.primitives.regions import connected, look_up, measure, neighbour_slices
from gpuseg.consensus.default.ground import find_ground, sample_places

_F = np.float32
_SAMPLE = (256, 64)  # Blocks, and pixels in each.
_OUTLINE = 0.55  # Of an object's mean contrast: where its outline runs.
_MEMBERS = (0.7, 0.85, 1, 1.2, 1.4)  # Each member's threshold, in multiples of that.
_COHERENT = 0.3  # The least correlation between neighbours of standing out. Noise has none.
_SMALLEST = 4
_WHOLE_GROUND = 0.75  # The share of the ground that must be in one piece. In stripes or a mesh it is not.


class Figures(NamedTuple):
    """An ensemble of thresholds on the distance from the ground."""

    votes: Array
    """int8: the members for which a pixel belongs to an object, and -1 for no data."""

    def unpacked(self, backend: Backend) -> Array:
        votes = backend.to_device(self.votes)
        masks = [backend.xp.minimum(votes, votes > member) for member in range(len(_MEMBERS))]
        return backend.xp.concatenate([connected(backend, mask[None])[0] for mask in masks])


class Objects(NamedTuple):
    figures: Figures
    mask: Array
    """int8: 1 in the objects, 0 on the ground and -1 for no data."""
    regions: Array
    """int32: the connected pieces of ``mask``, from 0 by first pixel."""
    sizes: Array


def find_objects(backend: Backend, planes: Array, roughest: float) -> Objects | None:
    """What stands out in (C, *grid) float32 planes, or None unless ``Ground.is_plain`` holds for it."""
    xp = backend.xp
    places = backend.to_device(sample_places(planes.shape[1:], *_SAMPLE))
    sample = backend.to_host(planes.reshape(len(planes), -1).take(places, axis=1))
    if (ground := find_ground(np.moveaxis(sample, 0, -1))) is None:
        return None
    distances = _distances(backend, planes, ground.values)
    valid = ~xp.isnan(distances)
    distances = xp.fmax(distances, _F(0))
    reach = ground.reach(float(distances.max()))
    standing_out = distances > _F(reach)
    if not standing_out.any() or _coherence(standing_out, valid) < _COHERENT:
        return None
    contrast, outlines = _outlines(backend, distances, standing_out, reach)
    if not ground.is_plain(contrast, reach, roughest):
        return None

    distances /= outlines
    votes = valid.astype(np.int8) - np.int8(1)
    for threshold in _MEMBERS:
        votes += distances > _F(threshold)

    mask = _without_specks(backend, xp.minimum(votes, votes > len(_MEMBERS) // 2))
    regions, (_, n_regions) = connected(backend, mask[None])
    sizes, firsts = measure(backend, regions, int(n_regions))
    of_ground = sizes * (mask.take(firsts) == 0)
    if int(of_ground.max()) < _WHOLE_GROUND * int(of_ground.sum()):
        return None
    return Objects(Figures(votes), mask, regions[0], sizes)


def _outlines(backend: Backend, distances: Array, standing_out: Array, reach: float) -> tuple[float, Array]:
    """The mean distance of the pixels that stand out, and for each pixel the distance at which its outline runs."""
    xp = backend.xp
    blobs, starts = connected(backend, standing_out.astype(np.int8)[None] - np.int8(1))
    sizes, _ = measure(backend, blobs, int(starts[-1]))
    step = reach / 256  # Sums of whole steps do not depend on their order.
    steps = xp.rint(distances[standing_out] / _F(step))
    totals = xp.bincount(blobs[0][standing_out], steps, len(sizes)) * step
    outlines = xp.maximum(_OUTLINE * totals / sizes, reach).astype(_F)
    return float(totals.sum()) / len(steps), look_up(backend, outlines, blobs[0], reach)


def _distances(backend: Backend, planes: Array, ground: np.ndarray) -> Array:
    """Each pixel's distance from the (*blocks, C) ground, which is linear between the blocks' centres."""
    squares = backend.xp.zeros(planes.shape[1:], _F)
    for plane, values in zip(planes, backend.to_device(np.moveaxis(ground, -1, 0)), strict=True):
        for axis in reversed(range(plane.ndim)):
            values = _stretched(backend, values, axis, plane.shape[axis])
        values -= plane
        values *= values
        squares += values
    return backend.xp.sqrt(squares, out=squares)


def _stretched(backend: Backend, values: Array, axis: int, length: int) -> Array:
    """``values`` interpolated to ``length`` along an axis, and extrapolated past the outer centres."""
    n_blocks = values.shape[axis]
    places = (np.arange(length) + 0.5) * n_blocks / length - 0.5
    before = np.clip(np.floor(places), 0, max(n_blocks - 2, 0)).astype(int)
    after = np.minimum(before + 1, n_blocks - 1)
    shares = (places - before).reshape(-1, *[1] * (values.ndim - 1 - axis))
    start = values.take(backend.to_device(before), axis=axis)
    result = values.take(backend.to_device(after), axis=axis)
    result -= start
    result *= backend.to_device(shares, _F)
    result += start
    return result


def _coherence(marked: Array, valid: Array) -> float:
    """The correlation between neighbouring pixels of being ``marked``."""
    n_marked = int(marked.sum())
    by_chance = n_marked / int(valid.sum())
    pairs = [int((marked[own] & marked[following]).sum()) for own, following in neighbour_slices(marked.ndim)]
    return (np.mean(pairs) / n_marked - by_chance) / max(1 - by_chance, 1e-9)


def _without_specks(backend: Backend, mask: Array) -> Array:
    """The int8 mask with its tiny objects and holes turned into what surrounds them."""
    regions, (_, n_regions) = connected(backend, mask[None])
    tiny = measure(backend, regions, int(n_regions))[0] < _SMALLEST
    return mask ^ look_up(backend, tiny.astype(np.int8), regions[0], 0)
