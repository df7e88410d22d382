"""The steps of a prediction, for one tile. ``predictor.py`` cuts any input into tiles for them."""

import functools
import itertools
from collections.abc import Iterable, Iterator, Sequence
from typing import NamedTuple

import numpy as np

from gpuseg.backends import Array, Backend, on_gpu
from gpuseg.backends.primitives.scores import best_class, softmax
from gpuseg.classifier.blur import Blur
from gpuseg.classifier.extraction import Slab, Window
from gpuseg.classifier.model import Evaluator, Model
from gpuseg.classifier.stacks import Planes
from gpuseg.core.box import Box
from gpuseg.execute.tiles import Tile

OUTPUTS = ("labels", "probabilities", "confidence")
NO_DATA = -1

Outputs = dict[str, Array]


class Request(NamedTuple):
    """What is wanted of a model."""

    model: Model
    evaluator: Evaluator
    learner: str
    outputs: Sequence[str]
    on_shift: str = "refuse"

    def blur(self, planes: Planes) -> Blur:
        if self.learner != "stack":
            return Blur()
        across, within = self.model.blur
        return Blur.of(across / planes.zoom[0], within, self.model.stack.smoothing)

    def border(self, planes: Planes) -> tuple[int, ...]:
        """How far around a pixel probabilities are read, to smooth them and to resample them."""
        across, within, _ = self.blur(planes).reach
        within += planes.resampling is not None
        return across, within, within


class Target(NamedTuple):
    """Where results go: for each output, an array for each plane of ``box``, which is in the input's own pixels."""

    box: Box
    arrays: dict[str, Sequence[Array]]

    def places(self, name: str, box: Box) -> list[Array]:
        planes, *area = box.within(self.box).slices
        return [plane[*area] for plane in self.arrays[name][planes]]

    def write(self, backend: Backend, box: Box, outputs: Outputs) -> None:
        places = [place for name in outputs for place in self.places(name, box)]
        values = list(outputs.values())
        if backend.grain.has_own_memory and not on_gpu(places[0]):
            for place in places:
                place.fill(0)  # Takes the page faults while the GPU is still at work.
            values = backend.download_all(*map(backend.xp.ascontiguousarray, values))
        for place, plane in zip(places, itertools.chain(*values), strict=True):
            place[...] = plane


class _Scored(NamedTuple):
    box: Box
    probabilities: Array
    """(n_classes, *box.shape)"""
    valid: Array | None
    """(1, *box.shape): where there is data, unless that is everywhere."""


def predict_tile(backend: Backend, request: Request, planes: Planes, tile: Tile, target: Target) -> None:
    """Read a tile, filter its planes, score their pixels, smooth the probabilities, and choose the classes."""
    extractor = request.model.extractor
    border = request.border(planes)
    window = Window(backend, extractor, planes, tile.window)
    slabs = window.slabs(tile.core.grown(border, planes.bounds))
    scored = map(functools.partial(_score, backend, request), slabs)
    for core, nearby in _with_neighbours(scored, tile.core, border[0], planes.bounds):
        finish = functools.partial(_smooth_and_choose, request, planes, nearby, target)
        backend.share(finish, extractor.blocks(backend, core))


def _score(backend: Backend, request: Request, slab: Slab) -> _Scored:
    """The learners' probabilities. Features exist for one block at a time."""
    box = slab.core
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
    valid = None if slab.valid is None else slab.valid[None, *box.within(slab.box).slices]
    return _Scored(box, probabilities, valid)


def _with_neighbours(
    scored: Iterable[_Scored], core: Box, reach: int, bounds: Box
) -> Iterator[tuple[Box, list[_Scored]]]:
    """The planes of ``core``, as soon as all within ``reach`` of them are scored, with the slabs that hold those."""
    nearby: list[_Scored] = []
    done = core.start[0]
    for slab in scored:
        nearby = [*(other for other in nearby if other.box.stop[0] > done - reach), slab]
        last = slab.box.stop[0]
        ready = core.stop[0] if last == bounds.stop[0] else last - reach
        if ready > done:
            yield Box((done, *core.start[1:]), (ready, *core.stop[1:])), nearby
            done = ready


def _smooth_and_choose(
    request: Request, planes: Planes, nearby: list[_Scored], target: Target, backend: Backend, block: Box
) -> None:
    extent = block.grown(request.border(planes), planes.bounds)
    probabilities = _gather(backend, [(slab.box, slab.probabilities) for slab in nearby], extent)
    probabilities = request.blur(planes).apply(backend, probabilities, range(*block.within(extent).spans[0]))
    extent = Box((block.start[0], *extent.start[1:]), (block.stop[0], *extent.stop[1:]))
    valid = None
    if planes.resampling:
        block = planes.resampling.own_in(block).overlap(target.box)
        probabilities = planes.resampling.to_own(backend, probabilities, extent, block)
        extent = block
    elif nearby[0].valid is not None:
        [valid] = _gather(backend, [(slab.box, slab.valid) for slab in nearby], block)
    if block.size:
        target.write(backend, block, _choose(backend, request, probabilities, block.within(extent), valid))


def _choose(
    backend: Backend, request: Request, probabilities: Array, inner: Box, valid: Array | None
) -> Outputs:
    """The outputs in a box of (n_classes, B, H, W) probabilities."""
    outputs = {}
    if "labels" in request.outputs:
        classes = backend.to_device(request.model.classes, np.int32)
        labels = best_class(backend, probabilities.reshape(len(classes), -1), classes)
        labels = labels.reshape(probabilities.shape[1:])[inner.slices]
        outputs["labels"] = labels if valid is None else backend.xp.where(valid, labels, NO_DATA)
    probabilities = probabilities[:, *inner.slices]
    if valid is not None:
        probabilities = probabilities * valid
    if "confidence" in request.outputs:
        outputs["confidence"] = probabilities.max(axis=0)
    if "probabilities" in request.outputs:
        outputs["probabilities"] = probabilities.transpose(1, 2, 3, 0)
    return outputs


def _gather(backend: Backend, slabs: list[tuple[Box, Array]], box: Box) -> Array:
    """(n, *box.shape), from arrays of (n, ...) that each hold some planes."""
    overlaps = ((own.overlap(box).within(own), array) for own, array in slabs)
    parts = [array[:, *overlap.slices] for overlap, array in overlaps if overlap.size]
    return backend.xp.ascontiguousarray(
        parts[0] if len(parts) == 1 else backend.xp.concatenate(parts, axis=1)
    )


def mark_holes(backend: Backend, planes: Planes, target: Target) -> None:
    """Give resampled results the holes of the input, which the model's grid knows only roughly."""
    if planes.resampling is None or planes.sources[0].dtype.kind != "f":
        return
    for box in target.box.split(32 * backend.grain.sweep_pixels, backend.grain.tile_side):
        holes = ~backend.xp.isfinite(planes.read_own(backend, box)).all(axis=3)
        for name in target.arrays if holes.any() else ():
            for place, own in zip(target.places(name, box), holes, strict=True):
                place[own if on_gpu(place) else backend.to_host(own)] = NO_DATA if name == "labels" else 0
