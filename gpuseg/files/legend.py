"""What the values of a class map stand for, and the colours in which labels are shown."""

import functools
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from gpuseg.core.census import are_colours

GREY = 0x010101
"""A grey value times this is its packed colour."""

# Label files are read back through these colours once an editor has saved them: they must never change.
_FIRST_COLOURS = (
    *(0x000000, 0xE6194B, 0x3CB44B, 0x4363D8, 0xFFE119, 0xF58231, 0x911EB4, 0x42D4F4, 0xF032E6),
    *(0xBFEF45, 0xFABED4, 0x469990, 0xDCBEFF, 0x9A6324, 0xFFFAC8, 0x800000, 0xAAFFC3),
)


@dataclass(frozen=True)
class Legend:
    """The class values of a set of masks, and whether they are packed 0xRRGGBB colours."""

    classes: tuple[int, ...]
    colours: bool = False
    palette: Mapping[int, int] = field(default_factory=dict)
    """The colour in which the masks show each class, where the classes are numbers."""
    codes: Mapping[int, int] = field(default_factory=dict)
    """The index of each class in the masks' palette, where that is not the class itself."""
    names: Mapping[int, str] = field(default_factory=dict)

    @classmethod
    def of_model(cls, model: Any) -> "Legend":
        """The legend of a fitted ``PixelClassifier``."""
        classes = tuple(model.classes_.tolist())
        return cls(classes, model.colours_, model.palette_, model.codes_, model.class_names_)

    @classmethod
    def of(cls, classes: Iterable[int], colours: bool | None = None) -> "Legend":
        """The legend of ``classes``. Unless told, it takes values wider than 16 bits for colours."""
        values = tuple(int(value) for value in classes)
        if colours is None:
            colours = are_colours(max(values, default=0))
        return cls(values, bool(colours))

    def name(self, value: int) -> str:
        """A class as a user would type it."""
        return f"#{value:06X}" if self.colours else str(value)

    def colour(self, value: int) -> int:
        """The packed colour in which a class is shown."""
        if self.colours:
            return value
        return self.palette.get(value, int(label_colours()[value % 256]))


@functools.cache
def label_colours() -> np.ndarray:
    """256 different packed colours: black for 0, and far apart for nearby values."""
    index = np.arange(len(_FIRST_COLOURS), 256)
    rest = pack(48 + index[:, None] * (67, 131, 173) % (199, 197, 193))
    colours = np.concatenate([_FIRST_COLOURS, rest]).astype(np.int32)
    colours.flags.writeable = False
    return colours


def pack(rgb: np.ndarray) -> np.ndarray:
    """(..., 3) bytes as int32 0xRRGGBB."""
    packed = rgb[..., 0].astype(np.int32)
    for band in (1, 2):
        packed <<= 8
        packed |= rgb[..., band]
    return packed


def unpack(packed: np.ndarray) -> np.ndarray:
    """0xRRGGBB as (..., 3) bytes."""
    return np.stack([(packed >> shift).astype(np.uint8) for shift in (16, 8, 0)], axis=-1)


def all_grey(packed: np.ndarray) -> bool:
    """Whether every colour is grey. Negative values are no colours."""
    return bool(((packed < 0) | (packed % GREY == 0)).all())


def distinct(values: np.ndarray) -> np.ndarray:
    """The sorted values of a label map. Only the first pixel of each run is sorted."""
    heads = _run_heads(values.ravel())
    return _run_heads(np.sort(heads.astype(np.result_type(heads, np.int32), copy=False)))


def _run_heads(flat: np.ndarray) -> np.ndarray:
    return flat.compress(_run_starts(flat))


def _run_starts(flat: np.ndarray) -> np.ndarray:
    starts = np.ones(flat.size, bool)
    np.not_equal(flat[1:], flat[:-1], out=starts[1:])
    return starts


def translate(values: np.ndarray, old: np.ndarray, new: np.ndarray) -> np.ndarray:
    """``values`` with each of the sorted ``old`` replaced by its ``new``. Every value is in ``old``."""
    if len(old) and old[0] >= -1 and old[-1] <= 0xFFFF:
        table = np.zeros(int(old[-1]) + 2, new.dtype)  # The spare last entry serves -1.
        table[old] = new
        # ``take`` is quicker, but first widens all its indices to eight bytes.
        return table.take(values) if values.size <= 1 << 24 else table[values]
    flat = values.ravel()
    starts = np.flatnonzero(_run_starts(flat))  # A search costs too much to make one for each pixel.
    lengths = np.diff(starts, append=flat.size)
    return new[np.searchsorted(old, flat[starts])].repeat(lengths).reshape(values.shape)
