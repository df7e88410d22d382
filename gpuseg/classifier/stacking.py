"""Training the stack: the base learners on every fold and on all samples, then XGBoost on held-out scores."""

import itertools
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

from gpuseg.backends.forest import Forest
from gpuseg.classifier.base_learners import BaseLearners
from gpuseg.classifier.boosters import export_xgboost, fit_xgboost, no_trees
from gpuseg.classifier.calibration import fit_offsets, fit_sharpness, mean_iou, probabilities
from gpuseg.classifier.model import Stack
from gpuseg.classifier.placement import Placement, xgboost_device
from gpuseg.classifier.presets import GRIDS, Preset, Settings

_SVM_SHARPNESS = 2.5  # Turns decision values into scores, before calibration.
_SVM_SHARES = (0.1, 0.2, 0.35, 0.5, 0.65)
_TIE = 0.001  # In IoU.
_CERTAINTIES = (0.98, 0.99, 0.997)
_ENOUGH_TO_TRUST = 20_000  # Held-out samples.
_NEVER = -30.0  # The score of a class that cannot occur.


class Trained(NamedTuple):
    stack: Stack
    settings: Settings
    placement: Placement
    labels: np.ndarray
    predicted: np.ndarray
    """(3, n): what each learner made of the held-out samples whose classes are ``labels``."""


class Judge:
    """Makes the choices that rest on held-out scores, (n_classes, n).

    A departure from the plain choice must gain some IoU: more where the rarest class has few pixels, and most
    with scribbles, which keep away from the borders between classes where the errors are.
    """

    def __init__(self, labels: np.ndarray, weights: np.ndarray, scribbles: bool) -> None:
        self.labels, self.weights, self.scribbles = labels, weights, scribbles
        pixels = np.bincount(labels, minlength=len(weights)) * np.minimum(weights, 1)
        fewest = pixels[pixels > 0].min(initial=np.inf)
        self.worthwhile = 0.01 if scribbles else float(np.clip(0.08 / np.sqrt(fewest), 0.001, 0.01))

    def offsets(self, scores: np.ndarray) -> np.ndarray:
        return fit_offsets(scores, self.labels, self.weights, 20 * self.worthwhile)

    def quality(self, scores: np.ndarray) -> float:
        return mean_iou(self.labels, (scores + self.offsets(scores)[:, None]).argmax(axis=0), self.weights)

    def sharpness(self, decisions: np.ndarray) -> np.float32:
        """The factor that turns the SVM's decision values into log-probabilities."""
        return np.float32(fit_sharpness(decisions, self.labels, _SVM_SHARPNESS))

    def blend(self, base: np.ndarray) -> np.ndarray:
        """The weights of the two base learners: in about the ratio with the best IoU, and calibrated."""

        def merit(share: float) -> float:
            scores = (1 - share) * base[0] + share * base[1]
            return self.quality(scores) - self.worthwhile * abs(share - 0.5) / 0.4

        # Shares that all but tie are averaged, so that chance does not decide between them.
        merits = np.array([merit(share) for share in _SVM_SHARES])
        share = np.average(_SVM_SHARES, weights=np.exp((merits - merits.max()) / _TIE))
        ratio = np.array([1 - share, share])
        return ratio * fit_sharpness(np.tensordot(ratio, base, 1), self.labels, 1.0)

    def certainty(self, tree_scores: np.ndarray, stacked: np.ndarray) -> float:
        """The probability above which the stack all but never overrules LightGBM; 1 if none is known."""
        if self.scribbles or len(self.labels) < _ENOUGH_TO_TRUST:
            return 1.0
        offsets = self.offsets(stacked)[:, None]
        overruled = (tree_scores + offsets).argmax(axis=0) != (stacked + offsets).argmax(axis=0)
        highest = probabilities(tree_scores).max(axis=0)
        return next((level for level in _CERTAINTIES if (overruled & (highest > level)).mean() < 2e-4), 1.0)

    def search(self, start: dict[str, Any], grid: dict[str, tuple], scores: Callable) -> dict[str, Any]:
        """The best settings on a grid."""
        trials = [
            start | dict(zip(grid, values, strict=True)) for values in itertools.product(*grid.values())
        ]
        return max(trials, key=lambda trial: self.quality(scores(trial)) + self.worthwhile * (trial == start))


