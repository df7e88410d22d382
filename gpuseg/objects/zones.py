"""The zones of an object that the stack learns, and the maps that are made of its probabilities."""

import math
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from gpuseg.backends import Array, Backend
from gpuseg.core.masks import UNLABELLED
from gpuseg.objects.shapes import depth_map
from gpuseg.ops.gaussian import smooth

BACKGROUND, CONTACT, RIM, MIDDLE, CORE = ZONES = range(5)
ZONE_NAMES = dict(zip(ZONES, ("background", "contact", "rim", "middle", "core"), strict=True))
MAPS = ("height", "object", "contact", "rim", "core", "brightness")
"""The channels of the values that fragments are measured on."""
FULL = 1000
"""A probability of 1 in those maps."""

_MIDDLE_DEPTH = 0.3
_CORE_DEPTH = 0.6
_HEIGHTS = {RIM: 0.15, MIDDLE: 0.4, CORE: 1.0}
_BRIGHTNESS_MARGIN = 8  # The usual range of 0 to 1 has this much room below it, and more above.
_SHAPE_WEIGHT = 2.0


class Relief(NamedTuple):
    """How probabilities become a height. Lengths are in the units of the spacing."""

    sigma: float
    depth_limit: float
    threshold: float = 0.5
    """The probability above which a pixel may belong to an object."""

    def reach(self, spacing: Sequence[float]) -> list[int]:
        """How many pixels along each axis a height depends on."""
        return [
            math.ceil(4 * self.sigma / size) + math.ceil(1.01 * self.depth_limit / size) for size in spacing
        ]


def find_zones(
    backend: Backend, objects: np.ndarray, spacing: Sequence[float]
) -> tuple[np.ndarray, np.ndarray]:
    """The int8 zone of each pixel of a host mask of objects numbered from 1, and the depth of each object.

    Zones are bands of depth, as shares of the object's own. The contact is the rim where another object is near.
    """
    from scipy import ndimage

    inside = objects > 0
    interior = inside.copy()
    for axis in range(objects.ndim):
        own = np.moveaxis(objects, axis, 0)
        differs = (own[1:] != own[:-1]) & (own[1:] != UNLABELLED) & (own[:-1] != UNLABELLED)
        np.moveaxis(interior, axis, 0)[1:] &= ~differs
        np.moveaxis(interior, axis, 0)[:-1] &= ~differs
    depth = backend.to_host(depth_map(backend, backend.to_device(interior), spacing))[inside] + 0.5
    deepest = np.zeros(objects.max(initial=0) + 1)
    np.maximum.at(deepest, objects[inside], depth)
    share = depth / deepest[objects[inside]]

    zones = np.where(objects == UNLABELLED, UNLABELLED, BACKGROUND).astype(np.int8)
    zones[inside] = RIM + (share > _MIDDLE_DEPTH) + (share > _CORE_DEPTH)
    near = [1 + 2 * max(round(2 / size), 1) for size in spacing]
    highest = ndimage.maximum_filter(objects, near)
    lowest = ndimage.minimum_filter(np.where(inside, objects, len(deepest)), near)
    zones[(zones == RIM) & (highest != lowest)] = CONTACT
    return zones, deepest[1:]


def make_maps(
    backend: Backend,
    probabilities: Array,
    zones: np.ndarray,
    brightness: Array,
    relief: Relief,
    spacing: Sequence[float],
) -> Array:
    """The uint16 ``MAPS``, from (..., len(zones)) ``probabilities``.

    The height is the depth that the stack expects, plus the logarithm of the depth in the shape that it finds. The
    first parts objects that show a line between them, and the second those that have a neck.
    """
    xp = backend.xp
    nothing = xp.zeros(brightness.shape, np.float32)
    of_zone = dict.fromkeys(ZONES, nothing) | {
        zone: probabilities[..., i] for i, zone in enumerate(zones.tolist())
    }
    of_object = of_zone[CONTACT] + of_zone[RIM] + of_zone[MIDDLE] + of_zone[CORE]
    height = sum(of_zone[zone] * np.float32(weight) for zone, weight in _HEIGHTS.items())
    inside = backend.to_device(of_object > relief.threshold)
    finest = min(spacing)
    depth = depth_map(backend, inside, spacing, relief.depth_limit / finest)
    height = height + np.float32(_SHAPE_WEIGHT) * xp.log1p(depth * np.float32(finest))
    height = smooth(backend, backend.to_device(height)[None, None], [relief.sigma / finest], spacing)[0, 0, 0]
    maps = xp.empty((*brightness.shape, len(MAPS)), np.uint16)
    maps[..., 0] = (height * FULL + 1) * inside
    for channel, probability in enumerate((of_object, of_zone[CONTACT], of_zone[RIM], of_zone[CORE]), 1):
        maps[..., channel] = probability * FULL
    maps[..., -1] = xp.clip((brightness + _BRIGHTNESS_MARGIN) * FULL, 0, np.iinfo(np.uint16).max)
    return maps
