"""From images with numbered objects to a model: the stack learns their zones, and two forests learn from the stack."""

import dataclasses
from collections import defaultdict
from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

import numpy as np
from scipy.sparse import csr_array

from gpuseg.backends import Backend
from gpuseg.backends.forest import Forest
from gpuseg.classifier.boosters import export_lightgbm, no_trees
from gpuseg.classifier.estimator import PixelClassifier
from gpuseg.classifier.guest import LIGHTGBM_THREADS, Stop, run_apart
from gpuseg.classifier.model import Learner, Model
from gpuseg.classifier.placement import lightgbm_options
from gpuseg.core.box import Box
from gpuseg.objects.fragments import find_pieces
from gpuseg.objects.graph import Graph, join_best
from gpuseg.objects.learned import THRESHOLD, read_brightness, training_units
from gpuseg.objects.lessons import Lesson
from gpuseg.objects.selection import PRIORS, Judge, judge_by, offer_rounds
from gpuseg.objects.traits import Description, Traits
from gpuseg.objects.zones import make_maps

_N_FOLDS = 3
_FEWEST_FOR_FOLDS = 4  # A stack that lacks one image of fewer is too unlike the final one.
_THRESHOLDS = (THRESHOLD - 0.15, THRESHOLD, THRESHOLD + 0.15)
_WINDOW_PIXELS = 1 << 21
_MOST_PIXELS = 1 << 24
_SIGMA_PER_DEPTH = 1 / 14
_SIGMAS = (0.7, 4.0)
_SMALL_SHARE = 0.4
_PRACTICE_ROUNDS = 4
_PRACTICE_SHARE = 0.6
_SOFTNESS = 0.6
_N_TREES = 150
_LIGHTGBM = {
    "objective": "cross_entropy",
    "learning_rate": 0.12,
    "num_leaves": 12,
    "feature_fraction": 0.25,
    "min_data_in_leaf": 15,
    "lambda_l2": 5.0,
    "max_bin": 63,
    "extra_trees": True,
    "use_missing": False,
    "verbosity": -1,
    "num_threads": 1,
}


class Case(NamedTuple):
    """The fragments of a training window, and the truth about them."""

    graph: Graph
    bounds: Box
    spacing: tuple[float, ...]
    overlaps: csr_array
    """(n_fragments, 1 + n_objects): the pixels that each shares with the background and with each object."""
    sizes: np.ndarray
    """Of the background and of each object."""


class Examples(NamedTuple):
    """For one of the forests."""

    traits: Traits
    answers: np.ndarray
    """From 0 to 1."""
    weights: np.ndarray


def train(
    host: Backend,
    lessons: Sequence[Lesson],
    stack: PixelClassifier,
    random: np.random.Generator,
) -> Model:
    """The model of a ``stack`` that has learnt the zones of the lessons, with the forests that go on from it."""
    depths = np.concatenate([lesson.depths for lesson in lessons])
    sigma = float(np.clip(np.median(depths) * _SIGMA_PER_DEPTH, *_SIGMAS))
    cases = list(_cases(host, lessons, stack, sigma, random))
    small_size = _small_size(stack.to_model(), lessons)
    joining, keeping = fit_forests(host, cases, small_size, random)
    model = stack.to_model()
    return dataclasses.replace(
        model,
        kind="objects",
        learners=model.learners | {"joining": joining, "keeping": keeping},
        settings=model.settings | {"sigma": sigma, "small_size": small_size},
        report=model.report | {"n_objects": len(depths)},
    )


def fit_forests(
    host: Backend, cases: Sequence[Case], small_size: float, random: np.random.Generator
) -> tuple[Learner, Learner]:
    """The forest that joins fragments, and the one that rates what it offers."""
    joins = [examples for case in cases for examples in _joins(host, case, random)]
    joining = _fit_forest(host, "joining", joins, small_size, random)
    judge = judge_by(host, "joining", joining, small_size)
    offers = [examples for case in cases for examples in _offers(host, case, judge)]
    return joining, _fit_forest(host, "keeping", offers, small_size, random)


def make_case(host: Backend, maps: np.ndarray, objects: np.ndarray, spacing: tuple[float, ...]) -> Case:
    bounds = Box.whole(objects.shape)
    fragments, pieces = find_pieces(host, maps, bounds, bounds, spacing)
    sizes = np.bincount(objects[objects >= 0], minlength=2)
    known = (fragments >= 0) & (objects >= 0)
    cells = (fragments[known], objects[known])
    overlaps = csr_array((np.ones(len(cells[0])), cells), (len(pieces.ends), len(sizes)))
    return Case(Graph(pieces.moments, pieces.contacts), bounds, spacing, overlaps, sizes)


def _cases(
    host: Backend,
    lessons: Sequence[Lesson],
    stack: PixelClassifier,
    sigma: float,
    random: np.random.Generator,
) -> Iterator[Case]:
    """From a stack that has not seen the image, where there are enough: the forests must learn its mistakes."""
    model = stack.to_model()
    n_folds = _N_FOLDS if len(lessons) >= _FEWEST_FOR_FOLDS else 1
    windows = _windows(lessons, random)
    for fold in range(n_folds):
        others = [lesson for index, lesson in enumerate(lessons) if index % n_folds != fold]
        stranger = _fitted_again(stack, others) if others else stack
        for index in range(fold, len(lessons), n_folds):
            lesson = lessons[index]
            image = stack.predictor(on_shift="accept", like=lesson.image).check(lesson.image)
            predictor = stranger.predictor(["probabilities"], on_shift="accept", like=lesson.image)
            spacing = training_units(model, lesson.image.spacing)
            for box, outputs in zip(
                windows[index], predictor.boxes(lesson.image, windows[index]), strict=True
            ):
                brightness, _ = read_brightness(host, model, image, box)
                for threshold in _THRESHOLDS:
                    options: dict[str, Any] = {
                        "threshold": threshold,
                        "sigma": sigma / min(spacing),
                        "spacing": spacing,
                    }
                    maps = make_maps(host, outputs["probabilities"], stranger.classes_, brightness, **options)
                    if maps[..., 0].any():
                        yield make_case(host, maps, lesson.objects[box.slices], spacing)


