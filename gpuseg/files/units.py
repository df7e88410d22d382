"""From pixels to the units of a file: microns and the like, or the coordinates of a map."""

import json
import math
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from gpuseg.files.grid import Grid

_ASCII = {"µm": "um", "Å": "angstrom", "metre": "m", "foot": "ft", "US survey foot": "ftUS"}
_EQUATORIAL_RADIUS = 6_378_137.0
_ECCENTRICITY_SQUARED = 6.69437999014e-3  # Of WGS 84.
_SCALE_TOLERANCE = 0.01
_STEP = 10.0  # The metres over which a projection's scale is taken.


class Units(NamedTuple):
    spacing: tuple[float, ...]
    length: str | None = None
    """The name of the unit of lengths; None for pixels."""
    transform: tuple[float, ...] | None = None
    """That of a map, as in ``Georeference``."""
    crs: str = ""
    radians: float | None = None
    """The size of the map's unit, if that is an angle. Lengths are then metres on the ground."""
    projection: "_Projection | None" = None
    """The map's, if it is not true to scale at the image. Lengths are then on the ground, in the map's unit."""

    @classmethod
    def of(cls, grid: Grid, ndim: int) -> "Units":
        """For regions of ``ndim`` dimensions. They stay in pixels unless the size along each axis is known."""
        place = grid.georeference
        if ndim == 2 and place and place.transform:
            return cls._of_map(place.transform, place.crs, grid.shape[-2:])
        if grid.spacing and len(grid.spacing) >= ndim:
            return cls(grid.spacing[-ndim:], _ASCII.get(grid.unit or "", grid.unit or "unit"))
        return cls((1.0,) * ndim)

    @classmethod
    def _of_map(cls, transform: tuple[float, ...], wkt: str | None, shape: tuple[int, ...]) -> "Units":
        from rasterio.crs import CRS

        a, b, _, d, e, _ = transform
        spacing = (math.hypot(b, e), math.hypot(a, d))
        if not wkt:
            return cls(spacing, "unit", transform)
        crs = CRS.from_wkt(wkt)
        name, size = crs.units_factor
        code = ":".join(crs.to_authority() or ()) or crs.to_proj4()
        if crs.is_geographic:
            return cls(spacing, "m", transform, code, size)
        plane = cls(spacing, _ASCII.get(name, name), transform, code)
        if not crs.is_projected:
            return plane
        projection = _Projection(crs)
        rows, columns = np.meshgrid(*(np.linspace(0.5, side - 0.5, 5) for side in shape))
        is_true = projection.is_true_at(*plane.on_map(columns.ravel(), rows.ravel()))
        return plane if is_true else plane._replace(projection=projection)

    def named(self, name: str, power: int = 1) -> str:
        """A column's heading, such as ``area (um^2)``. In pixels it is the bare name."""
        return f"{name} ({self.length}{f'^{power}' * (power > 1)})" if self.length else name

    def on_map(self, columns: Any, rows: Any) -> tuple[Any, Any]:
        """The x and y of points that are counted in pixels from the corner of the image."""
        a, b, c, d, e, f = self.transform or (1, 0, 0, 0, 1, 0)
        return a * columns + b * rows + c, d * columns + e * rows + f

    def positions(self, centroid: Sequence[np.ndarray]) -> dict[str, np.ndarray]:
        """The columns for centroids that are given in pixels, from the middle of the first."""
        if not self.transform:
            return {
                self.named(f"centroid-{axis}"): at * self.spacing[axis] for axis, at in enumerate(centroid)
            }
        x, y = self.on_map(centroid[1] + 0.5, centroid[0] + 0.5)
        unit = "degree" if self.radians else self.length
        crs = {"crs": np.full(len(x), self.crs, object)} if self.crs else {}
        return {f"centroid-x ({unit})": x, f"centroid-y ({unit})": y, **crs}

    def pixel_at(
        self, centroid: Sequence[np.ndarray], variances: Sequence[Any] = ()
    ) -> tuple[tuple[Any, ...], Any]:
        """The sides and the mean area of the pixels of regions, which have these variances along the axes."""
        if not self.transform:
            return self.spacing, math.prod(self.spacing)
        a, b, d, e = self._on_ground(centroid, variances[0] if variances else 0)
        area = abs(a * e - b * d)
        if self.projection and variances:
            # Gauss's rule: one standard deviation to each side.
            down, across = np.sqrt(variances)
            rows, columns = centroid
            corners = [(rows + i * down, columns + j * across) for i in (-1, 1) for j in (-1, 1)]
            area = np.mean([self.pixel_at(corner)[1] for corner in corners], axis=0)
        return (np.hypot(b, e), np.hypot(a, d)), area

    def slant_at(self, centroid: Sequence[np.ndarray]) -> Any:
        """The cosine of the angle between the rows and the columns of a map."""
        if not self.transform:
            return None
        a, b, d, e = self._on_ground(centroid, 0)
        return (a * b + d * e) / (np.hypot(b, e) * np.hypot(a, d))

    def _on_ground(self, centroid: Sequence[np.ndarray], row_variance: Any) -> tuple[Any, Any, Any, Any]:
        """The a, b, d and e of the transform, in the unit of lengths."""
        assert self.transform is not None
        a, b, _, d, e, _ = self.transform
        x, y = self.on_map(centroid[1] + 0.5, centroid[0] + 0.5)
        if self.projection:
            along, shear, across = self.projection.scales_at(x, y)
            return a * along + d * shear, b * along + e * shear, d * across, e * across
        east = north = 1.0
        if self.radians:
            latitude = y * self.radians
            flattening = 1 - _ECCENTRICITY_SQUARED * np.sin(latitude) ** 2
            across = _EQUATORIAL_RADIUS * self.radians / np.sqrt(flattening)
            # The mean cosine over rows that are spread evenly with this variance.
            half_span = np.sqrt(3 * row_variance) * e * self.radians
            east = across * np.cos(latitude) * np.sinc(half_span / np.pi)
            north = across * (1 - _ECCENTRICITY_SQUARED) / flattening
        return a * east, b * east, d * north, e * north


