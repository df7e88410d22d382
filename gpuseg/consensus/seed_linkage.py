"""Merging seeds by average linkage. There are few seeds, so this runs on the host for either backend."""

import numpy as np

from gpuseg.backends.jit import jit

_MOST_MOVES = 10
_VECTOR = 64  # Rows of a multiple of this length leave no slow remainder to a vector loop.


@jit
def count_agreements(signatures: np.ndarray, votes: np.ndarray) -> np.ndarray:
    """(n, n) float32: the uint16 ``votes`` of the members that give two of the (N, n) signatures one label."""
    n_members, n_nodes = signatures.shape
    width = -(-n_nodes // _VECTOR) * _VECTOR
    padded = np.zeros((n_members, width), signatures.dtype)
    for member in range(n_members):
        for a in range(n_nodes):
            padded[member, a] = signatures[member, a]
    agreements = np.empty((n_nodes, n_nodes), np.float32)
    row = np.empty(width, np.uint16)
    for a in range(n_nodes):
        row[:] = 0
        for member in range(n_members):
            own, vote = padded[member, a], votes[member]
            for b in range(width):
                row[b] = np.uint16(row[b] + (vote if padded[member, b] == own else np.uint16(0)))
        for b in range(n_nodes):
            agreements[a, b] = row[b]
    return agreements


@jit
def link_seeds(similarity: np.ndarray, sizes: np.ndarray, ladder: np.ndarray, groups: np.ndarray) -> None:
    """Fill ``groups[seed, i]`` with the seed's group once ``ladder[i]`` groups are left; ``ladder`` falls.

    Two groups are as similar as the mean over their pixels; ``similarity`` is used up. A group is named by its
    lowest seed, and ties go to the lowest pair.
    """
    n_seeds = len(sizes)
    nearest = np.empty(n_seeds, np.int64)
    for a in range(n_seeds):
        similarity[a, a] = -1
        nearest[a] = _highest(similarity[a])
    pixels = sizes.astype(np.float64)
    group = np.arange(n_seeds)
    n_joins = 0
    for i in range(len(ladder)):
        while n_seeds - n_joins > ladder[i]:
            best = 0
            for c in range(n_seeds):
                if group[c] == c and similarity[c, nearest[c]] > similarity[best, nearest[best]]:
                    best = c
            a = min(best, nearest[best])
            b = max(best, nearest[best])
            n_joins += 1
            _join(a, b, similarity, nearest, pixels, group)
        for seed in range(n_seeds):
            groups[seed, i] = group[seed]


def settle_groups(
    signatures: np.ndarray, votes: np.ndarray, sizes: np.ndarray, groups: np.ndarray
) -> np.ndarray:
    """Let each member's regions stand for the groups that they overlap best, and let the members vote on each seed.

    That is repeated until no seed moves, or a group would be left empty.
    """
    names, places = np.unique(groups, return_inverse=True)
    for _ in range(_MOST_MOVES):
        tally = np.zeros((len(groups), len(names)), np.int64)
        for labels, vote in zip(signatures, votes.tolist(), strict=True):
            shared = np.zeros((labels.max() + 1, len(names)))
            np.add.at(shared, (labels, places), sizes)
            overlaps = shared / (shared.sum(axis=0) + shared.sum(axis=1, keepdims=True))
            tally[np.arange(len(groups)), overlaps.argmax(axis=1)[labels]] += vote
        best = tally.argmax(axis=1)
        if (best == places).all() or len(np.unique(best)) < len(names):
            break
        places = best
    return names[places]


@jit
def _join(
    a: int, b: int, similarity: np.ndarray, nearest: np.ndarray, pixels: np.ndarray, group: np.ndarray
) -> None:
    """Let group ``a`` absorb ``b``, and keep each group's ``nearest`` current."""
    share = pixels[b] / (pixels[a] + pixels[b])
    pixels[a] += pixels[b]
    similarity[a, b] = -1
    for c in range(len(group)):
        if group[c] == b:
            group[c] = a
        elif group[c] == c and c != a:
            before = similarity[c, nearest[c]]
            mean = similarity[a, c] + share * (similarity[b, c] - similarity[a, c])
            similarity[a, c] = similarity[c, a] = mean
            similarity[c, b] = -1
            if similarity[c, nearest[c]] < before:
                nearest[c] = _highest(similarity[c])
    nearest[a] = _highest(similarity[a])


@jit
def _highest(row: np.ndarray) -> int:
    """``np.argmax``, whose compiled form makes a new process import SciPy."""
    best = 0
    for i in range(len(row)):
        best = i if row[i] > row[best] else best
    return best
