"""Final forms of a label map: connected regions, numbered by first pixel."""

import numpy as np

from gpuseg.backends import Array, Backend
from gpuseg.backends.primitives.regions import borders, measure
from gpuseg.consensus.atoms import find_atoms


def renumber(backend: Backend, labels: Array) -> Array:
    """(B, H, W) int32 ids from 0, -1 for no data -> 1..K by first pixel in each image, 0 for no data."""
    xp = backend.xp
    n_images, n_ids = len(labels), int(labels.max()) + 1
    if n_images > 1:
        labels = xp.where(
            labels < 0, labels, labels + n_ids * xp.arange(n_images, dtype=np.int32)[:, None, None]
        )
    _, firsts = measure(backend, labels, n_images * n_ids)
    ranks = xp.argsort(xp.argsort(firsts.reshape(n_images, n_ids), axis=1), axis=1).astype(np.int32)
    return look_up(backend, ranks.ravel() + np.int32(1), labels, 0)


def look_up(backend: Backend, table: Array, regions: Array, no_data: float) -> Array:
    """Each region's entry in ``table``, and ``no_data`` for region -1."""
    return backend.xp.concatenate([table, backend.xp.full(1, no_data, table.dtype)])[regions]


def keep_connected(backend: Backend, labels: Array, min_size: int = 0) -> Array:
    """Keep each label's largest piece, if it has ``min_size`` pixels, and give the others to kept neighbours.

    Pieces that no data cuts off from every kept one keep their label.
    """
    xp = backend.xp
    pieces = find_atoms(backend, labels[:, None], np.ones(1, np.uint16))
    n_pieces, ids = len(pieces.sizes), pieces.signatures[0]
    if n_pieces == 0:
        return labels
    numbers = xp.arange(n_pieces, dtype=np.int32)
    largest = _best_of_each(backend, (pieces.owners.astype(np.int64) << 32) + ids, pieces.sizes, numbers)
    settled = xp.zeros(n_pieces, bool)
    settled[largest] = pieces.sizes[largest] >= min_size
    settled[_best_of_each(backend, pieces.owners, pieces.sizes, numbers)] = True

    touching = borders(backend, pieces.regions, pieces.counts, numbers)
    rows = (
        xp.searchsorted(touching.indptr, xp.arange(len(touching.columns), dtype=np.int32), side="right") - 1
    )
    while len(reaching := xp.flatnonzero(~settled[rows] & settled[touching.columns])):
        longest = reaching[
            _best_of_each(backend, rows[reaching], touching.lengths[reaching], touching.columns[reaching])
        ]
        ids[rows[longest]] = ids[touching.columns[longest]]
        settled[rows[longest]] = True
    return look_up(backend, ids, pieces.regions, -1)


def _best_of_each(backend: Backend, groups: Array, merits: Array, tie_breaks: Array) -> Array:
    """The position of the highest merit in each group; among equals, of the lowest tie-break."""
    xp = backend.xp
    order = xp.argsort(tie_breaks - (merits.astype(np.int64) << 31))
    return order[xp.unique(groups[order], return_index=True)[1]]
