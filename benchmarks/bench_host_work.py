"""What the host does for each photograph of the default preset while a GPU does the rest. It needs no GPU.

A batch is segmented on the CPU while the host's stages are recorded, and each is then timed on what it was given.
"""

import copy
from collections.abc import Callable
from contextlib import ExitStack
from functools import partial
from typing import Any
from unittest import mock

import numpy as np

import gpuseg
from benchmarks.harness import SIZES, Suite, make_image
from gpuseg.backends import resolve
from gpuseg.consensus import seeds
from gpuseg.consensus.batch import segment_batch
from gpuseg.consensus.default import closer, hot_pixels, linking
from gpuseg.consensus.request import Image, Request

_TASK = "Host work of the default preset"
_STAGES = {
    "hot pixels": (hot_pixels, "without_hot_pixels"),
    "seeds": (seeds, "seeds_among"),
    "linking": (linking, "link_pieces"),
    "whether to look closer": (closer, "judge_samples"),
}


def run(suite: Suite) -> None:
    if suite.on_gpu:
        return
    images = _photographs(suite)
    calls: dict[str, list[Callable]] = {stage: [] for stage in _STAGES}
    with ExitStack() as patches:
        for stage, (module, name) in _STAGES.items():
            patches.enter_context(
                mock.patch.object(module, name, _recorded(getattr(module, name), calls[stage]))
            )
        results = segment_batch(resolve("cpu", 1), list(map(Image, images)), Request())
    calls["staging the images"] = [partial(np.stack, images, out=np.stack(images))]
    calls["copying out the results"] = [partial(copy.deepcopy, result) for result in results]

    total = 0.0
    for stage, recorded in calls.items():
        total += suite.time(_TASK, stage, "gpuseg", partial(_replay, recorded), images=len(images))
    suite.record(_TASK, "all, without CuPy's dispatch", "gpuseg", ms_per_image=1000 * total / len(images))


def _photographs(suite: Suite) -> list[np.ndarray]:
    count = suite.size(16 if suite.quick else 64, 2)
    if not suite.data:
        return [make_image("photo", SIZES["usual"], i) for i in range(count)]
    images = map(gpuseg.read_image, sorted(suite.data.glob("bsds/images/val/*.jpg")))
    return [image for image in images if image.shape[1] > image.shape[0]][:count]


def _recorded(function: Callable, calls: list[Callable]) -> Callable:
    def record(*args: Any) -> Any:
        calls.append(partial(function, *args))
        return function(*args)

    return record


def _replay(calls: list[Callable]) -> None:
    for call in calls:
        call()
