"""The scale at which the default preset looks at an image: relative to its size, and finer on request."""

import functools
import math
from typing import NamedTuple

from gpuseg.consensus.canvas import Shape, scaled_shape

PIXELS = 240 * 160
SEEDS = 200
SMALLEST = 1 / 1000  # Of the image: the smallest region when the caller names none.
FEW_REGIONS = 24  # Up to this many are cut from the usual ensemble.
MAX_DETAIL = 25
_NEAR = 1.3  # Shrinking by less would only smear edges.
_MOST_RESTRAINT = 5  # With more, the noise in flat areas would stay apart.


class Scale(NamedTuple):
    working_shape: Shape
    grain: float
    """What the members' areas, which are stated for ``PIXELS``, are multiplied by."""
    eagerness: float
    """What the costs up to which members merge are multiplied by."""
    n_wanted: int
    """The regions that members keep at least, roughly."""
    n_seeds: int
    unit: float
    """In pixels of the image: ``SMALLEST`` of the area that ``PIXELS`` stand for."""


@functools.lru_cache(1024)
def choose_scale(shape: Shape, n_regions: int | None, min_size: int | None) -> Scale:
    area = math.prod(shape)
    # How many times smaller than usual the regions are that the caller asks for.
    by_size = 1 if min_size is None else min(max(1, SMALLEST * area / max(min_size, 1)), MAX_DETAIL)
    detail = max(by_size, 2 * (n_regions or 0) / SEEDS)
    working = shape if area <= _NEAR * PIXELS * detail else scaled_shape(shape, round(PIXELS * detail))
    # Areas fall more slowly than a small image's own, so that its noise does not become regions.
    grain = math.sqrt(math.prod(working) / (PIXELS * detail))
    eagerness = math.sqrt(grain) / min(by_size**1.5, _MOST_RESTRAINT)
    n_wanted = n_regions if n_regions and n_regions > FEW_REGIONS else 0
    return Scale(working, grain, eagerness, n_wanted, round(SEEDS * detail), SMALLEST * area / detail)
