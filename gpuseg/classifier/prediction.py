"""Applying a model: to batches of small images, and tile by tile to large ones."""

import math
from collections.abc import Iterable, Iterator, Sequence
from itertools import chain
from typing import Any, NamedTuple

import numpy as np

from gpuseg.backends import Array, Backend, on_gpu
from gpuseg.backends.primitives.multiscale import smooth
from gpuseg.backends.primitives.scores import best_class, softmax
from gpuseg.classifier.boxes import Box
from gpuseg.classifier.extraction import Block
from gpuseg.classifier.forms import Batch, Conversion, find_conversion
from gpuseg.classifier.lanes import count_lanes, in_lanes
from gpuseg.classifier.model import Evaluator, Model

OUTPUTS = ("labels", "probabilities", "confidence")
NO_DATA = -1
_BATCH_IMAGES = 256
_SHARE_PIXELS = {"cpu": 1 << 17, "cuda": 1 << 21}  # What one thread takes of a batch at a time.
_LANE_SIDE = 2048  # Of the pieces in which a large image passes through a GPU.

Outputs = dict[str, Array]


class _Waiting(NamedTuple):
    image: Array
    conversion: Conversion


class Predictor(NamedTuple):
    """One request: a model on a device, and what is wanted of it."""

    backend: Backend
    model: Model
    evaluator: Evaluator
    learner: str
    outputs: Sequence[str]

    def one(self, image: Array, tile: int | None = None) -> Outputs:
        with self.backend.active():
            batch = Batch([image], self._conversion(image, "image"))
            return self._area(self.backend, batch, batch.bounds, tile)[0]

    def tiles(self, source: Any, tile: int) -> Iterator[tuple[int, int, Outputs]]:
        backend = self.backend
        with backend.active():
            batch = Batch([source], self._conversion(source, "source"))
        # Neighbours in a row share their halo if they are made together.
        together = max(self.model.extractor.tile(backend) ** 2 // (2 * tile * tile), 1)
        for run in batch.bounds.grid(tile, tile * together):
            with backend.active():
                [results] = self._area(backend, batch, run)
                pieces = [
                    (box.top, box.left, {k: v[box.within(run).slices].copy() for k, v in results.items()})
                    for box in run.grid(tile, tile)
                ]
            del results
            yield from pieces

    def many(self, images: Iterable[Array]) -> Iterator[Outputs]:
        """Results in order. Those before an image that is refused are given before its error is raised."""
        backend = self.backend
        limit = self.model.extractor.tile(backend) ** 2 // 2
        capacity = 2 * limit if backend.kind == "cuda" else 4 * _SHARE_PIXELS["cpu"] * backend.threads
        waiting: list[_Waiting] = []
        pixels = 0
        numbered = enumerate(images)
        while True:
            try:
                index, image = next(numbered)
                size = image.shape[0] * image.shape[1]
                with backend.active():
                    conversion = self._conversion(image, f"images[{index}]" if index else "image")
            except StopIteration:
                break
            except Exception:
                yield from self._flush(waiting)
                raise
            if size > limit or pixels + size > capacity or len(waiting) == _BATCH_IMAGES:
                yield from self._flush(waiting)
                waiting, pixels = [], 0
            # A copy, since the caller may reuse its buffer for the next image.
            with backend.active():
                waiting.append(_Waiting(image if size > limit else image.copy(), conversion))
            pixels += size
            if size > limit:
                yield from self._flush(waiting)
                waiting, pixels = [], 0
        yield from self._flush(waiting)

    def _conversion(self, image: Any, name: str) -> Conversion:
        return find_conversion(self.backend, self.model.form, image, name)

    def _flush(self, waiting: list[_Waiting]) -> list[Outputs]:
        alike: dict[tuple, list[int]] = {}
        for index, (image, conversion) in enumerate(waiting):
            alike.setdefault((image.shape, image.dtype, on_gpu(image), conversion), []).append(index)
        groups = []
        for (shape, *_), indices in alike.items():
            step = max(_SHARE_PIXELS[self.backend.kind] // (shape[0] * shape[1]), 1)
            groups += [indices[first : first + step] for first in range(0, len(indices), step)]
        share = Backend.share if any(is_on_gpu for _, _, is_on_gpu, _ in alike) else in_lanes
        with self.backend.active():
            results = share(self.backend, self._alike, [[waiting[i] for i in group] for group in groups])
        by_index = dict(zip(chain(*groups), chain(*results), strict=True))
        return [by_index[index] for index in range(len(waiting))]

    def _alike(self, backend: Backend, group: list[_Waiting]) -> list[Outputs]:
        batch = Batch([item.image for item in group], group[0].conversion)
        try:
            return self._area(backend, batch, batch.bounds)
        except MemoryError:
            if len(group) == 1:
                raise
        return self._alike(backend, group[: len(group) // 2]) + self._alike(backend, group[len(group) // 2 :])

    def _area(self, backend: Backend, batch: Batch, area: Box, tile: int | None = None) -> list[Outputs]:
        """The outputs for ``area`` of each image. Only those that stay on a GPU are whole in its memory."""
        to_gpu = on_gpu(batch.images[0])
        xp = backend.xp if to_gpu else np
        layouts = {
            "labels": (area.shape, np.int32),
            "probabilities": ((*area.shape, len(self.model.classes)), np.float32),
            "confidence": (area.shape, np.float32),
        }
        results = [{name: xp.empty(*layouts[name]) for name in self.outputs} for _ in batch.images]

        def classify(block: Block) -> None:
            outputs, place = self._classify(block), block.box.within(area).slices
            targets = [result[name][place] for name in outputs for result in results[block.images]]
            values = list(outputs.values())
            if backend.kind == "cuda" and not to_gpu:
                for target in targets:
                    target.fill(0)  # Takes the page faults while the GPU is still at work.
                values = backend.download_all(*map(backend.xp.ascontiguousarray, values))
            for target, part in zip(targets, chain(*values), strict=True):
                target[...] = part

        def visit(worker: Backend, piece: Box) -> None:
            self.model.extractor.visit(
                worker, batch, piece, classify, tile=tile, border=int(self._smoothing > 0)
            )

        # Other sources than plain arrays may not bear being read by several threads.
        is_large = isinstance(batch.images[0], np.ndarray) and math.prod(area.shape) > _LANE_SIDE**2
        pieces = area.split(_LANE_SIDE**2, _LANE_SIDE) if is_large and count_lanes(backend) > 1 else [area]
        in_lanes(backend, visit, list(pieces))
        if to_gpu:
            return [
                {name: backend.for_inputs(batch.images[0]).deliver(array) for name, array in result.items()}
                for result in results
            ]
        return results

    def _classify(self, block: Block) -> Outputs:
        backend, xp = block.backend, block.backend.xp
        n_features, *grid = block.features.shape
        scores = self.evaluator.scores(backend, block.features.reshape(n_features, -1), self.learner)
        probabilities = xp.empty((len(scores), *grid), np.float32)
        softmax(backend, scores, probabilities.reshape(scores.shape))
        if weight := self._smoothing:
            probabilities = smooth(backend, probabilities, (1 - 2 * weight, weight), 1)
        inner = (..., *block.box.within(block.extent).slices)
        outputs = {}
        if "labels" in self.outputs:
            classes = backend.to_device(self.model.classes, np.int32)
            labels = best_class(backend, probabilities.reshape(scores.shape), classes).reshape(grid)[inner]
            outputs["labels"] = labels if block.valid is None else xp.where(block.valid, labels, NO_DATA)
        probabilities = probabilities[inner]
        if block.valid is not None:
            probabilities *= block.valid
        if "confidence" in self.outputs:
            outputs["confidence"] = probabilities.max(axis=0)
        if "probabilities" in self.outputs:
            outputs["probabilities"] = probabilities.transpose(1, 2, 3, 0)
        return outputs

    @property
    def _smoothing(self) -> float:
        return self.model.stack.smoothing if self.learner == "stack" else 0.0
