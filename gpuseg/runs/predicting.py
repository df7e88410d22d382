"""The job of ``gpuseg predict``: classes, the objects of one class, or the objects of a model for them."""

import functools
import itertools
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from typing import Any, ClassVar

from gpuseg.backends import Backend
from gpuseg.classifier.estimator import PixelClassifier
from gpuseg.classifier.predictor import Predictor
from gpuseg.classifier.storage import load_model
from gpuseg.core.box import Box
from gpuseg.core.source import Source
from gpuseg.files.legend import Legend
from gpuseg.runs.identity import digest_of
from gpuseg.runs.jobs import Content, Engine, Job, Maps, Share

_SHARED_BOX_PIXELS = 1 << 22  # A worker checks the image anew for each box.


@dataclass(frozen=True)
class PredictJob(Job):
    model: str
    digest: str
    on_shift: str | None = None
    split: int | str | None = None
    command: ClassVar[str] = "predict"
    extras: ClassVar[tuple[str, ...]] = ("overlay", "probabilities", "confidence", "table", "polygons")

    def settings(self) -> dict[str, Any]:
        return super().settings() | {"model": None}  # Its contents count, not its path.

    def start(self, backend: Backend) -> Engine:
        model = load_model(self.model, kind=None)
        if digest_of([self.model]) != self.digest:
            raise ValueError(f"{self.model} changed during the run; run the command again")
        if model.kind == "objects":
            return _ObjectFinder(self, backend, model)
        return (_Classifier if self.split is None else _Splitter)(self, backend, model)


class _Applying(Engine):
    job: PredictJob

    def __init__(self, job: PredictJob, backend: Backend, model: Any) -> None:
        super().__init__(job, backend)
        self.ndim = model.ndim
        self.n_channels = model.form.n_channels
        self.reading = replace(job.reading, bands=job.reading.bands or model.bands)


class _Classifier(_Applying):
    content: Content = "classes"

    def __init__(self, job: PredictJob, backend: Backend, model: Any) -> None:
        super().__init__(job, backend, model)
        self._classifier = PixelClassifier.from_model(model, device=backend)
        self.legend = Legend.of_model(self._classifier)
        self.predictor(["labels"])  # Wrong settings are refused once, not once for every file.

    def predictor(self, names: Sequence[str]) -> Predictor:
        return self._classifier.predictor(tuple(names), on_shift=self.job.on_shift or "refuse")

    def images(self, units: Iterable[Source], names: Sequence[str]) -> Iterable[Maps]:
        return self.predictor(names).many(units)

    def boxes(self, unit: Source, names: Sequence[str], share: Share | None) -> Iterable[tuple[Box, Maps]]:
        predictor = self.predictor(names)._replace(compact=True)
        chunks = (1,) * (unit.ndim - len(self.chunks)) + self.chunks
        sides = zip(predictor.tile_shape(unit), chunks, strict=True)
        shape = [max(side // chunk, 1) * chunk for side, chunk in sides]
        if share is not None and Box.whole(shape).size < _SHARED_BOX_PIXELS:
            shape[-2:] = [2 * side for side in shape[-2:]]
        boxes, wanted = itertools.tee(unit.bounds.grid(shape))
        if share is None:
            return zip(boxes, predictor.boxes(unit, wanted), strict=True)
        return zip(boxes, share(functools.partial(_classify_box, self.job, unit, names), wanted), strict=True)


def _classify_box(job: PredictJob, unit: Source, names: Sequence[str], backend: Backend, box: Box) -> Maps:
    return _Classifier(job, backend, load_model(job.model)).predictor(names).box(unit, box)


class _Splitter(_Classifier):
    content = "objects"

    def __init__(self, job: PredictJob, backend: Backend, model: Any) -> None:
        super().__init__(job, backend, model)
        assert self.legend is not None
        self._value = _class_called(job.split, self.legend)
        self.legend = None

    def images(self, units: Iterable[Source], names: Sequence[str]) -> Iterator[Maps]:
        units, taken = itertools.tee(units)
        for maps in super().images(taken, names):
            unit = next(units)
            [(_, objects)] = self._split(unit, [(unit.bounds, maps)])
            yield objects

    def boxes(self, unit: Source, names: Sequence[str], share: Share | None) -> Iterator[tuple[Box, Maps]]:
        return self._split(unit, super().boxes(unit, names, share))

    def _split(self, unit: Source, classes: Iterable[tuple[Box, Maps]]) -> Iterator[tuple[Box, Maps]]:
        from gpuseg.objects.split import split_boxes

        labels = ((box, maps["labels"]) for box, maps in classes)
        spacing = unit.spacing and unit.spacing[-self.ndim :]
        for box, objects in split_boxes(self.backend, labels, unit.shape, self._value, spacing, self.ndim):
            yield box, {"labels": objects}


def _class_called(wanted: int | str | None, legend: Legend) -> int:
    """The class that has this value, colour or name."""
    text = str(wanted).strip()
    for value in legend.classes:
        if wanted == value or text.upper() == legend.name(value):
            return value
    for value, name in legend.names.items():
        if text == name:
            return value
    listed = ", ".join(
        f"{legend.name(value)} {legend.names.get(value, '')}".strip() for value in legend.classes
    )
    raise ValueError(f"split is {wanted!r}, which is no class of the model; pass one of {listed}")


class _ObjectFinder(_Applying):
    content = "objects"
    can_share = False

    def __init__(self, job: PredictJob, backend: Backend, model: Any) -> None:
        from gpuseg.objects.estimator import ObjectSegmenter

        if job.split is not None:
            raise ValueError(f"split is {job.split!r}, but the model finds objects already; leave it out")
        super().__init__(job, backend, model)
        self._segmenter = ObjectSegmenter.from_model(model, device=backend)

    def images(self, units: Iterable[Source], names: Sequence[str]) -> Iterator[Maps]:
        return (
            {"labels": labels} for labels in self._segmenter.predict_many(units, on_shift=self.job.on_shift)
        )

    def boxes(self, unit: Source, names: Sequence[str], share: Share | None) -> Iterator[tuple[Box, Maps]]:
        chunks = (1,) * (unit.ndim - len(self.chunks)) + self.chunks
        for box, labels in self._segmenter.predict_boxes(unit, chunks, on_shift=self.job.on_shift):
            yield box, {"labels": labels}
