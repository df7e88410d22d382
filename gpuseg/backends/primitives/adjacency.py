"""The graph of neighbouring regions, and one round of joining them.

Features are (F, Z, H, W) int16, and a plane has Z = 1. The last feature is the roughness, and the others are the
colour. ``faces`` has the area of a pixel's face across each of the axes Z, Y and X, as whole numbers.
"""

from typing import NamedTuple, TypeAlias

from gpuseg.backends.base import Array, Backend
from gpuseg.backends.primitives import primitive

Triple: TypeAlias = tuple[int, int, int]

NO_JOIN = 0x7F800000 << 32
"""The key of an infinite cost."""


class RegionGraph(NamedTuple):
    """Regions, and each pair of them that touch, in no stated order. Sums of integers make it the same anywhere."""

    sizes: Array
    """(n_regions,) int64, in pixels."""
    sums: Array
    """(n_regions, F) int64: the features of those pixels."""
    first: Array
    """(n_pairs,) int32."""
    second: Array
    """(n_pairs,) int32, above ``first``."""
    lengths: Array
    """(n_pairs,) int64: the sum of the faces along the border."""


class Rules(NamedTuple):
    """What a join costs, and who may ask for one. In float32, with ``w = m n / (m + n)`` of the sizes::

        cost = w * min(w, heavy)^(1/4) * (d / sqrt(1 + d * softening) + evenness / (1 + w * fading)) / sqrt(extent)

    ``d`` is the squared distance between the mean features.
    ``extent`` is the border's length, or its root in a volume.
    """

    heavy: float
    softening: float
    evenness: float
    fading: float
    is_volume: bool
    below: int
    """Only regions of fewer pixels ask."""
    largest: int
    """No join is asked for that gives more pixels."""
    noise: float
    """Only neighbours are asked whose colours lie within ``floor + noise * r^2``, for their mean roughness r."""
    floor: float
    patience: float
    """The factor on the cost of a join that the neighbour turns down for another."""


@primitive
def survey_pixels(
    backend: Backend, features: Array, valid: Array, faces: Triple, origin: Triple, gain: float
) -> Array:
    """Fill in the roughness, and link each ``valid`` pixel to its likest neighbour.

    Along each axis with two valid neighbours, take the squared distance in colour to the nearer, which is 0 beside
    a clean step. The roughness is ``gain`` times the fourth root of the mean.

    The likest has the least ``(distance^2 + 1) / face``; a hash of the pixels' places, counted so that the first is
    at ``origin``, breaks ties. Returns (3, Z, H, W) uint16 counts for ``components``, with 1 for a link.
    """


@primitive
def region_graph(
    backend: Backend, regions: Array, n_regions: int, features: Array, faces: Triple, corner: Triple
) -> RegionGraph:
    """The graph of (Z, H, W) int32 ``regions``, where -1 is no data. There may be no features.

    Pixels before ``corner`` along any axis belong to another tile, and count only as the neighbours of the rest.
    """


@primitive
def contract(backend: Backend, graph: RegionGraph, groups: Array, n_groups: int) -> RegionGraph:
    """The graph of the int32 ``groups`` of regions. ``graph`` may list a pair twice, in either order."""


@primitive
def cheapest_joins(backend: Backend, graph: RegionGraph, rules: Rules) -> tuple[Array, Array]:
    """Each region's int32 cheapest neighbour, and a uint64 key: the bits of the cost, and then the region.

    A hash of the pair replaces the last 8 bits of a cost, and then ties go to the lowest neighbour. A region that
    asks for nothing has -1 and ``NO_JOIN``, and the higher of two that choose each other has ``NO_JOIN`` too. So
    the other keys' joins form a forest.
    """
