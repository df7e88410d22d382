"""How label values become the samples of a file. ``written.as_written`` is the way back."""

from collections.abc import Collection, Mapping
from dataclasses import dataclass, field, replace
from itertools import count
from typing import Any

import numpy as np

from gpuseg.files.legend import GREY, Legend, distinct, label_colours, translate, unpack

_MAX_TABLE = 1 << 21  # The table of a PNG must fit in the text that Pillow reads.


@dataclass(frozen=True)
class LabelCode:
    """One way to store a set of values.

    ``form`` says what a reader sees: ``"palette"``, a number below 256 shown in a colour;
    ``"numbers"``, one grey sample; ``"packed"``, a number spread over three bytes; or ``"colours"``, the
    classes' own.
    """

    form: str
    dtype: np.dtype
    regions: bool
    nodata: int
    """What stands for no data: a stored number, or a colour."""
    values: np.ndarray | None = None
    """The sorted values that may be written, unless they are stored as they are."""
    stored: np.ndarray | None = None
    palette: np.ndarray | None = None
    """256 packed colours."""
    table: tuple[int, ...] | None = None
    """The value of each stored number, where the two differ."""
    names: Mapping[int, str] = field(default_factory=dict)

    @property
    def note(self) -> dict[str, Any]:
        note: dict[str, Any] = {"form": self.form, "regions": self.regions, "nodata": self.nodata}
        if self.table is not None:
            note["table"] = self.table
        if self.palette is not None and self.stored is not None and (self.palette != label_colours()).any():
            note["palette"] = {str(index): int(self.palette[index]) for index in self.stored}
        if self.names:
            note["names"] = {str(value): name for value, name in self.names.items()}
        return note

    @property
    def nodata_sample(self) -> int | None:
        """The sample that marks no data, if one number does."""
        if self.form != "colours":
            return self.nodata
        return None if self.palette is None or self.stored is None else int(self.stored[0])

    def encode(self, labels: np.ndarray) -> np.ndarray:
        if self.values is not None and self.stored is not None:
            if not np.isin(found := distinct(labels), self.values).all():
                raise ValueError(
                    f"labels holds {np.setdiff1d(found, self.values)[0]}, which is not in legend"
                )
            labels = translate(labels, self.values, self.stored)
        rgb = self.form == "packed" or (self.form == "colours" and self.palette is None)
        return unpack(labels) if rgb else labels.astype(self.dtype, copy=False)


def region_code(low: int, high: int, is_tiff: bool, labels: np.ndarray | None = None) -> LabelCode:
    """The narrowest code for ids from ``low`` to ``high``, with 0 for no data."""
    if is_tiff or (low >= 0 and high < 1 << 24):
        form, dtype, palette = _storage(low, high, is_tiff)
        return LabelCode(form, dtype, True, 0, palette=palette)
    assert labels is not None
    ids = distinct(labels).astype(np.int64)
    return _tabled(np.concatenate([[0], ids[ids != 0]]), regions=True)


def class_code(legend: Legend, is_tiff: bool, georeferenced: bool) -> LabelCode:
    """The code that keeps the classes' values, indices and colours, with -1 stored as one that no class uses."""
    values = np.array([-1, *sorted(legend.classes)], np.int64)
    indices = [legend.codes.get(value, value) for value in values[1:].tolist()]
    if (legend.codes or legend.palette) and len(indices) < 256 and max(indices) <= 0xFF:
        code = _palette_code(legend, values, indices)
    elif not legend.colours:
        code = _number_code(values, is_tiff)
    # Many TIFF readers give a palette's indices, but GIS programs need one sample to mark no data.
    elif len(values) > 256 or (is_tiff and not georeferenced):
        colours = np.array([_unused_grey(legend.classes), *values[1:]], np.int32)
        code = LabelCode("colours", np.dtype(np.uint8), False, int(colours[0]), values, colours)
    else:
        code = _palette_code(legend, values, list(range(len(indices))), nodata=len(indices))
    return replace(code, names=legend.names)


def _palette_code(
    legend: Legend, values: np.ndarray, indices: list[int], nodata: int | None = None
) -> LabelCode:
    """Each class at its index in a palette. ``nodata`` is an index, by default the largest unused one."""
    if nodata is None:
        nodata = max(set(range(256)) - set(indices))
    colours = [legend.colour(value) for value in values[1:].tolist()]
    stored = np.array([nodata, *indices], np.uint8)
    palette = np.zeros(256, np.int32)
    palette[stored] = [_unused_grey(colours), *colours]
    if legend.colours:
        return LabelCode("colours", stored.dtype, False, int(palette[nodata]), values, stored, palette)
    table = np.arange(256)
    table[indices] = values[1:]
    renumbered = tuple(table.tolist()) if legend.codes else None
    return LabelCode("palette", stored.dtype, False, nodata, values, stored, palette, renumbered)


def _number_code(values: np.ndarray, is_tiff: bool) -> LabelCode:
    used = set(values[1:].tolist())
    high = int(values[-1])
    if not is_tiff and high >= 1 << 24:
        return _tabled(values, regions=False)
    top = next(top for top in (0xFF, 0xFFFF, 0xFFFFFF, 2**31 - 1, 2**63 - 1) if max(high, len(used)) <= top)
    nodata = next(value for value in range(top, -1, -1) if value not in used)
    form, dtype, palette = _storage(0, top, is_tiff)
    stored = np.array([nodata, *values[1:]], np.int32 if form == "packed" else dtype)
    return LabelCode(form, dtype, False, nodata, values, stored, palette)


def _unused_grey(colours: Collection[int]) -> int:
    """The darkest grey that is none of ``colours``, or the lowest colour if all greys may be taken."""
    used = set(colours)
    return next(colour for colour in count(0, GREY if len(used) < 256 else 1) if colour not in used)


def _storage(low: int, high: int, is_tiff: bool) -> tuple[str, np.dtype, np.ndarray | None]:
    if low >= 0 and high <= 0xFF:
        return "palette", np.dtype(np.uint8), label_colours()
    if low >= 0 and high <= 0xFFFF:
        return "numbers", np.dtype(np.uint16), None
    if not is_tiff:
        return "packed", np.dtype(np.uint8), None
    if high >= 1 << 63:
        raise ValueError(f"labels holds {high}; pass values that fit in int64")
    return "numbers", np.dtype(np.int32 if low >= -(1 << 31) and high < 1 << 31 else np.int64), None


def _tabled(table: np.ndarray, regions: bool) -> LabelCode:
    """Store each value's place in ``table``, whose first entry is no data."""
    if len(table) > _MAX_TABLE:
        raise ValueError(f"labels has {len(table):,} ids that are negative or huge; write it to a .tif file")
    order = np.argsort(table)
    form, dtype, palette = _storage(0, len(table) - 1, is_tiff=False)
    return LabelCode(form, dtype, regions, 0, table[order], order, palette, tuple(table.tolist()))
