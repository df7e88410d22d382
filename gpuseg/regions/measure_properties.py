"""What scikit-image calls the properties of regions, from their sums."""

import math
from collections.abc import Iterable, Sequence
from functools import cached_property
from typing import Any

import numpy as np

from gpuseg.backends import Array
from gpuseg.backends.primitives.moments import AXIS_PAIRS, HIGH, LOW, ORIGIN, SQUARES, STEP, SUM
from gpuseg.regions.measure_sums import Sums, count_axes

INTENSITIES = ("intensity_mean", "intensity_std", "intensity_min", "intensity_max")
PLANAR = ("eccentricity", "perimeter", "orientation")
USUAL = (
    *("label", "area", "centroid", "bbox"),
    *INTENSITIES,
    *("axis_major_length", "axis_minor_length", "eccentricity", "perimeter"),
)
PROPERTIES = (
    *USUAL,
    *("num_pixels", "area_bbox", "extent", "equivalent_diameter_area", "centroid_local"),
    *("orientation", "inertia_tensor", "inertia_tensor_eigvals"),
)
_JACOBI_SWEEPS = 5  # Convergence is quadratic, and a 3x3 matrix is diagonal to the last bit by then.


def choose_properties(properties: Iterable[str] | None, ndim: int, has_image: bool) -> tuple[str, ...]:
    """A ``properties`` argument, checked. By default, the usual ones that apply."""
    unfit = dict.fromkeys(() if has_image else INTENSITIES, "which needs an image; pass image=")
    unfit |= dict.fromkeys(PLANAR if ndim > 2 else (), "which volumes do not have; leave it out")
    if properties is None:
        return tuple(name for name in USUAL if name not in unfit)
    names = (properties,) if isinstance(properties, str) else tuple(properties)
    for name in names:
        if name not in PROPERTIES:
            raise ValueError(f"properties has {name!r}; pass some of {', '.join(PROPERTIES)}")
        if name in unfit:
            raise ValueError(f"properties has {name!r}, {unfit[name]}")
    return names


