"""Wattuya and Jiang's combination: walk from merged seeds, and keep the K that agrees best with the ensemble."""

from dataclasses import dataclass

import numpy as np

from gpuseg.backends import Array, Backend
from gpuseg.backends.primitives.coassociation import count_votes
from gpuseg.backends.primitives.cuts import ENTROPY_UNIT, overlap_sums, winners
from gpuseg.backends.primitives.regions import look_up
from gpuseg.consensus.atoms import Atoms, find_atoms, pack_atoms
from gpuseg.consensus.canvas import Canvas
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
    may_iterate: bool = False
    """Whether a large graph may go to the iterative solver, which takes no batches."""


@dataclass(frozen=True)
class Fused:
    """One image's consensus. It keeps the ensemble as atoms, and walks again when asked for more."""

    rules: Rules
    regions: Array
    signatures: Array
    n_groups: int
    max_regions: int
    anmi: float

    def cut(self, canvas: Canvas, n_regions: int) -> Array:
        atoms, _, _, cut = self._walk_again(canvas.backend, n_regions)
        return canvas.labels(look_up(canvas.backend, cut.astype(np.int32), atoms.regions, -1))

    def confidence(self, canvas: Canvas) -> Array:
        xp = canvas.backend.xp
        if self.n_groups == 0:
            return canvas.values(xp.zeros((1, *self.regions.shape), np.float32))
        atoms, probabilities, groups, cut = self._walk_again(canvas.backend, self.n_groups)
        probabilities *= groups[0, :, 0] == cut[:, None]
        of_atom = xp.minimum(probabilities.sum(axis=1), 1)
        return canvas.values(look_up(canvas.backend, of_atom, atoms.regions, 0))

    def boundaries(self, canvas: Canvas) -> Array:
        return canvas.values(disagreement(canvas.backend, self._members(canvas.backend), self.rules.votes))

    def _members(self, backend: Backend) -> Array:
        xp = backend.xp
        regions = backend.to_device(self.regions, np.int32)
        signatures = backend.to_device(self.signatures, np.int32).T
        padded = xp.concatenate([xp.full((len(signatures), 1), -1, np.int32), signatures], axis=1)
        return xp.ascontiguousarray(padded.take(regions, axis=1))[None]

    def _walk_again(self, backend: Backend, n_groups: int) -> tuple[Atoms, Array, Array, Array]:
        atoms = find_atoms(backend, self._members(backend), self.rules.votes, self.rules.per_pixel)
        seeds = choose_seeds(backend, atoms, np.array([self.max_regions]))
        probabilities, groups, cuts = _cut(backend, atoms, seeds, self.rules, np.array([n_groups]))
        return atoms, probabilities, groups, cuts[0]


def fuse_batch(
    backend: Backend, maps: Array, n_labels: np.ndarray, rules: Rules, n_regions: int | None
) -> tuple[Array, list[Fused]]:
    """Fuse (B, N, H, W) members, whose ids run from 0 to the (B, N) ``n_labels`` and are -1 for no data.

    Returns (B, H, W) int32 labels with ids from 0 that may have gaps, and each image's state, which lives on
    the GPU only if the results do.
    """
    xp = backend.xp
    n_images = len(maps)
    atoms = find_atoms(backend, maps, rules.votes, rules.per_pixel)
    if atoms.starts[-1] == 0:
        labels, n_seeds = atoms.regions, np.zeros(n_images, int)
        n_groups, anmi = n_seeds, np.ones(n_images)
    else:
        seeds = choose_seeds(backend, atoms, _seeds_wanted(np.diff(atoms.starts), n_labels, n_regions))
        n_seeds = seeds.counts
        every_k = _LADDER[: np.searchsorted(_LADDER, n_seeds.max()) + 1]
        ladder = every_k[::-1].copy() if n_regions is None else np.array([n_regions, 1])
        cuts = _cut(backend, atoms, seeds, rules, ladder)[2]
        scores = _score(backend, atoms, cuts, n_seeds, n_labels)
        best = np.zeros(n_images, np.int64)
        if n_regions is None:  # Eq. 2, with ties going to the fewest regions.
            best = len(ladder) - 1 - scores.round(9)[:, ::-1].argmax(axis=1)
        n_groups, anmi = np.minimum(ladder[best], n_seeds), scores[np.arange(n_images), best]
        cut = cuts[backend.to_device(best)[atoms.owners], xp.arange(len(atoms.owners))]
        labels = look_up(backend, cut.astype(np.int32), atoms.regions, -1)

    packed = pack_atoms(backend, atoms)
    states = zip(packed, n_groups.tolist(), n_seeds.tolist(), anmi.tolist(), strict=True)
    return labels, [Fused(rules, *own, k, most, score) for own, k, most, score in states]


def disagreement(backend: Backend, maps: Array, votes: np.ndarray) -> Array:
    """(1, N, H, W) members -> (1, H, W) share of the votes for a boundary right of or below each pixel."""
    xp, total = backend.xp, int(votes.sum())
    apart = (total - count_votes(backend, maps, votes)[0]).astype(np.float32) / total
    valid = xp.pad(maps[0, 0] >= 0, ((0, 1), (0, 1)))
    return (xp.maximum(apart[0] * valid[:-1, 1:], apart[1] * valid[1:, :-1]) * valid[:-1, :-1])[None]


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


def _cut(
    backend: Backend, atoms: Atoms, seeds: Seeds, rules: Rules, ladder: np.ndarray
) -> tuple[Array, Array, Array]:
    """Probabilities are linear in the seeds, so one walk serves every number of groups."""
    probabilities = walk(backend, atoms, seeds, rules.beta, rules.may_iterate)
    groups = backend.to_device(group_seeds(seeds, atoms.votes, ladder))
    adopt_islands(backend, atoms, seeds, probabilities)
    return probabilities, groups, winners(backend, probabilities, atoms.owners, groups)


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
