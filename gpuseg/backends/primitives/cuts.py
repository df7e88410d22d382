"""Labelling atoms for each number of regions, and scoring those cuts against the ensemble."""

import numpy as np

from gpuseg.backends.base import Array, Backend
from gpuseg.backends.primitives import primitive

NEGLIGIBLE = np.float32(1e-7)
TIE = np.float32(1e-5)
ENTROPY_UNIT = 2.0**24


@primitive
def winners(backend: Backend, probabilities: Array, owners: Array, groups: Array) -> Array:
    """(n_cuts, n_atoms) int16: the group of seeds that a walk from each atom most likely reaches.

    ``probabilities`` is (n_atoms, n_seeds) float32, and ``owners`` (n_atoms,) int32 holds each atom's image.
    ``groups`` is (B, n_seeds, n_cuts) int16, and names a group by one of its seeds. Probabilities up to
    ``NEGLIGIBLE`` are left out; among the groups within ``TIE`` of the best, the lowest wins.
    """


@primitive
def overlap_sums(
    backend: Backend, cuts: Array, sizes: Array, signatures: Array, starts: np.ndarray, shapes: np.ndarray
) -> Array:
    """(B, N, n_cuts) int64: the sum of ``n log n`` over the contingency table of each member and each cut.

    ``cuts`` is from :func:`winners`, ``sizes`` (n_atoms,) int32, and ``signatures`` (N, n_atoms) int32 holds
    each atom's label in each member. On the host, ``starts`` has each image's first atom and ``shapes``
    (B, N, 2) each table's rows and columns. Terms are rounded to 1 / ``ENTROPY_UNIT`` and counted in that unit,
    so the sums are exact in any order. Work is done only for atoms that change from one cut to the next.
    """
