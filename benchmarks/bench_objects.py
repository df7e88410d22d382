"""Measuring and splitting objects, and learning them: speed and accuracy beside scikit-image and SciPy."""

import functools
import itertools
from collections.abc import Callable, Iterable
from typing import Any

import numpy as np
from scipy import ndimage
from skimage.feature import peak_local_max
from skimage.measure import regionprops_table
from skimage.segmentation import watershed

import gpuseg
from benchmarks.harness import Suite
from benchmarks.stack_model import can_train
from benchmarks.stack_peers import ForestPeer
from gpuseg import metrics
from gpuseg.regions.measure_properties import PLANAR, USUAL

DATA_SETS = ("nuclei-fluorescent", "nuclei-stained")
WATERSHED = "SciPy + scikit-image watershed"
FOREST = "scikit-image + forest + watershed"
_SIGMAS = (0, 1, 2, 3)
_MIN_DISTANCES = (2, 3, 5, 7, 10)
_MIN_SIZES = (0, 10, 25, 50, 100)


def run(suite: Suite) -> None:
    time_measure(suite)
    time_split(suite)
    for name in DATA_SETS[: 1 if suite.quick else None] if suite.data else ():
        score_split(suite, name)
        if can_train(suite):
            score_segmenter(suite, name)


def discs(shape: tuple[int, ...], radius: float, share: float = 0.45) -> np.ndarray:
    """Numbered discs or balls at random places, of which many touch."""
    random = np.random.default_rng(0)
    centres = random.random(shape) < share / (np.pi * radius ** len(shape))
    centres.flat[0] = True
    distances, nearest = ndimage.distance_transform_edt(~centres, return_indices=True)
    numbers = np.cumsum(centres, dtype=np.int32).reshape(shape)
    return numbers[tuple(nearest)] * (distances < radius)


def time_measure(suite: Suite) -> None:
    cases = [((64, 64), 6), ((1024, 1024), 5.4), ((96, 192, 192), 4.5)]
    cases += [] if suite.quick else [((4096, 4096), 8)]
    for shape, radius in suite.size(cases, cases[:1]):
        labels = discs(shape, radius)
        image = np.random.default_rng(1).integers(0, 4096, shape, np.uint16)
        names = [name for name in USUAL if len(shape) == 2 or name not in PLANAR]
        case = f"{labels.max():,} regions in {'x'.join(map(str, shape))}"
        arrays = _on_device(suite, labels, image)
        table = gpuseg.measure(labels, image, names, **suite.options)
        expected = regionprops_table(labels, image, names)
        assert all(np.allclose(table[name], expected[name], atol=1e-6) for name in expected)
        suite.time(
            "measure", case, "gpuseg", functools.partial(gpuseg.measure, *arrays, names, **suite.options)
        )
        suite.time(
            "measure", case, "scikit-image", functools.partial(regionprops_table, labels, image, names)
        )
        if suite.on_gpu and (cucim := suite.peer("cucim.skimage.measure")):
            suite.time("measure", case, "cuCIM", functools.partial(cucim.regionprops_table, *arrays, names))
    for side in suite.size((316, 1000) if suite.quick else (316, 1000, 3163), (8,)):
        labels = np.arange(1, side**2 + 1, dtype=np.int32).reshape(side, side).repeat(2, 0).repeat(2, 1)
        call = functools.partial(gpuseg.measure, *_on_device(suite, labels), **suite.options)
        suite.time("measure", f"{side**2:,} regions of 4 pixels", "gpuseg", call)


