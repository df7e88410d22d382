"""Training the stack: the base learners on every fold and on all samples, then XGBoost on their held-out scores."""

import itertools
from collections.abc import Callable
from typing import Any, NamedTuple, TypeVar

import numpy as np

from gpuseg.backends import Backend
from gpuseg.backends.forest import Forest
from gpuseg.backends.primitives.svm import RbfMachine, prepare_rbf, rbf_scores
from gpuseg.backends.primitives.trees import forest_scores, prepare_forest
from gpuseg.classifier.boosters import export_lightgbm, export_xgboost, fit_lightgbm, fit_xgboost
from gpuseg.classifier.calibration import fit_blend, fit_offsets, mean_iou, probabilities
from gpuseg.classifier.extraction import one_thread
from gpuseg.classifier.folds import Fold
from gpuseg.classifier.model import Stack
from gpuseg.classifier.placement import CPU, Placement, xgboost_device
from gpuseg.classifier.presets import GRIDS, Preset
from gpuseg.classifier.sampling import Samples
from gpuseg.classifier.svm import fit_svm

T = TypeVar("T")
R = TypeVar("R")

_META_SAMPLES = 60_000
_SVM_SHARPNESS = 2.5  # Turns decision values into scores, before calibration.
_WORTHWHILE = 0.001  # The held-out IoU that more rounds, or other settings, must gain.


class Trained(NamedTuple):
    stack: Stack
    settings: dict[str, dict[str, Any]]
    placement: Placement
    labels: np.ndarray
    predicted: np.ndarray
    """(3, n): what each learner made of the held-out samples whose classes are ``labels``."""


