"""Labels that are read a box at a time, and what their values are."""

import math
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field, replace
from typing import Literal, TypeAlias

import numpy as np

from gpuseg.core.box import Box
from gpuseg.core.census import block_boxes
from gpuseg.core.source import Source
from gpuseg.files.grid import Grid
from gpuseg.files.legend import distinct, translate

Decoded: TypeAlias = tuple[np.ndarray, np.ndarray | None]
"""Integers with -1 for no data, and where that is; None if nowhere. Other negative values are the file's own."""


@dataclass(frozen=True)
class Coding:
    """How a file holds its labels."""

    kind: Literal["numbers", "colours", "indices", "names"] = "numbers"
    """Colours are packed. Indices stand for their colours in ``palette``, and names are numbered by the reader."""
    palette: Mapping[int, int] = field(default_factory=dict)
    """Packed colours by value. Beside numbers and names, they only say how to show them."""
    names: Mapping[int, str] = field(default_factory=dict)
    clear: int | None = None
    """The transparent entry of the palette."""
    bilevel: bool = False
    regions: bool = False
    """Whether the file is known to number regions, as opposed to naming classes."""
    objects: bool = False
    """Whether it is known to number objects on a background of 0."""
    alternatives: bool = False
    """Whether the planes are several segmentations of one image, as in a BSDS .mat file."""
    as_written: bool = False
    """Whether gpuseg wrote these very values, so that even greys are colours if ``kind`` says so."""
    ndim: int | None = None
    """Whether gpuseg made the labels plane by plane or as a volume."""


@dataclass
class LabelSource(Source):
    """One integer for each pixel of ``grid``."""

    grid: Grid
    decode: Callable[[Box], Decoded]
    coding: Coding = field(default_factory=Coding)
    chunks: tuple[int, ...] | None = None

    def __post_init__(self) -> None:
        self.shape = self.grid.shape
        self.axes = self.grid.axes
        self.spacing = self.grid.spacing
        self.n_channels = 1
        self.dtype = np.dtype(np.int32)

    def read(self, box: Box) -> np.ndarray:
        return self.decode(box)[0][..., None]

    def held_values(self) -> list[int]:
        """The sorted values, without the negative ones. It reads every pixel."""
        found = np.unique(np.concatenate([distinct(self.read(box)) for box in block_boxes(self)]))
        return found[found >= 0].tolist()

    def loaded(self) -> "LabelSource":
        """The same labels, decoded once and kept."""
        return replace(self, decode=from_array(*self.decode(self.bounds)), chunks=None)

    def translated(self, table: Mapping[int, int]) -> "LabelSource":
        """With each value that is in ``table`` replaced."""
        table = {old: new for old, new in table.items() if old != new}

        def decode(box: Box) -> Decoded:
            values, missing = self.decode(box)
            return look_up(values, table), missing

        return replace(self, decode=decode) if table else self


def look_up(values: np.ndarray, table: Mapping[int, int]) -> np.ndarray:
    """``values`` with each one that is in ``table`` replaced."""
    old = distinct(values)
    new = np.array([table.get(value, value) for value in old.tolist()], np.int64)
    return translate(values, old, new.astype(np.int32) if np.abs(new).max() < 1 << 31 else new)


def from_array(values: np.ndarray, missing: np.ndarray | None = None) -> Callable[[Box], Decoded]:
    """The ``decode`` of a whole array."""
    return lambda box: (values[box.slices], None if missing is None else missing[box.slices])


def from_planes(
    shape: tuple[int, ...], decode_plane: Callable[[int, Box], np.ndarray]
) -> Callable[[Box], Decoded]:
    """The ``decode`` of a stack of ``shape``, from that of a 2-D box of each plane in raster order."""
    numbers = np.arange(math.prod(shape[:-2])).reshape(shape[:-2])

    def decode(box: Box) -> Decoded:
        window = Box(box.start[-2:], box.stop[-2:])
        planes = [decode_plane(int(number), window) for number in numbers[box.slices[:-2]].flat]
        return (np.stack(planes) if len(planes) > 1 else planes[0]).reshape(box.shape), None

    return decode
