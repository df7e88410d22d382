"""How much of the third dimension a model uses, decided by the held-out scores of small forests.

Two things are chosen: whether the features in 3-D are kept, and how far the probabilities are smoothed. Smoothing
can only be judged on the unlabelled voxels around the labels, so it is tried on crops of the training volumes.
"""

import functools
import itertools
from typing import Any, NamedTuple

import numpy as np

from gpuseg.backends import Array, Backend
from gpuseg.backends.forest import Forest
from gpuseg.backends.primitives.scores import best_class, softmax
from gpuseg.backends.primitives.trees import forest_scores, prepare_forest
from gpuseg.classifier.blur import WIDEST_WITHIN, Blur
from gpuseg.classifier.boosters import export_lightgbm, fit_lightgbm
from gpuseg.classifier.calibration import mean_iou
from gpuseg.classifier.crops import BORDER, Crop
from gpuseg.classifier.extraction import Extractor, Window
from gpuseg.classifier.folds import N_FOLDS, Fold
from gpuseg.classifier.guest import LIGHTGBM_THREADS, Stop
from gpuseg.classifier.placement import CPU
from gpuseg.classifier.sampling import Samples
from gpuseg.classifier.stacks import Planes
from gpuseg.classifier.survey import Survey
from gpuseg.core.box import Box
from gpuseg.features.catalogue import build_features

_SIGMAS_ACROSS = (0.0, 0.5, 0.7, 1.0, 1.5, 2.0)
_SIGMAS_WITHIN = (0.0, 0.7, 1.0, 1.5, WIDEST_WITHIN)
_TIE = 0.002  # In IoU.
_WORTHWHILE = 0.02  # Of the error: what a departure from plane by plane must remove of it.
_CHANCE = 0.01  # Of the error: a loss that says nothing against a blur.
_UNLABELLED_STEP = 7  # Every so many voxels of a crop show what smoothing does away from the labels.

_MOST_LABELLED_PLANES = 100
_TRAINING_SAMPLES = 12_000
_FOREST = {
    "rounds": 40,
    "learning_rate": 0.2,
    "num_leaves": 24,
    "max_depth": 7,
    "max_bin": 31,
    "feature_fraction": 0.25,
    "lambda_l2": 10.0,
    "num_threads": 1,
}
_COARSER = 0.7


class Depth(NamedTuple):
    extractor: Extractor
    samples: Samples
    """With the features of ``extractor``."""
    blur: tuple[float, float]
    """The sigmas for the probabilities, across planes and within them."""

    @property
    def note(self) -> str:
        features = "features in 3-D" if self.extractor.features.density else "features within planes only"
        across, within = self.blur
        smoothing = f"smoothing of sigma {across:g} across planes and {within:g} within them"
        return f"held-out scores chose {features}, and {smoothing}"


def by_labelled_planes(samples: Samples) -> Samples:
    """Where there are too few volumes for folds of whole ones, each run of labelled planes counts as an image.

    The learners are then judged on, and hardened against, what changes from plane to plane.
    """
    places = samples.places
    if places.shape[1] == 3 or len(np.unique(places[:, 0])) >= N_FOLDS:
        return samples
    planes, which = np.unique(places[:, :2], axis=0, return_inverse=True)
    if len(planes) > _MOST_LABELLED_PLANES:  # They may be apart only because the samples are sparse.
        return samples
    steps = np.diff(planes, axis=0, prepend=planes[:1])
    runs = np.cumsum((steps[:, 0] > 0) | (steps[:, 1] > 1))
    return samples._replace(places=np.column_stack([runs[which], places[:, 1:]]).astype(places.dtype))


def choose_depth(backend: Backend, found: Survey, folds: list[Fold], least: float, stop: Stop) -> Depth:
    """``least`` is the weight of each neighbour in the smoothing that the stack has in any case."""
    samples = found.samples
    extractor = found.extractor
    whole = Depth(extractor, samples, (0.0, 0.0))
    if not folds:
        return whole
    planar = build_features(extractor.features.specification["planar"], len(extractor.scaling.gain))
    narrowed = samples._replace(features=samples.features[:, : len(planar.features)])
    flat = Depth(extractor._replace(features=planar), narrowed, whole.blur)
    tasks = list(itertools.product((whole, flat), folds))
    with LIGHTGBM_THREADS.at_most(1, stop):
        forests = backend.map(lambda task: _fit(stop, *task), tasks)
    deep_forests, flat_forests = forests[: len(folds)], forests[len(folds) :]
    deep_error = 1 - _quality(backend, whole, folds, deep_forests)
    flat_error = 1 - _quality(backend, flat, folds, flat_forests)
    if deep_error > (1 - _WORTHWHILE) * flat_error:
        return flat._replace(blur=_choose_blur(backend, flat, folds, flat_forests, found.crops, least))
    return whole._replace(blur=_choose_blur(backend, whole, folds, deep_forests, found.crops, least))


def _fit(stop: Stop, depth: Depth, fold: Fold) -> Forest:
    """A forest whose scores are those of the classes' true shares, not of their shares among the samples."""
    rows = fold.train[:_TRAINING_SAMPLES]
    samples = depth.samples
    discounts = [_COARSER**feature.level for feature in depth.extractor.features.features]
    settings = _FOREST | {"feature_contri": discounts}
    booster = fit_lightgbm(
        samples.features[rows], samples.labels[rows], len(samples.weights), settings, CPU, stop.check
    )
    return export_lightgbm(booster)._replace(bias=np.log(samples.weights).astype(np.float32))


def _probabilities(backend: Backend, prepared: Any, features: Array, n_classes: int) -> Array:
    scores = backend.xp.empty((n_classes, features.shape[1]), np.float32)
    forest_scores(backend, prepared, features, scores)
    probabilities = backend.xp.empty_like(scores)
    softmax(backend, scores, probabilities)
    return probabilities


