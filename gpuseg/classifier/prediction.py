"""Applying a model. :func:`predict_tile` has the steps, and :class:`Predictor` cuts any input into tiles for it."""

import itertools
import math
from collections.abc import Iterable, Iterator, Sequence
from typing import Any, NamedTuple

import numpy as np

from gpuseg.backends import Array, Backend, on_gpu
from gpuseg.backends.primitives.multiscale import smooth
from gpuseg.backends.primitives.scores import best_class, softmax
from gpuseg.classifier.admission import admit
from gpuseg.classifier.extraction import Planes, Slab, Window, features_of, stacks_in, tiles_of
from gpuseg.classifier.forms import Conversion
from gpuseg.classifier.inputs import spacing_of
from gpuseg.classifier.model import Evaluator, Model
from gpuseg.core.box import Box
from gpuseg.core.source import ArraySource, Source
from gpuseg.execute.batches import Demand, run_batches
from gpuseg.execute.jobs import run_jobs
from gpuseg.execute.tiles import Tile

OUTPUTS = ("labels", "probabilities", "confidence")
NO_DATA = -1
_BATCH_IMAGES = 256
_BATCH_BYTES_PER_PIXEL = 16  # Only the pixels and the results: a batch is itself cut into tiles.

Outputs = dict[str, Array]


class Request(NamedTuple):
    """What is wanted of a model."""

    model: Model
    evaluator: Evaluator
    learner: str
    outputs: Sequence[str]
    on_shift: str = "refuse"

    @property
    def smoothing(self) -> float:
        return self.model.stack.smoothing if self.learner == "stack" else 0.0

    @property
    def border(self) -> tuple[int, ...]:
        """How far the smoothing reads probabilities around a pixel."""
        return (0, 1, 1) if self.smoothing else (0, 0, 0)


class Target(NamedTuple):
    """Where results go: for each output, an array for each plane of ``box``."""

    box: Box
    arrays: dict[str, Sequence[Array]]

    def write(self, backend: Backend, box: Box, outputs: Outputs) -> None:
        planes, *area = box.within(self.box).slices
        places = [plane[*area] for name in outputs for plane in self.arrays[name][planes]]
        values = list(outputs.values())
        if backend.grain.has_own_memory and not on_gpu(places[0]):
            for place in places:
                place.fill(0)  # Takes the page faults while the GPU is still at work.
            values = backend.download_all(*map(backend.xp.ascontiguousarray, values))
        for place, plane in zip(places, itertools.chain(*values), strict=True):
            place[...] = plane


def predict_tile(backend: Backend, request: Request, planes: Planes, tile: Tile, target: Target) -> None:
    """Read a tile, and for each slab of it: filter, score, smooth, and choose."""
    window = Window(backend, request.model.extractor, planes, tile.window)
    for core in window.split(tile.core):
        slab = window.slab(core)
        scored = _score(backend, request, slab, core.grown(request.border, planes.bounds))
        _choose(backend, request, scored, core, target)


class _Scored(NamedTuple):
    box: Box
    probabilities: Array
    """(n_classes, *box.shape)"""
    valid: Array | None


def _score(backend: Backend, request: Request, slab: Slab, box: Box) -> _Scored:
    """The learners' probabilities. Features exist for one block at a time."""
    n_classes = len(request.model.classes)
    probabilities = backend.xp.empty((n_classes, *box.shape), np.float32)

    def score_block(worker: Backend, block: Box) -> None:
        features = slab.features_in(worker, block).reshape(-1, block.size)
        scores = request.evaluator.scores(worker, features, request.learner)
        out = probabilities if block == box else worker.xp.empty((n_classes, *block.shape), np.float32)
        softmax(worker, scores, out.reshape(scores.shape))
        if block != box:
            probabilities[:, *block.within(box).slices] = out

    backend.share(score_block, request.model.extractor.blocks(backend, box))
    return _Scored(
        box, probabilities, None if slab.valid is None else slab.valid[box.within(slab.box).slices]
    )


