"""Agglomeration in rounds: pixels become fragments, and the cheapest neighbours join until few enough are left."""

import math
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from gpuseg.backends import Array, Backend
from gpuseg.backends.primitives.adjacency import (
    NO_JOIN,
    RegionGraph,
    Rules,
    Triple,
    cheapest_joins,
    contract,
    region_graph,
    survey_pixels,
)
from gpuseg.backends.primitives.regions import components, join, look_up
from gpuseg.core.box import Box
from gpuseg.regions.colours import SPREAD, Conversion, Picture
from gpuseg.regions.goal import Goal

ANY_SIZE = 2**62

# ``Rules`` says what each of these does to the cost of a join.
_HEAVY = 4096
_FADING = 1 / 3000
_NOISE = 2.5  # Alike regions differ by up to this many times what their pixels do from the nearer neighbour.
_FLOOR = SPREAD / 20
_PATIENCE = 8
_MOST_SIZES = 10  # The largest region, over the size that is asked for.
_SHARE = 0.15  # Of the regions, for the joins of one round.
_SHARE_OF_FRAGMENTS = 0.33
_FRAGMENT_SIZE = 16
_SIXTEEN_TIMES = 4 << 55  # What a key gains when its cost does.
_FACE_STEPS = 16
_MOST_ANISOTROPY = 256


class Weights(NamedTuple):
    """Of the terms in a join's cost."""

    roughness: float
    softening: float
    evenness: float


_FOR_IMAGES = Weights(roughness=21, softening=(0.4 * SPREAD) ** -2, evenness=(0.1 * SPREAD) ** 2)
# With six neighbours to a voxel, regions fray and leak more readily.
_FOR_VOLUMES = Weights(roughness=42, softening=0, evenness=(0.55 * SPREAD) ** 2)


class Geometry(NamedTuple):
    """The shape of a pixel."""

    faces: Triple
    is_volume: bool

    @property
    def weights(self) -> Weights:
        return _FOR_VOLUMES if self.is_volume else _FOR_IMAGES

    @classmethod
    def of(cls, shape: Sequence[int], spacing: Sequence[float] | None) -> "Geometry":
        sides = np.ones(len(shape)) if spacing is None else np.array(spacing, float)
        areas = np.minimum(sides.max() / sides, _MOST_ANISOTROPY)
        faces = [_FACE_STEPS] * (3 - len(shape)) + [round(_FACE_STEPS * area) for area in areas]
        return cls((faces[0], faces[1], faces[2]), is_volume=sum(length > 1 for length in shape) == 3)


class Round(NamedTuple):
    """Joins that were made at once, cheapest first. Each leaves one region fewer."""

    n_regions: int
    """Before them."""
    first: Array
    second: Array


def as_triple(place: Sequence[int]) -> Triple:
    """A pixel's place in a plane or a volume, as in a volume."""
    z, y, x = (0, *place)[-3:]
    return z, y, x


def as_volume(array: Array, ndim: int) -> Array:
    """An array that ends in a grid of ``ndim`` axes, with three."""
    return array if ndim == 3 else array[..., None, :, :]


