"""Training the stack: the base learners on every fold and on all samples, then XGBoost on held-out scores."""

import itertools
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

from gpuseg.backends.forest import Forest
from gpuseg.classifier.base_learners import BaseLearners
from gpuseg.classifier.boosters import export_xgboost, fit_xgboost, no_trees
from gpuseg.classifier.calibration import (
    choose,
    even_areas,
    fit_offsets,
    fit_sharpness,
    mean_iou,
    prior_offsets,
    probabilities,
)
from gpuseg.classifier.model import Stack
from gpuseg.classifier.placement import Placement, xgboost_device
from gpuseg.classifier.presets import GRIDS, Preset, Settings

_SVM_SHARPNESS = 2.5  # Turns decision values into scores, before calibration.
_TIE = 0.001  # In IoU.
_SEARCH_OFFSETS = 0.002  # Where a gain must be larger to count, a search all but never moves them.
_CERTAINTIES = (0.98, 0.99, 0.997)
_ENOUGH_TO_TRUST = 20_000  # Held-out samples.
_NEVER = -30.0  # The score of a class that cannot occur.


class Trained(NamedTuple):
    stack: Stack
    settings: Settings
    placement: Placement
    rows: np.ndarray
    """The samples that were held out."""
    predicted: np.ndarray
    """(3, n): what each learner made of them."""
    gains: np.ndarray
    """What LightGBM owes to each feature."""


class Choices:
    """Makes the choices that rest on held-out scores, (n_classes, n).

    A departure from the plain choice must gain some IoU: more where the rarest class has few pixels, and most
    with scribbles, which keep away from the borders between classes where the errors are.
    """

    def __init__(self, labels: np.ndarray, weights: np.ndarray, scribbles: bool) -> None:
        self.labels = labels
        self.weights = weights
        self.scribbles = scribbles
        pixels = np.bincount(labels, minlength=len(weights)) * np.minimum(weights, 1)
        fewest = pixels[pixels > 0].min(initial=np.inf)
        self.worthwhile = 0.01 if scribbles else float(np.clip(0.08 / np.sqrt(fewest), 0.001, 0.01))

    def offsets(self, scores: np.ndarray) -> np.ndarray:
        """For a good IoU, and for areas like those in dense masks. The ink of scribbles says nothing of areas."""
        offsets = fit_offsets(scores, self.labels, self.weights, 20 * self.worthwhile)
        return offsets if self.scribbles else even_areas(scores, self.labels, self.weights, offsets)

    def quality(self, scores: np.ndarray) -> float:
        offsets = prior_offsets(self.weights)
        if self.worthwhile < _SEARCH_OFFSETS:
            offsets = fit_offsets(scores, self.labels, self.weights, 20 * self.worthwhile)
        return mean_iou(self.labels, choose(scores, offsets), self.weights)

    def sharpness(self, decisions: np.ndarray) -> np.float32:
        """The factor that turns the SVM's decision values into log-probabilities."""
        return np.float32(fit_sharpness(decisions, self.labels, _SVM_SHARPNESS))

    def blend(self, base: np.ndarray, shares: tuple[float, ...]) -> np.ndarray:
        """The weights of the two base learners: in about the ratio with the best IoU, and calibrated."""

        def merit(share: float) -> float:
            scores = (1 - share) * base[0] + share * base[1]
            return self.quality(scores) - self.worthwhile * abs(share - 0.5) / 0.4

        # Shares that all but tie are averaged, so that chance does not decide between them.
        merits = np.array([merit(share) for share in shares])
        share = np.average(shares, weights=np.exp((merits - merits.max()) / _TIE))
        ratio = np.array([1 - share, share])
        return ratio * fit_sharpness(np.tensordot(ratio, base, 1), self.labels, 1.0)

    def certainty(self, tree_scores: np.ndarray, stacked: np.ndarray) -> float:
        """The probability above which the stack all but never overrules LightGBM; 1 if none is known."""
        if self.scribbles or len(self.labels) < _ENOUGH_TO_TRUST:
            return 1.0
        offsets = self.offsets(stacked)
        overruled = choose(tree_scores, offsets) != choose(stacked, offsets)
        highest = probabilities(tree_scores).max(axis=0)
        return next((level for level in _CERTAINTIES if (overruled & (highest > level)).mean() < 2e-4), 1.0)

    def search(self, start: dict[str, Any], grid: dict[str, tuple], scores: Callable) -> dict[str, Any]:
        """The best settings on a grid."""
        trials = [
            start | dict(zip(grid, values, strict=True)) for values in itertools.product(*grid.values())
        ]
        return max(trials, key=lambda trial: self.quality(scores(trial)) + self.worthwhile * (trial == start))


