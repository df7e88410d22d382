"""Getting label maps from any source ready to be fused."""

import functools
from collections.abc import Sequence
from typing import Any

import numpy as np

from gpuseg.backends import Array, Backend
from gpuseg.backends.primitives.coassociation import MAX_VOTES
from gpuseg.backends.primitives.regions import measure
from gpuseg.consensus.extremes import extremes
from gpuseg.consensus.numbering import fill_no_data
from gpuseg.core.arguments import as_array
from gpuseg.ops.coassociation import int32_ids, member_batches

_N_DISTANCES = 6
_N_PAIRS = 2000
_STRAY = 0.15


def dense_members(backend: Backend, members: Sequence[Array], mask: Any) -> tuple[Array, np.ndarray]:
    """(N, *shape) int32 maps with ids from 0 without gaps and -1 outside ``mask``, and the count of ids in each."""
    xp = backend.xp
    maps = xp.empty((len(members), *members[0].shape), np.int32)
    counts = np.zeros(len(members), np.int64)
    if mask is not None:
        mask = has_data(backend.to_device(as_mask(mask, members[0].shape)))
        if not mask.any():
            return xp.full_like(maps, -1), counts
        mask = mask.reshape(-1, mask.shape[-1])
        row, column = divmod(int(mask.argmax()), mask.shape[1])

    def run(worker: Backend, batch: slice) -> None:
        rows = maps[batch].reshape(len(members[batch]), -1, maps.shape[-1])
        given = worker.stack(members[batch]).reshape(rows.shape)
        if mask is not None:  # What lies outside may be anything, so it takes the id of a pixel inside.
            given = xp.where(mask, given, given[:, row, column, None, None])
        counts[batch] = _close_gaps(worker, int32_ids(worker, given), rows)
        if mask is not None:
            fill_no_data(rows, ~mask)

    backend.share(run, member_batches(backend, members))
    return maps, counts


def has_data(mask: Array) -> Array:
    """Where a user's mask is neither 0 nor NaN, which alone differs from itself."""
    return (mask != 0) & (mask == mask)


def as_mask(mask: Any, shape: tuple[int, ...]) -> Array:
    mask = as_array(mask, "mask")
    if mask.shape != shape:
        raise ValueError(
            f"mask has shape {mask.shape} but the maps have {shape}; pass True for each pixel with data"
        )
    return mask


def _close_gaps(backend: Backend, ids: Array, out: Array) -> np.ndarray:
    """Fill ``out`` with the rank of each id within its (H, W) map, and count each map's ids."""
    xp = backend.xp
    lows, highs = extremes(backend, ids).astype(np.int64)
    out[:] = ids
    for i in np.flatnonzero(highs - lows > ids[0].size).tolist():
        found, ranks = xp.unique(ids[i], return_inverse=True)
        out[i] = ranks.reshape(ids[i].shape)
        lows[i] = 0
        highs[i] = len(found) - 1
    # One table serves all maps: each has a part as long as its range of ids.
    ranges = highs - lows + 1
    starts = ranges.cumsum() - ranges
    out += backend.to_device((starts - lows).astype(np.int32))[:, None, None]
    running = (backend.to_host(measure(backend, out, int(ranges.sum()))[0]) > 0).cumsum()
    counts = running[starts + ranges - 1] - running[starts] + 1
    if (counts == ranges).all():
        out -= backend.to_device(starts, np.int32)[:, None, None]
    else:
        out[:] = backend.to_device(running - running[starts].repeat(ranges), np.int32).take(out)
    return counts


def as_votes(weights: Any, n_members: int) -> np.ndarray:
    """Weights as uint16 votes in proportion."""
    if weights is None:
        return np.ones(n_members, np.uint16)
    given = np.array(as_array(weights, "weights").tolist(), float)
    if given.shape != (n_members,) or not (np.isfinite(given).all() and given.min() >= 0 and given.max() > 0):
        raise ValueError(f"weights is {given}; pass {n_members} finite numbers from 0 up, not all zero")
    given /= given.max()
    return np.round(given * ((MAX_VOTES - n_members) // given.sum())).astype(np.uint16)


def find_strays(backend: Backend, maps: Array, votes: np.ndarray) -> np.ndarray:
    """Which members have next to nothing in common with an ensemble that otherwise agrees.

    Such a member would split every cell, leaving no large one to seed with. Two members are compared by the
    correlation of whether they keep a pair of pixels together, over random pairs at the same distance. Unlike
    mutual information, that is near 0 for a map that has nothing to do with the image, however smooth or fine.
    """
    n_members = len(maps)
    none = np.zeros(n_members, bool)
    if n_members < 3 or maps[0].size < 400:
        return none
    pixels, inside = _random_pairs(maps.shape[1:])
    labels = maps.reshape(n_members, -1).take(backend.to_device(pixels), axis=1)
    same, have_data = backend.download_all(labels[:, 0] == labels[:, 1], labels[0] >= 0)
    usable = inside & have_data.all(axis=0)
    together = same & usable
    agreement = _mean_correlations(together, usable.sum(axis=1))
    typical = np.median(agreement)
    strays = (agreement < _STRAY * typical) & (typical > 0.1) & (together != usable).any(axis=(1, 2))
    return strays if 2 * int(votes[strays].sum()) < int(votes.sum()) else none


@functools.lru_cache(8)
def _random_pairs(shape: tuple[int, ...]) -> tuple[np.ndarray, np.ndarray]:
    """The (2, n_distances, n_pairs) flat indices of pairs of pixels, and which pairs lie inside the image."""
    rng = np.random.default_rng(0)
    extent = np.array(shape)[:, None, None]
    distances = np.geomspace(1, max(shape[-2:]) / 8, _N_DISTANCES)[:, None]
    angles = rng.random((_N_DISTANCES, _N_PAIRS)) * 2 * np.pi
    firsts = rng.integers(0, extent, (len(shape), *angles.shape))
    seconds = firsts.copy()  # In a volume, a pair lies in one plane.
    seconds[-2:] += np.rint(distances * [np.sin(angles), np.cos(angles)]).astype(int)
    pixels = [np.ravel_multi_index(tuple(ends), shape, "clip") for ends in (firsts, seconds)]
    inside: Any = ((seconds >= 0) & (seconds < extent)).all(axis=0)
    return np.stack(pixels), inside


def _mean_correlations(together: np.ndarray, n_usable: np.ndarray) -> np.ndarray:
    """Each member's with the others, of (N, n_distances, n_pairs) flags less their mean at each distance."""
    counts = together.sum(axis=2, dtype=np.uint16)
    means = counts / np.maximum(n_usable, 1)
    norms = np.sqrt((counts * (1 - means)).sum(axis=1))
    weights = np.divide(1, norms, out=np.zeros_like(norms), where=norms > 0)
    total = np.einsum("m,mdp->dp", weights, together) - (weights @ means)[:, None]
    return (weights * np.einsum("mdp,dp->m", together, total) - (norms > 0)) / (len(together) - 1)