class _Projection:
    """The scale of a map, from the points in space that it shows. Those have no seam at a pole or the date line."""

    def __init__(self, crs: Any) -> None:
        from rasterio.crs import CRS

        plane = crs.to_dict(projjson=True)
        while "base_crs" not in plane:  # It comes with a shift of datum, or with heights.
            plane = plane.get("source_crs") or plane["components"][0]
        # On the map's own datum, since shifts to another jump from place to place.
        datum = {key: value for key, value in plane["base_crs"].items() if key.startswith("datum")}
        axes = CRS.from_epsg(4978).to_dict(projjson=True)["coordinate_system"]
        space = {"type": "GeodeticCRS", "name": "space", "coordinate_system": axes, **datum}
        self._plane = CRS.from_user_input(json.dumps(plane))
        self._space = CRS.from_user_input(json.dumps(space))
        self._step = _STEP / crs.units_factor[1]

    def is_true_at(self, x: np.ndarray, y: np.ndarray) -> bool:
        """Whether lengths in every direction are nearly those on the ground."""
        along, shear, across = self.scales_at(x, y)
        matrices = np.array([[along, shear], [np.zeros_like(shear), across]]).transpose(2, 0, 1)
        return bool(abs(np.linalg.svd(matrices, compute_uv=False) - 1).max() <= _SCALE_TOLERANCE)

    def scales_at(self, x: np.ndarray, y: np.ndarray) -> np.ndarray:
        """On the ground: the length of a unit of x, and the parts of a unit of y along it and across it.

        Off the globe, they are those of the plane.
        """
        start = self._in_space(x, y)
        with np.errstate(invalid="ignore", divide="ignore"):
            of_x = (self._in_space(x + self._step, y) - start) / _STEP
            of_y = (self._in_space(x, y + self._step) - start) / _STEP
            along = np.linalg.norm(of_x, axis=0)
            shear = (of_x * of_y).sum(axis=0) / along
            across = np.linalg.norm(of_y - of_x * shear / along, axis=0)
        return np.where(across > 0, [along, shear, across], [[1], [0], [1]])

    def _in_space(self, x: np.ndarray, y: np.ndarray) -> np.ndarray:
        from rasterio._err import CPLE_BaseError
        from rasterio.warp import transform

        try:
            return np.array(transform(self._plane, self._space, x, y, np.zeros(len(x))))
        except CPLE_BaseError:  # One point off the globe fails them all.
            if len(x) <= 1:
                return np.full((3, len(x)), np.nan)
            return np.hstack(list(map(self._in_space, np.array_split(x, 2), np.array_split(y, 2))))
