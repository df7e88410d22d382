"""Taking images through a preset, alone or as a stream of batches."""

import math
from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from typing import Protocol

from gpuseg.backends import Backend, on_gpu
from gpuseg.consensus import paper
from gpuseg.consensus.default import pipeline as default
from gpuseg.consensus.fine import fine_goal, segment_finely
from gpuseg.consensus.inputs import Input
from gpuseg.consensus.request import Image, Request
from gpuseg.consensus.resample import Shape
from gpuseg.consensus.result import Segmentation
from gpuseg.execute.batches import Demand, run_batches

_MOST_THUMBNAILS = 16


class Pipeline(Protocol):
    """What the module of a preset provides."""

    def segment_stacks(
        self, backend: Backend, stacks: Sequence[Sequence[Image]], request: Request
    ) -> list[Segmentation]: ...
    def working_shape(self, shape: Shape, spacing: tuple[float, ...] | None, request: Request) -> Shape: ...
    def bytes_per_pixel(self, n_channels: int) -> int: ...


PIPELINES: dict[str, Pipeline] = {"default": default, "paper": paper}


def segment_stream(backend: Backend, inputs: Iterable[Input], request: Request) -> Iterator[Segmentation]:
    """The result of each image, lazily and in order."""
    pipeline = PIPELINES[request.preset]
    grain = backend.grain

    def demand(given: Input) -> Demand:
        source = given.source
        n_pixels = math.prod(source.shape)
        n_values = n_pixels * source.n_channels
        if fine_goal(source.shape, request):
            return Demand(object(), source.shape, 0, n_values)  # Of a kind of its own.
        shape = pipeline.working_shape(source.shape, given.proportions, request)
        # A batch is padded at full resolution too. A CPU pays for each padded pixel, and saves no launches.
        size = round(math.log2(n_pixels / math.prod(shape))) if grain.has_own_memory else source.shape
        kind = on_gpu(source), source.ndim, source.n_channels, size
        return Demand(kind, shape, pipeline.bytes_per_pixel(source.n_channels), n_values)

    def work(worker: Backend, batch: list[Input]) -> list[Segmentation]:
        return segment_inputs(worker.for_inputs(batch[0].source), batch, request)

    if grain.batch_images > 1:
        return run_batches(backend, work, inputs, demand, window_images=grain.batch_images)
    # Thumbnails share their Python, which only one thread can run at a time.
    return run_batches(
        backend, work, inputs, demand, window_images=_MOST_THUMBNAILS, window_pixels=grain.block_pixels
    )


def segment_inputs(backend: Backend, inputs: Sequence[Input], request: Request) -> list[Segmentation]:
    """Read inputs of one kind, segment them, and put their labels where they were asked for."""
    if goal := fine_goal(inputs[0].source.shape, request):
        return [segment_finely(backend, given, goal) for given in inputs]
    results = segment_batch(backend, [given.load(backend) for given in inputs], request)
    for given, result in zip(inputs, results, strict=True):
        if given.out is not None:
            backend.write(given.out, given.source.bounds.slices, result.labels)
            result.labels = given.out
    return results


def segment_batch(backend: Backend, images: Sequence[Image], request: Request) -> list[Segmentation]:
    """Segment images with one number of axes and of channels."""
    alike = defaultdict(list)
    for i, image in enumerate(images):
        alike[image.shape, image.spacing, image.pixels.dtype].append(i)
    stacks = [[images[i] for i in places] for places in alike.values()]
    order = [i for places in alike.values() for i in places]
    found = PIPELINES[request.preset].segment_stacks(backend, stacks, request)
    results = dict(zip(order, found, strict=True))
    return [results[i] for i in range(len(images))]
