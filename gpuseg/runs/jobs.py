"""What a run does to each image. A job is plain data, so it can travel to a worker and start there."""

import copy
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager, suppress
from dataclasses import asdict, dataclass, field
from typing import Any, ClassVar, Literal, TypeAlias

import numpy as np

from gpuseg.backends import Backend
from gpuseg.core.axes import as_spacing
from gpuseg.core.box import Box
from gpuseg.core.source import Source
from gpuseg.files.grid import Reading
from gpuseg.files.images import OpenImage, open_image
from gpuseg.files.legend import Legend
from gpuseg.files.writers import PLANE_CHUNK, VOLUME_CHUNK, output_suffix

Content: TypeAlias = Literal["regions", "objects", "classes"]
Maps: TypeAlias = dict[str, np.ndarray]
Share: TypeAlias = Callable[[Callable[[Backend, Any], Any], Iterable[Any]], Iterable[Any]]
"""Gives ``work(backend, item)`` for each item, in order, from other processes. Both must pickle."""


@dataclass(frozen=True, kw_only=True)
class Job(ABC):
    command: ClassVar[str]
    extras: ClassVar[tuple[str, ...]]
    reading: Reading = field(default_factory=Reading)
    spacing: tuple[float, ...] | None = None

    def settings(self) -> dict[str, Any]:
        """All that decides its results apart from the image, as JSON values."""
        return {"command": self.command, **asdict(self)}

    @abstractmethod
    def start(self, backend: Backend) -> "Engine": ...


class Engine(ABC):
    """A job that has been started on a device. Its methods take the names of the maps to make."""

    content: Content = "regions"
    """What its labels are."""
    legend: Legend | None = None
    ndim: int = 2
    """Whether it works on planes or on volumes."""
    n_channels: int | None = None
    """What an image must have, if that is known."""
    can_share: bool = True
    """Whether :meth:`boxes` makes use of other workers."""

    def __init__(self, job: Job, backend: Backend) -> None:
        self.job = job
        self.backend = backend
        self.reading = job.reading

    @property
    def extras(self) -> tuple[str, ...]:
        """The outputs that it can save beside the labels."""
        unfit: tuple[str, ...] = ("probabilities", "confidence") if self.content == "objects" else ()
        unfit += ("polygons",) if self.ndim == 3 else ()
        return tuple(kind for kind in self.job.extras if kind not in unfit)

    @property
    def no_data(self) -> int:
        """The label of pixels that have no data."""
        return 0 if self.content == "regions" else -1

    @property
    def chunks(self) -> tuple[int, ...]:
        """The shape in which outputs are stored. Boxes are best made of whole ones."""
        return PLANE_CHUNK if self.ndim == 2 else VOLUME_CHUNK

    @contextmanager
    def open(self, path: str) -> Iterator[OpenImage]:
        """An input as the job reads it."""
        with open_image(
            path, self.reading, n_channels=self.n_channels, threads=self.backend.threads
        ) as image:
            if self.ndim == 3 and "Z" not in image.axes:
                raise ValueError(
                    f"image has the axes {image.axes}, and 3-D work needs a Z axis; pass a stack or a folder of "
                    "slices, or name the axes with --axes"
                )
            if self.job.spacing is not None:
                n_sizes = 3 if "Z" in image.axes and (self.ndim == 3 or len(self.job.spacing) != 2) else 2
                sizes = as_spacing(self.job.spacing, n_sizes)
                assert sizes is not None
                image = copy.copy(image)
                image.grid = image.grid.with_spacing(sizes)
                image.spacing = sizes if n_sizes == 3 or "Z" not in image.axes else None
            if self.ndim == 2 and image.spacing is None and (across := image.grid.spacing):
                # Work on planes needs no distance between them, so any will do where it is not known.
                image.spacing = (across[0], *across)
            yield image

    def suffix(self, kind: str, path: str) -> str:
        """That of one kind of output of an input."""
        if kind == "table":
            return ".csv"
        if kind == "polygons":
            from gpuseg.files.polygons import polygon_suffix

            # What cannot be opened fails later, with its cause.
            with suppress(OSError, ValueError), self.open(path) as image:
                return polygon_suffix(image)
            return ".geojson"
        return output_suffix(kind, path, self.reading, self.n_channels)

    def unit_ndim(self, image: Source) -> int:
        """The axes of the parts of an input that are worked on as one. Region ids start again in each."""
        return self.ndim if self.content == "regions" else image.ndim

    def has_boxes(self, unit: Source, names: Sequence[str]) -> bool:
        """Whether :meth:`boxes` takes it, if it is too large for :meth:`images`. Raises if neither does."""
        return True

    @abstractmethod
    def images(self, units: Iterable[Source], names: Sequence[str]) -> Iterable[Maps]:
        """The maps of each unit, lazily and in order."""

    @abstractmethod
    def boxes(self, unit: Source, names: Sequence[str], share: Share | None) -> Iterable[tuple[Box, Maps]]:
        """The maps of one unit in bounded memory: those of each box of a grid, in raster order."""
