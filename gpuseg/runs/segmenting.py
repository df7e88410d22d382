"""The job of ``gpuseg segment``."""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from typing import ClassVar

from gpuseg.backends import Backend
from gpuseg.consensus.api import segment_many
from gpuseg.consensus.fine import fine_goal
from gpuseg.consensus.request import Request
from gpuseg.core.box import Box
from gpuseg.core.source import Source
from gpuseg.ops.planes import check_grid_size
from gpuseg.regions.fine import stream_regions
from gpuseg.runs.jobs import Engine, Job, Maps, Share


@dataclass(frozen=True)
class SegmentJob(Job):
    request: Request
    ndim: int
    command: ClassVar[str] = "segment"
    extras: ClassVar[tuple[str, ...]] = ("overlay", "confidence", "boundaries", "table", "polygons")

    def start(self, backend: Backend) -> Engine:
        return _Segmenter(self, backend)


class _Segmenter(Engine):
    def __init__(self, job: SegmentJob, backend: Backend) -> None:
        super().__init__(job, backend)
        self.ndim = job.ndim
        self._request = job.request

    def has_boxes(self, unit: Source, names: Sequence[str]) -> bool:
        """Only the labels of fine regions come in boxes."""
        is_fine = fine_goal(unit.shape, self._request) is not None
        if is_fine and tuple(names) == ("labels",):
            return True
        try:
            check_grid_size(unit.shape, "image")
        except ValueError as error:
            remedy = (
                "save no confidence or boundaries" if is_fine else "pass --size, or read a smaller --level"
            )
            raise ValueError(f"{error}; for a larger one, {remedy}") from None
        return False

    def images(self, units: Iterable[Source], names: Sequence[str]) -> Iterator[Maps]:
        for result in segment_many(units, device=self.backend, **self._request._asdict()):
            yield {name: getattr(result, name) for name in names}

    def boxes(self, unit: Source, names: Sequence[str], share: Share | None) -> Iterator[tuple[Box, Maps]]:
        goal = fine_goal(unit.shape, self._request)
        assert goal is not None
        for box, labels in stream_regions(self.backend, unit, goal, run=share):
            yield box, {"labels": labels}