def train_stack(
    learners: BaseLearners, preset: Preset, tune: bool, scribbles: bool, review: Callable[[np.ndarray], None]
) -> Trained:
    """``review`` gets LightGBM's held-out scores as soon as there are any, and may refuse to go on."""
    choices = Choices(learners.labels, learners.samples.weights, scribbles)
    settings = dict(preset.settings)
    has_folds = len(learners.labels) > 0

    def tuned(learner: str, scores: Callable[[dict[str, Any]], np.ndarray]) -> dict[str, Any]:
        if tune and has_folds:
            settings[learner] = choices.search(settings[learner], GRIDS[learner], scores)
        return settings[learner]

    def try_lightgbm(options: dict[str, Any]) -> np.ndarray:
        return learners.held_out(learners.lightgbm(options, final=False)[0])

    def try_svm(options: dict[str, Any]) -> np.ndarray:
        decisions = learners.held_out(learners.svm(options, gains, final=False))
        return decisions * choices.sharpness(decisions)

    forests, gains = learners.lightgbm(tuned("lightgbm", try_lightgbm))
    tree_scores = learners.held_out(forests[1:])
    review(tree_scores)

    svm, *machines = learners.svm(tuned("svm", try_svm), gains)
    decisions = learners.held_out(machines)
    sharpness = choices.sharpness(decisions)
    svm = svm._replace(weights=svm.weights * sharpness, bias=svm.bias * sharpness)
    base = np.stack([tree_scores, decisions * sharpness])

    blend = choices.blend(base, preset.svm_shares) if preset.blends or not has_folds else np.zeros(2)
    meta = _Meta(learners, choices, base, blend)
    stacked, rounds = meta.held_out(tuned("xgboost", lambda options: meta.held_out(options)[0]))
    settings["xgboost"] = settings["xgboost"] | {"rounds": rounds}
    xgboost, where = meta.fit(settings["xgboost"], np.ones(len(learners.labels), bool))

    certainty = choices.certainty(tree_scores, stacked) if preset.blends else 1.0
    stacked = np.where(probabilities(tree_scores).max(axis=0) > certainty, tree_scores, stacked)
    scores = [*base, stacked]
    offsets = np.stack([choices.offsets(each) for each in scores]).astype(np.float32)
    stack = Stack(forests[0], svm, xgboost, blend.astype(np.float32), offsets, certainty, preset.smoothing)
    predicted = np.stack(list(map(choose, scores, offsets)))
    placement = learners.placement._replace(xgboost=where)
    return Trained(stack, settings, placement, learners.rows, predicted, gains[0])


class _Meta:
    """XGBoost on the base learners' held-out probabilities, going on from the blend of their scores."""

    def __init__(self, learners: BaseLearners, choices: Choices, base: np.ndarray, blend: np.ndarray) -> None:
        self.learners = learners
        self.choices = choices
        self.inputs = probabilities(base).reshape(2 * learners.n_classes, -1)
        self.margins = np.tensordot(blend, base, 1).astype(np.float32)

    def fit(self, settings: dict[str, Any], rows: np.ndarray) -> tuple[Forest, str]:
        """The trees, and where they were grown."""
        learners = self.learners
        labels = learners.labels[rows]
        if not len(labels) or not settings["rounds"]:
            return no_trees(learners.n_classes), "nowhere"
        margins = self.margins[:, rows].T.copy()
        # That a class was never held out is no evidence against it.
        margins[:, np.bincount(labels, minlength=learners.n_classes) == 0] = _NEVER
        options = settings | {"max_bin": 64, "seed": learners.seed}
        where = learners.placement.xgboost
        booster = fit_xgboost(self.inputs[:, rows].T, labels, margins, options, where, learners.stop.check)
        return export_xgboost(booster), xgboost_device(booster)

    def held_out(self, settings: dict[str, Any]) -> tuple[np.ndarray, int]:
        """The stack's scores on folds that XGBoost did not see either, at the best number of rounds."""
        learners = self.learners
        options = self._rounds(settings["rounds"])
        settings = settings | {"rounds": options[-1]}
        tests = [learners.fold_of == fold for fold in np.unique(learners.fold_of)]
        forests = learners.map(learners.placement.xgboost, lambda test: self.fit(settings, ~test)[0], tests)
        trials: list[tuple[float, np.ndarray, int]] = []
        for rounds in options:
            scores = self.margins.copy()
            for forest, test in zip(forests, tests, strict=True):
                trees = slice(rounds * learners.n_classes)
                shorter = forest._replace(roots=forest.roots[trees], classes=forest.classes[trees])
                scores[:, test] += learners.evaluate(shorter, self.inputs[:, test])
            merit = self.choices.quality(scores) - self.choices.worthwhile * len(trials)
            trials.append((merit, scores, rounds))
        return max(trials, key=lambda trial: trial[0])[1:]

    def _rounds(self, most: int) -> tuple[int, ...]:
        """The numbers of rounds to choose from. What more of them gain on scribbles is lost on whole images."""
        if not self.margins.any() or not most:
            return (most,)
        has_little = self.choices.scribbles or len(self.choices.labels) < _ENOUGH_TO_TRUST
        return (most // 8,) if has_little else (most // 8, most // 2, most)