def _quality(backend: Backend, depth: Depth, folds: list[Fold], forests: list[Forest]) -> float:
    samples = depth.samples
    predicted = []
    for fold, forest in zip(folds, forests, strict=True):
        features = backend.to_device(samples.features[fold.held_out].T)
        chances = _probabilities(backend, prepare_forest(backend, forest), features, len(samples.weights))
        predicted.append(backend.to_host(chances).argmax(axis=0))
    labels = samples.labels[np.concatenate([fold.held_out for fold in folds])]
    return mean_iou(labels, np.concatenate(predicted), samples.weights)


class _Trial(NamedTuple):
    """What each blur makes of some voxels. The first is no blur."""

    labels: np.ndarray
    """(n,): the classes of held-out samples."""
    at_labels: np.ndarray
    """(n_blurs, n)"""
    around: np.ndarray
    """(n_blurs, m): voxels near them, labelled or not."""


def _choose_blur(
    backend: Backend, depth: Depth, folds: list[Fold], forests: list[Forest], crops: list[Crop], least: float
) -> tuple[float, float]:
    """The widest blur that has half the gain of the best, since a wider one leaves fewer stray pieces."""
    sigmas = list(itertools.product(_SIGMAS_ACROSS, _SIGMAS_WITHIN))
    blurs = [Blur.of(across, within, least) for across, within in sigmas]
    prepared = [prepare_forest(backend, forest) for forest in forests]
    try_blurs = functools.partial(_try_blurs, depth, folds, prepared, blurs)
    trials = list(itertools.chain(*backend.share(try_blurs, crops)))
    if not trials:
        return depth.blur
    labels, at_labels, around = (np.concatenate(parts, axis=-1) for parts in zip(*trials, strict=True))

    # Scribbles favour small classes, so each sample stands for its class's share of the predicted volume.
    n_classes = len(depth.samples.weights)
    areas = np.bincount(around[0], minlength=n_classes).clip(1)
    weights = areas / np.bincount(labels, minlength=n_classes).clip(1)
    scores = np.array([mean_iou(labels, predicted, weights) for predicted in at_labels])
    # Scribbles may keep away from the borders that a blur moves. It must not change more than was wrong.
    changes = np.array([1 - mean_iou(around[0], predicted, np.ones(n_classes)) for predicted in around])
    error = 1 - scores[0]
    if error < _TIE:
        return depth.blur
    gains = np.where(changes <= error, scores - scores[0], -np.inf)
    if depth.extractor.features.density is None:  # With nothing gained over planes so far, nothing is risked.
        return sigmas[int(gains.argmax())] if gains.max() > _WORTHWHILE * error else depth.blur
    return max(itertools.compress(sigmas, gains >= gains.max() / 2 - _CHANCE * error), key=sum)


def _try_blurs(
    depth: Depth, folds: list[Fold], forests: list[Any], blurs: list[Blur], backend: Backend, crop: Crop
) -> list[_Trial]:
    """A trial for each fold that holds out samples of the crop."""
    held = [_held_out_in(crop, depth.samples, fold) for fold in folds]
    present = [index for index, (rows, _) in enumerate(held) if len(rows)]
    if not present:
        return []
    box = crop.core.grown(BORDER, crop.planes.bounds)
    inner = crop.core.within(box)
    span = range(*inner.spans[0])
    classes = backend.xp.arange(len(depth.samples.weights), dtype=np.int32)

    def classify(volume: Array, blur: Blur) -> Array:
        smoothed = blur.apply(backend, volume, span)
        labels = best_class(backend, smoothed.reshape(len(classes), -1), classes)
        return labels.reshape(smoothed.shape[1:])[:, *inner.slices[1:]].astype(np.uint8)

    trials = []
    volumes = _score_crop(backend, depth, crop.planes, box, [forests[index] for index in present])
    for index, volume in zip(present, volumes, strict=True):
        rows, places = held[index]
        found = backend.to_host(backend.xp.stack([classify(volume, blur) for blur in blurs])).astype(np.int32)
        around = found.reshape(len(blurs), -1)[:, ::_UNLABELLED_STEP].copy()
        trials.append(_Trial(depth.samples.labels[rows], found[:, *(places - crop.core.start).T], around))
    return trials


def _held_out_in(crop: Crop, samples: Samples, fold: Fold) -> tuple[np.ndarray, np.ndarray]:
    """The fold's held-out samples that lie in the crop, and their places in it."""
    rows = fold.held_out[samples.places[fold.held_out, 0] == crop.image]
    places = samples.places[rows, 1:]
    shape = np.maximum(places.max(axis=0, initial=0), crop.places.max(axis=0)) + 1
    ranks = [np.ravel_multi_index(tuple(each.T), shape) for each in (places, crop.places)]
    _, of_samples, of_crop = np.intersect1d(*ranks, return_indices=True)
    return rows[of_samples], crop.inside[of_crop]


def _score_crop(backend: Backend, depth: Depth, planes: Planes, box: Box, forests: list[Any]) -> list[Array]:
    """Each forest's probabilities, (n_classes, *box.shape)."""
    n_classes = len(depth.samples.weights)
    volumes = [backend.xp.empty((n_classes, *box.shape), np.float32) for _ in forests]
    for slab in Window(backend, depth.extractor, planes, planes.bounds).slabs(box):
        for block in depth.extractor.blocks(backend, slab.core):
            features = slab.features_in(backend, block).reshape(-1, block.size)
            for forest, volume in zip(forests, volumes, strict=True):
                chances = _probabilities(backend, forest, features, n_classes)
                volume[:, *block.within(box).slices] = chances.reshape(n_classes, *block.shape)
    return volumes
