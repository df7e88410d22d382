"""LightGBM and the SVM, trained on all the samples and on each fold."""

from collections.abc import Callable, Sequence
from typing import Any, TypeVar

import numpy as np

from gpuseg.backends import Backend, resolve
from gpuseg.backends.forest import Forest
from gpuseg.backends.primitives.svm import RbfMachine, prepare_rbf, rbf_scores
from gpuseg.backends.primitives.trees import forest_scores, prepare_forest
from gpuseg.classifier.boosters import export_lightgbm, fit_lightgbm
from gpuseg.classifier.drift import Optics, add_drift
from gpuseg.classifier.folds import Fold
from gpuseg.classifier.guest import LIGHTGBM_THREADS, Stop
from gpuseg.classifier.placement import CPU, Placement
from gpuseg.classifier.sampling import Samples
from gpuseg.classifier.svm import fit_svm
from gpuseg.features.sets import Feature

T = TypeVar("T")
R = TypeVar("R")

_HELD_OUT_SAMPLES = 60_000
_HELD_OUT_SCORES = 2_000_000
_MOST_SCORES = 5_000_000  # Samples times classes, which is what a round of boosting costs.
_COARSER = 0.7  # Each halving of a feature's resolution discounts its splits, which keeps borders sharp.
_BIN_SAMPLES = 20_000  # LightGBM sorts this many samples to choose its bins.
_PLAIN = {"rounds": 4, "num_leaves": 3, "learning_rate": 0.5, "max_bin": 31, "num_threads": 1}
_PLAIN_SAMPLES = 10_000


class BaseLearners:
    """Lists of learners hold the final one, which saw every sample, and then one for each fold."""

    def __init__(
        self,
        backend: Backend,
        placement: Placement,
        samples: Samples,
        traits: list[Feature],
        folds: list[Fold],
        seed: int,
        stop: Stop,
        optics: Optics | None = None,
    ) -> None:
        self.backend = backend
        self.placement = placement
        self.samples = samples
        self.seed = seed
        self.stop = stop
        self.n_classes = len(samples.weights)
        self._traits = traits
        self._optics = optics
        parts = [np.arange(len(samples.labels)), *(fold.train for fold in folds)]
        self._tables = backend.map(lambda part: self._table(*part), enumerate(parts))
        # Samples come in a fair order, so the first ones of each fold serve where fewer are enough.
        most = min(_HELD_OUT_SAMPLES, _HELD_OUT_SCORES // self.n_classes)
        self._held = [fold.held_out[: most // len(folds)] for fold in folds]
        self.rows = np.concatenate([np.arange(0), *self._held])
        """The held-out samples."""
        self.labels = samples.labels[self.rows]
        self.fold_of = np.repeat(np.arange(len(folds)), list(map(len, self._held)))

    def lightgbm(self, settings: dict[str, Any], final: bool = True) -> tuple[list[Forest], list[np.ndarray]]:
        """The trees, and the gain that they owe to each feature."""
        from lightgbm.basic import LightGBMError

        try:
            return self._lightgbm(settings, final)
        except LightGBMError:
            if self.placement.lightgbm == CPU:
                raise
        # LightGBM's GPU learners fail their own checks on some data that its CPU learner takes.
        self.placement = self.placement._replace(lightgbm=CPU)
        return self._lightgbm(settings, final)

    def _lightgbm(self, settings: dict[str, Any], final: bool) -> tuple[list[Forest], list[np.ndarray]]:
        parts = range(not final, len(self._tables))
        where = self.placement.lightgbm
        options = dict(settings)
        n_bins = options.pop("bins")
        haste = options.pop("haste")
        options |= {
            "seed": self.seed,
            "bin_construct_sample_cnt": _BIN_SAMPLES,
            "feature_contri": [_COARSER**trait.level for trait in self._traits],
            "max_bin_by_feature": [
                4 * n_bins + 3 if trait.is_intensity else n_bins for trait in self._traits
            ],
        }
        if self.n_classes == 2:  # One tree a round serves both classes.
            options = _hastened(options, 1 / 3, 1 / 2)

        def fit(part: int) -> tuple[Forest, np.ndarray]:
            own = _hastened(options, haste, haste) if part else options
            booster = fit_lightgbm(*self._tables[part], self.n_classes, own, where, self.stop.check)
            return export_lightgbm(booster), booster.feature_importance("gain")

        # A CPU takes the parts side by side, and a GPU in turn.
        threads = max(self.backend.threads // len(parts), 1) if where == CPU else self.backend.threads
        with LIGHTGBM_THREADS.at_most(threads, self.stop) as granted:
            options["num_threads"] = granted
            results = self.map(where, fit, parts)
        return [forest for forest, _ in results], [gain for _, gain in results]

    def svm(self, settings: dict[str, Any], gains: list[np.ndarray], final: bool = True) -> list[RbfMachine]:
        """Each reads the features that LightGBM found most useful in the same samples."""
        where = self.placement.svm

        def fit(part: int) -> RbfMachine:
            self.stop.check()
            gain = gains[part] + 1e-3 * gains[part].mean() + 1e-30
            relevance = gain**0.125
            relevance[np.argsort(-gain, kind="stable")[settings["features"] :]] = 0
            return fit_svm(*self._tables[part], self.n_classes, relevance, settings, where, self.stop.check)

        return self.map(where, fit, range(not final, len(self._tables)))

    def score_plainly(self, is_marked: np.ndarray) -> np.ndarray:
        """How much each held-out sample is like the marked ones, to a few small trees on the sharpest features."""
        sharp = np.flatnonzero([trait.level == 0 for trait in self._traits])
        features = self.samples.features[np.ix_(self.rows, sharp)]
        some = slice(None, None, len(features) // _PLAIN_SAMPLES + 1)
        with LIGHTGBM_THREADS.at_most(1, self.stop):
            booster = fit_lightgbm(features[some], is_marked[some], 2, _PLAIN | {"seed": self.seed}, CPU)
            return booster.predict(features, raw_score=True, num_threads=1)

    def held_out(self, learners: Sequence[Forest | RbfMachine]) -> np.ndarray:
        """(n_classes, n): the scores that each fold's learner gives the samples that it did not see."""
        pairs = zip(learners, self._held, strict=True)
        scores = [self.evaluate(learner, self.samples.features[held].T) for learner, held in pairs]
        return np.concatenate([np.empty((self.n_classes, 0), np.float32), *scores], axis=1)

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

    def map(self, where: str, function: Callable[[T], R], items: Sequence[T]) -> list[R]:
        """``function`` of each item, for a learner that trains at ``where``."""
        device = resolve(CPU, self.backend.threads) if where == CPU else self.backend
        return device.share(lambda _, item: function(item), items)

    def _table(self, part: int, rows: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        chosen = self.samples.take(rows[: _MOST_SCORES // self.n_classes])
        add_drift(chosen, self._optics, np.random.default_rng([self.seed, part]))
        return chosen.features, chosen.labels


def _hastened(options: dict[str, Any], fewer: float, longer: float) -> dict[str, Any]:
    """With ``fewer`` times fewer rounds, and ``longer`` times longer steps."""
    rounds = max(round(options["rounds"] / fewer), 1)
    return options | {"rounds": rounds, "learning_rate": options["learning_rate"] * longer}
