"""Wattuya and Jiang's combination: walk from merged seeds, and keep the K that agrees best with the ensemble."""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from gpuseg.backends import Array, Backend
from gpuseg.backends.primitives.coassociation import count_votes
from gpuseg.backends.primitives.cuts import ENTROPY_UNIT, overlap_sums, winners
from gpuseg.backends.primitives.regions import look_up, neighbour_slices
from gpuseg.consensus.atoms import Atoms, PackedMembers, find_atoms, pack_members
from gpuseg.consensus.numbering import renumber
from gpuseg.consensus.seeds import Seeds, choose_seeds, group_seeds
from gpuseg.consensus.walk import BETA, adopt_islands, walk
from gpuseg.metrics.information import nmi_from_entropies

PAPER_SEEDS = 50
# With two or three, the consensus of SLIC runs can agree less with them than one of them does.
SEEDS_PER_REGION = 6
MAX_SEEDS = 8192
MAX_PROBABILITIES = 2**29
_LADDER = np.unique(np.r_[1:PAPER_SEEDS, np.geomspace(PAPER_SEEDS, MAX_SEEDS, 100).round()].astype(np.int64))


@dataclass(frozen=True)
class Rules:
    """How members are combined."""

    votes: np.ndarray
    beta: float = BETA
    per_pixel: bool = False
    solver: str = "auto"
    settle: bool = False
    """Whether seeds may change their group after the linkage."""


class Cuts(NamedTuple):
    """A batch's consensus for several numbers of regions."""

    probabilities: Array
    """(n_atoms, n_seeds) float32, from the walker."""
    groups: Array
    """(B, n_seeds, n_cuts) int16: each seed's group."""
    winners: Array
    """(n_cuts, n_atoms) int16: each atom's group."""


@dataclass(frozen=True)
class Fused:
    """One image's consensus. It keeps the ensemble, and walks again when asked for more."""

    rules: Rules
    members: PackedMembers
    n_groups: int
    max_regions: int
    score: float

    def anmi(self, backend: Backend) -> float:
        return self.score

    def cut(self, backend: Backend, n_regions: int) -> Array:
        atoms, cuts = self._walk_again(backend, n_regions)
        ids = look_up(backend, cuts.winners[0].astype(np.int32), atoms.regions, -1)
        return renumber(backend, ids)[0][0]

    def confidence(self, backend: Backend) -> Array:
        xp = backend.xp
        if self.n_groups == 0:
            return xp.zeros(self.members.atoms.shape, np.float32)
        atoms, cuts = self._walk_again(backend, self.n_groups)
        probabilities = cuts.probabilities
        probabilities *= cuts.groups[0, :, 0] == cuts.winners[0, :, None]
        return look_up(backend, xp.minimum(probabilities.sum(axis=1), 1), atoms.regions[0], 0)

    def boundaries(self, backend: Backend) -> Array:
        return disagreement(backend, self.members.unpacked(backend), self.rules.votes)

    def _walk_again(self, backend: Backend, n_groups: int) -> tuple[Atoms, Cuts]:
        maps = self.members.unpacked(backend)[None]
        atoms = find_atoms(backend, maps, self.rules.votes, self.rules.per_pixel)
        seeds = choose_seeds(backend, atoms, np.array([self.max_regions]))
        return atoms, _cut(backend, atoms, seeds, self.rules, np.array([n_groups]))


