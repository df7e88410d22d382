"""Launches ``adjacency.cu``."""

import numpy as np

from gpuseg.backends.base import Array
from gpuseg.backends.cuda.backend import CudaBackend
from gpuseg.backends.primitives.adjacency import RegionGraph, Rules, Triple


def survey_pixels(
    backend: CudaBackend, features: Array, valid: Array, faces: Triple, origin: Triple, gain: float
) -> Array:
    links = backend.xp.zeros((3, *valid.shape), np.uint16)
    numbers = len(features) - 1, *valid.shape, *faces, *origin, gain
    backend.launch_over("adjacency.survey_pixels", valid.size, features, valid, features[-1], links, *numbers)
    return links


def region_graph(
    backend: CudaBackend, regions: Array, n_regions: int, features: Array, faces: Triple, corner: Triple
) -> RegionGraph:
    n_faces = sum(length > 1 for length in regions.shape) * regions.size
    tally = _Tally(backend, n_regions, len(features), n_faces)
    numbers = *regions.shape, *faces, *corner
    backend.launch_over("adjacency.add_pixels", regions.size, regions, features, *tally.arguments, *numbers)
    return tally.graph()


def contract(backend: CudaBackend, graph: RegionGraph, groups: Array, n_groups: int) -> RegionGraph:
    counts = len(graph.sizes), len(graph.first)
    tally = _Tally(backend, n_groups, graph.sums.shape[1], len(graph.first))
    backend.launch_over("adjacency.add_groups", max(counts), *graph, groups, *tally.arguments, *counts)
    return tally.graph()


def cheapest_joins(backend: CudaBackend, graph: RegionGraph, rules: Rules) -> tuple[Array, Array]:
    xp = backend.xp
    n_regions, n_features = graph.sums.shape
    n_pairs = len(graph.first)
    means = xp.empty(graph.sums.shape, np.float32)
    best, keys, partners = (xp.empty(n_regions, dtype) for dtype in (np.uint64, np.uint64, np.int32))
    backend.launch_over("adjacency.average", n_regions, *graph[:2], means, best, n_features, n_regions)
    arrays = graph.sizes, means, graph.first, graph.second, graph.lengths, best
    prices = rules.heavy, rules.softening, rules.evenness, rules.fading, rules.is_volume
    limits = rules.below, rules.largest, rules.noise, rules.floor
    backend.launch_over("adjacency.offer", n_pairs, *arrays, n_features, n_pairs, *prices, *limits)
    backend.launch_over("adjacency.settle", n_regions, best, partners, keys, n_regions, rules.patience)
    return partners, keys


class _Tally:
    """Room for a kernel to add up a graph in."""

    def __init__(self, backend: CudaBackend, n_regions: int, n_features: int, most_pairs: int) -> None:
        xp = backend.xp
        most_pairs = min(most_pairs, n_regions**2)
        n_slots = most_pairs * 3 // 2 + 1
        self._backend = backend
        self._sizes = xp.zeros(n_regions, np.int64)
        self._sums = xp.zeros((n_regions, n_features), np.int64)
        self._slots = xp.zeros(2 * n_slots + 1, np.uint64)
        self._used = xp.empty(most_pairs, np.uint32)
        self.arguments = self._sizes, self._sums, self._slots, self._used, n_slots, n_features

    def graph(self) -> RegionGraph:
        backend = self._backend
        n_pairs = int(backend.to_host(self._slots[-1:])[0])
        pairs = [backend.xp.empty(n_pairs, dtype) for dtype in (np.int32, np.int32, np.int64)]
        backend.launch_over("adjacency.read_pairs", n_pairs, self._slots, self._used, *pairs, n_pairs)
        return RegionGraph(self._sizes, self._sums, *pairs)