def _choose(backend: Backend, request: Request, scored: _Scored, core: Box, target: Target) -> None:
    """Smooth the probabilities, and write what is asked for."""

    def choose_in_block(worker: Backend, block: Box) -> None:
        xp = worker.xp
        extent = block.grown(request.border, scored.box)
        probabilities = xp.ascontiguousarray(scored.probabilities[:, *extent.within(scored.box).slices])
        if weight := request.smoothing:
            probabilities = smooth(worker, probabilities, (1 - 2 * weight, weight), 1)
        inner = block.within(extent).slices
        valid = None if scored.valid is None else scored.valid[block.within(scored.box).slices]
        outputs = {}
        if "labels" in request.outputs:
            classes = worker.to_device(request.model.classes, np.int32)
            labels = best_class(worker, probabilities.reshape(-1, extent.size), classes)
            labels = labels.reshape(extent.shape)[inner]
            outputs["labels"] = labels if valid is None else xp.where(valid, labels, NO_DATA)
        probabilities = probabilities[:, *inner] if valid is None else probabilities[:, *inner] * valid
        if "confidence" in request.outputs:
            outputs["confidence"] = probabilities.max(axis=0)
        if "probabilities" in request.outputs:
            outputs["probabilities"] = probabilities.transpose(1, 2, 3, 0)
        target.write(worker, block, outputs)

    backend.share(choose_in_block, request.model.extractor.blocks(backend, core))


class Input(NamedTuple):
    """A source that a model has accepted."""

    source: Source
    conversion: Conversion


