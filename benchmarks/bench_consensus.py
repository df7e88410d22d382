"""The consensus pipeline and its building blocks, beside the Felzenszwalb of scikit-image and OpenCV.

The peers make only members, which is less than ``segment`` does. Calls on large images that take seconds are
timed once, with code that smaller images have warmed.
"""

import copy
import itertools
import statistics
import time
import tracemalloc
from collections import deque
from collections.abc import Callable
from functools import cache, partial
from typing import Any

import numpy as np
from PIL import Image
from skimage import segmentation

import gpuseg
from benchmarks.harness import SIZES, Suite, make_image
from gpuseg.consensus.paper import MIN_SIZE, PIXELS, SCALES, SIGMAS
from gpuseg.consensus.resample import scaled_shape

PRESETS = ("default", "paper")
_SEGMENT = [f"segment, {preset}" for preset in PRESETS]
_LARGE_SIGMAS = (0.4, 0.8)
_QUESTIONS = {
    "cut": lambda result: result.cut(min(2 * result.n_regions, result.max_regions)),
    "confidence": lambda result: result.confidence,
    "boundaries": lambda result: result.boundaries,
}


def run(suite: Suite) -> None:
    for case, shape, kind in suite.cases():
        image, large = make_image(kind, shape), shape == SIZES["large"]
        if large and suite.quick and not suite.on_gpu:
            continue
        _time(suite, "felzenszwalb", case, partial(gpuseg.felzenszwalb, image, 300, 0.8, MIN_SIZE))
        for preset, task in zip(PRESETS, _SEGMENT, strict=True):
            _time(suite, task, case, partial(_labels, gpuseg.segment, image, preset=preset))
            _later_questions(
                suite, preset, case, image, calls=1 if large or suite.toy else 3 if suite.quick else 9
            )
        if not large:
            _members(suite, case, image)
        elif not suite.quick:
            _large_members(suite, case, image)
    _batches(suite)
    if not suite.on_gpu:
        _growth(suite)


def _labels(function: Callable, *args: Any, **options: Any) -> np.ndarray:
    return function(*args, **options).labels


def _time(suite: Suite, task: str, case: str, call: Callable, calls: int = 0, **extra: Any) -> np.ndarray:
    """Time ``call(device=, threads=)`` on the device, and on a GPU also on the CPU, which must agree with it."""
    tools = {"gpuseg": suite.options} | ({"gpuseg cpu": {"device": "cpu"}} if suite.on_gpu else {})
    answers = [
        _timed(suite, task, case, tool, partial(call, **options), calls, **extra)
        for tool, options in tools.items()
    ]
    if suite.on_gpu:
        _check(f"{task}, {case}", *answers)
    return answers[0]


def _timed(
    suite: Suite, task: str, case: str, tool: str, call: Callable, calls: int = 0, **extra: Any
) -> Any:
    """Record the median of so many ``calls``, or of as many as the suite likes; return the last answer."""
    answers: deque = deque(maxlen=1)
    if not calls:
        suite.time(task, case, tool, lambda: answers.append(call()), **extra)
        return answers[0]
    seconds = []
    for _ in range(calls):
        start = time.perf_counter()
        answers.append(call())
        seconds.append(time.perf_counter() - start)
    suite.record(task, case, tool, seconds=statistics.median(seconds), **extra)
    return answers[0]


def _check(name: str, on_gpu: np.ndarray, on_cpu: np.ndarray) -> None:
    agreement = np.mean(abs(on_gpu - on_cpu) < 0.01)
    assert agreement >= 0.999, f"{name}: the GPU and the CPU agree on {agreement:.2%} of pixels"


def _later_questions(suite: Suite, preset: str, case: str, image: np.ndarray, calls: int) -> None:
    """Each is put to a copy of the result, which has kept no earlier answer."""
    result = cache(partial(gpuseg.segment, image, preset=preset))
    result(**suite.options)
    if suite.on_gpu:
        result(device="cpu")

    def answer(question: Callable, **where: Any) -> np.ndarray:
        return question(copy.copy(result(**where)))

    for name, question in _QUESTIONS.items():
        _time(suite, f"{name}, {preset}", case, partial(answer, question), calls)


def _peers(suite: Suite) -> dict[str, Callable]:
    """Each takes an image, scale, sigma and min_size."""
    peers = {"scikit-image": segmentation.felzenszwalb}
    if contributed := suite.peer("cv2.ximgproc"):
        create = contributed.segmentation.createGraphSegmentation
        peers["OpenCV"] = lambda image, scale, sigma, size: create(sigma, scale, size).processImage(image)
    return peers


def _peer_members(peer: Callable, image: np.ndarray) -> list[np.ndarray]:
    return [peer(image, scale, sigma, MIN_SIZE) for sigma in SIGMAS for scale in SCALES]


def _also_beside(suite: Suite, tasks: list[str], **changes: Any) -> None:
    """Let the last row stand beside other tasks too."""
    suite.rows += [{**suite.rows[-1], "task": task, **changes} for task in tasks]


