"""The scale at which the default preset looks at an image: relative to its size, and finer on request."""

import functools
import math
from typing import NamedTuple

from gpuseg.consensus.request import Request
from gpuseg.consensus.resample import Shape, scaled_shape

PIXELS = 240 * 160
VOXELS = 48**3
SEEDS = 200
SMALLEST = 1 / 1000  # Of the image: the smallest region when the caller names none.
FEW_REGIONS = 24  # Up to this many are cut from the usual ensemble.
MAX_DETAIL = 25
_NEAR = 1.3  # Shrinking by less would only smear edges.
_MOST_RESTRAINT = 5  # With more, the noise in flat areas would stay apart.


class Scale(NamedTuple):
    shape: Shape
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
def choose_scale(shape: Shape, spacing: tuple[float, ...] | None, request: Request) -> Scale:
    area = math.prod(shape)
    # How many times smaller than usual the regions are that the caller asks for.
    by_size = 1.0
    if request.min_size is not None:
        by_size = min(max(1, SMALLEST * area / max(request.min_size, 1)), MAX_DETAIL)
    detail = max(by_size, 2 * (request.n_regions or 0) / SEEDS)
    n_pixels = (PIXELS if len(shape) == 2 else VOXELS) * detail
    working = shape if area <= _NEAR * n_pixels else scaled_shape(shape, round(n_pixels), spacing)
    # Areas fall more slowly than a small image's own, so that its noise does not become regions.
    grain = math.sqrt(math.prod(working) / (PIXELS * detail))
    eagerness = math.sqrt(grain) / min(by_size**1.5, _MOST_RESTRAINT)
    n_wanted = request.n_regions if request.n_regions and request.n_regions > FEW_REGIONS else 0
    return Scale(shape, working, grain, eagerness, n_wanted, round(SEEDS * detail), SMALLEST * area / detail)
