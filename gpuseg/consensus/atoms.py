"""Atoms: the connected sets of pixels that no member of an ensemble separates."""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from gpuseg.backends import Array, Backend
from gpuseg.backends.primitives.coassociation import count_votes
from gpuseg.backends.primitives.regions import components, measure


@dataclass(frozen=True)
class Atoms:
    """The atoms of a batch, numbered through it by first pixel."""

    regions: Array
    """(B, *shape) int32: each pixel's atom, or -1 for no data."""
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
    """(B, ndim, *shape) uint16: the votes for joining each pixel to the next one along x, y and z."""


class PackedMembers(NamedTuple):
    """One image's members in little memory, where its result is."""

    atoms: Array
    """Each pixel's atom, from 1, and 0 for no data."""
    signatures: Array
    """(n_atoms, N): each atom's label in each member."""

    def unpacked(self, backend: Backend) -> Array:
        """(N, *shape) int32, with -1 for no data."""
        xp = backend.xp
        signatures = backend.to_device(self.signatures, np.int32).T
        tables = xp.concatenate([xp.full((len(signatures), 1), -1, np.int32), signatures], axis=1)
        return backend.to_device(tables.take(backend.to_device(self.atoms, np.int32), axis=1))


def find_atoms(backend: Backend, maps: Array, votes: np.ndarray, per_pixel: bool = False) -> Atoms:
    """The atoms of (B, N, *shape) members, where -1 is no data. With ``per_pixel``, every pixel is one."""
    n_members = maps.shape[1]
    n_pixels = maps[0, 0].size
    counts = count_votes(backend, maps, votes)
    regions, starts = components(backend, counts, -1 if per_pixel else int(votes.sum()), maps[:, 0] >= 0)
    sizes, firsts = measure(backend, regions, int(starts[-1]))
    owners = firsts // np.int32(n_pixels)
    in_first_member = firsts + owners.astype(np.int64) * ((n_members - 1) * n_pixels)
    signatures = maps.take(in_first_member + n_pixels * backend.xp.arange(n_members)[:, None])
    return Atoms(regions, starts, owners, sizes, signatures, votes, counts)


def pack_members(backend: Backend, atoms: Atoms) -> list[PackedMembers]:
    """Each image's members, in the narrowest types that hold them."""
    offsets = backend.to_device(atoms.starts[:-1] - 1, np.int32)
    numbers = backend.xp.maximum(atoms.regions.reshape(len(offsets), -1) - offsets[:, None], 0)
    numbers = numbers.astype(np.min_scalar_type(np.diff(atoms.starts).max())).reshape(atoms.regions.shape)
    highest = int(atoms.signatures.max()) if atoms.starts[-1] else 0
    signatures = atoms.signatures.T.astype(np.min_scalar_type(highest), order="C")
    return list(
        map(PackedMembers, backend.deliver_each(numbers), backend.deliver_each(signatures, atoms.starts))
    )
