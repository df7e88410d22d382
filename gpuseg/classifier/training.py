"""From images and masks to a model."""

import functools
from collections.abc import Iterator

import numpy as np

from gpuseg.backends import Backend
from gpuseg.classifier import crowding
from gpuseg.classifier.base_learners import BaseLearners
from gpuseg.classifier.depth import by_labelled_planes, choose_depth
from gpuseg.classifier.drift import measure_optics
from gpuseg.classifier.evidence import Evidence
from gpuseg.classifier.folds import N_FOLDS, Folds, make_folds
from gpuseg.classifier.guest import Stop, run_apart
from gpuseg.classifier.inputs import Example
from gpuseg.classifier.model import Model
from gpuseg.classifier.normalization import choose_normalization
from gpuseg.classifier.placement import place
from gpuseg.classifier.presets import PRESETS, Options, sized
from gpuseg.classifier.report import make_report
from gpuseg.classifier.stacking import Trained, train_stack
from gpuseg.classifier.survey import Survey, survey

_WHITE = 0xFFFFFF


def train(backend: Backend, examples: Iterator[Example], options: Options, streamed: bool) -> Model:
    """Choose a scale, draw samples, split them into folds, and train the stack.

    Examples that are ``streamed`` may be gone once the next is taken.
    """
    random = np.random.default_rng(options.seed)
    normalize = options.normalize
    with backend.active():
        if normalize == "auto":
            normalize, examples = choose_normalization(backend, examples, options.ignore, streamed)
        features = PRESETS[options.preset].features
        found = survey(
            backend,
            examples,
            features,
            options.ignore,
            random,
            options.ndim,
            normalize=normalize,
            empty=options.empty,
        )
        if options.colours and found.classes.max() > _WHITE:
            raise ValueError(
                f"colours is True, but the masks hold {found.classes.max()}, which is no 0xRRGGBB"
            )
        folds = make_folds(by_labelled_planes(found.samples), random)
        seed = int(random.integers(2**31 - 1))
        blur = (0.0, 0.0)
        if options.ndim == 3:
            least = PRESETS[options.preset].smoothing
            depth = run_apart(backend, functools.partial(choose_depth, backend, found, folds.folds, least))
            found = found._replace(samples=by_labelled_planes(depth.samples), extractor=depth.extractor)
            found.notes.append(depth.note)
            whole = "labelled planes" if found.n_images < N_FOLDS else "volumes"
            folds = folds._replace(description=folds.description.replace("images", whole))
            blur = depth.blur
        trained = run_apart(backend, functools.partial(_learn, backend, found, folds, options, seed))
    report = make_report(found, folds, trained, options, normalize, backend.name)
    least_contrast = min((scale.contrast for scale in found.own_scales), default=np.inf)
    return Model(
        options.preset,
        found.form,
        found.extractor,
        trained.stack,
        found.classes,
        options.colours,
        report,
        ndim=options.ndim,
        spacing=found.spacing,
        unit=found.unit,
        blur=blur,
        normalize=normalize,
        settings={"least_contrast": least_contrast} if np.isfinite(least_contrast) else {},
        histograms=_intensities(found),
    )


def _intensities(found: Survey) -> dict[str, np.ndarray]:
    """What prediction holds an image's values against."""
    if found.own_scales:
        return {crowding.NAME: crowding.least_ends(found.own_scales, found.form.n_channels)}
    return found.profile.to_arrays() if found.profile else {}


def _learn(backend: Backend, found: Survey, folds: Folds, options: Options, seed: int, stop: Stop) -> Trained:
    placement = place(backend, found.samples.features.size)
    traits = list(found.extractor.features.features)
    is_planar = found.extractor.features.density is None
    has_planes = is_planar and len(np.unique(found.samples.places[:, 0])) > 1
    optics = measure_optics(backend, found.extractor, found.patch) if has_planes else None
    learners = BaseLearners(backend, placement, found.samples, traits, folds.folds, seed, stop, optics)

    def review(scores: np.ndarray) -> None:
        evidence = Evidence(found, learners.rows, scores)
        evidence.refuse_misplaced_masks()
        if options.empty is None:
            evidence.refuse_unlabelled_planes(learners.score_plainly)
        if options.ignore is None and found.canvas is not None:
            evidence.refuse_unlabelled_zeros(found.canvas)
        found.notes.extend(evidence.refuse_chance())

    preset = sized(
        PRESETS[options.preset], len(found.samples.labels), len(found.classes), found.form.n_channels
    )
    return train_stack(learners, preset, options.tune, found.scribbles, review)
