"""Getting label maps from any source ready to be fused."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from gpuseg.backends import Array, Backend
from gpuseg.backends.primitives.coassociation import MAX_VOTES
from gpuseg.backends.primitives.regions import measure
from gpuseg.ops.arguments import as_array
from gpuseg.ops.coassociation import int32_ids

_N_PAIRS = 20_000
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
    correlation, over random pairs of pixels at all distances, of whether they keep a pair together. Unlike
    mutual information, that is near 0 for noise with any number of labels.
    """
    n_members, height, width = maps.shape
    if n_members < 3 or height * width < 400:
        return np.zeros(n_members, bool)
    rng = np.random.default_rng(0)
    firsts = rng.integers(0, [[height], [width]], (2, _N_PAIRS))
    seconds = firsts + np.rint(
        rng.normal(size=firsts.shape) * max(height, width) ** rng.random(_N_PAIRS)
    ).astype(int)
    inside = ((seconds >= 0) & (seconds < [[height], [width]])).all(axis=0) & (firsts != seconds).any(axis=0)
    pixels = np.stack([ends[0, inside] * width + ends[1, inside] for ends in (firsts, seconds)])
    labels = backend.to_host(maps.reshape(n_members, -1).take(backend.to_device(pixels), axis=1))
    together = (labels[:, 0] == labels[:, 1])[:, (labels[0] >= 0).all(axis=0)].astype(np.float32)
    if together.shape[1] < 100:
        return np.zeros(n_members, bool)
    shares = together.mean(axis=1, dtype=float)
    spreads = np.sqrt(shares * (1 - shares)) + 1e-9
    correlations = ((together @ together.T) / together.shape[1] - np.outer(shares, shares)) / np.outer(
        spreads, spreads
    )
    np.fill_diagonal(correlations, 0)
    agreement = correlations.sum(axis=1) / (n_members - 1)
    typical = np.median(agreement)
    strays = (agreement < _STRAY * typical) & (typical > 0.1)
    return strays if 2 * int(votes[strays].sum()) < int(votes.sum()) else np.zeros(n_members, bool)
