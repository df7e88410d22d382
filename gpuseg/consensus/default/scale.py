"""The scale at which the default preset looks at an image: relative to its size."""

import math
from typing import NamedTuple

from gpuseg.consensus.request import Request
from gpuseg.consensus.resample import Shape, scaled_shape

PIXELS = 240 * 160
VOXELS = 48**3
SEEDS = 200
SMALLEST = 1 / 1000  # Of the image: the smallest region when the caller names none.
FEW_REGIONS = 24  # Up to this many are cut from the usual ensemble.
_IN_VOLUMES = 0.4  # Regions have longer borders for their size there, which makes joining them cheaper.
_NEAR = 1.3  # Shrinking by less would only smear edges.


class Scale(NamedTuple):
    shape: Shape
    working_shape: Shape
    grain: float
    """What the members' areas, which are stated for ``PIXELS``, are multiplied by."""
    eagerness: float
    """What the costs up to which members merge are multiplied by."""
    n_wanted: int
    """The regions that members keep at least, roughly."""
    unit: float
    """``SMALLEST`` of the image, in pixels."""


def choose_scale(shape: Shape, spacing: tuple[float, ...] | None, request: Request) -> Scale:
    area = math.prod(shape)
    n_pixels = PIXELS if len(shape) == 2 else VOXELS
    working = shape if area <= _NEAR * n_pixels else scaled_shape(shape, n_pixels, spacing)
    # Areas fall more slowly than a small image's own, so that its noise does not become regions.
    grain = math.sqrt(math.prod(working) / PIXELS)
    n_wanted = request.n_regions if request.n_regions and request.n_regions > FEW_REGIONS else 0
    eagerness = math.sqrt(grain) * (1 if len(shape) == 2 else _IN_VOLUMES)
    return Scale(shape, working, grain, eagerness, n_wanted, SMALLEST * area)