class Properties:
    """Each property is an array with a value for each region, or a list of them with one for each axis or channel."""

    def __init__(
        self, xp: Any, sums: Sums, spacing: Sequence[Any], outline_steps: Array = None, slant: Any = None
    ) -> None:
        """``slant`` is the cosine of the angle between the two axes of a sheared grid."""
        self.label = sums.labels
        self._xp = xp
        self._counts, self._spreads, self._products = sums.moments
        self._ndim = count_axes(sums.moments)
        self._axes = range(self._ndim)
        self._channels = range(self._ndim, self._spreads.shape[1])
        self._spacing = spacing
        self._outline_steps = outline_steps
        self._slant = slant

    def columns(self, names: Iterable[str], *, number_channels: bool) -> dict[str, Array]:
        """As ``regionprops_table`` names them."""
        columns: dict[str, Array] = {}

        def add(name: str, value: Any) -> None:
            if not isinstance(value, list):
                columns[name] = self._xp.ascontiguousarray(value)
                return
            for index, part in enumerate(value):
                add(f"{name}-{index}", part)

        for name in names:
            value = getattr(self, name)
            add(name, value[0] if name in INTENSITIES and not number_channels else value)
        return columns

    @property
    def num_pixels(self) -> Array:
        return self._counts.astype(np.int64)

    @property
    def area(self) -> Array:
        return self._counts * math.prod(self._spacing)

    @property
    def bbox(self) -> list[Array]:
        starts = [self._spreads[:, axis, LOW] for axis in self._axes]
        stops = [self._spreads[:, axis, HIGH] + 1 for axis in self._axes]
        return [bound.astype(np.int64) for bound in starts + stops]

    @property
    def area_bbox(self) -> Array:
        sides = (self._spreads[:, axis, HIGH] - self._spreads[:, axis, LOW] + 1 for axis in self._axes)
        return math.prod(sides) * math.prod(self._spacing)

    @property
    def extent(self) -> Array:
        return self.area / self.area_bbox

    @property
    def equivalent_diameter_area(self) -> Array:
        return (2 * self._ndim / math.pi * self.area) ** (1 / self._ndim)

    @property
    def centroid(self) -> list[Array]:
        return [self._mean(axis) * self._spacing[axis] for axis in self._axes]

    @property
    def centroid_local(self) -> list[Array]:
        return [(self._mean(axis) - self._spreads[:, axis, LOW]) * self._spacing[axis] for axis in self._axes]

    @property
    def intensity_mean(self) -> list[Array]:
        return [self._mean(channel) for channel in self._channels]

    @property
    def intensity_std(self) -> list[Array]:
        return [self._xp.sqrt(self._variance(channel)) for channel in self._channels]

    @property
    def intensity_min(self) -> list[Array]:
        return [self._spreads[:, channel, LOW] for channel in self._channels]

    @property
    def intensity_max(self) -> list[Array]:
        return [self._spreads[:, channel, HIGH] for channel in self._channels]

    @property
    def inertia_tensor(self) -> list[list[Array]]:
        tensor = [[-entry for entry in row] for row in self.covariance]
        for axis in self._axes:
            tensor[axis][axis] = sum(self.covariance[other][other] for other in self._axes if other != axis)
        return tensor

    @property
    def inertia_tensor_eigvals(self) -> list[Array]:
        variances = self.principal_variances
        return [sum(variances[:axis] + variances[axis + 1 :]) for axis in reversed(self._axes)]

    @property
    def axis_major_length(self) -> Array:
        return self._axis_length(self.principal_variances[0])

    @property
    def axis_minor_length(self) -> Array:
        return self._axis_length(self.principal_variances[-1])

    @property
    def eccentricity(self) -> Array:
        major, minor = self.principal_variances
        return self._xp.sqrt((major - minor) / (major + (major == 0)))

    @property
    def orientation(self) -> Array:
        (down, shared), (_, across) = self.covariance
        diagonal = self._xp.where(shared > 0, math.pi / 4, -math.pi / 4)
        return self._xp.where(down == across, diagonal, self._xp.arctan2(2 * shared, down - across) / 2)

    @property
    def perimeter(self) -> Array:
        lengths = (*self._spacing, sum(side**2 for side in self._spacing) ** 0.5)
        return sum(self._outline_steps[:, way] * length for way, length in enumerate(lengths)) / STEP

    @cached_property
    def covariance(self) -> list[list[Array]]:
        """Of the coordinates, in the units of the spacing."""
        matrix = [[None] * self._ndim for _ in self._axes]
        for axis in self._axes:
            matrix[axis][axis] = self._variance(axis) * self._spacing[axis] ** 2
        for pair, (one, other) in enumerate(AXIS_PAIRS[self._ndim]):
            entry = self._central(self._products[:, pair], one, other)
            matrix[one][other] = matrix[other][one] = entry * (self._spacing[one] * self._spacing[other])
        return matrix

    @cached_property
    def principal_variances(self) -> list[Array]:
        """The eigenvalues of the covariance, from the largest down."""
        xp = self._xp
        if self._ndim == 2:
            (down, shared), (_, across) = self.covariance
            if self._slant is not None:
                upright = 1 - self._slant**2
                down = down + self._slant * (2 * shared + self._slant * across)
                shared = (shared + self._slant * across) * xp.sqrt(upright)
                across = across * upright
            middle = (down + across) / 2
            radius = xp.sqrt(((down - across) / 2) ** 2 + shared**2)
            return [middle + radius, xp.maximum(middle - radius, 0)]
        matrix = [list(row) for row in self.covariance]
        for one, other in AXIS_PAIRS[3] * _JACOBI_SWEEPS:
            _rotate(xp, matrix, one, other)
        first, second, third = (xp.maximum(matrix[axis][axis], 0) for axis in self._axes)
        low = xp.minimum(first, second)
        high = xp.maximum(first, second)
        return [xp.maximum(high, third), xp.clip(third, low, high), xp.minimum(low, third)]

    def _axis_length(self, variance: Array) -> Array:
        """Of the solid ellipse or ellipsoid with this variance along it."""
        return self._xp.sqrt(4 * (self._ndim + 2) * variance)

    def _mean(self, variable: int) -> Array:
        spread = self._spreads[:, variable]
        return (spread[:, ORIGIN] * self._counts + spread[:, SUM]) / self._counts

    def _variance(self, variable: int) -> Array:
        return self._xp.maximum(self._central(self._spreads[:, variable, SQUARES], variable, variable), 0)

    def _central(self, products: Array, one: int, other: int) -> Array:
        """A covariance. For whole numbers only the division rounds, so the origin makes no difference."""
        counts = self._counts
        return (counts * products - self._spreads[:, one, SUM] * self._spreads[:, other, SUM]) / counts**2


def _rotate(xp: Any, matrix: list[list[Array]], one: int, other: int) -> None:
    """The Jacobi rotation of symmetric 3x3 matrices that clears the entry (one, other)."""
    third = 3 - one - other
    entry = matrix[one][other]
    gap = (matrix[other][other] - matrix[one][one]) / 2
    divisor = gap + xp.copysign(xp.sqrt(gap**2 + entry**2), gap)
    tangent = entry / (divisor + (divisor == 0))
    cosine = 1 / xp.sqrt(1 + tangent**2)
    with_one = matrix[one][third]
    with_other = matrix[other][third]
    matrix[one][one] = matrix[one][one] - tangent * entry
    matrix[other][other] = matrix[other][other] + tangent * entry
    matrix[one][other] = matrix[other][one] = xp.zeros_like(entry)
    matrix[one][third] = matrix[third][one] = cosine * (with_one - tangent * with_other)
    matrix[other][third] = matrix[third][other] = cosine * (with_other + tangent * with_one)