def fuse_batch(
    backend: Backend, maps: Array, n_labels: np.ndarray, rules: Rules, n_regions: int | None
) -> tuple[Array, list[Fused]]:
    """Fuse (B, N, *shape) members, whose ids run from 0 to the (B, N) ``n_labels`` and are -1 for no data.

    Returns (B, *shape) int32 labels with ids from 0 that may have gaps, and each image's state, which lives on
    the GPU only if the results do.
    """
    atoms = find_atoms(backend, maps, rules.votes, rules.per_pixel)
    members = pack_members(backend, atoms)
    if atoms.starts[-1] == 0:
        return atoms.regions, [Fused(rules, own, 0, 0, 1.0) for own in members]
    seeds = choose_seeds(backend, atoms, _seeds_wanted(np.diff(atoms.starts), n_labels, n_regions))
    every_k = _LADDER[: np.searchsorted(_LADDER, seeds.counts.max()) + 1]
    ladder = every_k[::-1].copy() if n_regions is None else np.array([n_regions, 1])
    cuts = _cut(backend, atoms, seeds, rules, ladder)
    scores = _score(backend, atoms, cuts.winners, seeds.counts, n_labels)
    best = np.zeros(len(maps), np.int64)
    if n_regions is None:  # Eq. 2, with ties going to the fewest regions.
        best = len(ladder) - 1 - scores.round(9)[:, ::-1].argmax(axis=1)
    chosen = cuts.winners[backend.to_device(best)[atoms.owners], backend.xp.arange(len(atoms.owners))]
    states = [
        Fused(rules, own, int(min(ladder[k], n_seeds)), n_seeds, float(own_scores[k]))
        for own, k, n_seeds, own_scores in zip(members, best, seeds.counts.tolist(), scores, strict=True)
    ]
    return look_up(backend, chosen.astype(np.int32), atoms.regions, -1), states


def disagreement(backend: Backend, maps: Array, votes: np.ndarray) -> Array:
    """(N, *shape) members -> the highest share of the votes for a boundary between each pixel and a next one."""
    xp = backend.xp
    total = int(votes.sum())
    apart = (total - count_votes(backend, maps[None], votes)[0]).astype(np.float32) / total
    valid = maps[0] >= 0
    highest = xp.zeros(valid.shape, np.float32)
    for shares, (own, following) in zip(apart, neighbour_slices(valid.ndim), strict=True):
        highest[own] = xp.maximum(highest[own], shares[own] * (valid[own] & valid[following]))
    return highest


def _seeds_wanted(n_atoms: np.ndarray, n_labels: np.ndarray, n_regions: int | None) -> np.ndarray:
    """Several for each region of the median member, as far as memory allows, and never fewer than one."""
    typical = np.ceil(np.median(n_labels, axis=1)).astype(np.int64)
    allowed = np.minimum(MAX_SEEDS, MAX_PROBABILITIES // np.maximum(n_atoms, 1))
    needed = typical if n_regions is None else np.full_like(typical, n_regions)
    for i in np.flatnonzero(needed > allowed)[:1]:
        raise ValueError(
            f"the maps cut the image into {n_atoms[i]:,} pieces, which can be fused into at most {allowed[i]:,} "
            f"regions, not {needed[i]:,}; pass a smaller n_regions, or smaller maps"
        )
    return np.minimum(np.maximum(max(PAPER_SEEDS, n_regions or 0), SEEDS_PER_REGION * typical), allowed)


def _cut(backend: Backend, atoms: Atoms, seeds: Seeds, rules: Rules, ladder: np.ndarray) -> Cuts:
    """Probabilities are linear in the seeds, so one walk serves every number of groups."""
    probabilities = walk(backend, atoms, seeds, rules.beta, rules.solver)
    groups = backend.to_device(group_seeds(seeds, atoms.votes, ladder, rules.settle))
    adopt_islands(backend, atoms, seeds, probabilities)
    return Cuts(probabilities, groups, winners(backend, probabilities, atoms.owners, groups))


def _score(
    backend: Backend, atoms: Atoms, cuts: Array, n_seeds: np.ndarray, n_labels: np.ndarray
) -> np.ndarray:
    """(B, n_cuts) ANMI. The last cut is one region, and so is an added member: their tables give the entropies."""
    xp = backend.xp
    signatures = xp.concatenate([atoms.signatures, xp.zeros_like(atoms.signatures[:1])])
    widths = np.pad(n_labels, ((0, 0), (0, 1)), constant_values=1)
    shapes = np.stack(np.broadcast_arrays(n_seeds[:, None], widths), axis=2)
    sums = backend.to_host(overlap_sums(backend, cuts, atoms.sizes, signatures, atoms.starts, shapes))
    # Entropies times the number of pixels, which cancels.
    joint = (sums[:, -1:, -1:] - sums) / ENTROPY_UNIT
    scores = nmi_from_entropies(np, joint[:, -1:], joint[:, :-1, -1:], joint[:, :-1])
    return (scores * atoms.votes[:, None]).sum(axis=1) / atoms.votes.sum()
