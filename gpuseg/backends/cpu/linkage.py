"""Merging seeds by average linkage. There are few seeds, so this runs on the host for either backend."""

import numpy as np

from gpuseg.backends.jit import jit


@jit
def _highest(row: np.ndarray) -> int:
    """``np.argmax``, whose compiled form makes a new process import SciPy."""
    best = 0
    for i in range(len(row)):
        best = i if row[i] > row[best] else best
    return best


@jit
def link_seeds(
    signatures: np.ndarray, votes: np.ndarray, sizes: np.ndarray, ladder: np.ndarray, groups: np.ndarray
) -> None:
    """Fill ``groups[seed, i]`` with the seed's group once ``ladder[i]`` groups are left; ``ladder`` falls.

    ``signatures`` is (N, n_seeds). Two seeds are as similar as the votes of the members that give them one
    label, and two groups as the mean over their pixels. A group is named by its lowest seed; ties go to the
    lowest pair.
    """
    n_seeds = len(sizes)
    similarity, nearest = np.zeros((n_seeds, n_seeds), np.float32), np.empty(n_seeds, np.int64)
    for a in range(n_seeds):
        row = similarity[a]
        for member in range(len(votes)):
            labels, vote = signatures[member], np.float32(votes[member])
            for b in range(n_seeds):
                row[b] += vote if labels[b] == labels[a] else np.float32(0)
        row[a] = -1
        nearest[a] = _highest(row)
    pixels, group = sizes.astype(np.float64), np.arange(n_seeds)
    n_groups = n_seeds
    for i in range(len(ladder)):
        while n_groups > ladder[i]:
            a, best = 0, np.float32(-1)
            for c in range(n_seeds):
                if group[c] == c and similarity[c, nearest[c]] > best:
                    a, best = c, similarity[c, nearest[c]]
            a, b = min(a, nearest[a]), max(a, nearest[a])
            share = pixels[b] / (pixels[a] + pixels[b])
            pixels[a] += pixels[b]
            similarity[a, b] = -1
            for c in range(n_seeds):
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
            n_groups -= 1
        for seed in range(n_seeds):
            groups[seed, i] = group[seed]