class Predictor(NamedTuple):
    """A request on a device. Its results do not depend on the boxes, the tiles or the batches."""

    backend: Backend
    request: Request
    spacing: Any = None
    """The size of the pixels of every input; by default its own, or else that of the training images."""
    tile: int | None = None
    """The longest side of a tile; by default, what fits the memory."""

    def tile_shape(self, source: Source) -> tuple[int, ...]:
        """The shape of the boxes that are quickest to ask for."""
        return (1, *self._tile_shape(source))[-source.ndim :]

    def check(self, source: Source, name: str = "image") -> Input:
        """Raises ValueError unless the model can take ``source``."""
        spacing_of(source, self.spacing, self.request.model.ndim)
        with self.backend.active():
            return Input(source, admit(self.backend, self.request.model, source, name, self.request.on_shift))

    def on_device(self, worker: Backend, image: Input, box: Box) -> Outputs:
        """The outputs in one box as arrays of ``worker``, for a job that goes on with them."""
        return self._outputs(worker, image, box, worker.xp)

    def whole(self, source: Source, out: Any = None) -> Array:
        """The request's one output, in a new array or in ``out``."""
        if out is not None:
            self._write(source, out)
            return out
        [result] = self.box(source, source.bounds).values()
        return result

    def features(self, source: Source) -> Array:
        backend = self.backend.for_inputs(source)
        with backend.active():
            planes = Planes([source], self.check(source, "image").conversion)
            return features_of(backend, self.request.model.extractor, planes, source.bounds)

    def box(self, source: Source, box: Box, name: str = "image") -> Outputs:
        """The outputs in one box of a source."""
        with self.backend.active():
            return self._box(self.backend, self.check(source, name), box)

    def boxes(self, source: Source, boxes: Iterable[Box], name: str = "image") -> Iterator[Outputs]:
        """The outputs in each box, lazily and in order. Neighbours in a row share their halo."""
        with self.backend.active():
            image = self.check(source, name)
            runs = _runs(boxes, math.prod(self._tile_shape(source)) // 2)

        def predict_run(worker: Backend, run: list[Box]) -> list[Outputs]:
            whole = _span(run)
            results = self._box(worker, image, whole)
            if len(run) == 1:
                return [results]
            parts = (box.within(whole).slices for box in run)
            return [{name: array[part].copy() for name, array in results.items()} for part in parts]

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
                    source = ArraySource(source.read(source.bounds).copy(), source.ndim, source.spacing)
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

    def _write(self, source: Source, out: Any) -> None:
        """Put the one output into ``out``, in boxes that are made of whole chunks of it."""
        [name] = self.request.outputs
        shape = tuple(self._layouts(source.shape)[name][0])
        if tuple(getattr(out, "shape", ())) != shape:
            raise ValueError(f"out has shape {getattr(out, 'shape', None)}; pass an array of shape {shape}")
        if name == "labels":
            _require_room(out, self.request.model.classes)
        chunks = getattr(out, "chunks", None) or (1,) * source.ndim
        steps = [
            max(side // chunk, 1) * chunk
            for side, chunk in zip(self.tile_shape(source), chunks, strict=False)
        ]
        cores, places = itertools.tee(source.bounds.grid(steps))
        for place, results in zip(places, self.boxes(source, cores), strict=True):
            values = results.pop(name)
            if name == "labels" and source.dtype.kind == "f":
                _require_room(out, np.array([int(values.min())]))
            out[place.slices] = values.get() if on_gpu(values) and not on_gpu(out) else values

    def _batch(self, backend: Backend, images: list[Input]) -> list[Outputs]:
        first = images[0]
        if first.source.ndim > 2:
            return [self._box(backend, image, image.source.bounds) for image in images]
        backend = backend.for_inputs(first.source)
        planes = Planes([image.source for image in images], first.conversion)
        results = [self._allocate(_home(backend), first.source.shape) for _ in images]
        arrays: dict[str, Any] = {name: [result[name] for result in results] for name in results[0]}
        self._fill(backend, planes, Target(planes.bounds, arrays))
        return [_delivered(backend, result) for result in results]

    def _box(self, backend: Backend, image: Input, box: Box) -> Outputs:
        backend = backend.for_inputs(image.source)
        return _delivered(backend, self._outputs(backend, image, box, _home(backend)))

    def _outputs(self, backend: Backend, image: Input, box: Box, xp: Any) -> Outputs:
        results = self._allocate(xp, box.shape)
        for index, stack, part in stacks_in(image.source, box):
            arrays = {name: array[index] for name, array in results.items()}
            self._fill(backend, Planes([stack], image.conversion), Target(part, arrays))
        return results

    def _fill(self, backend: Backend, planes: Planes, target: Target) -> None:
        shape = self._tile_shape(planes.sources[0])

        def work(worker: Backend, tile: Tile) -> None:
            predict_tile(worker, self.request, planes, tile, target)

        self.request.model.extractor.run(backend, work, planes, tiles_of(target.box, shape))

    def _tile_shape(self, source: Source) -> tuple[int, ...]:
        if self.tile:
            return (self.tile,) * 3
        model = self.request.model
        return model.extractor.tile_shape(self.backend.for_inputs(source), source, 4 * len(model.classes))

    def _allocate(self, xp: Any, shape: tuple[int, ...]) -> Outputs:
        layouts = self._layouts(shape)
        return {name: xp.empty(*layouts[name]) for name in self.request.outputs}

    def _layouts(self, shape: tuple[int, ...]) -> dict[str, tuple[tuple[int, ...], type]]:
        return {
            "labels": (shape, np.int32),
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


def _home(backend: Backend) -> Any:
    """The array module of the results. Only those that stay on a GPU are ever whole in its memory."""
    return backend.xp if backend.results_on_gpu else np


def _delivered(backend: Backend, results: Outputs) -> Outputs:
    if not backend.results_on_gpu:
        return results
    return {name: backend.deliver(array) for name, array in results.items()}


def _demand(image: Input) -> Demand:
    source = image.source
    kind = (source.shape, source.n_channels, source.dtype, on_gpu(source), image.conversion)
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
