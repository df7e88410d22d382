"""The samples of a file as they are stored, which ``images`` reads as a picture and ``labels`` as a mask."""

import functools
import math
from abc import abstractmethod
from collections.abc import Mapping, Sequence
from types import MappingProxyType
from typing import Any, Literal, NamedTuple, TypeVar

import numpy as np

from gpuseg.core.axes import PLAIN_CHANNELS
from gpuseg.core.box import Box
from gpuseg.core.source import SPATIAL_AXES, Source
from gpuseg.files.errors import Refusal, check_decoding
from gpuseg.files.grid import Grid, Reading
from gpuseg.files.layout import Layout, renamed_axes, unnamed_axes

T = TypeVar("T")

_EXTREME = 3.4e38  # Files often name a float type's last value in too few digits, as in -3.40282e+38.
_MOST_NAMED = 8


class Request(NamedTuple):
    """A file, and all that its reader is told."""

    path: str
    reading: Reading = Reading()
    labels: bool = False
    n_channels: int | None = None
    """How many channels the caller needs, if it knows."""
    threads: int = 1

    def series(self, names: Sequence[str], captions: Sequence[str] = ()) -> int:
        """Which of a file's images is asked for, by name or number. One image needs no asking."""
        wanted = self.reading.series
        if wanted is None and len(names) == 1:
            return 0
        if isinstance(wanted, str) and wanted.strip("/") in names:
            return names.index(wanted.strip("/"))
        if str(wanted).isdecimal() and int(str(wanted)) < len(names):
            return int(str(wanted))
        if not names:
            raise Refusal("the file holds no image")
        listed = [
            " ".join(filter(None, (f"{index}:", name and repr(name), *captions[index : index + 1])))
            for index, name in enumerate(names[:_MOST_NAMED])
        ]
        found = f"holds {len(names):,} separate images" if wanted is None else f"has no series {wanted!r}"
        more = ", ..." * (len(names) > _MOST_NAMED)
        raise Refusal(f"the file {found}; choose with --series (series=) from {', '.join(listed)}{more}")

    def level(self, levels: Sequence[T]) -> T:
        """The level of a pyramid that is asked for."""
        level = self.reading.level or 0
        if level >= len(levels):
            raise Refusal(
                f"the image has no level {level}; pass --level (level=) from 0 to {len(levels) - 1}"
            )
        return levels[level]

    def only_image(self) -> None:
        """Refuse a series or a level that a format with one image cannot have."""
        self.series([""])
        self.level([0])


class Samples(Source):
    """One open file. A reader states the stored array, and gives slices of it. Alpha counts as a channel."""

    grid: Grid
    files: tuple[str, ...]
    """Every file that it is made of, or the folder of a Zarr."""
    palette: np.ndarray | None = None
    """(N, 3) or (N, 4) uint8 colours, with N at least 256, if the samples are indices."""
    model: Literal["plain", "inverted", "cmyk"] = "plain"
    alpha: Literal["straight", "premultiplied", "doubtful"] | None = None
    """What the last channel is. Many TIFF writers call any fourth band alpha, hence ``"doubtful"``."""
    nodata: float | None = None
    masked: bool = False
    """Whether the file has a mask of the pixels with data."""
    lossy: str | None = None
    """The name of the compression, if it changes values."""
    class_names: Mapping[int, str] = MappingProxyType({})
    """By value, where a mask states them."""
    streams: bool = True
    """Whether a window can be decoded without the rest."""

    def __init__(
        self,
        request: Request,
        shape: Sequence[int],
        axes: str | None,
        dtype: Any,
        *,
        pinned: bool = True,
        orientation: int = 1,
        chunks: Sequence[int] | None = None,
    ) -> None:
        if request.reading.axes:
            axes = renamed_axes(shape, axes, request.reading.axes, pinned)
        self.stored_shape = tuple(shape)
        self.stored_axes = axes or unnamed_axes(shape, request.n_channels, request.labels)
        self._layout = Layout(shape, self.stored_axes, orientation)
        self.shape = self._layout.shape
        self.axes = self._layout.axes
        self.n_channels = self._layout.n_channels
        self.dtype = np.dtype(dtype).newbyteorder("=")
        self.bits = 8 * self.dtype.itemsize
        self.chunks = self._layout.on_grid(chunks) if chunks else None
        self.files = (request.path,)

    def describe(self, lengths: Mapping[str, tuple[Any, Any]] | None = None, **fields: Any) -> None:
        """Set the grid, from the size and unit of a pixel along each axis and other fields of :class:`Grid`."""
        self.grid = Grid(self.shape, self.axes, **fields)
        if lengths:
            self.grid = self.grid.calibrated(lengths)
        complete = len(self.grid.spacing or ()) == sum(axis in SPATIAL_AXES for axis in self.axes)
        self.spacing = self.grid.spacing if complete else None

    @abstractmethod
    def _read(self, key: tuple[slice, ...]) -> np.ndarray:
        """Slices of the stored array."""

    def _no_data(self, box: Box) -> np.ndarray:
        """Where the mask of a file that is ``masked`` says that there is no data."""
        raise NotImplementedError

    def close(self) -> None:
        """Release what the decoder holds."""

    def read(self, box: Box) -> np.ndarray:
        shape = box.shape
        check_decoding(math.prod(shape), self.n_channels * self.dtype.itemsize)
        block = self._read(self._layout.key(box))
        return self._layout.arrange(block.astype(self.dtype, copy=False), shape)

    def missing(
        self, box: Box, samples: np.ndarray, bands: slice | list[int] | None = None
    ) -> np.ndarray | None:
        """Where the ``samples`` of a box have no data, by the file's mask or by its no-data value in ``bands``."""
        missing = self._no_data(box) if self.masked else None
        if self.nodata is None:
            return missing
        if bands is None and self.alpha and samples.shape[-1] == self.n_channels:
            samples = samples[..., :-1]
        same = holds(samples if bands is None else samples[..., bands], self.nodata)
        # In pure red two bands are 0, and the pixel is valid. A negative marker is never a measurement.
        combine = np.logical_or if self.nodata < 0 else np.logical_and
        # NumPy is slow to reduce a short axis whose values lie side by side.
        is_short = same.shape[-1] <= PLAIN_CHANNELS
        marked = functools.reduce(combine, np.moveaxis(same, -1, 0)) if is_short else combine.reduce(same, -1)
        return marked if missing is None else marked | missing


def holds(samples: np.ndarray, nodata: float) -> np.ndarray:
    """Which samples are the no-data value."""
    if abs(nodata) > _EXTREME:
        return np.abs(samples) > np.float32(_EXTREME)
    with np.errstate(over="ignore"):
        return samples == (samples.dtype.type(nodata) if samples.dtype.kind == "f" else nodata)
