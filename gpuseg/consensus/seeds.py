"""Seed regions: the largest cells, a cell being all the pixels that have the same label in every member."""

from dataclasses import dataclass

import numpy as np

from gpuseg.backends import Array, Backend
from gpuseg.consensus.atoms import Atoms


@dataclass(frozen=True)
class Seeds:
    """Each image's seeds, numbered from 0 by falling size. Images with fewer than others have unused places."""

    of_atom: Array
    """(n_atoms,) int32: the seed that each atom belongs to, or -1."""
    counts: np.ndarray
    """(B,) on the host."""
    atoms: Array
    """(B, n_seeds) int64: the first atom of each seed."""
    sizes: np.ndarray
    """(B, n_seeds) on the host, in pixels."""


def choose_seeds(backend: Backend, atoms: Atoms, wanted: np.ndarray) -> Seeds:
    """Up to ``wanted[b]`` seeds for each image. The batch must have an atom."""
    xp = backend.xp
    # Cells are told apart by a random 64-bit sum over their labels; a collision has odds of about n^2 / 2^64.
    factors = backend.to_device(_hash_factors(len(atoms.signatures) + 1))
    keys = (atoms.signatures * factors[1:, None]).sum(axis=0) + atoms.owners * factors[:1]
    _, first_atoms, cell_of_atom = xp.unique(keys, return_index=True, return_inverse=True)
    sizes = xp.bincount(cell_of_atom, weights=atoms.sizes).astype(np.int64)
    owners = atoms.owners[first_atoms].astype(np.int64)
    order = xp.argsort(first_atoms - (sizes << 31))
    order = order[xp.argsort((owners[order] << 31) + xp.arange(len(order)))]
    cell_starts = xp.searchsorted(owners[order], xp.arange(len(wanted) + 1))
    counts = np.minimum(np.diff(backend.to_host(cell_starts)), wanted)

    ranks = xp.empty(len(order), np.int32)
    ranks[order] = xp.arange(len(order)) - cell_starts[owners[order]]
    of_cell = xp.where(ranks < backend.to_device(counts)[owners], ranks, np.int32(-1))
    cells = order[xp.minimum(cell_starts[:-1, None] + xp.arange(int(counts.max())), len(order) - 1)]
    return Seeds(of_cell[cell_of_atom], counts, first_atoms[cells], backend.to_host(sizes[cells]))


def group_seeds(backend: Backend, atoms: Atoms, seeds: Seeds, ladder: np.ndarray) -> np.ndarray:
    """(B, n_seeds, n_cuts) int16 on the host: each seed's group for each of the falling counts in ``ladder``."""
    from gpuseg.backends.cpu.linkage import link_seeds

    signatures = backend.to_host(atoms.signatures[:, seeds.atoms])
    groups = np.zeros((*seeds.sizes.shape, len(ladder)), np.int16)
    for i, n in enumerate(seeds.counts):
        if n:
            link_seeds(
                np.ascontiguousarray(signatures[:, i, :n]), atoms.votes, seeds.sizes[i, :n], ladder, groups[i]
            )
    return groups


def _hash_factors(count: int) -> np.ndarray:
    """SplitMix64's first outputs, made odd."""
    mixed = np.arange(1, count + 1, dtype=np.uint64) * np.uint64(0x9E3779B97F4A7C15)
    for shift, factor in ((30, 0xBF58476D1CE4E5B9), (27, 0x94D049BB133111EB), (31, 1)):
        mixed = (mixed ^ mixed >> np.uint64(shift)) * np.uint64(factor)
    return (mixed | np.uint64(1)).view(np.int64)
