"""The rate of each pipeline on a GPU, with host arrays in and out, beside its target on an H100 and our CPU's rate.

All the GPU's figures come first, so a run that is cut short has the most valuable ones.
"""

import copy
import itertools
import tempfile
from collections import deque
from collections.abc import Callable, Iterator
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from PIL import Image
from scipy import ndimage

import gpuseg
from benchmarks.harness import SIZES, Suite, make_image
from benchmarks.stack_model import can_train, load_or_train
from gpuseg.backends import Device
from gpuseg.check.scene import Scene

_CPU_SHARE = 8  # The CPU gets this much less of a batch.


class Headline(NamedTuple):
    task: str
    call: Callable[[list, Device], Any]
    inputs: list
    unit: str
    """``"images"`` or ``"megapixels"``."""
    target: float | None = None
    """In units a second."""


def run(suite: Suite) -> None:
    if not suite.on_gpu:
        return
    timed = []
    for headline in itertools.chain(_consensus(suite), _stack(suite), _regions(suite), _trained_here(suite)):
        _time(suite, headline, "gpuseg", headline.inputs, suite.device)
        timed.append(headline)
    _folder_to_folder(suite)
    for headline in timed:
        _time(suite, headline, "gpuseg cpu", headline.inputs[::_CPU_SHARE], "cpu")


def _time(suite: Suite, headline: Headline, tool: str, inputs: list, device: Device) -> None:
    shape = _grid(headline.inputs[0])
    case = f"{len(headline.inputs)} of {'x'.join(map(str, shape[::-1]))}"
    amount = len(inputs) * (1 if headline.unit == "images" else np.prod(shape) / 1e6)
    seconds = suite.time(
        headline.task, case, tool, partial(headline.call, inputs, device), images=len(inputs)
    )
    rates = {f"{headline.unit}_per_s": float(amount / seconds), "target": headline.target}
    suite.record(f"Headline: {headline.task}", case, tool, **rates)


def _grid(image: np.ndarray) -> tuple[int, ...]:
    return image.shape[:2] if image.shape[-1] == 3 else image.shape


def _photos(suite: Suite, size: str, count: int) -> list[np.ndarray]:
    distinct = [make_image("photo", SIZES[size], index) for index in range(min(count, suite.size(16, 2)))]
    return list(itertools.islice(itertools.cycle(distinct), suite.size(count, len(distinct))))


def _consensus(suite: Suite) -> Iterator[Headline]:
    def many(preset: str, images: list, device: Device) -> None:
        deque(gpuseg.segment_many(images, preset=preset, device=device, threads=suite.threads), 0)

    def one(images: list, device: Device, **options: Any) -> None:
        gpuseg.segment(images[0], device=device, threads=suite.threads, **options)

    photos = _photos(suite, "usual", 1024)
    yield Headline("segment_many, default", partial(many, "default"), photos, "images", 2000)
    yield Headline("segment_many, paper", partial(many, "paper"), photos[:512], "images", 700)
    yield Headline("segment, one image", one, photos[:1], "images", 1 / 0.015)


def _stack(suite: Suite) -> Iterator[Headline]:
    if (model := load_or_train(suite)) is None:
        return

    def predict(images: list, device: Device) -> None:
        deque(copy.copy(model).set_params(device=device).predict_many(images), 0)

    yield Headline("PixelClassifier.predict", predict, _photos(suite, "large", 1), "megapixels", 400)
    batch = _photos(suite, "usual", 1) * suite.size(128, 2)  # The model would refuse the other photographs.
    yield Headline("PixelClassifier.predict_many", predict, batch, "megapixels", 400)


def _regions(suite: Suite) -> Iterator[Headline]:
    def fine(images: list, device: Device) -> None:
        gpuseg.segment(images[0], size=500, device=device, threads=suite.threads)

    def split(maps: list, device: Device) -> None:
        gpuseg.split_objects(maps[0] > 0, device=device, threads=suite.threads)

    def measure(maps: list, device: Device) -> None:
        gpuseg.measure(maps[0], device=device, threads=suite.threads)

    yield Headline("segment, size 500", fine, _photos(suite, "large", 1), "megapixels", 300)
    objects = ndimage.label(np.tile(Scene(64).objects, suite.size((64, 42), 1)))[0]
    yield Headline("split_objects", split, [objects], "megapixels")
    yield Headline("measure", measure, [objects], "megapixels")


def _trained_here(suite: Suite) -> Iterator[Headline]:
    """The pipelines whose models are trained on a made-up scene, and then take many copies of it at once."""
    if not can_train(suite):
        return
    scene = Scene(suite.size(128, 48))

    def predict(model: Any, images: list, device: Device) -> None:
        copy.copy(model).set_params(device=device, threads=suite.threads).predict(images[0])

    volume = np.tile(scene.weave, suite.size((16, 16, 8), 1))
    yield Headline(
        "PixelClassifier.predict, volume", partial(predict, scene.volume_model), [volume], "megapixels", 150
    )
    image = scene.enlarged(SIZES["large"])
    yield Headline("ObjectSegmenter.predict", partial(predict, scene.segmenter), [image], "megapixels", 100)


def _folder_to_folder(suite: Suite) -> None:
    photos = _photos(suite, "usual", 1024)
    with tempfile.TemporaryDirectory() as folder:
        source = Path(folder) / "images"
        source.mkdir()
        for index, photo in enumerate(photos):
            Image.fromarray(photo).save(source / f"{index}.jpg")
        targets = (Path(folder) / f"labels-{index}" for index in itertools.count())

        def segment(_: list, device: Device) -> None:
            gpuseg.runs.segment(source, next(targets), device=device, threads=suite.threads)

        _time(suite, Headline("runs.segment", segment, photos, "images", 600), "gpuseg", photos, suite.device)
