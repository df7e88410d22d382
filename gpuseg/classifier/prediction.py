"""Applying a model: to batches of small images, and tile by tile to large ones."""

from collections.abc import Iterable, Iterator, Sequence
from typing import Any, NamedTuple

import numpy as np

from gpuseg.backends import Array, Backend, on_gpu
from gpuseg.backends.primitives.multiscale import smooth
from gpuseg.backends.primitives.scores import best_class, softmax
from gpuseg.classifier.boxes import Box
from gpuseg.classifier.extraction import Block, one_thread
from gpuseg.classifier.forms import Batch, Conversion, find_conversion
from gpuseg.classifier.model import Evaluator, Model

OUTPUTS = ("labels", "probabilities", "confidence")
NO_DATA = -1
_BATCH_IMAGES = 256
_THREAD_PIXELS = 1 << 17  # What one CPU thread is given of a batch.

Outputs = dict[str, Array]


class _Waiting(NamedTuple):
    image: Array
    conversion: Conversion
    to_gpu: bool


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
            return self._area(self.backend, batch, batch.bounds, on_gpu(image), tile)[0]

    def tiles(self, source: Any, tile: int) -> Iterator[tuple[int, int, Outputs]]:
        backend = self.backend
        with backend.active():
            batch = Batch([source], self._conversion(source, "source"))
        # Neighbours in a row share their halo if they are made together.
        together = max(self.model.extractor.tile(backend) ** 2 // (2 * tile * tile), 1)
        for run in batch.bounds.grid(tile, tile * together):
            with backend.active():
                [results] = self._area(backend, batch, run, on_gpu(source))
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
        capacity = limit if backend.kind == "cuda" else 4 * _THREAD_PIXELS * backend.threads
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
            with backend.active():
                if size > limit:
                    batch = Batch([image], conversion)
                    alone = self._area(backend, batch, batch.bounds, on_gpu(image))
                else:
                    # A copy, since the caller may reuse its buffer for the next image.
                    waiting.append(_Waiting(image.copy(), conversion, on_gpu(image)))
                    alone, pixels = [], pixels + size
            yield from alone
        yield from self._flush(waiting)

    def _conversion(self, image: Any, name: str) -> Conversion:
        return find_conversion(self.backend, self.model.form, image, name)

    def _flush(self, waiting: list[_Waiting]) -> list[Outputs]:
        backend = self.backend
        alike: dict[tuple, list[int]] = {}
        for index, (image, *rest) in enumerate(waiting):
            alike.setdefault((image.shape, image.dtype, *rest), []).append(index)
        groups = []
        for (shape, *_), indices in alike.items():
            step = len(indices) if backend.kind == "cuda" else max(_THREAD_PIXELS // (shape[0] * shape[1]), 1)
            groups += [indices[first : first + step] for first in range(0, len(indices), step)]
        # With work for every thread, each takes whole images; otherwise they share each image.
        single = one_thread(backend)
        spread = backend.kind == "cpu" and len(groups) >= 2 * backend.threads
        outer, inner = (backend, single) if spread else (single, backend)
        with backend.active():
            results = outer.map(lambda group: self._alike(inner, [waiting[i] for i in group]), groups)
        by_index = {
            i: r for group, rs in zip(groups, results, strict=True) for i, r in zip(group, rs, strict=True)
        }
        return [by_index[index] for index in range(len(waiting))]

    def _alike(self, backend: Backend, group: list[_Waiting]) -> list[Outputs]:
        batch = Batch([item.image for item in group], group[0].conversion)
        try:
            return self._area(backend, batch, batch.bounds, group[0].to_gpu)
        except MemoryError:
            if len(group) == 1:
                raise
        return self._alike(backend, group[: len(group) // 2]) + self._alike(backend, group[len(group) // 2 :])

    def _area(
        self, backend: Backend, batch: Batch, area: Box, to_gpu: bool, tile: int | None = None
    ) -> list[Outputs]:
        """The outputs for ``area`` of each image. Only those that stay on a GPU are whole in its memory."""
        xp = backend.xp if to_gpu else np
        classes = backend.to_device(self.model.classes, np.int32)
        layouts = {
            "labels": (area.shape, np.int32),
            "probabilities": ((*area.shape, len(classes)), np.float32),
            "confidence": (area.shape, np.float32),
        }
        results = [{name: xp.empty(*layouts[name]) for name in self.outputs} for _ in batch.images]

        def classify(block: Block) -> None:
            place = block.box.within(area).slices
            for name, values in self._classify(block, classes).items():
                targets = [result[name][place] for result in results[block.images]]
                if backend.kind == "cuda" and not to_gpu:
                    for target in targets:
                        target.fill(0)  # Takes the page faults while the GPU is still at work.
                    values = backend.borrow(backend.xp.ascontiguousarray(values))
                for target, part in zip(targets, values, strict=True):
                    target[...] = part

        self.model.extractor.visit(backend, batch, area, classify, tile=tile, border=int(self._smoothing > 0))
        if to_gpu:
            return [
                {name: backend.deliver(array, True) for name, array in result.items()} for result in results
            ]
        return results

    def _classify(self, block: Block, classes: Array) -> Outputs:
        backend, xp = block.backend, block.backend.xp
        n_features, *grid = block.features.shape
        scores = self.evaluator.scores(backend, block.features.reshape(n_features, -1), self.learner)
        probabilities = xp.empty((len(classes), *grid), np.float32)
        softmax(backend, scores, probabilities.reshape(scores.shape))
        if weight := self._smoothing:
            probabilities = smooth(backend, probabilities, (1 - 2 * weight, weight), 1)
        inner = (..., *block.box.within(block.extent).slices)
        outputs = {}
        if "labels" in self.outputs:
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
