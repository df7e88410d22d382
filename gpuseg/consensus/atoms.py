"""Atoms: the connected sets of pixels that no member of an ensemble separates."""

from dataclasses import dataclass

import numpy as np

from gpuseg.backends import Array, Backend
from gpuseg.backends.primitives.coassociation import count_votes
from gpuseg.backends.primitives.regions import components, measure


@dataclass(frozen=True)
class Atoms:
    """The atoms of a batch, numbered through it by first pixel."""

    regions: Array
    """(B, H, W) int32: each pixel's atom, or -1 for no data."""
    starts: np.ndarray
    """(B + 1,) on the host: each image's first atom."""
    owners: Array
    """(n_atoms,) int32: each atom's image."""
    sizes: Array
    """(n_atoms,) int32, in pixels."""
    signatures: Array
    """(N, n_atoms) int32: each atom's label in each member."""
    votes: np.ndarray
    """(N,) uint16 on the host: the members' weights."""
    counts: Array
    """(B, 2, H, W) uint16: the votes for joining each pixel to its right and its lower neighbour."""


def find_atoms(backend: Backend, maps: Array, votes: np.ndarray, per_pixel: bool = False) -> Atoms:
    """The atoms of (B, N, H, W) members, where -1 is no data. With ``per_pixel``, every pixel is one."""
    n_members, n_pixels = maps.shape[1], maps[0, 0].size
    counts = count_votes(backend, maps, votes)
    regions, starts = components(backend, counts, -1 if per_pixel else int(votes.sum()), maps[:, 0] >= 0)
    sizes, firsts = measure(backend, regions, int(starts[-1]))
    owners = firsts // np.int32(n_pixels)
    in_first_member = firsts + owners.astype(np.int64) * ((n_members - 1) * n_pixels)
    signatures = maps.take(in_first_member + n_pixels * backend.xp.arange(n_members)[:, None])
    return Atoms(regions, starts, owners, sizes, signatures, votes, counts)


def pack_atoms(backend: Backend, atoms: Atoms) -> list[tuple[Array, Array]]:
    """Each image's (H, W) atoms, from 1 with 0 for no data, and their (n_atoms, N) labels, in narrow types."""
    offsets = backend.to_device(atoms.starts[:-1] - 1, np.int32)[:, None, None]
    narrow = np.min_scalar_type(np.diff(atoms.starts).max())
    numbers = backend.xp.maximum(atoms.regions - offsets, 0).astype(narrow)
    top = int(atoms.signatures.max()) if atoms.starts[-1] else 0
    labels = atoms.signatures.T.astype(np.min_scalar_type(top), order="C")
    parts = backend.deliver_each(numbers), backend.deliver_each(labels, atoms.starts)
    return list(zip(*parts, strict=True))