class Trainer:
    """The samples, their folds, and the work that is done on them."""

    def __init__(
        self, backend: Backend, placement: Placement, samples: Samples, folds: list[Fold], seed: int
    ) -> None:
        self.backend, self.placement, self.samples, self.seed = backend, placement, samples, seed
        self.n_classes = len(samples.weights)
        # Samples come in a fair order, so the first ones of each fold serve where fewer are enough.
        self.held = [fold.held_out[: _META_SAMPLES // len(folds)] for fold in folds]
        self.parts = [np.arange(len(samples.labels)), *(fold.train for fold in folds)]
        self.labels = samples.labels[np.concatenate([np.arange(0), *self.held])]
        self.fold_of = np.repeat(np.arange(len(folds)), list(map(len, self.held)))

    def train(self, preset: Preset, tune: bool) -> Trained:
        settings = dict(preset.settings)

        def choose(learner: str, scores: Callable[[dict[str, Any]], np.ndarray]) -> dict[str, Any]:
            if tune and self.held:
                settings[learner] = self._search(settings[learner], GRIDS[learner], scores)
            return settings[learner]

        boosters = self._boosters(choose("lightgbm", lambda s: self._tree_scores(self._boosters(s, 1))))
        gains = [gain for _, gain in boosters]
        machines = self._machines(
            gains, choose("svm", lambda s: self._calibrated(self._machines(gains, s, 1))[1])
        )
        sharpness, svm_scores = self._calibrated(machines[1:])
        base = np.stack([self._tree_scores(boosters[1:]), svm_scores])

        blend = (
            fit_blend(base, self.labels, np.full(2, 0.5)) if preset.blends or not self.held else np.zeros(2)
        )
        meta = _Meta(self, base, blend)
        stacked, rounds = meta.held_out(choose("xgboost", lambda s: meta.held_out(s)[0]))
        settings["xgboost"] = {**settings["xgboost"], "rounds": rounds}
        xgboost, where = meta.fit(settings["xgboost"], np.ones(len(self.labels), bool))

        scores = np.stack([*base, stacked])
        offsets = np.stack([fit_offsets(each, self.labels, self.samples.weights) for each in scores])
        svm = machines[0]._replace(weights=machines[0].weights * sharpness, bias=machines[0].bias * sharpness)
        stack = Stack(boosters[0][0], svm, xgboost, blend.astype(np.float32), offsets.astype(np.float32))
        predicted = (scores + offsets[:, :, None]).argmax(axis=1)
        return Trained(stack, settings, self.placement._replace(xgboost=where), self.labels, predicted)

    def quality(self, scores: np.ndarray) -> float:
        """The mean IoU of held-out scores, with their best offsets."""
        offsets = fit_offsets(scores, self.labels, self.samples.weights)
        return mean_iou(self.labels, (scores + offsets[:, None]).argmax(axis=0), self.samples.weights)

    def map(self, where: str, function: Callable[[T], R], items: list[T]) -> list[R]:
        """Side by side on the CPU; one after another on a GPU, where the calling thread has the device."""
        return (self.backend if where == CPU else one_thread(self.backend)).map(function, items)

    def evaluate(self, learner: Forest | RbfMachine, features: np.ndarray) -> np.ndarray:
        """(n_features, n) -> (n_classes, n), by the code that will serve predictions."""
        backend = self.backend
        planar = backend.to_device(features, np.float32)
        scores = backend.xp.empty((self.n_classes, features.shape[1]), np.float32)
        if isinstance(learner, Forest):
            forest_scores(backend, prepare_forest(backend, learner), planar, scores)
        else:
            rbf_scores(backend, prepare_rbf(backend, learner), planar, scores)
        return backend.to_host(scores)

    def _search(self, start: dict[str, Any], grid: dict[str, tuple], scores: Callable) -> dict[str, Any]:
        trials = [
            {**start, **dict(zip(grid, values, strict=True))} for values in itertools.product(*grid.values())
        ]
        return max(trials, key=lambda trial: self.quality(scores(trial)) + _WORTHWHILE * (trial == start))

    def _boosters(self, settings: dict[str, Any], first: int = 0) -> list[tuple[Forest, np.ndarray]]:
        """LightGBM's trees and the gain of each feature, for all the samples and then for each fold."""
        parts, where = self.parts[first:], self.placement.lightgbm
        options = {**settings, "seed": self.seed, "num_threads": max(self.backend.threads // len(parts), 1)}
        if self.n_classes == 2:  # One tree a round serves both classes.
            options.update(rounds=3 * settings["rounds"], learning_rate=settings["learning_rate"] / 2)

        def fit(part: np.ndarray) -> tuple[Forest, np.ndarray]:
            chosen = self.samples.take(part)
            booster = fit_lightgbm(chosen.features, chosen.labels, self.n_classes, options, where)
            return export_lightgbm(booster), booster.feature_importance("gain")

        return self.map(where, fit, parts)

    def _machines(
        self, gains: list[np.ndarray], settings: dict[str, Any], first: int = 0
    ) -> list[RbfMachine]:
        """The SVM for each part, on the features that LightGBM found most useful in that part."""
        where = self.placement.svm

        def fit(index: int) -> RbfMachine:
            gain = gains[index] + 1e-3 * gains[index].mean() + 1e-30
            relevance = gain**0.25
            relevance[np.argsort(-gain, kind="stable")[settings["features"] :]] = 0
            chosen = self.samples.take(self.parts[index])
            return fit_svm(chosen.features, chosen.labels, self.n_classes, relevance, settings, where)

        return self.map(where, fit, list(range(first, len(self.parts))))

    def _held_out(self, learners: list) -> np.ndarray:
        pairs = zip(learners, self.held, strict=True)
        scores = [self.evaluate(learner, self.samples.features[held].T) for learner, held in pairs]
        return np.concatenate([np.empty((self.n_classes, 0), np.float32), *scores], axis=1)

    def _tree_scores(self, boosters: list[tuple[Forest, np.ndarray]]) -> np.ndarray:
        return self._held_out([forest for forest, _ in boosters])

    def _calibrated(self, machines: list[RbfMachine]) -> tuple[np.float32, np.ndarray]:
        """The factor that makes log-probabilities of the SVM's decision values, and its held-out scores."""
        decisions = self._held_out(machines)
        sharpness = np.float32(fit_blend(decisions[None], self.labels, np.array([_SVM_SHARPNESS]))[0])
        return sharpness, decisions * sharpness


class _Meta:
    """XGBoost on the base learners' held-out probabilities, going on from the blend of their scores."""

    def __init__(self, trainer: Trainer, base: np.ndarray, blend: np.ndarray) -> None:
        self.trainer = trainer
        self.inputs = probabilities(base).reshape(2 * trainer.n_classes, -1)
        self.margins = np.tensordot(blend, base, 1).astype(np.float32)

    def fit(self, settings: dict[str, Any], rows: np.ndarray) -> tuple[Forest, str]:
        trainer = self.trainer
        labels, margins = trainer.labels[rows], self.margins[:, rows].T.copy()
        if not len(labels):
            nothing = np.zeros(0, np.int32)
            return Forest(*[nothing] * 7, np.zeros(trainer.n_classes, np.float32)), "nowhere"
        options = {**settings, "max_bin": 64, "seed": trainer.seed}
        # A class that was never held out is no evidence against itself.
        margins[:, np.bincount(labels, minlength=trainer.n_classes) == 0] = -30
        booster = fit_xgboost(self.inputs[:, rows].T, labels, margins, options, trainer.placement.xgboost)
        return export_xgboost(booster), xgboost_device(booster)

    def held_out(self, settings: dict[str, Any]) -> tuple[np.ndarray, int]:
        """The stack's scores on folds that XGBoost did not see either, at the best number of rounds."""
        trainer, most = self.trainer, settings["rounds"]
        tests = [trainer.fold_of == fold for fold in range(len(trainer.held))]
        forests = trainer.map(trainer.placement.xgboost, lambda test: self.fit(settings, ~test)[0], tests)
        trials = []
        for rounds in (most // 8, most // 2, most) if self.margins.any() else (most,):
            scores = self.margins.copy()
            for forest, test in zip(forests, tests, strict=True):
                trees = slice(rounds * trainer.n_classes)
                shorter = forest._replace(roots=forest.roots[trees], classes=forest.classes[trees])
                scores[:, test] += trainer.evaluate(shorter, self.inputs[:, test])
            trials.append((trainer.quality(scores) - _WORTHWHILE * len(trials), scores, rounds))
        return max(trials, key=lambda trial: trial[0])[1:]
