"""Taking one batch of images through a preset, from upload to results."""

from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from functools import partial
from itertools import pairwise

import numpy as np

from gpuseg.backends import Array, Backend, on_gpu
from gpuseg.consensus.canvas import Canvas
from gpuseg.consensus.preset import Preset
from gpuseg.consensus.result import Segmentation
from gpuseg.execute.batches import Demand, run_batches


def segment_stream(backend: Backend, preset: Preset, images: Iterable[Array]) -> Iterator[Segmentation]:
    """The result of each (H, W, C) image, lazily and in order."""

    def copy(image: Array) -> Array:
        with backend.active():  # CuPy copies to the current device.
            return image.copy()

    def demand(image: Array) -> Demand:
        n_channels = image.shape[2]
        shape = preset.working_shape(image.shape[:2])
        return Demand((on_gpu(image), n_channels), shape, preset.bytes_per_pixel(n_channels), image.size)

    def work(worker: Backend, batch: list[Array]) -> list[Segmentation]:
        return segment_batch(worker.for_inputs(batch[0]), preset, batch)

    # Copies, since their source may use its buffer again.
    return run_batches(backend, work, map(copy, images), demand, window_images=backend.grain.batch_images)


def segment_batch(backend: Backend, preset: Preset, images: Sequence[Array]) -> list[Segmentation]:
    """Segment (H, W, C) images with one number of channels. The results keep ``images``, which must not change."""
    alike = defaultdict(list)
    for i, image in enumerate(images):
        alike[image.shape, image.dtype].append(i)
    canvases, parts = [], []
    for (shape, _), members in alike.items():
        samples = preset.as_samples(backend, backend.stack([images[i] for i in members]))
        canvases.append(_canvas(backend, preset, shape, samples))
        parts.append(preset.prepare(backend, samples, canvases[-1].working_shape))
    bounds = np.cumsum([0, *map(len, parts)]).tolist()
    planes = parts[0] if len(parts) == 1 else _padded(backend, parts, bounds)
    order = [i for members in alike.values() for i in members]
    working, states = preset.run(backend, planes, [images[i].shape[:2] for i in order])

    results = {}
    for start, stop in pairwise(bounds):
        canvas = canvases.pop(0)
        keep_image = preset.needs_image_again and canvas.samples is not None
        finished = preset.finish(canvas, working[start:stop], states[start:stop])
        for i, outcome in zip(order[start:stop], finished, strict=True):
            kept = images[i] if keep_image else None
            redraw = partial(_canvas_again, backend, preset, images[i].shape, kept)
            results[i] = Segmentation(*outcome, backend, redraw)
    return [results[i] for i in range(len(images))]


def _padded(backend: Backend, parts: Sequence[Array], bounds: Sequence[int]) -> Array:
    """(B, C, h, w) planes of several sizes as one array, with NaN on their right and below them."""
    largest = np.max([part.shape[1:] for part in parts], axis=0).tolist()
    planes = backend.xp.full((bounds[-1], *largest), np.nan, np.float32)
    for (start, stop), part in zip(pairwise(bounds), parts, strict=True):
        planes[start:stop, :, : part.shape[2], : part.shape[3]] = part
    return planes


def _canvas(backend: Backend, preset: Preset, shape: tuple[int, ...], samples: Array | None) -> Canvas:
    working_shape = preset.working_shape((shape[0], shape[1]))
    return Canvas(backend, working_shape, None if working_shape == shape[:2] else samples)


def _canvas_again(backend: Backend, preset: Preset, shape: tuple[int, ...], image: Array | None) -> Canvas:
    samples = None if image is None else preset.as_samples(backend, backend.stack([image]))
    return _canvas(backend, preset, shape, samples)
