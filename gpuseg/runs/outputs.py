"""The output files of one input, which are filled a box at a time and get their names together."""

from collections.abc import Callable
from contextlib import ExitStack, suppress
from dataclasses import replace
from typing import Any

import numpy as np

from gpuseg.core.box import Box
from gpuseg.files.finding import TABLES
from gpuseg.files.formats import open_samples
from gpuseg.files.images import OpenImage
from gpuseg.files.legend import Legend
from gpuseg.files.overlay import Limits, draw_overlay
from gpuseg.files.writers import open_writer
from gpuseg.runs.identity import recipe_of, state_of
from gpuseg.runs.jobs import Engine, Maps
from gpuseg.runs.origin import Origin, existing_note, stamp_of
from gpuseg.runs.resume import Task

Write = Callable[[Box, np.ndarray], None]


class Outputs:
    def __init__(self, task: Task, engine: Engine, image: OpenImage, digest: str, state: str) -> None:
        self._task = task
        self._engine = engine
        self._image = image
        self._digest = digest
        self._state = state
        self._origin = Origin(engine.job.command, (task.source,), engine.reading.series)
        self._files = ExitStack()
        self._rasters: dict[str, Write] = {}
        self._tables: list[Write] = []
        try:
            self._open()
        except BaseException:
            self.discard()
            raise

    def write_rasters(self, box: Box, maps: Maps, pixels: np.ndarray | None, limits: Limits | None) -> None:
        """From any thread, in any order. ``pixels`` and ``limits`` are for the overlay."""
        labels = maps["labels"]
        # The pipelines score 0 where there is no data, which a file would show as a measurement.
        blank = labels == self._engine.no_data if len(maps) > 1 else None
        for kind, write in self._rasters.items():
            if kind == "overlay":
                assert pixels is not None
                write(box, self._overlay(pixels, labels, limits))
            elif kind != "labels" and blank is not None and blank.any():
                write(box, np.where(blank.T, np.float32(np.nan), maps[kind].T).T)
            else:
                write(box, maps[kind])

    def write_tables(self, box: Box, labels: np.ndarray) -> None:
        """In raster order, one box at a time."""
        for write in self._tables:
            write(box, labels)

    def commit(self) -> None:
        """Give the outputs their names, unless the input, or what has those names, has changed meanwhile."""
        task = self._task
        if state_of(self._image.files) != self._state:
            raise ValueError("it changed while it was being read; run the command again")
        for kind, target in task.targets.items():
            note = existing_note(target, [task.source])
            if note is not None and note != task.replaces.get(kind) and not task.overwrite:
                self._origin.check_own(target, note, lambda: self._digest, lambda: False)
        self._files.close()

    def discard(self) -> None:
        with suppress(Exception), self._files:
            raise InterruptedError  # A writer whose block ends in an error leaves no file.

    def _open(self) -> None:
        engine = self._engine
        image = self._image
        recipe = recipe_of(engine.job.settings())
        fields = self._origin.fields | {"ndim": engine.ndim}
        if len(image.files) > 1:
            fields["files"] = len(image.files)
        for kind, target in self._task.targets.items():
            stamp = stamp_of(kind, recipe, self._digest, self._state)
            if kind in TABLES:
                self._tables.append(self._files.enter_context(self._table(kind, target, stamp, fields)))
                continue
            objects = kind == "labels" and engine.content == "objects"
            writer = open_writer(
                kind, target, image.grid, engine.legend, stamp, fields, engine.chunks, objects=objects
            )
            self._rasters[kind] = self._files.enter_context(writer).write

    def _table(self, kind: str, target: str, stamp: str, fields: dict[str, Any]) -> Any:
        from gpuseg.files.polygons import polygon_sink
        from gpuseg.files.tables import table_sink

        engine = self._engine
        legend = engine.legend or Legend(())
        names = {value: legend.name(value) for value in legend.classes if legend.colours} | dict(legend.names)
        options: dict[str, Any] = {"names": names, "ndim": engine.ndim, "stamp": stamp, "fields": fields}
        if kind == "table":
            return table_sink(target, self._image, engine.content, engine.backend, **options)
        if engine.reading.level:  # Polygons in pixels are in those of the full size.
            with open_samples(self._task.source, replace(engine.reading, level=0)) as full:
                options["downsample"] = full.shape[-1] / self._image.shape[-1]
        return polygon_sink(target, self._image, engine.content, engine.backend, **options)

    def _overlay(self, pixels: np.ndarray, labels: np.ndarray, limits: Limits | None) -> np.ndarray:
        engine = self._engine
        pixels = pixels.reshape(*labels.shape, -1)
        planes = [
            draw_overlay(
                pixels[index], labels[index], engine.legend, limits, objects=engine.content == "objects"
            )
            for index in np.ndindex(labels.shape[:-2])
        ]
        picture = planes[0] if len(planes) == 1 else np.stack(planes)
        return picture.reshape(*labels.shape, 3)
