"""How well a segmentation agrees with its ensemble. The tables are small, so this runs on the host."""

import numpy as np

from gpuseg.metrics.information import nmi_from_entropies


class Agreement:
    """The contingency tables of (h, w) ``labels`` against the members, from atoms as ``pack_atoms`` gives them."""

    def __init__(self, labels: np.ndarray, atoms: np.ndarray, signatures: np.ndarray) -> None:
        self._valid = atoms > 0
        n_labels = int(labels.max()) + 1
        keys = (atoms[self._valid].astype(np.int64) - 1) * n_labels + labels[self._valid]
        parts, self._part_of_pixel, self._sizes = np.unique(keys, return_inverse=True, return_counts=True)
        atom, label = np.divmod(parts, n_labels)
        members = signatures[atom].T.astype(np.int64)
        # For each part, the area of its region, of its region in each member, and of what those two share.
        self._own = self._areas(label)
        self._theirs = np.array([self._areas(member) for member in members])
        self._shared = np.array([self._areas(member * n_labels + label) for member in members])

    def anmi(self) -> float:
        total = max(self._sizes.sum(), 1)
        tables = (self._own, self._theirs, self._shared)
        entropies = (np.log(total / areas) @ self._sizes / total for areas in tables)
        return float(nmi_from_entropies(np, *entropies).mean())

    def support(self) -> np.ndarray:
        """(h, w) float32: the mean overlap of a pixel's region with the members' there, by the smaller one."""
        by_part = (self._shared / np.minimum(self._own, self._theirs)).mean(axis=0)
        values = np.zeros(self._valid.shape, np.float32)
        values[self._valid] = by_part[self._part_of_pixel]
        return values

    def _areas(self, keys: np.ndarray) -> np.ndarray:
        groups = np.unique(keys, return_inverse=True)[1]
        return np.bincount(groups, self._sizes)[groups]
