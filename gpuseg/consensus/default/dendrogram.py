"""The last merging, of the walker's basins at full resolution, and the questions that its record answers."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import numpy as np

from gpuseg.backends import Array, on_gpu
from gpuseg.backends.primitives.regions import borders, look_up
from gpuseg.consensus.atoms import find_atoms
from gpuseg.consensus.canvas import Canvas, Shape, sample
from gpuseg.consensus.default.agreement import Agreement
from gpuseg.consensus.default.scale import Scale

THRESHOLD = 0.55
"""Regions are joined while the cost is below this. The cost is about the share of members that part them."""
_SIZE_WEIGHT = 0.03
_NEUTRAL_SIZE = 25  # In units of the scale: the size that neither raises nor lowers a cost.


class Evidence(NamedTuple):
    """One image's ensemble: its atoms as ``pack_atoms`` gives them, and on the host its seeds' labels."""

    atoms: Array
    signatures: Array
    seed_signatures: np.ndarray


class Joins(NamedTuple):
    """How one image's leaves, numbered from 1 by first pixel, become ever larger regions."""

    n_leaves: int
    pairs: np.ndarray
    """(n_joins, 2): the leaf that names a joined region, and the higher one that it absorbs."""
    costs: np.ndarray
    """They never fall."""
    max_regions: int
    n_regions: int

    def table(self, n_regions: int) -> np.ndarray:
        """The label of leaf 0, which is no data, and of each other leaf."""
        from gpuseg.backends.cpu.hierarchy import cut_joins

        return cut_joins(self.pairs[: self.n_leaves - n_regions], self.n_leaves + 1)


@dataclass(frozen=True)
class Dendrogram:
    """One image's nested regions. Islands among no data never join, so a cut has at least one region for each."""

    leaves: Array
    """(H, W) unsigned."""
    joins: Joins
    evidence: Evidence
    working_shape: Shape

    @property
    def max_regions(self) -> int:
        return self.joins.max_regions

    @property
    def anmi(self) -> float:
        return self._agreement.anmi()

    def cut(self, canvas: Canvas, n_regions: int) -> Array:
        to_device = canvas.backend.to_device
        return to_device(self.joins.table(n_regions))[to_device(self.leaves)][None]

    def boundaries(self, canvas: Canvas) -> Array:
        """The cost at which each pair of neighbours is joined: a threshold on it gives closed contours."""
        from gpuseg.backends.cpu.hierarchy import join_heights

        backend, xp = canvas.backend, canvas.backend.xp
        leaves = backend.to_device(self.leaves)
        strength = xp.zeros(leaves.shape, np.float32)
        tree = self.joins.pairs, np.clip(self.joins.costs, 0, 1).astype(np.float32), self.joins.n_leaves + 1
        for own, other in ((leaves[:, :-1], leaves[:, 1:]), (leaves[:-1], leaves[1:])):
            where = xp.nonzero(own != other)
            pairs = backend.to_host(xp.stack([own[where], other[where]])).astype(np.int32)
            strength[where] = xp.maximum(strength[where], backend.to_device(join_heights(*tree, pairs)))
        return strength[None]

    def confidence(self, canvas: Canvas) -> Array:
        backend = canvas.backend
        values = sample(backend.xp, backend.to_device(self._agreement.support())[None], self.leaves.shape)
        return values * (backend.to_device(self.leaves) > 0)

    @cached_property
    def _agreement(self) -> Agreement:
        height, width = self.working_shape
        arrays = (self.leaves, self.evidence.atoms[:height, :width], self.evidence.signatures)
        leaves, atoms, signatures = (array.get() if on_gpu(array) else array for array in arrays)
        labels = self.joins.table(self.joins.n_regions)[sample(np, leaves[None], self.working_shape)[0]]
        return Agreement(labels, atoms, signatures)


def link_images(
    canvas: Canvas,
    basins: Array,
    evidence: Sequence[Evidence],
    scale: Scale,
    n_regions: int | None,
    min_size: int | None,
) -> list[tuple[Array, int, Dendrogram]]:
    """The labels, their number and the dendrogram of each image, from (B, h, w) basins named by their seeds."""
    from gpuseg.backends.cpu.hierarchy import URGENT, link_pieces

    backend, xp = canvas.backend, canvas.backend.xp
    pieces = find_atoms(backend, canvas.enlarged(basins)[:, None], np.ones(1, np.uint16))
    touching = borders(backend, pieces.regions, pieces.counts, xp.arange(len(pieces.sizes), dtype=np.int32))
    indptr, columns, lengths, sizes, seeds = backend.download_all(
        *touching[:3], pieces.sizes, pieces.signatures[0]
    )
    weighting = _SIZE_WEIGHT, _NEUTRAL_SIZE * scale.unit, float(min_size or scale.unit)

    def link(i: int) -> tuple[np.ndarray, np.ndarray, Joins]:
        first, stop = pieces.starts[i : i + 2]
        graph = indptr[first : stop + 1], columns, lengths, first, sizes[first:stop]
        leaves, n_leaves, pairs, costs = link_pieces(
            *graph, evidence[i].seed_signatures, seeds[first:stop], scale.n_seeds, *weighting
        )
        most = n_leaves - (int(costs.searchsorted(URGENT / 2)) if min_size else 0)
        wanted = n_regions or n_leaves - int(costs.searchsorted(THRESHOLD))
        joins = Joins(n_leaves, pairs, costs, most, max(min(wanted, most), n_leaves - len(pairs)))
        return leaves, joins.table(joins.n_regions)[leaves], joins

    def draw(tables: Sequence[np.ndarray], dtype: type | np.dtype) -> list[Array]:
        table = backend.to_device(np.concatenate(tables).astype(dtype))
        return backend.deliver_each(look_up(backend, table, pieces.regions, 0))

    leaves, labels, all_joins = zip(*backend.map(link, range(len(basins))), strict=True)
    narrow = np.min_scalar_type(max(joins.n_leaves for joins in all_joins))
    drawn = zip(draw(labels, np.int32), draw(leaves, narrow), all_joins, evidence, strict=True)
    return [
        (own_labels, joins.n_regions, Dendrogram(own_leaves, joins, own_evidence, canvas.working_shape))
        for own_labels, own_leaves, joins, own_evidence in drawn
    ]
