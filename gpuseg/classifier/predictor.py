"""Cutting any input into tiles for a prediction: one box, a stream of boxes, many images, or a Dask array."""

import functools
import itertools
import math
from collections.abc import Iterable, Iterator
from typing import Any, NamedTuple

import numpy as np

from gpuseg.backends import Array, Backend, on_gpu
from gpuseg.classifier.admission import admit
from gpuseg.classifier.extraction import features_of, tiles_of
from gpuseg.classifier.forms import Conversion
from gpuseg.classifier.inputs import array_behind, zoom_of
from gpuseg.classifier.model import Evaluator
from gpuseg.classifier.prediction import NO_DATA, Outputs, Request, Target, mark_holes, predict_tile
from gpuseg.classifier.stacks import Planes, stacks_in
from gpuseg.core.arguments import check_out
from gpuseg.core.box import Box, per_axis
from gpuseg.core.source import Source
from gpuseg.execute.batches import Demand, run_batches
from gpuseg.execute.jobs import run_jobs
from gpuseg.execute.lazy import DaskSource, map_tiles
from gpuseg.execute.tiles import Tile
from gpuseg.features.planes import FILL_REACH
from gpuseg.features.sets import ALIGNMENT

_BATCH_IMAGES = 256
_BATCH_BYTES_PER_PIXEL = 16  # Only the pixels and the results: a batch is itself cut into tiles.


class Input(NamedTuple):
    """A source that a model has accepted."""

    source: Source
    conversion: Conversion
    zoom: tuple[float, ...]

    def planes(self, *sources: Source) -> Planes:
        return Planes(sources or [self.source], self.conversion, self.zoom)