def time_split(suite: Suite) -> None:
    cases = [((256, 256), 9), ((1024, 1024), 12), ((64, 128, 128), 7)]
    cases += [] if suite.quick else [((4096, 4096), 12), ((2048, 2048), 60)]
    for shape, radius in suite.size(cases, [((40, 40), 5)]):
        mask = discs(shape, radius) > 0
        case = f"radius {radius} in {'x'.join(map(str, shape))}"
        call = functools.partial(gpuseg.split_objects, *_on_device(suite, mask), **suite.options)
        suite.time("split_objects", case, "gpuseg", call)
        suite.time(
            "split_objects", case, WATERSHED, functools.partial(distance_watershed, mask, 0, radius // 2)
        )


def score_split(suite: Suite, name: str) -> None:
    """On the true foreground of ``test``. The peer is tuned on those very masks."""
    _, masks = load_objects(suite, name, "test")
    foregrounds = [mask > 0 for mask in masks]
    ours = pooled_scores((gpuseg.split_objects(mask, **suite.options) for mask in foregrounds), masks)
    theirs = pooled_scores(map(tuned_watershed(foregrounds, masks), foregrounds), masks)
    for tool, scores in (("gpuseg", ours), (WATERSHED, theirs)):
        suite.record("Splitting", name, tool, f1=scores.f1, panoptic_quality=scores.panoptic_quality)


def score_segmenter(suite: Suite, name: str) -> None:
    """Train and tune on ``train``, or on its first two images, and pool the objects of ``test``."""
    images, masks = load_objects(suite, name, "train")
    test_images, test_masks = load_objects(suite, name, "test")
    for count in (2,) if suite.quick else (2, len(images)):
        model = gpuseg.ObjectSegmenter(**suite.options).fit(images[:count], masks[:count])
        tools = {"gpuseg": model.predict, FOREST: forest_pipeline(suite, images[:count], masks[:count])}
        for tool, predict in tools.items():
            scores = pooled_scores(map(predict, test_images), test_masks)
            case = f"{name}, {count} images"
            suite.record("Objects", case, tool, f1=scores.f1, panoptic_quality=scores.panoptic_quality)
    for side in (256, 1024, 4096)[: 3 if suite.on_gpu else 2]:
        first = test_images[0]
        mosaic = np.pad(first, [(0, side)] * 2 + [(0, 0)] * (first.ndim - 2), "symmetric")[
            :side, :side
        ].copy()
        for tool, predict in tools.items():
            if tool == "gpuseg" or side <= 1024:
                call = functools.partial(predict, mosaic)
                suite.time("ObjectSegmenter.predict", f"{name} {side}x{side}", tool, call)


def load_objects(suite: Suite, name: str, split: str) -> tuple[list[np.ndarray], list[np.ndarray]]:
    assert suite.data is not None
    images, masks = (sorted((suite.data / name / split / part).iterdir()) for part in ("images", "masks"))
    return list(map(gpuseg.read_image, images)), list(map(gpuseg.read_labels, masks))


def pooled_scores(found: Iterable[np.ndarray], masks: list[np.ndarray]) -> metrics.ObjectScores:
    pairs = zip(found, masks, strict=True)
    return metrics.pool_objects(metrics.matching(labels, mask, device="cpu") for labels, mask in pairs)


def distance_watershed(mask: np.ndarray, sigma: float, min_distance: int) -> np.ndarray:
    """The usual recipe: markers at the peaks of the smoothed distance from the background."""
    distances = ndimage.distance_transform_edt(mask)
    heights = ndimage.gaussian_filter(distances, sigma) if sigma else distances
    peaks = peak_local_max(heights * mask, min_distance=min_distance, exclude_border=False)
    markers = np.zeros(mask.shape, np.int32)
    markers[tuple(peaks.T)] = np.arange(1, len(peaks) + 1)
    return watershed(-heights, markers, mask=mask)


def tuned_watershed(
    foregrounds: list[np.ndarray], masks: list[np.ndarray]
) -> Callable[[np.ndarray], np.ndarray]:
    """With the smoothing, the distance between markers and the least size that give the best F1."""

    def without_small(labels: np.ndarray, min_size: int) -> np.ndarray:
        return labels * (np.bincount(labels.ravel()) >= min_size)[labels]

    trials = {}
    for sigma, distance in itertools.product(_SIGMAS, _MIN_DISTANCES):
        found = [distance_watershed(mask, sigma, distance) for mask in foregrounds]
        for size in _MIN_SIZES:
            trials[sigma, distance, size] = pooled_scores(
                (without_small(one, size) for one in found), masks
            ).f1
    sigma, distance, size = max(trials, key=trials.__getitem__)
    return lambda mask: without_small(distance_watershed(mask, sigma, distance), size)


def forest_pipeline(
    suite: Suite, images: list[np.ndarray], masks: list[np.ndarray]
) -> Callable[[np.ndarray], np.ndarray]:
    forest = ForestPeer(suite.threads).fit(images, [np.minimum(mask, 1) for mask in masks])

    def foreground(image: np.ndarray) -> np.ndarray:
        return ndimage.binary_fill_holes(forest.predict(image) > 0)

    split = tuned_watershed(list(map(foreground, images)), masks)
    return lambda image: split(foreground(image))


def _on_device(suite: Suite, *arrays: np.ndarray) -> list[Any]:
    return [suite.peer("cupy").asarray(array) if suite.on_gpu else array for array in arrays]
