"""The model that the benchmarks predict with: three channels and five classes, trained on the spot.

On a machine without LightGBM or XGBoost, name a folder that holds ``default.gpuseg`` in the environment
variable ``GPUSEG_BENCH_MODELS``. If the folder lacks the file and the libraries are there, it is written.
"""

import copy
import dataclasses
import functools
import os
from pathlib import Path

import numpy as np
from scipy import ndimage

import gpuseg
from benchmarks.harness import SIZES, Suite, make_image
from gpuseg.classifier.shift import Profile


def can_train(suite: Suite) -> bool:
    return all([suite.peer("lightgbm"), suite.peer("xgboost")])


def load_or_train(suite: Suite) -> gpuseg.PixelClassifier | None:
    """The model on the device under test, or None if there is neither a file nor a way to train."""
    saved = Path(folder) / "default.gpuseg" if (folder := os.environ.get("GPUSEG_BENCH_MODELS")) else None
    if saved and saved.exists():
        return gpuseg.PixelClassifier.load(saved, **suite.options)
    if not can_train(suite):
        return None
    model = train(**suite.options)
    if saved:
        model.save(saved)
    return copy.copy(model)


@functools.cache
def train(device: str, threads: int) -> gpuseg.PixelClassifier:
    """It has seen one photograph and is timed on all kinds, so its check for shifts runs but lets each one pass."""
    classifier = gpuseg.PixelClassifier(ignore=(), device=device, threads=threads)
    model = classifier.fit(*labelled_photograph(SIZES["usual"])).to_model()
    profile = Profile.from_arrays(model.histograms)
    lenient = profile._replace(limits=profile.limits._replace(whole=1e9, top=-1e9))
    model = dataclasses.replace(model, histograms=model.histograms | lenient.to_arrays())
    return gpuseg.PixelClassifier.from_model(model, device=device, threads=threads)


def labelled_photograph(shape: tuple[int, int]) -> tuple[np.ndarray, np.ndarray]:
    """Five classes that follow colour at a coarse scale, with enough chance in them to need full-grown trees."""
    image = make_image("photo", shape)
    chance = ndimage.gaussian_filter(np.random.default_rng(0).normal(size=shape), 4)
    warmth = ndimage.gaussian_filter(image @ np.array([1.0, 0.5, -1.0]), 3)
    value = warmth / warmth.std() + 0.25 * chance / chance.std()
    return image, np.digitize(value, np.quantile(value, (0.2, 0.4, 0.6, 0.8)))
