"""Fragments of objects as a graph, and how they are joined.

Every sum in it is of whole numbers, so it is the same for any tiles and on any device.
"""

from typing import Any, NamedTuple

import numpy as np

from gpuseg.backends import Array, Backend
from gpuseg.backends.primitives.moments import HIGH, Moments
from gpuseg.backends.primitives.regions import join
from gpuseg.regions.measure_sums import count_axes, pooled

OUTSIDE = -1


class Contacts(NamedTuple):
    """Where two fragments meet. The ``first`` may be ``OUTSIDE``, for the outline of the ``second``."""

    first: Array
    second: Array
    """int32."""
    saddles: Array
    """float64: the highest pass between the two."""
    sums: Array
    """(n_contacts, k) float64, over the pairs of neighbouring pixels. The first column counts them."""

    def take(self, rows: Array) -> "Contacts":
        return Contacts._make(array.take(rows, axis=0) for array in self)

    def renumbered(self, xp: Any, numbers: Array) -> "Contacts":
        """With ``numbers[i]`` for fragment i, and pooled."""
        numbers = xp.concatenate([numbers, xp.full(1, OUTSIDE, numbers.dtype)])
        moved = self._replace(first=numbers.take(self.first), second=numbers.take(self.second))
        return moved.take((moved.first != moved.second).nonzero()[0]).pooled(xp)

    def pooled(self, xp: Any) -> "Contacts":
        """With one row for each pair of fragments, in rising order, and the lower number first."""
        if not len(self.first):
            return self
        low = xp.minimum(self.first, self.second).astype(np.int64)
        keys, rows = xp.unique(low << 32 | xp.maximum(self.first, self.second), return_inverse=True)
        saddles = xp.zeros(len(keys))
        xp.maximum.at(saddles, rows, self.saddles)
        sums = sum_rows(xp, rows, self.sums, len(keys))
        return Contacts((keys >> 32).astype(np.int32), keys.astype(np.int32), saddles, sums)


class Graph(NamedTuple):
    moments: Moments
    """Of each fragment. Its first channel is the height."""
    contacts: Contacts

    @property
    def n_fragments(self) -> int:
        return len(self.moments.counts)

    @property
    def peaks(self) -> Array:
        return self.moments.spreads[:, count_axes(self.moments), HIGH]

    @property
    def borders(self) -> Contacts:
        """The contacts that are no outlines."""
        return self.contacts.take((self.contacts.first != OUTSIDE).nonzero()[0])


def join_best(backend: Backend, graph: Graph, borders: Contacts, scores: Array) -> tuple[Graph, Array]:
    """Join each fragment across the best of its ``borders`` with a higher one. Scores must be positive to count.

    A fragment makes one choice, so a small one between two objects cannot bridge them. Returns the new graph,
    and the new number of each fragment.
    """
    xp = backend.xp
    (allowed,) = (scores > 0).nonzero()
    if not len(allowed):
        return graph, xp.arange(graph.n_fragments, dtype=np.int32)
    first, second, scores = (array.take(allowed) for array in (borders.first, borders.second, scores))
    lower = xp.where(graph.peaks[first] < graph.peaks[second], first, second)
    order = xp.lexsort(xp.stack([-scores.astype(np.float64), lower.astype(np.float64)]))
    lower = lower.take(order)
    is_best = xp.ones(len(order), bool)
    is_best[1:] = lower[1:] != lower[:-1]
    chosen = order[is_best]
    numbers, _ = join(backend, graph.n_fragments, first.take(chosen), second.take(chosen))
    return Graph(pooled(xp, numbers, graph.moments).moments, graph.contacts.renumbered(xp, numbers)), numbers


def lowest_members(xp: Any, groups: Array) -> Array:
    """For each fragment, the lowest in its group."""
    lowest = xp.full(len(groups), len(groups), np.int32)
    xp.minimum.at(lowest, groups, xp.arange(len(groups), dtype=np.int32))
    return lowest.take(groups)


def sum_rows(xp: Any, groups: Array, rows: Array, n_groups: int) -> Array:
    """(n_groups, k): the sum of the (n, k) ``rows`` in each group."""
    width = rows.shape[1]
    sums = xp.zeros(n_groups * width)
    xp.add.at(sums, (groups[:, None] * np.int64(width) + xp.arange(width)).ravel(), rows.ravel())
    return sums.reshape(n_groups, width)