class Predictor(NamedTuple):
    """A request on a device. Its results do not depend on the boxes, the tiles or the batches."""

    backend: Backend
    request: Request
    spacing: Any = None
    """The size of the pixels of every input; by default its own, or else that of the training images."""
    tile: int | None = None
    """The longest side of a tile; by default, what fits the memory."""
    compact: bool = False
    """Give labels in the narrowest signed type that holds them, not as int32, so that deeper tiles fit."""

    def tile_shape(self, source: Source) -> tuple[int, ...]:
        """The shape of the boxes that are quickest to ask for."""
        planes = self._layout(source)
        depth, *sides = self._tile_shape(planes)
        sides = [max(int(side / zoom), 1) for side, zoom in zip(sides, planes.zoom[1:], strict=True)]
        return (1, depth, *sides)[-source.ndim :]

    def check(self, source: Source, name: str = "image") -> Input:
        """Raises ValueError unless the model can take ``source``."""
        zoom = self._layout(source, name).zoom
        with self.backend.active():
            conversion = admit(self.backend, self.request.model, source, name, self.request.on_shift)
        return Input(source, conversion, zoom)

    def on_device(self, worker: Backend, image: Input, box: Box) -> Outputs:
        """The outputs in one box as arrays of ``worker``, for a job that goes on with them."""
        return self._outputs(worker, image, box, worker.xp)

    def whole(self, source: Source, out: Any = None) -> Array:
        """The request's one output: in ``out``, or else in a new array, which is lazy if the source is Dask's."""
        if out is not None:
            self._replace(compact=True)._write(source, out)
            return out
        if isinstance(source, DaskSource):
            return self._lazily(source)
        [result] = self.box(source, source.bounds).values()
        return result

    def features(self, source: Source) -> Array:
        backend = self.backend.for_inputs(source)
        with backend.active():
            planes = self.check(source).planes()
            return features_of(backend, self.request.model.extractor, planes, source.bounds)

    def box(self, source: Source, box: Box, name: str = "image") -> Outputs:
        """The outputs in one box of a source."""
        with self.backend.active():
            return self._box(self.backend, self.check(source, name), box)

    def boxes(self, source: Source, boxes: Iterable[Box], name: str = "image") -> Iterator[Outputs]:
        """The outputs in each box, lazily and in order. Neighbours in a row share their halo."""
        with self.backend.active():
            image = self.check(source, name)
            runs = _runs(boxes, math.prod(self.tile_shape(source)) // 2)

        def predict_run(worker: Backend, run: list[Box]) -> list[Outputs]:
            whole = _span(run)
            results = self._box(worker, image, whole)
            if len(run) == 1:
                return [results]
            parts = (box.within(whole).slices for box in run)
            copies = ({name: array[part].copy() for name, array in results.items()} for part in parts)
            return [_delivered(worker.for_inputs(source), each) for each in copies]

        def load(run: list[Box]) -> float:
            return self.request.model.extractor.load(self.backend, _span(run))

        return (
            each for _, results in run_jobs(self.backend, predict_run, runs, load=load) for each in results
        )

    def many(self, sources: Iterable[Source]) -> Iterator[Outputs]:
        """The outputs of each source, lazily and in order. Those before an error are given before it is raised."""
        backend = self.backend
        limit = backend.grain.tile_side**2 // 2

        def take(index: int, source: Source) -> Input:
            with backend.active():
                if source.bounds.size <= limit:  # A copy, since the caller may reuse its buffer for the next.
                    source = source.copy()
                return self.check(source, f"images[{index}]" if index else "image")

        images = itertools.starmap(take, enumerate(sources))
        for is_small, group in itertools.groupby(images, lambda image: image.source.bounds.size <= limit):
            if is_small:
                pixels = backend.grain.batch_pixels
                yield from run_batches(
                    backend, self._batch, group, _demand, window_images=_BATCH_IMAGES, window_pixels=pixels
                )
                continue
            for image in group:
                with backend.active():
                    results = self._box(backend, image, image.source.bounds)
                yield results

    def _lazily(self, source: DaskSource) -> Any:
        [name] = self.request.outputs
        shape, dtype = self._layouts(())[name]
        # What is ready on a device cannot travel to Dask's workers, so each task prepares its own.
        portable = self._replace(request=self.request._replace(evaluator=None))  # type: ignore[arg-type]
        return map_tiles(
            source,
            portable.check,
            functools.partial(_predict_window, portable),
            self.tile_shape(source),
            self._reach(source),
            dtype=dtype,
            n_values=shape[0] if shape else None,
            is_threaded=self.backend.threads > 1,
        )

    def _reach(self, source: Source) -> tuple[int, ...]:
        """How far from a box of the source, at most, pixels are read for it."""
        planes = self._layout(source)
        across, within, _ = per_axis(
            self.request.model.extractor.halo(planes, self.request.border(planes)).reach, 3
        )
        within += ALIGNMENT
        if source.dtype.kind == "f":
            within += FILL_REACH + ALIGNMENT
        if planes.resampling:
            own, grid = (box.shape[-2:] for box in planes.resampling)
            within = math.ceil((within + 2) * max(own[0] / grid[0], own[1] / grid[1])) + 2
        return (0, across, within, within)[-source.ndim :]

    def _layout(self, source: Source, name: str = "image") -> Planes:
        """The source's first stack of planes, for its shape and its zoom."""
        model = self.request.model
        zoom = zoom_of(source, self.spacing, model.ndim, model.spacing, model.unit, name)
        return Planes([next(source.sections(3))[1]], zoom=zoom)

    def _write(self, source: Source, out: Any) -> None:
        """Put the one output into ``out``, in boxes that are made of whole chunks of it."""
        [name] = self.request.outputs
        check_out(out, tuple(self._layouts(source.shape)[name][0]), array_behind(source))
        if name == "labels":
            _require_room(out, self.request.model.classes)
        elif (dtype := np.dtype(getattr(out, "dtype", np.float32))).kind != "f":
            raise ValueError(f"out is {dtype}, which cannot hold {name}; pass an array of float32")
        chunks = getattr(out, "chunks", None) or (1,) * source.ndim
        chunks = getattr(out, "shards", None) or chunks
        steps = [
            max(side // chunk, 1) * chunk
            for side, chunk in zip(self.tile_shape(source), chunks, strict=False)
        ]
        cores, places = itertools.tee(source.bounds.grid(steps))
        for place, results in zip(places, self.boxes(source, cores), strict=True):
            values = results.pop(name)
            if name == "labels" and source.dtype.kind == "f":
                with self.backend.active():
                    _require_room(out, np.array([int(values.min())]))
            self.backend.write(out, place.slices, values)
            del values  # Before the next box takes its memory.

    def _batch(self, backend: Backend, images: list[Input]) -> list[Outputs]:
        first = images[0]
        if first.source.ndim > 2:
            return [self._box(backend, image, image.source.bounds) for image in images]
        backend = backend.for_inputs(first.source)
        planes = first.planes(*(image.source for image in images))
        results = [self._allocate(_home(backend), first.source.shape) for _ in images]
        arrays: dict[str, Any] = {name: [result[name] for result in results] for name in results[0]}
        self._fill(backend, planes, Target(planes.own_bounds, arrays))
        return [_delivered(backend, result) for result in results]

    def _box(self, backend: Backend, image: Input, box: Box) -> Outputs:
        backend = backend.for_inputs(image.source)
        return _delivered(backend, self._outputs(backend, image, box, _home(backend)))

    def _outputs(self, backend: Backend, image: Input, box: Box, xp: Any) -> Outputs:
        results = self._allocate(xp, box.shape)
        for index, stack, part in stacks_in(image.source, box):
            arrays = {name: array[index] for name, array in results.items()}
            self._fill(backend, image.planes(stack), Target(part, arrays))
        return results

    def _fill(self, backend: Backend, planes: Planes, target: Target) -> None:
        def work(worker: Backend, tile: Tile) -> None:
            predict_tile(worker, self.request, planes, tile, target)

        extractor = self.request.model.extractor
        cores = tiles_of(planes.grid_over(target.box), self._tile_shape(planes))
        extractor.run(backend, work, cores, extractor.halo(planes, self.request.border(planes)))
        mark_holes(backend, planes, target)

    def _tile_shape(self, planes: Planes) -> tuple[int, ...]:
        """On the model's grid."""
        if self.tile:
            return (self.tile,) * 3
        model = self.request.model
        source = planes.sources[0]
        border = self.request.border(planes)[0]
        kept_bytes = 4 * len(model.classes) * (2 + 2 * border)
        reach = model.extractor.reach(planes) + border
        layouts = map(self._layouts(()).__getitem__, self.request.outputs)
        result_bytes = sum(math.prod(shape) * np.dtype(dtype).itemsize for shape, dtype in layouts)
        backend = self.backend.for_inputs(source)
        return model.extractor.tile_shape(backend, source, reach, kept_bytes, result_bytes)

    def _allocate(self, xp: Any, shape: tuple[int, ...]) -> Outputs:
        layouts = self._layouts(shape)
        return {name: xp.empty(*layouts[name]) for name in self.request.outputs}

    def _layouts(self, shape: tuple[int, ...]) -> dict[str, tuple[tuple[int, ...], type]]:
        largest = int(self.request.model.classes[-1])
        return {
            "labels": (shape, np.min_scalar_type(-largest - 1).type if self.compact else np.int32),
            "probabilities": ((*shape, len(self.request.model.classes)), np.float32),
            "confidence": (shape, np.float32),
        }


def _require_room(out: Any, labels: np.ndarray) -> None:
    dtype = np.dtype(getattr(out, "dtype", np.int32))
    for label in labels[labels.astype(dtype) != labels]:
        meaning = " for no data" if label == NO_DATA else ""
        raise ValueError(
            f"out is {dtype}, which cannot hold the label {label}{meaning}; pass an array of int32"
        )


def _predict_window(predictor: Predictor, image: Input, window: Source, box: Box) -> Array:
    backend = predictor.backend
    with backend.active():
        request = predictor.request._replace(evaluator=Evaluator(backend, predictor.request.model.stack))
        [result] = (
            predictor._replace(request=request)._box(backend, image._replace(source=window), box).values()
        )
    return result


def _home(backend: Backend) -> Any:
    """The array module of the results. Only those that stay on a GPU are ever whole in its memory."""
    return backend.xp if backend.results_on_gpu else np


def _delivered(backend: Backend, results: Outputs) -> Outputs:
    if not backend.results_on_gpu:
        return results
    return {name: backend.deliver(array) for name, array in results.items()}


def _demand(image: Input) -> Demand:
    source = image.source
    kind = (source.shape, source.n_channels, source.dtype, on_gpu(source), image.conversion, image.zoom)
    return Demand(kind, source.shape, _BATCH_BYTES_PER_PIXEL, source.bounds.size * source.n_channels)


def _runs(boxes: Iterable[Box], most_pixels: int) -> Iterator[list[Box]]:
    """Consecutive boxes that together make a box, longer along the last axis."""
    run: list[Box] = []
    for box in boxes:
        follows = run and box.spans[:-1] == run[-1].spans[:-1] and box.start[-1] == run[-1].stop[-1]
        if run and not (follows and _span([run[0], box]).size <= most_pixels):
            yield run
            run = []
        run.append(box)
    if run:
        yield run


def _span(run: list[Box]) -> Box:
    return Box(run[0].start, run[-1].stop)
