"""The consensus pipeline and its building blocks, beside the Felzenszwalb of scikit-image and OpenCV.

The peers make only members, which is less than ``segment`` does. On a GPU, each answer is checked against
the CPU's before it is timed.
"""

import copy
import itertools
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
        image = make_image(kind, shape)
        large = shape == SIZES["large"]
        if large and suite.quick and not suite.on_gpu:
            continue
        _time(suite, "felzenszwalb", case, partial(gpuseg.felzenszwalb, image, 300, 0.8, MIN_SIZE))
        for preset, task in zip(PRESETS, _SEGMENT, strict=True):
            _time(suite, task, case, partial(_labels, gpuseg.segment, image, preset=preset))
            _later_questions(suite, preset, case, image)
        if not large:
            _members(suite, case, image)
        elif not suite.quick:
            _large_members(suite, case, image)
    _batches(suite)
    _other_inputs(suite)
    if not suite.on_gpu:
        _growth(suite)


def _labels(function: Callable, *args: Any, **options: Any) -> np.ndarray:
    return function(*args, **options).labels


def _time(suite: Suite, task: str, case: str, call: Callable, **extra: Any) -> None:
    """Time ``call(device=, threads=)`` on the device, and on a GPU also on the CPU."""
    _check(suite, f"{task}, {case}", call)
    suite.time(task, case, "gpuseg", partial(call, **suite.options), **extra)
    if suite.on_gpu:
        suite.time(task, case, "gpuseg cpu", partial(call, device="cpu"), **extra)


def _check(suite: Suite, name: str, call: Callable) -> None:
    if suite.on_gpu:
        agreement = np.mean(abs(call(**suite.options) - call(device="cpu")) < 0.01)
        assert agreement >= 0.999, f"{name}: the GPU and the CPU agree on {agreement:.2%} of pixels"


def _later_questions(suite: Suite, preset: str, case: str, image: np.ndarray) -> None:
    """Each is put to a copy of the result, which has kept no earlier answer."""
    result = cache(partial(gpuseg.segment, image, preset=preset))
    result(**suite.options)
    if suite.on_gpu:
        result(device="cpu")

    def answer(question: Callable, **where: Any) -> np.ndarray:
        return question(copy.copy(result(**where)))

    for name, question in _QUESTIONS.items():
        _time(suite, f"{name}, {preset}", case, partial(answer, question))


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
    _time(suite, "felzenszwalb, scale 1", case, partial(gpuseg.felzenszwalb, image))
    _time(suite, "ensemble", case, partial(gpuseg.ensemble, image))
    _fusion(suite, case, gpuseg.ensemble(image, **suite.options))
    _time(suite, "segment, default, solver cg", case, partial(_labels, gpuseg.segment, image, solver="cg"))
    for tool, peer in _peers(suite).items():
        suite.time("felzenszwalb", case, tool, partial(peer, image, 300, 0.8, MIN_SIZE))
        if not suite.quick:
            suite.time("felzenszwalb, scale 1", case, tool, partial(peer, image, 1, 0.8, 20))
        if not (suite.quick and suite.on_gpu):
            suite.time("ensemble", case, tool, partial(_peer_members, peer, image))
            _also_beside(suite, _SEGMENT)


def _large_members(suite: Suite, case: str, image: np.ndarray) -> None:
    """A peer's 24 members would take up to half an hour, so it is compared by the pixels of one member.

    Beside ``segment`` it shrinks the image as the paper preset does, and its members stay that small.
    """
    n_members = len(_LARGE_SIGMAS) * len(SCALES)
    pixels = image[..., 0].size
    fewer = f"{case}, {n_members} members"
    members = partial(gpuseg.ensemble, image, _LARGE_SIGMAS)
    _time(suite, "ensemble", fewer, members, pixels=n_members * pixels)
    _fusion(suite, fewer, members(**suite.options))

    def shrunk_members(peer: Callable) -> list[np.ndarray]:
        size = list(scaled_shape(image.shape[:2], PIXELS)[::-1])
        return _peer_members(peer, np.array(Image.fromarray(image).resize(size, Image.Resampling.BOX)))

    for tool, peer in _peers(suite).items():
        suite.time("felzenszwalb", case, tool, partial(peer, image, 300, 0.8, MIN_SIZE))
        _also_beside(suite, ["ensemble"], case=fewer, pixels=pixels)
        suite.time(_SEGMENT[0], case, f"{tool}, shrunk", partial(shrunk_members, peer))
        _also_beside(suite, _SEGMENT[1:])


