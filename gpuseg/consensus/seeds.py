"""Seed regions: the largest cells, a cell being all the pixels that have the same label in every member."""

from dataclasses import dataclass
from itertools import pairwise

import numpy as np

from gpuseg.backends import Backend
from gpuseg.consensus.atoms import Atoms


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
    from gpuseg.backends.cpu.cells import gather_cells

    # Cells are told apart by a random 64-bit sum over their labels; a collision has odds of about n^2 / 2^64.
    factors = backend.to_device(_hash_factors(len(atoms.signatures)))
    keys, atom_sizes = backend.download_all((atoms.signatures * factors[:, None]).sum(axis=0), atoms.sizes)
    of_atom = np.empty(len(keys), np.int32)
    first_atoms, sizes = np.zeros((2, len(wanted), min(wanted.max(), len(keys))), np.int64)
    for i, (start, stop) in enumerate(pairwise(atoms.starts.tolist())):
        firsts, totals = gather_cells(keys[start:stop], atom_sizes[start:stop])
        cells = np.flatnonzero(totals)
        chosen = np.sort(cells - (totals[cells] << 32))[: wanted[i]] & 0xFFFFFFFF
        ranks = np.full(len(firsts), -1, np.int32)
        ranks[chosen] = np.arange(len(chosen))
        of_atom[start:stop] = ranks[firsts]
        first_atoms[i, : len(chosen)], sizes[i, : len(chosen)] = start + chosen, totals[chosen]
    counts = np.count_nonzero(sizes, axis=1)
    signatures = backend.to_host(atoms.signatures[:, backend.to_device(first_atoms[:, : counts.max()])])
    return Seeds(of_atom, counts, sizes[:, : counts.max()], signatures.swapaxes(0, 1))


def group_seeds(seeds: Seeds, votes: np.ndarray, ladder: np.ndarray) -> np.ndarray:
    """(B, n_seeds, n_cuts) int16: each seed's group for each of the falling counts in ``ladder``."""
    from gpuseg.backends.cpu.linkage import link_seeds

    groups = np.zeros((*seeds.sizes.shape, len(ladder)), np.int16)
    for i, n in enumerate(seeds.counts):
        if n:
            link_seeds(seeds.signatures[i, :, :n].copy(), votes, seeds.sizes[i, :n], ladder, groups[i])
    return groups


def _hash_factors(count: int) -> np.ndarray:
    """SplitMix64's first outputs, made odd."""
    mixed = np.arange(1, count + 1, dtype=np.uint64) * np.uint64(0x9E3779B97F4A7C15)
    for shift, factor in ((30, 0xBF58476D1CE4E5B9), (27, 0x94D049BB133111EB), (31, 1)):
        mixed = (mixed ^ mixed >> np.uint64(shift)) * np.uint64(factor)
    return (mixed | np.uint64(1)).view(np.int64)
