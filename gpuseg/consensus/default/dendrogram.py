"""The record of how an image's regions are joined, and the questions that it answers."""

from dataclasses import dataclass
from typing import NamedTuple, Protocol

import numpy as np

from gpuseg.backends import Array, Backend
from gpuseg.backends.jit import jit
from gpuseg.backends.primitives.regions import neighbour_slices
from gpuseg.consensus.agreement import Agreement
from gpuseg.consensus.resample import nearest


class Members(Protocol):
    def unpacked(self, backend: Backend) -> Array:
        """(N, *any shape) int32 maps that cover the image, with -1 for no data."""


class Joins(NamedTuple):
    """How one image's leaves, numbered from 1 by first pixel, become ever larger regions."""

    n_leaves: int
    pairs: np.ndarray
    """(n_joins, 2) int32: the leaf that names a joined region, and the higher one that it absorbs."""
    costs: np.ndarray
    """They never fall."""
    max_regions: int
    n_regions: int

    def table(self, n_regions: int) -> np.ndarray:
        """The label of leaf 0, which is no data, and of each other leaf."""
        return _labels_after(self.pairs[: self.n_leaves - n_regions], self.n_leaves + 1)


@dataclass(frozen=True)
class Dendrogram:
    """One image's nested regions. Islands among no data never join, so a cut has at least one region for each."""

    leaves: Array
    """Each pixel's leaf, in an unsigned type."""
    joins: Joins
    members: Members

    @property
    def max_regions(self) -> int:
        return self.joins.max_regions

    def anmi(self, backend: Backend) -> float:
        return self._agreement(backend).anmi()

    def cut(self, backend: Backend, n_regions: int) -> Array:
        return backend.to_device(self.joins.table(n_regions))[backend.to_device(self.leaves)]

    def boundaries(self, backend: Backend) -> Array:
        """The cost at which each pair of neighbours is joined: a threshold on it gives closed contours."""
        xp = backend.xp
        leaves = backend.to_device(self.leaves)
        heights = np.clip(self.joins.costs, 0, 1).astype(np.float32)
        strength = xp.zeros(leaves.shape, np.float32)
        for own, following in neighbour_slices(leaves.ndim):
            where = xp.nonzero(leaves[own] != leaves[following])
            pairs = backend.to_host(xp.stack([leaves[where], leaves[following][where]])).astype(np.int32)
            found = _join_heights(self.joins.pairs, heights, self.joins.n_leaves + 1, pairs)
            strength[where] = xp.maximum(strength[where], backend.to_device(found))
        return strength

    def confidence(self, backend: Backend) -> Array:
        values = nearest(backend.xp, self._agreement(backend).confidence()[None], self.leaves.shape)[0]
        return values * (backend.to_device(self.leaves) > 0)

    def _agreement(self, backend: Backend) -> Agreement:
        members = self.members.unpacked(backend)
        leaves = nearest(backend.xp, backend.to_device(self.leaves)[None], members.shape[1:])[0]
        return Agreement(backend, backend.to_device(self.joins.table(self.joins.n_regions))[leaves], members)


@jit
def joins_in_order(edges: np.ndarray, n_leaves: int) -> np.ndarray:
    """The ``Joins.pairs`` that come of taking (n, 2) pairs of leaves in turn."""
    parents = np.arange(n_leaves)
    joins = np.empty((n_leaves, 2), np.int32)
    n_joins = 0
    for i in range(len(edges)):
        a, b = edges[i, 0], edges[i, 1]
        while a != parents[a] or b != parents[b]:
            parents[a] = parents[parents[a]]
            parents[b] = parents[parents[b]]
            a, b = parents[a], parents[b]
        if a != b:
            joins[n_joins, 0], joins[n_joins, 1] = min(a, b), max(a, b)
            parents[max(a, b)] = min(a, b)
            n_joins += 1
    return joins[:n_joins]


@jit
def _labels_after(joins: np.ndarray, n_leaves: int) -> np.ndarray:
    """Each leaf's int32 label, from 0 by lowest leaf."""
    parents = np.arange(n_leaves)
    for i in range(len(joins)):
        parents[joins[i, 1]] = joins[i, 0]
    labels = np.empty(n_leaves, np.int32)
    n_labels = 0
    for leaf in range(n_leaves):
        labels[leaf] = n_labels if parents[leaf] == leaf else labels[parents[leaf]]
        n_labels += parents[leaf] == leaf
    return labels


@jit
def _join_heights(joins: np.ndarray, heights: np.ndarray, n_leaves: int, pairs: np.ndarray) -> np.ndarray:
    """The height of the join that unites each of the (2, n) ``pairs`` of leaves; 0 where none does."""
    parents = np.arange(n_leaves)
    times = np.full(n_leaves, len(joins))
    for i in range(len(joins)):
        parents[joins[i, 1]] = joins[i, 0]
        times[joins[i, 1]] = i
    found = np.zeros(pairs.shape[1], np.float32)
    for i in range(len(found)):
        a, b = pairs[0, i], pairs[1, i]
        while a != b and min(times[a], times[b]) < len(joins):
            a, b = (a, b) if times[a] < times[b] else (b, a)
            found[i] = heights[times[a]]
            a = parents[a]
        found[i] *= a == b
    return found
