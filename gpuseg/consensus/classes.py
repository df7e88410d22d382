"""Fusing masks whose values are classes: a vote in which the more skilful members, and a pixel's neighbours, count."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from gpuseg.backends import Array, Backend
from gpuseg.backends.primitives.regions import look_up, measure, neighbour_slices
from gpuseg.consensus.agreement import Agreement
from gpuseg.consensus.atoms import PackedMembers, find_atoms, pack_members
from gpuseg.consensus.cells import cell_keys, gather_cells
from gpuseg.consensus.fusion import disagreement
from gpuseg.consensus.members import dense_members
from gpuseg.consensus.result import Segmentation
from gpuseg.consensus.skills import Verdicts, judge_cells

MAX_CLASSES = 256
MAX_CONFUSIONS = 2**25
# How much likelier each neighbour makes its own class, where classes come in large patches.
_NEIGHBOUR_ODDS = 4.0
_PASSES = 2
_NEAR = 2  # Pixels.


@dataclass(frozen=True)
class FusedClasses:
    members: PackedMembers
    votes: np.ndarray
    indices: Array
    """uint8: each pixel's class, counted from 0."""
    probabilities: Array
    max_regions: int

    def anmi(self, backend: Backend) -> float:
        labels = backend.to_device(self.indices, np.int32)
        return Agreement(backend, labels, self.members.unpacked(backend)).anmi(self.votes)

    def cut(self, backend: Backend, n_regions: int) -> Array:
        raise ValueError(
            "fused classes have no other number of regions; call fuse without classes=True to cut"
        )

    def confidence(self, backend: Backend) -> Array:
        return backend.to_device(self.probabilities).copy()

    def boundaries(self, backend: Backend) -> Array:
        return disagreement(backend, self.members.unpacked(backend), self.votes)


def fuse_classes(backend: Backend, members: Sequence[Array], mask: Any, votes: np.ndarray) -> Segmentation:
    """Each pixel's likeliest class, and 0 outside ``mask``."""
    maps, n_labels = dense_members(backend, members, mask)
    atoms = find_atoms(backend, maps[None], votes)
    if atoms.starts[-1]:
        values, tables = _name_classes(backend, members, maps, n_labels)
        keys, atom_sizes = backend.download_all(cell_keys(backend, atoms), atoms.sizes)
        cells, firsts, _ = gather_cells(keys, atom_sizes)
        ids = backend.to_host(atoms.signatures[:, backend.to_device(firsts)])
        said = np.stack([table[own] for table, own in zip(tables, ids, strict=True)], axis=1)
        cell_map = look_up(backend, backend.to_device(cells), atoms.regions[0], -1)
        disputed = (said != said[:, :1]).any(axis=1)
        counted = _pixels_near(backend, disputed, cell_map)
        sizes = atom_sizes[disputed[cells]].astype(float)
        n_disputes = sizes.sum() ** 2 / max(np.square(sizes).sum(), 1)  # Kish's effective number of atoms.
        verdicts = judge_cells(said, counted, votes, len(values), n_disputes)
        indices, probabilities = _with_neighbours(backend, verdicts, cell_map)
    else:
        values = np.zeros(1, np.int32)
        indices = atoms.regions[0]
        probabilities = backend.xp.zeros(indices.shape, np.float32)
    n_found = np.count_nonzero(backend.to_host(measure(backend, indices, len(values))[0]))
    kept = backend.deliver(indices.astype(np.uint8)), backend.deliver(probabilities)
    state = FusedClasses(pack_members(backend, atoms)[0], votes, *kept, int(n_found))
    labels = look_up(backend, backend.to_device(values), indices, 0)
    return Segmentation(backend.deliver(labels), int(n_found), state, backend)


def _name_classes(
    backend: Backend, members: Sequence[Array], maps: Array, n_labels: np.ndarray
) -> tuple[np.ndarray, list[np.ndarray]]:
    """The int32 values that any member uses, and for each member the place among them of each of its dense ids."""
    used = []
    for member, ids, n_ids in zip(members, maps, n_labels.tolist(), strict=True):
        firsts = measure(backend, ids, n_ids)[1]
        used.append(backend.to_host(backend.to_device(member).take(firsts)).astype(float))
    values = np.unique(np.concatenate(used))
    if len(values) > MAX_CLASSES or len(members) * len(values) ** 2 > MAX_CONFUSIONS:
        most = min(MAX_CLASSES, int((MAX_CONFUSIONS / len(members)) ** 0.5))
        raise ValueError(
            f"the maps hold {len(values):,} values, and classes=True takes up to {most}; "
            "if they number regions or objects, leave it out"
        )
    if abs(values).max() >= 2**31:
        raise ValueError(
            f"the maps hold values up to {abs(values).max():.0f}; with classes=True they must fit int32"
        )
    return values.astype(np.int32), [values.searchsorted(own).astype(np.int32) for own in used]


def _pixels_near(backend: Backend, disputed: np.ndarray, cell_map: Array) -> np.ndarray:
    """Each cell's pixels in or near a disputed one. Nobody errs deep inside a class, so that says nothing of skill."""
    near = look_up(backend, backend.to_device(disputed, np.int8), cell_map, 0)
    for _ in range(_NEAR):
        before = near.copy()
        for own, following in neighbour_slices(near.ndim):
            near[own] |= before[following]
            near[following] |= before[own]
    return backend.to_host(measure(backend, backend.xp.where(near, cell_map, np.int32(-1)), len(disputed))[0])


def _with_neighbours(backend: Backend, verdicts: Verdicts, cell_map: Array) -> tuple[Array, Array]:
    """Each pixel's class index, or -1, and its probability, once its neighbours have had a say between the two best."""
    xp = backend.xp
    first, second = (look_up(backend, backend.to_device(own), cell_map, -1) for own in verdicts.classes)
    p_first, p_second = (
        look_up(backend, backend.to_device(own), cell_map, 0) for own in verdicts.probabilities
    )
    neighbours = neighbour_slices(cell_map.ndim)
    most = 2 * cell_map.ndim
    odds = _NEIGHBOUR_ODDS ** (_patchiness(backend, first) * np.arange(-most, most + 1))
    indices = first
    for _ in range(_PASSES):
        lead = xp.full(first.shape, most, np.int32)  # Of the second class among the neighbours, plus `most`.
        for own, other in (*neighbours, *(pair[::-1] for pair in neighbours)):
            lead[own] += indices[other] == second[own]
            lead[own] -= indices[other] == first[own]
        for_second = p_second * look_up(backend, backend.to_device(odds, np.float32), lead, 0)
        indices = xp.where(for_second > p_first, second, first)
    share = xp.maximum(p_first, for_second) / xp.maximum(p_first + for_second, np.finfo(np.float32).tiny)
    return indices, xp.where(
        first == second, p_first, xp.minimum(share * (p_first + p_second), np.float32(1))
    )


def _patchiness(backend: Backend, indices: Array) -> float:
    """From 0 where neighbours share a class only by chance, to 1 where they always do (Cohen's kappa)."""
    n_pairs = n_equal = 0
    valid = indices >= 0
    for own, following in neighbour_slices(indices.ndim):
        both = valid[own] & valid[following]
        n_pairs += int(both.sum())
        n_equal += int((both & (indices[own] == indices[following])).sum())
    sizes = backend.to_host(measure(backend, indices, MAX_CLASSES)[0])
    chance = ((sizes / sizes.sum()) ** 2).sum()
    return max((n_equal / n_pairs - chance) / (1 - chance), 0) if n_pairs and chance < 1 else 0
