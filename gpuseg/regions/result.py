"""Regions in memory, with the joins that made them."""

from functools import cached_property

import numpy as np

from gpuseg.backends import Array, Backend, resolve
from gpuseg.backends.primitives.adjacency import RegionGraph
from gpuseg.backends.primitives.regions import join, look_up, neighbour_slices
from gpuseg.regions.colours import SPREAD
from gpuseg.regions.merging import Geometry, Merging, Round, replay

_HALF_STRENGTH = SPREAD / 2


class Regions:
    """Its maps are on the GPU if the image was. Otherwise it holds no device memory, and cuts on the CPU.

    Attributes
    ----------
    labels : int32 array
        Regions 1..K; 0 is no data.
    n_regions, max_regions : int
        K, and the most that :meth:`cut` can give.
    graph : RegionGraph
        Of the K regions, from 0, on the host.
    """

    def __init__(self, leaves: Array, merging: Merging, geometry: Geometry) -> None:
        """``leaves`` are the regions that ``merging`` began with. A host array stays on the host."""
        backend = merging.backend
        self._backend = backend if backend.results_on_gpu else resolve("cpu", backend.threads)
        self._geometry = geometry
        self._rounds = _on_host(backend, merging.rounds)
        self.graph = RegionGraph(*map(backend.to_host, merging.graph))
        self.n_regions = merging.n_regions
        numbers = merging.take_groups() + np.int32(1)
        self.max_regions = len(numbers)
        if isinstance(leaves, np.ndarray) and not backend.results_on_gpu:
            self._leaves = leaves
            self.labels = look_up(self._backend, backend.to_host(numbers), leaves, 0)
        else:
            leaves = backend.to_device(leaves)
            self._leaves = backend.deliver(leaves)
            self.labels = backend.deliver(look_up(backend, numbers, leaves, 0))

    @cached_property
    def min_regions(self) -> int:
        """The fewest that :meth:`cut` can give: the islands of valid pixels."""
        pairs = self.graph.first, self.graph.second
        with self._backend.active():
            return join(self._backend, self.n_regions, *map(self._backend.to_device, pairs))[1]

    def cut(self, n_regions: int) -> Array:
        """Labels with ``n_regions``, or as near as its limits allow. Each lies within one of any coarser cut."""
        with self._backend.active():
            return self._backend.deliver(self._draw(n_regions))

    def boundaries(self) -> Array:
        """Float32 in 0..1: how much each pixel's region differs from that of the next pixel along any axis."""
        backend, xp = self._backend, self._backend.xp
        with backend.active():
            labels = self._draw(self.n_regions)
            means = backend.to_device(self.graph.sums / self.graph.sizes[:, None], np.float32)
            strength = xp.zeros(labels.shape, np.float32)
            for these, next_ones in neighbour_slices(labels.ndim):
                own, following, out = labels[these], labels[next_ones], strength[these]
                at = xp.nonzero((own != following) & (own > 0) & (following > 0))
                steps = means[own[at] - 1] - means[following[at] - 1]
                distance = xp.sqrt(sum((step * step for step in steps.T), np.float32(1)))
                out[at] = xp.maximum(out[at], distance / (distance + np.float32(_HALF_STRENGTH)))
            return backend.deliver(strength)

    def _draw(self, n_regions: int) -> Array:
        n_regions = min(max(n_regions, self.min_regions), self.max_regions)
        rounds = self._rounds + (self._coarser_rounds if n_regions < self.n_regions else [])
        numbers = replay(self._backend, rounds, n_regions) + np.int32(1)
        return look_up(self._backend, numbers, self._backend.to_device(self._leaves), 0)

    @cached_property
    def _coarser_rounds(self) -> list[Round]:
        backend = self._backend
        merging = Merging(
            backend, RegionGraph(*map(backend.to_device, self.graph)), self._geometry, even=False
        )
        merging.finish()
        return _on_host(backend, merging.rounds)


def _on_host(backend: Backend, rounds: list[Round]) -> list[Round]:
    if not rounds:
        return []
    counts, firsts, seconds = zip(*rounds, strict=True)
    ends = np.cumsum([len(first) for first in firsts[:-1]], dtype=int)
    pairs = (np.split(backend.to_host(backend.xp.concatenate(parts)), ends) for parts in (firsts, seconds))
    return list(map(Round, counts, *pairs))
