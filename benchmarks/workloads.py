"""The heavy public calls, as the benchmarks of launches, kernels and leaks make them."""

import copy
from collections import deque
from collections.abc import Callable, Iterable

import numpy as np

import gpuseg
from benchmarks.harness import Suite
from benchmarks.stack_model import load_or_train
from gpuseg.backends import Device

Pipeline = Callable[[Iterable[np.ndarray], Device], object]
Block = Callable[[np.ndarray, Device], object]


def pipelines(suite: Suite) -> dict[str, Pipeline]:
    """Calls that take RGB images through a pipeline and drop the results."""
    found: dict[str, Pipeline] = {
        f"segment_many, {preset}": lambda images, device, preset=preset: deque(
            gpuseg.segment_many(images, preset=preset, device=device, threads=suite.threads), 0
        )
        for preset in ("default", "paper")
    }
    if model := load_or_train(suite):  # It has seen only one of the photographs.
        found["PixelClassifier.predict_many"] = lambda images, device: deque(
            copy.copy(model).set_params(device=device).predict_many(images, on_shift="accept"), 0
        )
    return found


def _two_seeds(image: np.ndarray) -> np.ndarray:
    seeds = np.zeros(image.shape[:2], np.uint8)
    seeds[2, 2], seeds[-3, -3] = 1, 2
    return seeds


BLOCKS: dict[str, Block] = {
    "felzenszwalb": lambda image, device: gpuseg.felzenszwalb(image, 300, device=device),
    "gabor_bank": lambda image, device: gpuseg.gabor_bank(
        image[..., 0], [0.1, 0.2, 0.3, 0.4], np.arange(6) * np.pi / 6, device=device
    ),
    "canny": lambda image, device: gpuseg.canny(image[..., 0], device=device),
    "random_walker": lambda image, device: gpuseg.random_walker(
        image[..., 0], _two_seeds(image), device=device
    ),
}
"""Calls of the building blocks on one RGB image."""
