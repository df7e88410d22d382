"""Where the pixels of a file are and how large, and what a user may say about how to read it."""

import math
import numbers
import re
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any

from gpuseg.core.axes import MAX_CHANNELS, METRES

INCH = 2
CENTIMETRE = 3
"""Values of TIFF's ResolutionUnit."""

UNIT_NAMES = {
    "pm": "picometer",
    "Å": "angstrom",
    "nm": "nanometer",
    "µm": "micrometer",
    "mm": "millimeter",
    "cm": "centimeter",
    "inch": "inch",
    "m": "meter",
}
_TIMING = ("finterval", "tunit", "TimeIncrement", "TimeIncrementUnit")  # In ImageJ and OME metadata.
_SPELLINGS = {
    **{unit.lower(): unit for unit in METRES},
    **{name: unit for unit, name in UNIT_NAMES.items()},
    **dict.fromkeys(("um", "micron", "\\u00b5m", "\N{GREEK SMALL LETTER MU}m"), "µm"),
    **dict.fromkeys(("a", "\\u00c5"), "Å"),
    **dict.fromkeys(("in", "inche"), "inch"),
}


def length_unit(name: Any) -> str | None:
    """The key in ``METRES`` of a unit as some file spells it, if it is a length."""
    return _SPELLINGS.get(str(name).strip().lower().replace("metre", "meter").removesuffix("s"))


@dataclass(frozen=True)
class Georeference:
    """The place of an image on the earth, in GDAL's terms."""

    crs: str | None = None
    """As well-known text."""
    transform: tuple[float, ...] | None = None
    """(a, b, c, d, e, f): the corner of a pixel lies at x = a column + b row + c, y = d column + e row + f."""
    gcps: tuple[tuple[float, ...], ...] = ()
    """(row, column, x, y, z) of each ground control point, where there is no transform."""
    rpcs: dict[str, Any] | None = None
    """A satellite's camera model."""


@dataclass(frozen=True)
class Grid:
    """The pixels of an image without their values, upright as a viewer shows them. Outputs copy it."""

    shape: tuple[int, ...]
    axes: str = "YX"
    spacing: tuple[float, ...] | None = None
    """The size of a pixel along Z, Y and X, or along Y and X if there is no Z or the file does not say."""
    unit: str | None = None
    """Of ``spacing``: a key of ``METRES``, or None if it is not known."""
    georeference: Georeference | None = None
    affine: tuple[tuple[float, ...], ...] | None = None
    """The 4 x 4 matrix from a voxel's (x, y, z) to the scanner's coordinates."""
    resolution: tuple[float, float, int] | None = None
    """Pixels per unit along x and y, and TIFF's ResolutionUnit. It may only say how large to print."""
    container: str = ""
    """The kind of file, such as ``"picture"``, ``"imagej"``, ``"ome"`` or ``"nifti"``."""
    metadata: Mapping[str, Any] = field(default_factory=dict)
    """What else an output in the same kind of container carries over."""

    @property
    def ndim(self) -> int:
        return len(self.shape)

    @property
    def size(self) -> int:
        return math.prod(self.shape)

    @property
    def sizes(self) -> dict[str, float]:
        """The spacing by axis."""
        sizes = zip("XYZ", reversed(self.spacing or ()), strict=False)
        return {axis: size for axis, size in sizes if axis in self.axes}

    def spacing_in(self, unit: str | None) -> tuple[float, ...] | None:
        """The spacing in another unit, or as it is if either unit is not known."""
        if self.spacing is None or self.unit is None or unit is None:
            return self.spacing
        return tuple(_converted(size, self.unit, unit) for size in self.spacing)

    def with_spacing(self, spacing: Sequence[float]) -> "Grid":
        """The same grid with a spacing that the user gave. A map or a scan stays where its file puts it."""
        stated = replace(self, spacing=tuple(spacing))
        if self.container not in ("imagej", "ome", "tiff"):
            return stated
        if self.container == "ome" and self.unit is None:  # OME has no sizes without a unit.
            return replace(stated, resolution=None, container="tiff", metadata={})
        timing = {key: value for key, value in self.metadata.items() if key in _TIMING}
        return replace(stated, resolution=None, metadata=timing)

    def calibrated(self, lengths: Mapping[str, tuple[Any, Any]]) -> "Grid":
        """With the spacing that a file states as a size and a unit for each axis, in the unit of X."""
        known = {
            axis: (float(size), length_unit(unit))
            for axis, (size, unit) in lengths.items()
            if axis in self.axes and isinstance(size, numbers.Real) and 0 < float(size) < math.inf
        }
        if not known.keys() >= {"Y", "X"}:
            return self
        unit = known["X"][1]
        spacing = tuple(_converted(*known[axis], unit) for axis in "ZYX" if axis in known)
        return replace(self, spacing=spacing, unit=unit)


def _converted(size: float, unit: str | None, to: str | None) -> float:
    if unit is None or to is None or unit == to:
        return size
    return float(f"{size * METRES[unit] / METRES[to]:.12g}")


@dataclass(frozen=True)
class Reading:
    """What a file leaves open, or states wrongly. See :func:`gpuseg.read_image`."""

    axes: str | None = None
    series: int | str | None = None
    level: int | None = None
    bands: tuple[int, ...] | None = None
    nodata: float | None = None

    def __post_init__(self) -> None:
        if self.axes is not None:
            object.__setattr__(self, "axes", _as_axes(self.axes))
        if self.bands is not None:
            object.__setattr__(self, "bands", parse_bands(self.bands))
        if not (self.series is None or isinstance(self.series, str) or _is_count(self.series)):
            raise ValueError(f"series is {self.series!r}; pass a name, or a number counted from 0")
        if not (self.level is None or _is_count(self.level)):
            raise ValueError(f"level is {self.level!r}; pass a whole number, with 0 for the full size")
        if not (self.nodata is None or isinstance(self.nodata, numbers.Real)):
            raise ValueError(f"nodata is {self.nodata!r}; pass a number")


def parse_bands(bands: str | int | Iterable[int]) -> tuple[int, ...]:
    """Band numbers, counted from 1, from a list or from text such as ``"1,2,4-9"``."""
    listed: list[Any] = []
    if isinstance(bands, str):
        for part in bands.split(","):
            span = re.fullmatch(r"\s*(\d{1,5})\s*(?:-\s*(\d{1,5})\s*)?", part)
            listed += (span and range(int(span[1]), int(span[2] or span[1]) + 1)) or [None]
    else:
        listed += bands if isinstance(bands, Iterable) else [bands]
    if not 0 < len(listed) <= MAX_CHANNELS or not all(_is_count(band) and band > 0 for band in listed):
        raise ValueError(
            f"bands is {bands!r}; pass up to {MAX_CHANNELS:,} numbers counted from 1, as in 1,2,4-9"
        )
    return tuple(map(int, listed))


def _as_axes(axes: Any) -> str:
    letters = axes.upper() if isinstance(axes, str) else ""
    if not {"Y", "X"} <= set(letters) <= set("TZCSYX") or len(set(letters)) != len(letters):
        raise ValueError(f"axes is {axes!r}; pass Y, X and any of T, Z and C once each, as in ZYX or CYX")
    return letters


def _is_count(value: Any) -> bool:
    return isinstance(value, numbers.Integral) and int(value) >= 0
