"""Making fragments whole across tiles, and letting go of them as soon as no later tile can touch them."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from gpuseg.backends import Array, Backend
from gpuseg.backends.primitives.regions import join
from gpuseg.core.box import Box
from gpuseg.objects.fragments import Pieces
from gpuseg.objects.graph import OUTSIDE, Contacts, Graph
from gpuseg.regions.measure_sums import concatenated, pooled, taken

PIECES_AT_ONCE = 1 << 15


class Clusters(NamedTuple):
    """Whole fragments in the order of their peaks, with every fragment that they touch."""

    graph: Graph
    peaks: Array
    """The place of each fragment's peak."""
    pieces: Array
    """The pieces that they are made of, counted through all the tiles."""
    fragments: Array
    """Of each of those pieces."""


class Assembler:
    """Takes the pieces of the tiles of a plane or volume, in raster order."""

    def __init__(self, backend: Backend, bounds: Box) -> None:
        self.n_pieces = 0
        self._backend = backend
        self._bounds = bounds
        self._waiting: list[Pieces] = []
        self._numbers: list[Array] = []
        self._n_carried = 0

    def add(self, core: Box, pieces: Pieces) -> Clusters | None:
        """The clusters that are complete, once enough have gathered and after the last tile."""
        xp = self._backend.xp
        count = len(pieces.ends)
        numbers = xp.arange(self.n_pieces, self.n_pieces + count, dtype=np.int32)
        self.n_pieces += count
        if count and core == self._bounds:
            return Clusters(Graph(pieces.moments, pieces.contacts), pieces.ends, numbers, numbers)
        if count:
            self._waiting.append(pieces)
            self._numbers.append(numbers)
        enough = 1 if core.stop == self._bounds.stop else 2 * self._n_carried + PIECES_AT_ONCE
        return self._settle() if sum(map(len, self._numbers)) >= enough else None

    def _settle(self) -> Clusters | None:
        """A cluster is open while one of its pieces ends in a tile that is still to come."""
        backend = self._backend
        xp = backend.xp
        pieces = _together(xp, self._waiting)
        numbers = xp.concatenate(self._numbers)
        leaving, entered, loose = _links(xp, pieces)
        borders = Graph(pieces.moments, pieces.contacts).borders
        ends = (xp.concatenate([leaving, borders.first]), xp.concatenate([entered, borders.second]))
        clusters, n_clusters = join(backend, len(numbers), *ends)

        def in_cluster_of(members: Array) -> Array:
            is_marked = xp.zeros(n_clusters, bool)
            is_marked[clusters.take(members)] = True
            return is_marked.take(clusters)

        is_open = in_cluster_of(loose)
        # A pixel of a tile's ring is a piece even if nothing in the tile touches it.
        waits = is_open & in_cluster_of(pieces.moments.counts.nonzero()[0])
        self._waiting = [_chosen(xp, pieces, waits)]
        self._numbers = [numbers[waits]]
        self._n_carried = len(self._numbers[0])
        done = numbers[~is_open]
        return _assembled(backend, _chosen(xp, pieces, ~is_open), done) if len(done) else None


def _links(xp: Any, pieces: Pieces) -> tuple[Array, Array, Array]:
    """The pieces that climb into another, the ones that they enter, and those that climb into none of these."""
    leaving = (~pieces.is_peak).nonzero()[0].astype(np.int32)
    if not len(pieces.rim_places):
        return leaving[:0], leaving[:0], leaving
    ends = pieces.ends.take(leaving)
    order = pieces.rim_places.argsort()
    nearest = order.take(xp.minimum(xp.searchsorted(pieces.rim_places.take(order), ends), len(order) - 1))
    is_found = pieces.rim_places.take(nearest) == ends
    return leaving[is_found], pieces.rim_pieces.take(nearest[is_found]), leaving[~is_found]


def _assembled(backend: Backend, pieces: Pieces, numbers: Array) -> Clusters:
    xp = backend.xp
    groups, n_groups = join(backend, len(numbers), *_links(xp, pieces)[:2])
    (tops,) = pieces.is_peak.nonzero()
    tops = tops.take(pieces.ends.take(tops).argsort())
    ranks = xp.empty(n_groups, np.int32)
    ranks[groups.take(tops)] = xp.arange(n_groups, dtype=np.int32)
    fragments = ranks.take(groups)
    (filled,) = pieces.moments.counts.nonzero()
    whole = pooled(xp, fragments.take(filled), taken(pieces.moments, filled))
    graph = Graph(whole.moments, pieces.contacts.renumbered(xp, fragments))
    return Clusters(graph, pieces.ends.take(tops), numbers, fragments)


def _together(xp: Any, tiles: Sequence[Pieces]) -> Pieces:
    rims = []
    contacts = []
    start = 0
    for tile in tiles:
        rims.append(tile.rim_pieces + start)
        first = xp.where(tile.contacts.first == OUTSIDE, tile.contacts.first, tile.contacts.first + start)
        contacts.append(tile.contacts._replace(first=first, second=tile.contacts.second + start))
        start += len(tile.ends)
    return Pieces(
        xp.concatenate([tile.ends for tile in tiles]),
        xp.concatenate([tile.is_peak for tile in tiles]),
        xp.concatenate([tile.rim_places for tile in tiles]),
        xp.concatenate(rims),
        concatenated(xp, [tile.moments for tile in tiles]),
        Contacts._make(map(xp.concatenate, zip(*contacts, strict=True))),
    )


def _chosen(xp: Any, pieces: Pieces, wanted: Array) -> Pieces:
    """Some whole clusters of the pieces."""
    (rows,) = wanted.nonzero()
    numbers = wanted.cumsum(dtype=np.int32) - 1
    on_rim = wanted.take(pieces.rim_pieces)
    return Pieces(
        pieces.ends.take(rows),
        pieces.is_peak.take(rows),
        pieces.rim_places[on_rim],
        numbers.take(pieces.rim_pieces[on_rim]),
        taken(pieces.moments, rows),
        pieces.contacts.take(wanted.take(pieces.contacts.second).nonzero()[0]).renumbered(xp, numbers),
    )
