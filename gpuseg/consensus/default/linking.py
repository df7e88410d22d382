"""The last merging: from the walker's basins at full resolution to each image's result."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from gpuseg.backends import Array, Backend
from gpuseg.backends.primitives.regions import borders, look_up
from gpuseg.consensus.atoms import PackedMembers, find_atoms
from gpuseg.consensus.default.dendrogram import Dendrogram, Joins
from gpuseg.consensus.default.leaves import Pieces, find_leaves
from gpuseg.consensus.default.linkage import NO_FEATURES, THRESHOLD, URGENT, link_neighbours
from gpuseg.consensus.default.scale import SEEDS, Scale
from gpuseg.consensus.padding import deliver_cropped
from gpuseg.consensus.request import Request
from gpuseg.consensus.result import Segmentation
from gpuseg.consensus.seed_linkage import count_agreements

_NEUTRAL_SIZE = 25  # In units of the scale: the size that neither raises nor lowers a cost.


class Evidence(NamedTuple):
    """What is known of one image's basins."""

    scale: Scale
    members: PackedMembers
    signatures: np.ndarray
    """(N, n_seeds): each seed's label in each member."""
    products: np.ndarray | None
    """From an embedding, as ``feature_products`` gives them."""


def link_basins(
    backend: Backend, basins: Array, evidence: Sequence[Evidence], request: Request
) -> list[Segmentation]:
    """Each image's result, from (B, *grid) basins that are named by their seeds and padded with -1."""
    pieces = find_atoms(backend, basins[:, None], np.ones(1, np.uint16))
    every_piece = backend.xp.arange(len(pieces.sizes), dtype=np.int32)
    touching = borders(backend, pieces.regions, pieces.counts, every_piece)
    indptr, columns, lengths, sizes, seeds = backend.download_all(
        touching.indptr, touching.columns, touching.lengths, pieces.sizes, pieces.signatures[0]
    )

    def link(i: int) -> tuple[np.ndarray, Joins]:
        first, stop = pieces.starts[i : i + 2].tolist()
        own = Pieces(indptr[first : stop + 1], columns, lengths, first, sizes[first:stop])
        return link_pieces(own, seeds[first:stop], evidence[i], request)

    def draw(tables: Sequence[np.ndarray], dtype: type | np.dtype) -> list[Array]:
        maps = look_up(backend, backend.to_device(np.concatenate(tables).astype(dtype)), pieces.regions, 0)
        return deliver_cropped(backend, maps, [own.scale.shape for own in evidence])

    leaves, all_joins = zip(*backend.map(link, range(len(basins))), strict=True)
    labels = [joins.table(joins.n_regions)[own] for own, joins in zip(leaves, all_joins, strict=True)]
    narrow = np.min_scalar_type(max(joins.n_leaves for joins in all_joins))
    drawn = zip(draw(labels, np.int32), draw(leaves, narrow), all_joins, evidence, strict=True)
    return [
        Segmentation(own_labels, joins.n_regions, Dendrogram(own_leaves, joins, known.members), backend)
        for own_labels, own_leaves, joins, known in drawn
    ]


def link_pieces(
    pieces: Pieces, seeds: np.ndarray, evidence: Evidence, request: Request
) -> tuple[np.ndarray, Joins]:
    """Each piece's leaf, and the joins of the leaves. ``seeds`` has the basin that each piece lies in."""
    scale = evidence.scale
    leaves = find_leaves(pieces, SEEDS)
    seeds = seeds[leaves.cores]
    n_members = len(evidence.signatures)
    # A member's regions fit into 16 bits.
    signatures = evidence.signatures.take(seeds, axis=1).astype(np.uint16)
    apart = count_agreements(signatures, np.ones(n_members, np.uint16))
    np.subtract(n_members, apart, out=apart)
    products = NO_FEATURES
    if evidence.products is not None:
        products = evidence.products.take(seeds, axis=0).take(seeds, axis=1).astype(float)
    min_size = float(request.min_size or scale.unit)
    nodes, costs = link_neighbours(
        leaves.borders, apart, n_members, products, leaves.areas, _NEUTRAL_SIZE * scale.unit, min_size
    )
    costs = np.maximum.accumulate(costs)
    most = leaves.n_leaves - (int(costs.searchsorted(URGENT / 2)) if request.min_size else 0)
    fewest = leaves.n_leaves - len(costs)
    wanted = request.n_regions or leaves.n_leaves - int(costs.searchsorted(THRESHOLD))
    pairs = leaves.of_piece[leaves.cores][nodes]
    return leaves.of_piece, Joins(leaves.n_leaves, pairs, costs, most, max(min(wanted, most), fewest))
