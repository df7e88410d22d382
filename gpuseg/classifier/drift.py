"""Moving samples at random as images differ, so that the learners do not key on one image's exposure or noise."""

from typing import NamedTuple

import numpy as np

from gpuseg.backends import Backend, resolve
from gpuseg.classifier.extraction import Extractor, features_of
from gpuseg.classifier.forms import Conversion, excerpts_of
from gpuseg.classifier.sampling import Samples
from gpuseg.classifier.stacks import Planes
from gpuseg.core.source import ArraySource, Source

_MOST_IMAGES = 32
_PATCH_SIDE = 128
_NOISE = "noise, mean over 8"


class Optics(NamedTuple):
    """How features move with twice the noise power, and with a sharper focus.

    A few training images seldom show either, though both change from one day's images to the next.
    """

    drifts: np.ndarray
    """(2, n_features), for each unit of the feature that measures noise."""
    noise: int
    """That feature."""


def add_drift(samples: Samples, optics: Optics | None, random: np.random.Generator) -> None:
    """Move half the samples as the same class moves from image to image, and as ``optics`` would."""
    features, labels, places, _ = samples
    images, counts = np.unique(places[:, 0], return_counts=True)
    if len(images) < 2:
        return
    centres = np.zeros((labels.max() + 1, features.shape[1]), np.float32)
    for label in np.unique(labels):
        centres[label] = features[labels == label].mean(axis=0, dtype=np.float64)
    largest = np.argsort(-counts, kind="stable")[:_MOST_IMAGES]
    members = (places[:, 0] == image for image in images[largest])
    drifts = np.stack([(features[own] - centres[labels[own]]).mean(axis=0) for own in members])
    # Many images show their variety by themselves.
    drifts *= min(10 / len(images), 1) * np.sqrt(counts[largest] / counts[largest].sum())[:, None]
    moved = np.flatnonzero(random.random(len(labels)) < 0.5)
    if optics is not None:
        # As far as noise is what tells the classes apart, it is left alone.
        noise = features[:, optics.noise]
        freedom = (noise - centres[labels, optics.noise]).var() / (noise.var() or 1)
        amounts = random.normal(size=(len(moved), 2)) * freedom * noise[moved, None]
        features[moved] += amounts.astype(np.float32) @ optics.drifts
    features[moved] += random.normal(size=(len(moved), len(drifts))).astype(np.float32) @ drifts


def typical_patch(image: Source, conversion: Conversion) -> np.ndarray:
    """A small square from the middle of the excerpt with the most variety: (H, W, C), converted."""
    patches = []
    for piece in excerpts_of(image):
        plane = piece[tuple(length // 2 for length in piece.shape[:-3])]
        top, left = (max(length - _PATCH_SIDE, 0) // 2 for length in plane.shape[:2])
        patches.append(plane[top : top + _PATCH_SIDE, left : left + _PATCH_SIDE])
    patch = max(patches, key=lambda patch: len(np.unique(patch[::4, ::4, 0])))
    return conversion.apply(resolve("cpu", 1), patch).astype(np.float64)


def measure_optics(backend: Backend, extractor: Extractor, patch: np.ndarray) -> Optics | None:
    """By trying both on ``patch``. None if that is flat, or if the features do not measure noise."""
    from scipy.ndimage import gaussian_filter

    if _NOISE not in extractor.features.names:
        return None
    with np.errstate(all="ignore"):
        detail = np.nan_to_num(patch - gaussian_filter(patch, (1, 1, 0)), posinf=0, neginf=0)
        noise = np.random.default_rng(0).normal(size=patch.shape) * detail.std(axis=(0, 1))
        versions = ArraySource(np.stack([patch, patch + noise, patch + detail / 2]), 3)
    features = features_of(backend.for_inputs(versions), extractor, Planes([versions]), versions.bounds)
    means = features.mean(axis=(1, 2), dtype=np.float64)
    index = extractor.features.names.index(_NOISE)
    if not means[0, index] > 0:
        return None
    return Optics(((means[1:] - means[0]) / means[0, index]).astype(np.float32), index)
