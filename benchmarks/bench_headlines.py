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

import gpuseg
from benchmarks.harness import SIZES, Suite, make_image
from benchmarks.stack_model import load_or_train
from gpuseg.backends import Device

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
    for headline in itertools.chain(_consensus(suite), _stack(suite)):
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
    yield Headline("PixelClassifier.predict_many", predict, _photos(suite, "usual", 128), "megapixels", 400)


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
