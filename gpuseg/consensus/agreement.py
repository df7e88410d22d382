"""How well a segmentation agrees with the members of its ensemble."""

import numpy as np

from gpuseg.backends import Array, Backend
from gpuseg.backends.primitives.regions import look_up
from gpuseg.consensus.atoms import find_atoms
from gpuseg.metrics.information import nmi_from_entropies


class Agreement:
    """The overlaps of ``labels`` with (N, *shape) int32 ``members``, which are -1 for no data.

    They are counted on the atoms that all these maps cut the image into. Those are few, so the host does it.
    """

    def __init__(self, backend: Backend, labels: Array, members: Array) -> None:
        maps = backend.xp.concatenate([members, labels[None]])
        atoms = find_atoms(backend, maps[None], np.ones(len(maps), np.uint16))
        self._backend = backend
        self._atoms = atoms.regions[0]
        self._sizes = backend.to_host(atoms.sizes)
        *theirs, own = backend.to_host(atoms.signatures).astype(np.int64)
        n_labels = own.max(initial=0) + 1
        # For each atom, the area of its region, of its region in each member, and of what those two share.
        self._own = self._areas(own)
        self._theirs = np.array([self._areas(member) for member in theirs])
        self._shared = np.array([self._areas(member * n_labels + own) for member in theirs])

    def anmi(self, votes: np.ndarray | None = None) -> float:
        total = max(self._sizes.sum(), 1)
        tables = (self._own, self._theirs, self._shared)
        entropies = (np.log(total / areas) @ self._sizes / total for areas in tables)
        return float(np.average(nmi_from_entropies(np, *entropies), weights=votes))

    def confidence(self) -> Array:
        """float32: the mean Dice overlap of each pixel's region with the members' regions there."""
        dice = 2 * self._shared / (self._own + self._theirs)
        return look_up(self._backend, self._backend.to_device(dice.mean(axis=0), np.float32), self._atoms, 0)

    def _areas(self, keys: np.ndarray) -> np.ndarray:
        """For each atom, the pixels of all atoms with its key."""
        if keys.max(initial=0) > 16 * len(keys):
            keys = np.unique(keys, return_inverse=True)[1]
        return np.bincount(keys, self._sizes)[keys]