class Merging:
    """A graph of regions on its way to fewer."""

    def __init__(self, backend: Backend, graph: RegionGraph, geometry: Geometry, even: bool) -> None:
        """``even`` keeps regions to like sizes however large they are, and even where nothing parts them."""
        self.backend = backend
        self.graph = graph
        self.rounds: list[Round] = []
        self._n_pixels = int(graph.sizes.sum())
        self._groups: list[Array] = []
        self._rules = Rules(
            heavy=_HEAVY,
            softening=geometry.weights.softening,
            evenness=geometry.weights.evenness,
            fading=0 if even else _FADING,
            is_volume=geometry.is_volume,
            below=ANY_SIZE,
            largest=ANY_SIZE,
            noise=_NOISE / geometry.weights.roughness**2,
            floor=math.inf,
            patience=_PATIENCE,
        )

    @property
    def n_regions(self) -> int:
        return len(self.graph.sizes)

    def absorb_small(self, min_size: int) -> None:
        """Until every region that has a neighbour has ``min_size`` pixels."""
        if min_size > 1:
            self._run(self._rules._replace(below=min(min_size, ANY_SIZE)), 1)

    def pursue(self, goal: Goal, area: int, largest_alike: int = ANY_SIZE) -> None:
        """To the goal's count, or else until only neighbours that differ by more than their noise are left.

        ``area`` counts the pixels that are not valid too.
        """
        n_regions = goal.regions_in(self._n_pixels)
        if n_regions is None:
            self._run(self._rules._replace(largest=largest_alike, floor=_FLOOR), 1)
            return
        if goal.size is not None:
            if self._n_pixels < area:
                n_regions = self._count_on_islands(goal.size)
            self._run(self._rules._replace(largest=int(min(_MOST_SIZES * goal.size, ANY_SIZE))), n_regions)
        self._run(self._rules, n_regions)

    def finish(self) -> None:
        """Until none touch, in rounds so cautious that every count on the way is a good place to stop."""
        self._run(self._rules, 1, cautious=True)

    def take_groups(self) -> Array:
        """The present region of each region that there was at the last call, or at the start."""
        groups = self.backend.xp.arange(self.n_regions, dtype=np.int32)
        while self._groups:
            groups = groups.take(self._groups.pop())
        return groups

    def restart(self, regions: Array) -> Array:
        """A map of the regions that it started from, as one of the present regions, from which it starts anew."""
        if not self.rounds:
            return regions
        self.rounds = []
        return look_up(self.backend, self.take_groups(), self.backend.to_device(regions), -1)

    def _count_on_islands(self, size: float) -> int:
        """Every island is a region at least. Specks must not use up the regions that the rest needs."""
        backend, graph = self.backend, self.graph
        islands, n_islands = join(backend, self.n_regions, graph.first, graph.second)
        areas = backend.to_host(contract(backend, graph, islands, n_islands).sizes)
        return round(np.maximum(areas / size, 1).sum())

    def _run(self, rules: Rules, n_regions: int, cautious: bool = False) -> None:
        while (excess := self.n_regions - n_regions) > 0:
            are_fragments = self._n_pixels < _FRAGMENT_SIZE * self.n_regions
            most = min(math.ceil(self.n_regions * (_SHARE_OF_FRAGMENTS if are_fragments else _SHARE)), excess)
            joins = self._choose(rules, most, typical=0 if cautious else excess // 16)
            if len(joins.first) == 0:
                return
            groups, n_groups = join(self.backend, *joins)
            self.graph = contract(self.backend, self.graph, groups, n_groups)
            self.rounds.append(joins)
            self._groups.append(groups)

    def _choose(self, rules: Rules, most: int, typical: int) -> Round:
        """The ``most`` cheapest joins, but none that costs far more than the one of rank ``typical``.

        Such a join may never be needed, since those before it open up cheaper ones.
        """
        partners, keys = cheapest_joins(self.backend, self.graph, rules)
        keys.sort()
        limit = self.backend.xp.minimum(
            keys[typical : typical + 1] + np.uint64(_SIXTEEN_TIMES), np.uint64(NO_JOIN)
        )
        count = int(keys[:most].searchsorted(limit)[0])
        first = keys[:count].astype(np.int32)
        return Round(self.n_regions, first, partners.take(first))


def merge_window(
    backend: Backend, picture: Picture, conversion: Conversion, window: Box, goal: Goal
) -> tuple[Array, Merging]:
    """Fragments, with -1 where not valid, and their merging as far as ``goal.min_size``.

    In a fragment each pixel has joined its likest neighbour. Where the goal is finer, each pixel is one.
    """
    geometry = Geometry.of(picture.source.shape, picture.source.spacing)
    features, valid = (as_volume(array, window.ndim) for array in conversion.read(backend, picture, window))
    links = survey_pixels(
        backend, features, valid, geometry.faces, as_triple(window.start), geometry.weights.roughness
    )
    fragments, starts = components(backend, links[None], 1, valid[None])
    if starts[1] < (goal.regions_in(int(valid.sum())) or 0):
        fragments, starts = components(backend, links[None], -1, valid[None])
    del links
    graph = region_graph(backend, fragments[0], int(starts[1]), features, geometry.faces, (0, 0, 0))
    merging = Merging(backend, graph, geometry, even=goal.size is not None)
    del features, graph
    merging.absorb_small(goal.min_size)
    return fragments.reshape(window.shape), merging


def replay(backend: Backend, rounds: Sequence[Round], n_regions: int) -> Array:
    """The region of each leaf, once the joins of ``rounds`` have left ``n_regions``."""
    groups = backend.xp.arange(n_regions, dtype=np.int32)
    for before, first, second in reversed(rounds):
        if before > n_regions:
            pairs = (backend.to_device(ends[: before - n_regions]) for ends in (first, second))
            groups = groups.take(join(backend, before, *pairs)[0])
    return groups
