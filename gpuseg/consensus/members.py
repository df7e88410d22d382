"""Getting label maps from any source ready to be fused."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from gpuseg.backends import Array, Backend
from gpuseg.backends.primitives.coassociation import MAX_VOTES
from gpuseg.backends.primitives.regions import measure
from gpuseg.ops.arguments import as_array
from gpuseg.ops.coassociation import int32_ids

_N_DISTANCES = 6
_N_PAIRS = 2000
_STRAY = 0.15


def dense_members(backend: Backend, members: Sequence[Array], mask: Any) -> tuple[Array, np.ndarray]:
    """(N, H, W) int32 maps with ids from 0 without gaps and -1 outside ``mask``, and the number of ids in each."""
    xp = backend.xp
    shape = members[0].shape
    if mask is not None:
        mask = as_array(mask, "mask")
        if mask.shape != shape:
            raise ValueError(
                f"mask has shape {mask.shape} but the maps have {shape}; pass True for each pixel with data"
            )
        mask = backend.to_device(mask) != 0
    maps, counts = xp.full((len(members), *shape), -1, np.int32), np.zeros(len(members), np.int64)
    where = slice(None) if mask is None else mask
    for i, member in enumerate(members):
        if (labels := backend.to_device(member)[where]).size:
            maps[i][where], counts[i] = _without_gaps(backend, int32_ids(backend, labels))
    return maps, counts


def _without_gaps(backend: Backend, labels: Array) -> tuple[Array, int]:
    xp = backend.xp
    low, high = int(labels.min()), int(labels.max())
    if high - low > labels.size:
        ids, dense = xp.unique(labels, return_inverse=True)
        return dense.reshape(labels.shape), len(ids)
    labels = labels - np.int32(low)
    running = xp.cumsum(measure(backend, labels.reshape(1, 1, -1), high - low + 1)[0] > 0, dtype=np.int32)
    return (running - np.int32(1)).take(labels), int(running[-1])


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
    n_members, height, width = maps.shape
    none = np.zeros(n_members, bool)
    if n_members < 3 or height * width < 400:
        return none
    rng, extent = np.random.default_rng(0), np.array([height, width])[:, None, None]
    distances = np.geomspace(1, max(height, width) / 8, _N_DISTANCES)[:, None]
    angles = rng.random((_N_DISTANCES, _N_PAIRS)) * 2 * np.pi
    firsts = rng.integers(0, extent, (2, *angles.shape))
    seconds = firsts + np.rint(distances * [np.sin(angles), np.cos(angles)]).astype(int)
    pixels = np.stack(
        [np.ravel_multi_index(tuple(ends), (height, width), "clip") for ends in (firsts, seconds)]
    )
    labels = backend.to_host(maps.reshape(n_members, -1).take(backend.to_device(pixels), axis=1))
    usable = ((seconds >= 0) & (seconds < extent)).all(axis=0) & (labels[0] >= 0).all(axis=0)
    together = (labels[:, 0] == labels[:, 1]) & usable
    expected = together.sum(axis=2, keepdims=True) / np.maximum(usable.sum(axis=1, keepdims=True), 1)
    surprises = ((together - expected) * usable).reshape(n_members, -1)
    surprises /= np.linalg.norm(surprises, axis=1, keepdims=True) + 1e-9
    agreement = (surprises * (surprises.sum(axis=0) - surprises)).sum(axis=1) / (n_members - 1)
    typical = np.median(agreement)
    strays = (agreement < _STRAY * typical) & (typical > 0.1) & (together != usable).any(axis=(1, 2))
    return strays if 2 * int(votes[strays].sum()) < int(votes.sum()) else none
