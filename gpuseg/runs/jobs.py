"""What a run does to each image. A job is plain data, so it can travel to a worker and start there."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import asdict, dataclass
from typing import Any, ClassVar, NamedTuple, Protocol

import numpy as np

import gpuseg
from gpuseg.backends import Backend
from gpuseg.files.legend import Legend
from gpuseg.ops.planes import MAX_PIXELS
from gpuseg.runs.resume import digest_of

TILE = 512
Maps = dict[str, np.ndarray]


class Engine(NamedTuple):
    """A job that has been started on a device. Both functions take the names of the maps to make."""

    images: Callable[[Iterable[np.ndarray], Sequence[str]], Iterable[Maps]]
    """The maps of each image, lazily and in order."""
    tiles: Callable[[Any, Sequence[str]], Iterable[tuple[int, int, Maps]]] | None = None
    """The top row, left column and maps of each tile of a lazy image, if the job can work in tiles."""
    legend: Legend | None = None
    max_pixels: int | None = None


class Job(Protocol):
    extras: ClassVar[tuple[str, ...]]
    """The outputs that it can save beside the labels."""

    def settings(self) -> dict[str, Any]:
        """All that decides its results apart from the image, as JSON values."""

    def start(self, backend: Backend) -> Engine: ...


@dataclass(frozen=True)
class SegmentJob:
    preset: str
    n_regions: int | None
    min_size: int | None
    extras: ClassVar[tuple[str, ...]] = ("overlay", "confidence", "boundaries")

    def settings(self) -> dict[str, Any]:
        return {"command": "segment", **asdict(self)}

    def start(self, backend: Backend) -> Engine:
        def segment(images: Iterable[np.ndarray], names: Sequence[str]) -> Iterator[Maps]:
            for result in gpuseg.segment_many(images, device=backend, **asdict(self)):
                yield {name: getattr(result, name) for name in names}

        list(segment([], []))  # Wrong settings are refused once, not once for every file.
        return Engine(segment, max_pixels=MAX_PIXELS)


@dataclass(frozen=True)
class PredictJob:
    model: str
    digest: str
    extras: ClassVar[tuple[str, ...]] = ("overlay", "probabilities", "confidence")

    def settings(self) -> dict[str, Any]:
        return {"command": "predict", "model": self.digest}

    def start(self, backend: Backend) -> Engine:
        model = gpuseg.PixelClassifier.load(self.model, device=backend)
        if digest_of(self.model) != self.digest:
            raise ValueError(f"{self.model} changed during the run; run the command again")
        return Engine(
            lambda images, names: model.predict_outputs(images, outputs=tuple(names)),
            lambda source, names: model.predict_tiles(source, outputs=tuple(names), tile=TILE),
            Legend(tuple(model.classes_.tolist()), model.colours_),
        )
