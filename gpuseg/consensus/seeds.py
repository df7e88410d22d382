"""Seed regions: the largest cells."""

from dataclasses import dataclass
from itertools import pairwise

import numpy as np

from gpuseg.backends import Backend
from gpuseg.consensus.atoms import Atoms
from gpuseg.consensus.cells import cell_keys, gather_cells, largest
from gpuseg.consensus.seed_linkage import count_agreements, link_seeds, settle_groups


@dataclass(frozen=True)
class Seeds:
    """Each image's seeds, on the host, from 0 by falling size. Images with fewer than others have unused places."""

    of_atom: np.ndarray
    """(n_atoms,) int32: the seed that each atom belongs to, or -1."""
    counts: np.ndarray
    """(B,)."""
    sizes: np.ndarray
    """(B, n_seeds), in pixels."""
    signatures: np.ndarray
    """(B, N, n_seeds) int32: each seed's label in each member."""


def choose_seeds(backend: Backend, atoms: Atoms, wanted: np.ndarray) -> Seeds:
    """Up to ``wanted[b]`` seeds for each image; of equal cells, the earlier. The batch must have an atom."""
    keys, atom_sizes = backend.download_all(cell_keys(backend, atoms), atoms.sizes)
    of_atom = np.empty(len(keys), np.int32)
    sizes = np.zeros((len(wanted), min(wanted.max(), len(keys))), np.int64)
    first_atoms = np.zeros_like(sizes)
    for i, (start, stop) in enumerate(pairwise(atoms.starts.tolist())):
        of_atom[start:stop], firsts, own_sizes = seeds_among(
            keys[start:stop], atom_sizes[start:stop], wanted[i]
        )
        first_atoms[i, : len(firsts)] = start + firsts
        sizes[i, : len(firsts)] = own_sizes
    counts = np.count_nonzero(sizes, axis=1)
    in_use = slice(counts.max())
    signatures = backend.to_host(atoms.signatures[:, backend.to_device(first_atoms[:, in_use])])
    return Seeds(of_atom, counts, sizes[:, in_use], signatures.swapaxes(0, 1))


def seeds_among(
    keys: np.ndarray, sizes: np.ndarray, wanted: int
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """For one image's atoms: the seed of each, or -1, and each seed's first atom and size."""
    cells, firsts, totals = gather_cells(keys, sizes)
    chosen = largest(totals, wanted)
    seed_of_cell = np.full(len(totals), -1, np.int32)
    seed_of_cell[chosen] = np.arange(len(chosen))
    return seed_of_cell.take(cells), firsts[chosen], totals[chosen]


def group_seeds(seeds: Seeds, votes: np.ndarray, ladder: np.ndarray, settle: bool = False) -> np.ndarray:
    """(B, n_seeds, n_cuts) int16: each seed's group for each of the falling counts in ``ladder``.

    With ``settle``, each seed then moves to the group that most votes put it with.
    """
    groups = np.zeros((*seeds.sizes.shape, len(ladder)), np.int16)
    for i in np.flatnonzero(seeds.counts):
        own = slice(seeds.counts[i])
        signatures = seeds.signatures[i, :, own].copy()
        link_seeds(count_agreements(signatures, votes), seeds.sizes[i, own], ladder, groups[i])
        if settle:
            for cut in groups[i, own].T:
                cut[:] = settle_groups(signatures, votes, seeds.sizes[i, own], cut)
    return groups
