"""The zones of an object that the stack learns, and the maps that are made of its probabilities."""

from collections.abc import Sequence

import numpy as np

from gpuseg.backends import Array, Backend
from gpuseg.backends.primitives.distance import squared_distances
from gpuseg.core.masks import UNLABELLED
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
_STEP_WEIGHT = 64
_FARTHEST = 1 << 26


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
    weights = tuple(min(round(_STEP_WEIGHT * size**2), _FARTHEST) for size in spacing)
    squares = backend.to_host(squared_distances(backend, backend.to_device(interior), weights, _FARTHEST))
    depth = np.sqrt(squares[inside] / _STEP_WEIGHT) + 0.5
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
    *,
    threshold: float,
    sigma: float,
    spacing: Sequence[float],
) -> Array:
    """The uint16 ``MAPS``, from (..., len(zones)) ``probabilities``. ``sigma`` is in pixels of the finest axis."""
    xp = backend.xp
    nothing = xp.zeros(brightness.shape, np.float32)
    of_zone = dict.fromkeys(ZONES, nothing) | {
        zone: probabilities[..., i] for i, zone in enumerate(zones.tolist())
    }
    of_object = of_zone[CONTACT] + of_zone[RIM] + of_zone[MIDDLE] + of_zone[CORE]
    height = sum(of_zone[zone] * np.float32(weight) for zone, weight in _HEIGHTS.items())
    height = smooth(backend, backend.to_device(height)[None, None], [sigma], spacing)[0, 0, 0]
    maps = xp.empty((*brightness.shape, len(MAPS)), np.uint16)
    maps[..., 0] = (height * FULL + 1) * (of_object > threshold)
    for channel, probability in enumerate((of_object, of_zone[CONTACT], of_zone[RIM], of_zone[CORE]), 1):
        maps[..., channel] = probability * FULL
    maps[..., -1] = xp.clip((brightness + _BRIGHTNESS_MARGIN) * FULL, 0, np.iinfo(np.uint16).max)
    return maps