def _fusion(suite: Suite, case: str, maps: np.ndarray) -> None:
    _time(suite, "fuse", case, partial(_labels, gpuseg.fuse, maps))
    _time(suite, "coassociation", case, partial(gpuseg.coassociation, maps))
    suite.time("coassociation", case, "NumPy", partial(_plain_coassociation, maps))


def _plain_coassociation(maps: np.ndarray) -> list[np.ndarray]:
    return [(np.diff(maps, axis=axis) == 0).sum(0) for axis in (2, 1)]


def _batches(suite: Suite) -> None:
    for case, shape, kind in suite.cases():
        if kind == "photo" and shape != SIZES["large"]:
            _batch(suite, case, [make_image(kind, shape, i) for i in range(16)])
        elif not suite.quick:
            images = [make_image(kind, shape, i) for i in range(4)]
            _batch(suite, case, images, repeat=shape != SIZES["large"])
    shapes = suite.size([(300 + 3 * i, 500 - 5 * i) for i in range(16)], [(30, 50), (33, 45)])
    _batch(suite, "mixed sizes", [make_image("photo", shape, i) for i, shape in enumerate(shapes)])
    if suite.data:
        _batch(suite, "BSDS", list(map(gpuseg.read_image, sorted(suite.data.glob("bsds/images/val/*.jpg")))))


def _batch(suite: Suite, case: str, images: list[np.ndarray], repeat: bool = True) -> None:
    """With ``repeat``, the images come round until there are enough to keep the device busy."""
    tools = {"gpuseg": (suite.options, suite.size(1024 if suite.on_gpu else 48, 2))}
    if suite.on_gpu:
        tools["gpuseg cpu"] = ({"device": "cpu"}, suite.size(96, 2))
    for preset in PRESETS:
        task = f"segment_many, {preset}"
        _check(suite, f"{task}, {case}", partial(_first_of_all, images, preset=preset))
        for tool, (options, n_images) in tools.items():
            stream = list(itertools.islice(itertools.cycle(images), n_images)) if repeat else images
            suite.time(
                task, case, tool, partial(_first_of_all, stream, preset=preset, **options), images=len(stream)
            )


def _first_of_all(images: list[np.ndarray], **options: Any) -> np.ndarray:
    results = gpuseg.segment_many(images, **options)
    first = next(results)
    deque(results, 0)
    return first.labels


def _other_inputs(suite: Suite) -> None:
    """A volume, a field of cells that needs the closer look, and a photograph with a grid of features."""
    rng = np.random.default_rng(0)
    side = suite.size(128, 12)
    ball = np.square(np.indices((side,) * 3) - side / 2).sum(axis=0) < side**2 / 9
    volume = np.uint8(rng.normal(80 + 80 * ball, 10))
    _time(suite, _SEGMENT[0], f"volume {side}^3", partial(_labels, gpuseg.segment, volume, channel_axis=None))
    side = suite.size(1020, 68)
    cells = np.square(np.indices((side, side)) % 34 - 17).sum(axis=0) < 50
    field = np.uint8(rng.normal(50 + 150 * cells, 5))
    _time(suite, _SEGMENT[0], f"cells {side}x{side}", partial(_labels, gpuseg.segment, field))
    height, width = SIZES["usual"]
    photo = make_image("photo", (height, width))
    grid = np.float32((photo[::14, ::14] - 128.0) @ rng.normal(size=(3, 384)))
    call = partial(_labels, gpuseg.segment, photo, embedding=grid)
    _time(suite, "segment, default, with an embedding", f"photo {width}x{height}", call)


def _growth(suite: Suite) -> None:
    """Time, and the peak of NumPy's and Numba's allocations, as the pixels grow tenfold."""
    for shape, preset in itertools.product((SIZES["usual"], (949, 1265), (3000, 4000)), PRESETS):
        call = partial(gpuseg.segment, make_image("photo", shape), preset=preset, **suite.options)
        tracemalloc.start()
        call()
        peak_mb = tracemalloc.get_traced_memory()[1] / 1e6
        tracemalloc.stop()
        case = f"{shape[1]}x{shape[0]}"
        suite.time(f"segment, {preset}: growth", case, "gpuseg", call, peak_mb=peak_mb)
