"""From images with numbered objects to a model: the stack learns their zones, and two forests learn from it."""

import dataclasses
from collections import defaultdict
from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np

from gpuseg.backends import Backend
from gpuseg.classifier.estimator import PixelClassifier
from gpuseg.classifier.model import Model
from gpuseg.classifier.predictor import Input
from gpuseg.core.box import Box
from gpuseg.objects.forests import Case, fit_forests, make_case
from gpuseg.objects.learned import read_brightness, training_units
from gpuseg.objects.lessons import Lesson
from gpuseg.objects.zones import Relief, make_maps

_N_FOLDS = 3
_FEWEST_FOR_FOLDS = 4  # A stack that lacks one image of fewer is too unlike the final one.
_CERTAINTY = 0.9  # Above this, the other learners cost time and hardly move an outline.
_WINDOW_PIXELS = 1 << 21
_MOST_PIXELS = 1 << 24
_SIGMA_PER_DEPTH = 1 / 14
_SIGMAS = (0.7, 4.0)
_DEPTH_LIMITS = (12.0, 64.0)
_SMALL_QUANTILE = 0.2
_SMALL_SHARE = 0.4


class _Variation(NamedTuple):
    """A way in which another image may differ, so that the forests do not learn these ones by heart."""

    threshold: float
    zoom: float
    gain: float


_VARIATIONS = (_Variation(0.4, 0.7, 1.25), _Variation(0.5, 1, 1), _Variation(0.6, 1.4, 0.8))


def train(
    host: Backend, lessons: Sequence[Lesson], stack: PixelClassifier, random: np.random.Generator
) -> Model:
    """The model of a ``stack`` that has learnt the zones of the lessons, with the forests that go on from it."""
    model = stack.to_model()
    depths = np.concatenate([lesson.depths for lesson in lessons])
    relief = Relief(
        sigma=float(np.clip(np.median(depths) * _SIGMA_PER_DEPTH, *_SIGMAS)),
        depth_limit=float(np.clip(2 * np.quantile(depths, 0.9), *_DEPTH_LIMITS)),
    )
    images = [stack.predictor(on_shift="accept", many=True).check(lesson.image) for lesson in lessons]
    small_size = _small_size(model, lessons, images)
    cases = list(_cases(host, lessons, images, stack, relief, random))
    forests = fit_forests(host, cases, small_size, random)
    settings = {"sigma": relief.sigma, "depth_limit": relief.depth_limit, "small_size": small_size}
    return dataclasses.replace(
        model,
        kind="objects",
        stack=model.stack._replace(certainty=min(model.stack.certainty, _CERTAINTY)),
        learners=model.learners | forests,
        settings=model.settings | settings,
        report=model.report | {"n_objects": len(depths)},
    )


def _cases(
    host: Backend,
    lessons: Sequence[Lesson],
    images: Sequence[Input],
    stack: PixelClassifier,
    relief: Relief,
    random: np.random.Generator,
) -> Iterator[Case]:
    """From a stack that has not seen the image, where there are enough: the forests must learn its mistakes."""
    model = stack.to_model()
    windows = _windows(lessons, random)
    for fold in range(_N_FOLDS):
        others = [lesson for index, lesson in enumerate(lessons) if index % _N_FOLDS != fold]
        stranger = _fitted_again(stack, others) if len(lessons) >= _FEWEST_FOR_FOLDS else stack
        for index in range(fold, len(lessons), _N_FOLDS):
            lesson = lessons[index]
            predictor = stranger.predictor(["probabilities"], on_shift="accept", like=lesson.image)
            spacing = training_units(model, images[index])
            for box, outputs in zip(
                windows[index], predictor.boxes(lesson.image, windows[index]), strict=True
            ):
                probabilities = outputs["probabilities"]
                brightness, _ = read_brightness(host, model, images[index], box)
                for threshold, zoom, gain in _VARIATIONS:
                    varied = relief._replace(threshold=threshold)
                    maps = make_maps(
                        host, probabilities, stranger.classes_, brightness * gain, varied, spacing
                    )
                    if maps[..., 0].any():
                        zoomed = tuple(size * zoom for size in spacing)
                        yield make_case(host, maps, lesson.objects[box.slices], zoomed, fold)


def _fitted_again(stack: PixelClassifier, lessons: Sequence[Lesson]) -> PixelClassifier:
    """A like stack from fewer lessons, or the same one if those do not hold enough to learn from."""
    other = PixelClassifier(**stack.get_params()).set_params(normalize=stack.normalize_)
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


def _small_size(model: Model, lessons: Sequence[Lesson], images: Sequence[Input]) -> float:
    sizes = [
        np.bincount(lesson.objects[lesson.objects > 0])[1:] * np.prod(training_units(model, image))
        for lesson, image in zip(lessons, images, strict=True)
    ]
    return _SMALL_SHARE * float(np.quantile(np.concatenate(sizes), _SMALL_QUANTILE))
