"""What is known of an image before it is decoded, and the limits that are checked against it."""

import math
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from gpuseg.core.axes import MAX_CHANNELS

MAX_PIXELS = 1 << 29
"""Pixels that are decoded at once."""
MAX_BYTES = 1 << 33
"""Bytes that are decoded at once."""
MAX_STREAMED_PIXELS = 1 << 36
"""Pixels of a TIFF or .npy file, which can be read a window at a time."""

INCH, CENTIMETRE = 2, 3  # TIFF's ResolutionUnit
ORIENTATION, GDAL_NODATA = 274, 42113  # TIFF tags; the first is in EXIF too
CHANNEL_AXES = "CSE"  # tifffile's letters for channel, sample and wavelength


class Refusal(ValueError):
    """A file that cannot be used. The message gives the cause; the reader puts the path in front."""


@dataclass(frozen=True)
class Calibration:
    """Where the pixels are and how large, in the forms in which files state it."""

    resolution: tuple[float, float] | None = None
    """Pixels per unit along x and y."""
    unit: int = 1
    """TIFF's ResolutionUnit: 1 for none, 2 for inches, 3 for centimetres."""
    geotags: tuple[tuple[int, int, int, Any], ...] = ()
    """(code, type, count, value) of each GeoTIFF tag."""
    imagej: dict[str, Any] | None = None
    ome: dict[str, Any] | None = None


@dataclass(frozen=True)
class Header:
    """The shape, type and calibration of an image, upright as a viewer shows it."""

    height: int
    width: int
    channels: int = 1
    dtype: np.dtype = field(default=np.dtype(np.uint8))
    planes: tuple[int, ...] = ()
    """The leading dimensions of a stack, such as (T, Z)."""
    plane_axes: str = ""
    calibration: Calibration = field(default_factory=Calibration)
    streams: bool = False
    """Whether a window can be decoded without the rest."""

    @property
    def n_planes(self) -> int:
        return math.prod(self.planes)

    @property
    def pixels(self) -> int:
        """The pixels of one plane."""
        return self.height * self.width

    @property
    def shape(self) -> tuple[int, ...]:
        """The shape of one plane."""
        return (self.height, self.width) if self.channels == 1 else (self.height, self.width, self.channels)


def check_header(header: Header, max_pixels: int | None) -> None:
    """Refuse an image that no way of reading it could handle."""
    if header.pixels * header.channels * header.n_planes == 0:
        raise Refusal(f"the image is empty: its shape is {header.planes + header.shape}")
    if header.dtype.kind not in "biuf":
        raise Refusal(f"the pixels have type {header.dtype}; save them as real numbers")
    if header.channels > MAX_CHANNELS:
        raise Refusal(
            f"the image of shape {header.shape} has {header.channels:,} channels, and the limit is "
            f"{MAX_CHANNELS}; put the channels last, or save a stack as a TIFF with named axes"
        )
    ceiling = MAX_STREAMED_PIXELS if header.streams else MAX_PIXELS
    limit = min(ceiling, max_pixels or ceiling)
    if header.pixels > limit:
        raise Refusal(
            f"the image has {header.width:,} x {header.height:,} pixels, and the limit is {limit:,}; "
            "shrink it or cut it into pieces"
        )
    if header.pixels * header.n_planes > ceiling:
        raise Refusal(f"the {header.n_planes:,} planes hold more than the limit of {ceiling:,} pixels")


def check_decoding(pixels: int, pixel_bytes: int) -> None:
    """Refuse to decode more at once than the limits allow."""
    if pixels > MAX_PIXELS or pixels * pixel_bytes > MAX_BYTES:
        raise Refusal(
            f"{pixels:,} pixels of {pixel_bytes:,} bytes would be decoded at once, and the limit is "
            f"{MAX_PIXELS:,} pixels and {MAX_BYTES >> 30} GiB; only predict takes more, from a tiled TIFF"
        )
