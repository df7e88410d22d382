"""Tables of measurements in the units of a file, gathered box by box and written as CSV."""

import csv
import re
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any, TypeAlias

import numpy as np

from gpuseg.backends import Array, Backend
from gpuseg.backends.primitives.moments import Moments
from gpuseg.core.arguments import one_of
from gpuseg.core.box import Box
from gpuseg.core.source import Source
from gpuseg.files.errors import PathLike
from gpuseg.files.grid import Grid
from gpuseg.files.images import OpenImage
from gpuseg.files.note import make_note
from gpuseg.files.side_notes import replacing_with_note
from gpuseg.files.units import Units
from gpuseg.regions.measure_properties import INTENSITIES, Properties
from gpuseg.regions.measure_sums import Accumulator, Sums

KINDS = ("regions", "objects", "classes")

Table: TypeAlias = dict[str, np.ndarray]
Write: TypeAlias = Callable[[Box, Array], None]

_SECTION_NAMES = {"T": "frame", "Z": "plane"}
_FORMULA = re.compile(r"[\t\r\n]|\s*[-=+@\uff1d\uff0b\uff0d\uff20]")
_ROWS_AT_ONCE = 1 << 14


@contextmanager
def table_sink(
    path: PathLike,
    image: OpenImage,
    kind: str,
    backend: Backend,
    *,
    names: Mapping[int, str] | None = None,
    ndim: int = 2,
    stamp: str = "",
    fields: Mapping[str, Any] | None = None,
    grid: Grid | None = None,
) -> Iterator[Write]:
    """A function that takes the labels of each box, as for :class:`Tabulator`. The file appears when the block ends.

    ``grid`` takes the place of the image's own.
    """
    tabulator = Tabulator(backend, grid or image.grid, image, kind, names, ndim)
    yield tabulator.add
    with replacing_with_note(path, make_note("table", stamp, fields or {})) as temporary:
        write_csv(temporary, list(tabulator.tables().values()))


class Tabulator:
    """Measures each plane or volume of a file, from boxes of labels in the raster order of any grid.

    Negative labels have no data. 0 is measured only if the ``kind`` is ``"classes"``, which may have ``names``.
    """

    def __init__(
        self,
        backend: Backend,
        grid: Grid,
        image: Source | None,
        kind: str,
        names: Mapping[int, str] | None = None,
        ndim: int = 2,
    ) -> None:
        one_of(kind, "kind", KINDS)
        self._backend = backend
        self._grid = grid
        self._image = image
        self._of_classes = kind == "classes"
        self._names = names or {}
        self._ndim = min(ndim, len(grid.shape))
        self._units = Units.of(grid, self._ndim)
        self._has_perimeters = self._ndim == 2 and not self._of_classes
        self._under_way: dict[tuple[int, ...], Accumulator] = {}
        self._done: dict[tuple[int, ...], Table] = {}

    def add(self, box: Box, labels: Array) -> None:
        shape = self._grid.shape[-self._ndim :]
        pixels = self._image.read(box) if self._image else None
        with self._backend.active():
            for index, place, part in sections_of(box, self._ndim):
                if index not in self._under_way:
                    lowest = 0 if self._of_classes else 1
                    self._under_way[index] = Accumulator(
                        self._backend, shape, lowest, outlines=self._has_perimeters
                    )
                self._under_way[index].add(part, labels[place], None if pixels is None else pixels[place])
                if part.stop == shape:
                    self._done[index] = self._table(index, self._under_way.pop(index))

    def tables(self) -> dict[tuple[int, ...], Table]:
        """Of each plane or volume, by its index on the axes before."""
        return {index: self._done[index] for index in np.ndindex(self._grid.shape[: -self._ndim])}

    def _table(self, index: tuple[int, ...], accumulator: Accumulator) -> Table:
        to_host = self._backend.to_host
        labels, moments = accumulator.sums()
        sums = Sums(to_host(labels), Moments._make(map(to_host, moments)))
        steps = to_host(accumulator.outline_steps()) if self._has_perimeters else None
        units = self._units
        in_pixels = Properties(np, sums, (1,) * self._ndim)
        variances = [in_pixels.covariance[axis][axis] for axis in range(self._ndim)]
        sides, pixel_area = units.pixel_at(in_pixels.centroid, variances)
        area = in_pixels.area * pixel_area
        intensities = {}
        if self._image:
            intensities = in_pixels.columns(INTENSITIES, number_channels=self._image.n_channels > 1)
        table = section_columns(self._grid, index, len(area))
        if self._of_classes:
            table |= class_columns(sums.labels, self._names)
            table |= {"num_pixels": in_pixels.num_pixels, units.named("area", self._ndim): area}
            return table | {"fraction": area / area.sum()} | intensities
        table |= {"label": sums.labels, units.named("area", self._ndim): area}
        table |= units.positions(in_pixels.centroid)
        table |= in_pixels.columns(["bbox"], number_channels=False) | intensities
        scaled = Properties(np, sums, sides, steps, units.slant_at(in_pixels.centroid))
        table[units.named("axis_major_length")] = scaled.axis_major_length
        table[units.named("axis_minor_length")] = scaled.axis_minor_length
        if self._has_perimeters:
            table["eccentricity"] = scaled.eccentricity
            table[units.named("perimeter")] = scaled.perimeter
        return table


def sections_of(box: Box, ndim: int) -> Iterator[tuple[tuple[int, ...], tuple[int, ...], Box]]:
    """For each plane or volume that a box crosses: its index in the file and in the box, and the box within it."""
    part = Box(box.start[-ndim:], box.stop[-ndim:])
    for place in np.ndindex(box.shape[:-ndim]):
        yield tuple(start + at for start, at in zip(box.start, place, strict=False)), place, part


def section_columns(grid: Grid, index: tuple[int, ...], n_rows: int) -> Table:
    return {_SECTION_NAMES[axis]: np.full(n_rows, at) for axis, at in zip(grid.axes, index, strict=False)}


def class_columns(values: np.ndarray, names: Mapping[int, str]) -> Table:
    if not names:
        return {"class": values}
    return {"class": values, "name": np.array([names.get(value, "") for value in values.tolist()], object)}


def write_csv(path: Path, tables: Sequence[Table]) -> None:
    """The rows of all the tables under one header. Cells of a column that a table lacks stay empty."""
    header = list(dict.fromkeys(name for table in tables for name in table))
    with open(path, "w", encoding="utf-8", errors="backslashreplace", newline="") as file:
        writer = csv.writer(file)
        writer.writerow(map(as_text, header))
        for table in tables:
            n_rows = len(next(iter(table.values())))
            blank = np.full(n_rows, "", object)
            for start in range(0, n_rows, _ROWS_AT_ONCE):
                cells = (_cells(table.get(name, blank)[start : start + _ROWS_AT_ONCE]) for name in header)
                writer.writerows(zip(*cells, strict=True))


def as_text(text: str) -> str:
    """With an apostrophe in front, if a spreadsheet would take it for a formula."""
    return f"'{text}" if _FORMULA.match(text) else text


def _cells(column: np.ndarray) -> Iterable[Any]:
    return map(as_text, column.tolist()) if column.dtype == object else column.tolist()