def _fitted_again(stack: PixelClassifier, lessons: Sequence[Lesson]) -> PixelClassifier:
    """A like stack from fewer lessons, or the same one if those do not hold enough to learn from."""
    other = PixelClassifier(**stack.get_params() | {"normalize": stack.normalize_})
    try:
        return other.fit([one.image for one in lessons], [one.zones for one in lessons], empty="background")
    except ValueError:
        return stack


def _windows(lessons: Sequence[Lesson], random: np.random.Generator) -> dict[int, list[Box]]:
    """The parts of each lesson that the forests learn from: all with labels, or a random choice of them."""
    offered = [
        (index, box)
        for index, lesson in enumerate(lessons)
        for box in lesson.image.bounds.split(_WINDOW_PIXELS, round(_WINDOW_PIXELS ** (1 / lesson.image.ndim)))
        if (lesson.objects[box.slices] >= 0).any()
    ]
    windows = defaultdict(list)
    n_pixels = 0
    for index, box in (offered[at] for at in random.permutation(len(offered))):
        if n_pixels < _MOST_PIXELS:
            windows[index].append(box)
            n_pixels += box.size
    return windows


def _small_size(model: Model, lessons: Sequence[Lesson]) -> float:
    sizes = [
        np.bincount(lesson.objects[lesson.objects > 0])[1:]
        * np.prod(training_units(model, lesson.image.spacing))
        for lesson in lessons
    ]
    return _SMALL_SHARE * float(np.median(np.concatenate(sizes)))


def _joins(host: Backend, case: Case, random: np.random.Generator) -> Iterator[Examples]:
    """Whether two fragments are of one object, as they stand and after some of the right joins have been made."""
    graph = case.graph
    overlaps = case.overlaps
    for _ in range(_PRACTICE_ROUNDS):
        description = Description(np, graph, case.bounds, case.spacing)
        borders = description.borders
        if not len(borders.first):
            return
        shares = csr_array(overlaps[:, 1:] / graph.moments.counts[:, None])
        in_objects = shares.sum(axis=1)
        weights = in_objects[borders.first] * in_objects[borders.second]
        same = (shares[borders.first] * shares[borders.second]).sum(axis=1) / (weights + 1e-9)
        yield Examples(description.of_borders(), same, weights + 1e-3)
        made = (same > 0.5) & (weights > 0.1) & (random.random(len(same)) < _PRACTICE_SHARE)
        graph, numbers = join_best(host, graph, borders, made * (borders.saddles + 1))
        overlaps = _regrouped(overlaps, numbers)


def _offers(host: Backend, case: Case, joining: Judge) -> Iterator[Examples]:
    """How well each fragment that the rounds offer matches an object. The answer passes 0.5 where its IoU does."""
    overlaps = case.overlaps
    for index, (numbers, description) in enumerate(
        offer_rounds(host, case.graph, case.bounds, case.spacing, joining)
    ):
        overlaps = _regrouped(overlaps, numbers)
        labelled = overlaps.sum(axis=1)
        cells = overlaps[:, 1:].tocoo()
        iou = np.zeros(len(labelled))
        np.maximum.at(
            iou, cells.row, cells.data / (labelled[cells.row] + case.sizes[1:][cells.col] - cells.data)
        )
        traits = description.of_fragments()
        share = labelled * np.prod(case.spacing) / traits["size"]
        is_new = np.bincount(numbers) > (index > 0)
        answers = np.clip((iou - 0.5) / _SOFTNESS + 0.5, 0, 1)
        yield Examples(
            {name: values[is_new] for name, values in traits.items()}, answers[is_new], share[is_new]
        )


def _regrouped(overlaps: csr_array, numbers: np.ndarray) -> csr_array:
    return csr_array((np.ones(len(numbers)), (numbers, np.arange(len(numbers))))) @ overlaps


def _fit_forest(
    host: Backend, name: str, parts: Sequence[Examples], small_size: float, random: np.random.Generator
) -> Learner:
    """It corrects a prior, which is all that is left where the images give few examples or none."""
    import lightgbm

    if sum(part.weights.sum() for part in parts) < 1:
        return Learner(no_trees(2), ())
    traits = {trait: np.concatenate([part.traits[trait] for part in parts]) for trait in parts[0].traits}
    data = lightgbm.Dataset(
        np.stack(list(traits.values()), axis=1).astype(np.float32),
        np.concatenate([part.answers for part in parts]).clip(0, 1),
        weight=np.concatenate([part.weights for part in parts]),
        init_score=PRIORS[name](host, traits, small_size),
    )
    options = {**_LIGHTGBM, **lightgbm_options("cpu"), "seed": int(random.integers(2**31 - 1))}

    def boost(stop: Stop) -> Forest:
        with LIGHTGBM_THREADS.at_most(1, stop):
            return export_lightgbm(lightgbm.train(options, data, _N_TREES, callbacks=[stop.check]))

    return Learner(run_apart(host, boost), tuple(traits))
