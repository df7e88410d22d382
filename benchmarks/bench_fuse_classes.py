"""``fuse(classes=True)`` beside majority voting and SimpleITK's STAPLE, on simulated annotators of unequal skill."""

import itertools
from collections.abc import Callable
from functools import partial

import numpy as np
from scipy import ndimage

import gpuseg
from benchmarks.harness import SIZES, Suite

_TASK = "Fusing classes"
_TEAMS = (
    (0.02, 0.15, 0.3),
    (0.03, 0.05, 0.2, 0.3, 0.35),
    (0.1, 0.12, 0.15, 0.2, 0.25),
    (0.03, 0.25, 0.3, 0.3, 0.35, 0.35, 0.4),
)
"""Each annotator's carelessness."""
_SHARES = ((0.9, 0.1), (0.6, 0.4), (0.7, 0.15, 0.15), (0.25,) * 4)
"""Of each class."""


def run(suite: Suite) -> None:
    tools: dict[str, Callable] = {
        "gpuseg": lambda masks: gpuseg.fuse(masks, classes=True, **suite.options).labels,
        "majority vote": _majority,
    }
    if suite.peer("SimpleITK"):
        tools["SimpleITK STAPLE"] = partial(_staple, suite)
    trials = list(itertools.product(_TEAMS, _SHARES)) * (1 if suite.quick else 4)
    trials = suite.size(trials, trials[:1])
    for spoil in (_specks, _patches, _wobble, _bias, _shift):
        rng = np.random.default_rng(0)
        cases = [
            _annotated(spoil, team, shares, suite.size((128, 128), (24, 24)), rng) for team, shares in trials
        ]
        for tool, combine in tools.items():
            error = np.mean([np.mean(combine(masks) != truth) for truth, masks in cases])
            suite.record(_TASK, spoil.__doc__ or "", tool, wrong_pixels=float(error))
    height, width = SIZES["usual"]
    _, masks = _annotated(_wobble, _TEAMS[1], _SHARES[3], (height, width), np.random.default_rng(0))
    for tool, combine in tools.items():
        suite.time(_TASK, f"5 masks of 4 classes, {width}x{height}", tool, partial(combine, masks))


def _majority(masks: np.ndarray) -> np.ndarray:
    return np.argmax([(masks == value).sum(axis=0) for value in range(masks.max() + 1)], axis=0)


def _staple(suite: Suite, masks: np.ndarray) -> np.ndarray:
    sitk = suite.peer("SimpleITK")
    sitk.ProcessObject.SetGlobalDefaultNumberOfThreads(suite.threads)
    images = list(map(sitk.GetImageFromArray, masks))
    if masks.max() == 1:
        return sitk.GetArrayFromImage(sitk.STAPLE(images, 1.0)) > 0.5
    return sitk.GetArrayFromImage(sitk.MultiLabelSTAPLE(images))


def _annotated(
    spoil: Callable, team: tuple, shares: tuple, shape: tuple[int, int], rng: np.random.Generator
) -> tuple[np.ndarray, np.ndarray]:
    field = ndimage.gaussian_filter(rng.normal(size=shape), 7)
    truth = np.digitize(field, np.quantile(field, np.cumsum(shares)[:-1]))
    return truth, np.array([spoil(truth, carelessness, rng) for carelessness in team], np.uint8)


def _specks(truth: np.ndarray, carelessness: float, rng: np.random.Generator) -> np.ndarray:
    """single wrong pixels"""
    wrong = (truth + rng.integers(1, truth.max() + 1, truth.shape)) % (truth.max() + 1)
    return np.where(rng.random(truth.shape) < carelessness, wrong, truth)


def _patches(truth: np.ndarray, carelessness: float, rng: np.random.Generator) -> np.ndarray:
    """wrong patches"""
    field = ndimage.gaussian_filter(rng.normal(size=truth.shape), 3)
    wrong = (truth + rng.integers(1, truth.max() + 1)) % (truth.max() + 1)
    return np.where(field < np.quantile(field, carelessness), wrong, truth)


def _wobble(truth: np.ndarray, carelessness: float, rng: np.random.Generator) -> np.ndarray:
    """wobbling outlines"""
    shifts = ndimage.gaussian_filter(rng.normal(size=(2, *truth.shape)), (0, 6, 6))
    places = np.indices(truth.shape) + shifts * 12 * carelessness / shifts.std()
    return ndimage.map_coordinates(truth, places, order=0, mode="nearest")


def _bias(truth: np.ndarray, carelessness: float, rng: np.random.Generator) -> np.ndarray:
    """outlines too wide or too tight"""
    change = ndimage.grey_dilation if rng.random() < 0.5 else ndimage.grey_erosion
    return _wobble(change(truth, 1 + 2 * round(8 * carelessness)), carelessness / 2, rng)


def _shift(truth: np.ndarray, carelessness: float, rng: np.random.Generator) -> np.ndarray:
    """shifted masks"""
    return ndimage.shift(truth, np.rint(rng.normal(0, 14 * carelessness, 2)), order=0, mode="nearest")
