"""From pixels to the units of a file: microns and the like, or the coordinates of a map."""

import math
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from gpuseg.files.grid import Grid

_ASCII = {"µm": "um", "Å": "angstrom", "metre": "m", "foot": "ft", "US survey foot": "ftUS"}
_EQUATORIAL_RADIUS = 6_378_137.0
_ECCENTRICITY_SQUARED = 6.69437999014e-3  # Of WGS 84.


class Units(NamedTuple):
    spacing: tuple[float, ...]
    length: str | None = None
    """The name of the unit of lengths; None for pixels."""
    transform: tuple[float, ...] | None = None
    """That of a map, as in ``Georeference``."""
    crs: str = ""
    radians: float | None = None
    """The size of the map's unit, if that is an angle. Lengths are then metres on the ground."""

    @classmethod
    def of(cls, grid: Grid, ndim: int) -> "Units":
        """For regions of ``ndim`` dimensions. They stay in pixels unless the size along each axis is known."""
        place = grid.georeference
        if ndim == 2 and place and place.transform:
            return cls._of_map(place.transform, place.crs)
        if grid.spacing and len(grid.spacing) >= ndim:
            return cls(grid.spacing[-ndim:], _ASCII.get(grid.unit or "", grid.unit or "unit"))
        return cls((1.0,) * ndim)

    @classmethod
    def _of_map(cls, transform: tuple[float, ...], wkt: str | None) -> "Units":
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
        return cls(spacing, _ASCII.get(name, name), transform, code)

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

    def pixel_at(self, centroid: Sequence[np.ndarray], row_variance: Any = 0) -> tuple[tuple[Any, ...], Any]:
        """The sides and the mean area of the pixels of regions. They differ only on a map in degrees."""
        if not self.transform:
            return self.spacing, math.prod(self.spacing)
        a, b, d, e = self._on_ground(centroid, row_variance)
        return (np.hypot(b, e), np.hypot(a, d)), abs(a * e - b * d)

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
        east = north = 1.0
        if self.radians:
            latitude = self.on_map(centroid[1] + 0.5, centroid[0] + 0.5)[1] * self.radians
            flattening = 1 - _ECCENTRICITY_SQUARED * np.sin(latitude) ** 2
            across = _EQUATORIAL_RADIUS * self.radians / np.sqrt(flattening)
            # The mean cosine over rows that are spread evenly with this variance.
            half_span = np.sqrt(3 * row_variance) * e * self.radians
            east = across * np.cos(latitude) * np.sinc(half_span / np.pi)
            north = across * (1 - _ECCENTRICITY_SQUARED) / flattening
        return a * east, b * east, d * north, e * north