def _members(suite: Suite, case: str, image: np.ndarray) -> None:
    _time(suite, "felzenszwalb, scale 1", case, partial(gpuseg.felzenszwalb, image), calls=suite.size(5, 1))
    _fusion(suite, case, _time(suite, "ensemble", case, partial(gpuseg.ensemble, image)))
    for tool, peer in _peers(suite).items():
        suite.time("felzenszwalb", case, tool, partial(peer, image, 300, 0.8, MIN_SIZE))
        if not suite.quick:
            _timed(suite, "felzenszwalb, scale 1", case, tool, partial(peer, image, 1, 0.8, 20), calls=5)
        if not (suite.quick and suite.on_gpu):
            suite.time("ensemble", case, tool, partial(_peer_members, peer, image))
            _also_beside(suite, _SEGMENT)


def _large_members(suite: Suite, case: str, image: np.ndarray) -> None:
    """A peer's 24 members would take up to half an hour, so it is compared by the pixels of one member.

    Beside ``segment`` it shrinks the image as the paper preset does, and its members stay that small.
    """
    n_members, pixels = len(_LARGE_SIGMAS) * len(SCALES), image[..., 0].size
    fewer = f"{case}, {n_members} members"
    members = partial(gpuseg.ensemble, image, _LARGE_SIGMAS)
    maps = _time(suite, "ensemble", fewer, members, calls=1, pixels=n_members * pixels)
    _fusion(suite, fewer, maps, calls=1)
    del maps

    def shrunk_members(peer: Callable) -> list[np.ndarray]:
        size = scaled_shape(image.shape[:2], PIXELS)[::-1]
        return _peer_members(peer, np.array(Image.fromarray(image).resize(size, Image.Resampling.BOX)))

    for tool, peer in _peers(suite).items():
        suite.time("felzenszwalb", case, tool, partial(peer, image, 300, 0.8, MIN_SIZE))
        _also_beside(suite, ["ensemble"], case=fewer, pixels=pixels)
        _timed(suite, _SEGMENT[0], case, f"{tool}, shrunk", partial(shrunk_members, peer), calls=1)
        _also_beside(suite, _SEGMENT[1:])


def _fusion(suite: Suite, case: str, maps: np.ndarray, calls: int = 0) -> None:
    _time(suite, "fuse", case, partial(_labels, gpuseg.fuse, maps), calls)
    _time(suite, "coassociation", case, partial(gpuseg.coassociation, maps), calls)
    _timed(suite, "coassociation", case, "NumPy", partial(_plain_coassociation, maps), calls)


def _plain_coassociation(maps: np.ndarray) -> list[np.ndarray]:
    return [(np.diff(maps, axis=axis) == 0).sum(0) for axis in (2, 1)]


def _batches(suite: Suite) -> None:
    for case, shape, kind in suite.cases():
        if kind == "photo" and shape != SIZES["large"]:
            _batch(suite, case, [make_image(kind, shape, i) for i in range(16)])
        elif not suite.quick:
            images = [make_image(kind, shape, i) for i in range(4)]
            _batch(suite, case, images, repeat=shape != SIZES["large"], calls=1)
    shapes = suite.size([(300 + 3 * i, 500 - 5 * i) for i in range(16)], [(30, 50), (33, 45)])
    _batch(suite, "mixed sizes", [make_image("photo", shape, i) for i, shape in enumerate(shapes)])
    if suite.data:
        _batch(suite, "BSDS", list(map(gpuseg.read_image, sorted(suite.data.glob("bsds/images/val/*.jpg")))))


def _batch(suite: Suite, case: str, images: list[np.ndarray], repeat: bool = True, calls: int = 0) -> None:
    """With ``repeat``, the images come round until there are enough to keep the device busy."""
    tools = {"gpuseg": (suite.options, suite.size(1024 if suite.on_gpu else 48, 2))}
    if suite.on_gpu:
        tools["gpuseg cpu"] = ({"device": "cpu"}, suite.size(96, 2))
    for preset in PRESETS:
        task, answers = f"segment_many, {preset}", []
        for tool, (options, n_images) in tools.items():
            stream = list(itertools.islice(itertools.cycle(images), n_images)) if repeat else images
            call = partial(_first_of_all, stream, preset=preset, **options)
            answers.append(_timed(suite, task, case, tool, call, calls, images=len(stream)))
        if suite.on_gpu:
            _check(f"{task}, {case}", *answers)


def _first_of_all(images: list[np.ndarray], **options: Any) -> np.ndarray:
    results = gpuseg.segment_many(images, **options)
    first = next(results)
    deque(results, 0)
    return first.labels


def _growth(suite: Suite) -> None:
    """Time, and the peak of NumPy's and Numba's allocations, as the pixels grow tenfold."""
    for shape, preset in itertools.product((SIZES["usual"], (949, 1265), (3000, 4000)), PRESETS):
        call = partial(gpuseg.segment, make_image("photo", shape), preset=preset, **suite.options)
        tracemalloc.start()
        call()
        peak_mb = tracemalloc.get_traced_memory()[1] / 1e6
        tracemalloc.stop()
        case = f"{shape[1]}x{shape[0]}"
        _timed(suite, f"segment, {preset}: growth", case, "gpuseg", call, calls=3, peak_mb=peak_mb)
