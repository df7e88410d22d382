"""From images and masks to a model."""

from collections.abc import Iterable

import numpy as np

from gpuseg.backends import Backend
from gpuseg.classifier.base_learners import BaseLearners
from gpuseg.classifier.folds import make_folds
from gpuseg.classifier.inputs import Example
from gpuseg.classifier.model import Model
from gpuseg.classifier.placement import place
from gpuseg.classifier.presets import PRESETS
from gpuseg.classifier.report import make_report
from gpuseg.classifier.stacking import train_stack
from gpuseg.classifier.survey import survey

_WHITE = 0xFFFFFF
_SCRIBBLES = 0.25  # Masks that label less of their images than this are taken for scribbles.


def train(
    backend: Backend,
    examples: Iterable[Example],
    *,
    ndim: int,
    preset: str,
    ignore: tuple[int, ...] | None,
    tune: bool,
    colours: bool,
    seed: int | None,
) -> Model:
    import sklearn.svm  # noqa: F401  (Loads every BLAS before their threads are limited.)
    from threadpoolctl import threadpool_limits

    random = np.random.default_rng(seed)
    with backend.active():
        found = survey(backend, examples, PRESETS[preset].features, ignore, random, ndim)
        if colours and found.classes.max() > _WHITE:
            raise ValueError(
                f"colours is True, but the masks hold {found.classes.max()}, which is no 0xRRGGBB"
            )
        folds = make_folds(found.samples, random)
        traits = list(found.extractor.features.features)
        placement = place(backend)
        learner_seed = int(random.integers(2**31 - 1))
        # BLAS rounds differently with its number of threads, so the folds are what runs side by side.
        with threadpool_limits(1, "blas"):
            learners = BaseLearners(backend, placement, found.samples, traits, folds.folds, learner_seed)
            trained = train_stack(learners, PRESETS[preset], tune, found.labelled_share < _SCRIBBLES)
    report = make_report(
        found, folds, trained, preset=preset, tuned=tune, colours=colours, device=backend.name
    )
    return Model(
        preset,
        found.form,
        found.extractor,
        trained.stack,
        found.classes,
        colours,
        report,
        ndim=ndim,
        spacing=found.spacing,
    )
