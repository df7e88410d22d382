"""The consensus pipeline and its building blocks, beside the Felzenszwalb of scikit-image and OpenCV."""

import itertools
import tracemalloc
from collections import deque
from functools import partial

import numpy as np
from skimage import segmentation

import gpuseg
from benchmarks.harness import SIZES, Suite, make_image
from gpuseg.consensus.paper import MIN_SIZE, SCALES, SIGMAS

PRESETS = ("default", "paper")
_ONE = [(0.8, 300)]
_GRID = list(itertools.product(SIGMAS, SCALES))


def run(suite: Suite) -> None:
    for case, shape, kind in suite.cases():
        image, large = make_image(kind, shape), shape == SIZES["large"]
        if large and suite.quick and not suite.on_gpu:
            continue
        _time(suite, "felzenszwalb", case, partial(gpuseg.felzenszwalb, image, 300, 0.8, MIN_SIZE))
        if not (large and suite.quick):
            _time_peers(suite, ["felzenszwalb"], case, image, _ONE)
        for preset in PRESETS:
            _time(suite, f"segment, {preset}", case, partial(_labels, gpuseg.segment, image, preset=preset))
        if large:
            continue
        _time(suite, "ensemble", case, partial(gpuseg.ensemble, image))
        if not suite.quick or not suite.on_gpu:
            _time_peers(
                suite, ["ensemble", *(f"segment, {preset}" for preset in PRESETS)], case, image, _GRID
            )
        maps = gpuseg.ensemble(image, **suite.options)
        _time(suite, "fuse", case, partial(_labels, gpuseg.fuse, maps))
        _time(suite, "coassociation", case, partial(gpuseg.coassociation, maps))
        suite.time(
            "coassociation", case, "NumPy", lambda m=maps: [(np.diff(m, axis=a) == 0).sum(0) for a in (2, 1)]
        )
    _batches(suite)
    if not suite.on_gpu:
        _memory(suite)


def _labels(function, *args, **options):
    return function(*args, **options).labels


def _time(suite: Suite, task: str, case: str, call) -> None:
    suite.time(task, case, "gpuseg", partial(call, **suite.options))
    if suite.on_gpu:
        agreement = np.mean(call(**suite.options) == call(device="cpu"))
        assert agreement >= 0.999, f"{task}, {case}: the GPU and the CPU agree on {agreement:.2%} of pixels"
        suite.time(task, case, "gpuseg cpu", partial(call, device="cpu"))


def _time_peers(suite: Suite, tasks: list[str], case: str, image: np.ndarray, grid: list) -> None:
    """The peers make only the members, which is less than ``segment`` does."""
    peers = {"scikit-image": lambda sigma, scale: segmentation.felzenszwalb(image, scale, sigma, MIN_SIZE)}
    if contributed := suite.peer("cv2.ximgproc"):
        create = contributed.segmentation.createGraphSegmentation
        peers["OpenCV"] = lambda sigma, scale: create(sigma, scale, MIN_SIZE).processImage(image)
    for tool, member in peers.items():
        suite.time(tasks[0], case, tool, lambda member=member: [member(*setting) for setting in grid])
        suite.rows += [{**suite.rows[-1], "task": task} for task in tasks[1:]]


def _batches(suite: Suite) -> None:
    inputs = {
        f"{size[1]}x{size[0]}": [make_image("photo", size, i) for i in range(16)]
        for size in list(SIZES.values())[:2]
    }
    inputs["mixed sizes"] = [make_image("photo", (300 + 3 * i, 500 - 5 * i), i) for i in range(16)]
    if suite.data:
        inputs["BSDS"] = [
            gpuseg.read_image(path) for path in sorted(suite.data.glob("bsds/images/val/*.jpg"))
        ]
    for (name, images), preset in itertools.product(inputs.items(), PRESETS):
        runs = {"gpuseg": (suite.options, 1024 if suite.on_gpu else 48)}
        if suite.on_gpu:
            runs["gpuseg cpu"] = ({"device": "cpu"}, 96)
        for tool, (options, n_images) in runs.items():
            stream = list(itertools.islice(itertools.cycle(images), n_images))
            results = partial(gpuseg.segment_many, stream, preset=preset, **options)
            suite.time(
                f"segment_many, {preset}", name, tool, lambda r=results: deque(r(), 0), images=n_images
            )


def _memory(suite: Suite) -> None:
    """The peak of NumPy's and Numba's allocations."""
    for (case, shape), preset in itertools.product(
        {"481x321": SIZES["usual"], "4000x3000": (3000, 4000)}.items(), PRESETS
    ):
        image = make_image("photo", shape)
        tracemalloc.start()
        gpuseg.segment(image, preset=preset, **suite.options)
        suite.record(
            f"segment, {preset}: memory", case, "gpuseg", peak_mb=tracemalloc.get_traced_memory()[1] / 1e6
        )
        tracemalloc.stop()