def train_stack(learners: BaseLearners, preset: Preset, tune: bool, scribbles: bool) -> Trained:
    judge = Judge(learners.labels, learners.samples.weights, scribbles)
    settings = dict(preset.settings)
    has_folds = len(learners.labels) > 0

    def choose(learner: str, scores: Callable[[dict[str, Any]], np.ndarray]) -> dict[str, Any]:
        if tune and has_folds:
            settings[learner] = judge.search(settings[learner], GRIDS[learner], scores)
        return settings[learner]

    def tree_scores(options: dict[str, Any]) -> np.ndarray:
        return learners.held_out(learners.lightgbm(options, final=False)[0])

    def svm_scores(options: dict[str, Any]) -> np.ndarray:
        decisions = learners.held_out(learners.svm(options, gains, final=False))
        return decisions * judge.sharpness(decisions)

    forests, gains = learners.lightgbm(choose("lightgbm", tree_scores))
    svm, *machines = learners.svm(choose("svm", svm_scores), gains)
    decisions = learners.held_out(machines)
    sharpness = judge.sharpness(decisions)
    svm = svm._replace(weights=svm.weights * sharpness, bias=svm.bias * sharpness)
    base = np.stack([learners.held_out(forests[1:]), decisions * sharpness])

    blend = judge.blend(base) if preset.blends or not has_folds else np.zeros(2)
    meta = _Meta(learners, judge, base, blend)
    stacked, rounds = meta.held_out(choose("xgboost", lambda options: meta.held_out(options)[0]))
    settings["xgboost"] = settings["xgboost"] | {"rounds": rounds}
    xgboost, where = meta.fit(settings["xgboost"], np.ones(len(learners.labels), bool))

    certainty = judge.certainty(base[0], stacked) if preset.blends else 1.0
    stacked = np.where(probabilities(base[0]).max(axis=0) > certainty, base[0], stacked)
    scores = np.stack([*base, stacked])
    offsets = np.stack([judge.offsets(each) for each in scores])
    stack = Stack(
        forests[0],
        svm,
        xgboost,
        blend.astype(np.float32),
        offsets.astype(np.float32),
        certainty,
        preset.smoothing,
    )
    predicted = (scores + offsets[:, :, None]).argmax(axis=1)
    return Trained(stack, settings, learners.placement._replace(xgboost=where), learners.labels, predicted)


class _Meta:
    """XGBoost on the base learners' held-out probabilities, going on from the blend of their scores."""

    def __init__(self, learners: BaseLearners, judge: Judge, base: np.ndarray, blend: np.ndarray) -> None:
        self.learners, self.judge = learners, judge
        self.inputs = probabilities(base).reshape(2 * learners.n_classes, -1)
        self.margins = np.tensordot(blend, base, 1).astype(np.float32)

    def fit(self, settings: dict[str, Any], rows: np.ndarray) -> tuple[Forest, str]:
        """The trees, and where they were grown."""
        learners = self.learners
        labels, margins = learners.labels[rows], self.margins[:, rows].T.copy()
        if not len(labels):
            return no_trees(learners.n_classes), "nowhere"
        # That a class was never held out is no evidence against it.
        margins[:, np.bincount(labels, minlength=learners.n_classes) == 0] = _NEVER
        options = settings | {"max_bin": 64, "seed": learners.seed}
        booster = fit_xgboost(self.inputs[:, rows].T, labels, margins, options, learners.placement.xgboost)
        return export_xgboost(booster), xgboost_device(booster)

    def held_out(self, settings: dict[str, Any]) -> tuple[np.ndarray, int]:
        """The stack's scores on folds that XGBoost did not see either, at the best number of rounds."""
        learners, choices = self.learners, self._rounds(settings["rounds"])
        settings = settings | {"rounds": choices[-1]}
        tests = [learners.fold_of == fold for fold in np.unique(learners.fold_of)]
        forests = learners.map(learners.placement.xgboost, lambda test: self.fit(settings, ~test)[0], tests)
        trials: list[tuple[float, np.ndarray, int]] = []
        for rounds in choices:
            scores = self.margins.copy()
            for forest, test in zip(forests, tests, strict=True):
                trees = slice(rounds * learners.n_classes)
                shorter = forest._replace(roots=forest.roots[trees], classes=forest.classes[trees])
                scores[:, test] += learners.evaluate(shorter, self.inputs[:, test])
            trials.append((self.judge.quality(scores) - self.judge.worthwhile * len(trials), scores, rounds))
        return max(trials, key=lambda trial: trial[0])[1:]

    def _rounds(self, most: int) -> tuple[int, ...]:
        """The numbers of rounds to choose from. What more of them gain on scribbles is lost on whole images."""
        if not self.margins.any():
            return (most,)
        return (most // 8,) if self.judge.scribbles else (most // 8, most // 2, most)
