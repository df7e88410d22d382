"""The last merging, of the walker's basins at full resolution, and the questions that its record answers."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import numpy as np

from gpuseg.backends import Array, Backend, on_gpu
from gpuseg.backends.primitives.regions import borders
from gpuseg.consensus.atoms import find_atoms
from gpuseg.consensus.canvas import Canvas, Shape, sample
from gpuseg.consensus.connect import look_up
from gpuseg.consensus.default.agreement import Agreement

THRESHOLD = 0.6
SIZE_WEIGHT = 0.03


class Evidence(NamedTuple):
    """One image's ensemble: its atoms as ``pack_atoms`` gives them, and on the host its seeds' labels."""

    atoms: Array
    signatures: Array
    seed_signatures: np.ndarray


class Wishes(NamedTuple):
    n_regions: int | None
    min_size: int
    """No cut has a smaller region."""
    unit: float
    """In pixels. Smaller regions are merged first, and sizes are weighed against it."""
    n_nodes: int


@dataclass(frozen=True)
class Dendrogram:
    """One image's nested regions."""

    nodes: Array
    """(H, W) unsigned: each pixel's leaf, from 1 by first pixel; 0 is no data."""
    n_nodes: int
    joins: np.ndarray
    """(n_joins, 2): the leaf that names a joined region, and the higher one that it absorbs."""
    costs: np.ndarray
    max_regions: int
    n_regions: int
    evidence: Evidence
    working_shape: Shape

    def table(self, n_regions: int) -> np.ndarray:
        """Each leaf's label. Islands among no data never join, so they may make more than ``n_regions``."""
        from gpuseg.backends.cpu.hierarchy import cut_joins

        return cut_joins(self.joins[: self.n_nodes - n_regions], self.n_nodes + 1)

    def cut(self, canvas: Canvas, n_regions: int) -> Array:
        return _paint(canvas.backend, self.table(n_regions), self.nodes)

    def boundaries(self, canvas: Canvas) -> Array:
        """The cost at which each pair of neighbours is joined: a threshold on it gives closed contours."""
        from gpuseg.backends.cpu.hierarchy import join_heights

        backend, xp = canvas.backend, canvas.backend.xp
        nodes = backend.to_device(self.nodes)
        strength = xp.zeros(nodes.shape, np.float32)
        heights = np.clip(np.maximum.accumulate(self.costs), 0, 1).astype(np.float32)
        for own, other in ((np.s_[:, :-1], np.s_[:, 1:]), (np.s_[:-1], np.s_[1:])):
            where = xp.nonzero(nodes[own] != nodes[other])
            pairs = backend.to_host(xp.stack([nodes[own][where], nodes[other][where]])).astype(np.int32)
            found = backend.to_device(join_heights(self.joins, heights, self.n_nodes + 1, pairs))
            strength[where] = xp.maximum(strength[where], found)
        return strength[None]

    def confidence(self, canvas: Canvas) -> Array:
        backend = canvas.backend
        values = sample(backend.xp, backend.to_device(self._agreement.support())[None], self.nodes.shape)
        return values * (backend.to_device(self.nodes) > 0)

    @property
    def anmi(self) -> float:
        return self._agreement.anmi()

    @cached_property
    def _agreement(self) -> Agreement:
        height, width = self.working_shape
        arrays = (self.nodes, self.evidence.atoms[:height, :width], self.evidence.signatures)
        nodes, atoms, signatures = (array.get() if on_gpu(array) else array for array in arrays)
        labels = self.table(self.n_regions)[sample(np, nodes[None], self.working_shape)[0]]
        return Agreement(labels, atoms, signatures)


def link_images(
    canvas: Canvas, basins: Array, evidence: Sequence[Evidence], wishes: Wishes, to_gpu: bool
) -> list[tuple[Array, int, Dendrogram]]:
    """The labels, their number and the dendrogram of each image, from (B, h, w) basins named by their seeds."""
    from gpuseg.backends.cpu.hierarchy import cut_joins, link_pieces

    backend, xp = canvas.backend, canvas.backend.xp
    pieces = find_atoms(backend, canvas.enlarged(basins)[:, None], np.ones(1, np.uint16))
    touching = borders(backend, pieces.regions, pieces.counts, xp.arange(len(pieces.sizes), dtype=np.int32))
    indptr, columns, lengths, sizes, seeds = map(
        backend.to_host, (*touching[:3], pieces.sizes, pieces.signatures[0])
    )

    def link(i: int) -> tuple[np.ndarray, int, np.ndarray, np.ndarray]:
        first, stop = pieces.starts[i : i + 2]
        graph = indptr[first : stop + 1], columns, lengths, first, sizes[first:stop]
        signatures = np.ascontiguousarray(evidence[i].seed_signatures), seeds[first:stop]
        small = float(max(wishes.min_size, 0) or wishes.unit)
        return link_pieces(*graph, *signatures, wishes.n_nodes, SIZE_WEIGHT, 25 * wishes.unit, small)

    linked = backend.map(link, range(len(basins)))
    leaves, labels, records = [], [], []
    for own_leaves, n_nodes, joins, costs in linked:
        most = n_nodes - (int(np.count_nonzero(costs < -5)) if wishes.min_size else 0)
        if wishes.n_regions is None:
            count = n_nodes - int(np.maximum.accumulate(costs).searchsorted(THRESHOLD))
        else:
            count = max(min(wishes.n_regions, most), n_nodes - len(joins))
        leaves.append(own_leaves)
        labels.append(cut_joins(joins[: n_nodes - count], n_nodes + 1)[own_leaves])
        records.append((n_nodes, joins, costs, most, count))

    def draw(tables: list[np.ndarray], dtype: np.dtype) -> list[Array]:
        table = backend.to_device(np.concatenate(tables), dtype)
        return backend.deliver_each(look_up(backend, table, pieces.regions, 0), to_gpu)

    narrow = np.min_scalar_type(max(record[0] for record in records))
    return [
        (own_labels, record[-1], Dendrogram(nodes, *record, own, canvas.working_shape))
        for own_labels, nodes, record, own in zip(
            draw(labels, np.dtype(np.int32)), draw(leaves, narrow), records, evidence, strict=True
        )
    ]


def _paint(backend: Backend, table: np.ndarray, nodes: Array) -> Array:
    return backend.to_device(table)[backend.to_device(nodes)][None]
