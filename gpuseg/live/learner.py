"""The quick learner of a round: a small LightGBM model."""

from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import numpy as np

from gpuseg.backends import Array, Backend
from gpuseg.backends.forest import Forest
from gpuseg.backends.primitives.scores import best_class, softmax
from gpuseg.backends.primitives.trees import forest_scores, prepare_forest
from gpuseg.classifier.boosters import export_lightgbm, fit_lightgbm
from gpuseg.classifier.guest import LIGHTGBM_THREADS, Stop, run_apart
from gpuseg.classifier.placement import CPU
from gpuseg.classifier.prediction import NO_DATA
from gpuseg.live.cache import Block

# Strokes are few and alike. Few features for each tree keep them all from leaning on one accident of theirs.
SETTINGS = {
    "rounds": 48,
    "learning_rate": 0.2,
    "num_leaves": 16,
    "max_bin": 63,
    "feature_fraction": 0.25,
    "lambda_l2": 1.0,
    "min_data_in_leaf": 5,
    "min_data_in_bin": 1,
    "seed": 0,
}
_COARSER = (
    0.7  # Each halving of a feature's resolution discounts its splits: it may only tell where a stroke lay.
)
_FEWEST_PER_CLASS = 60
_MOST_THREADS = 4  # More only wait for each other on so few samples.


class QuickLearner(NamedTuple):
    forest: Any
    classes: Array

    @classmethod
    def train(
        cls,
        backend: Backend,
        features: np.ndarray,
        values: np.ndarray,
        levels: Sequence[int],
        check: Callable[[], None],
    ) -> "QuickLearner":
        """From the (n, n_features) features of labelled pixels, and their classes. ``check`` may raise to stop it."""
        classes, labels, counts = np.unique(values, return_inverse=True, return_counts=True)
        if len(classes) < 2:
            found = f"only the class {classes[0]}" if len(classes) else "no pixel"
            raise ValueError(f"the scribbles label {found} where there is data; paint two classes or more")
        # A single dab must be able to fill a leaf.
        rows = np.repeat(np.arange(len(labels)), np.ceil(_FEWEST_PER_CLASS / counts[labels]).astype(int))

        def fit(stop: Stop) -> Forest:
            with LIGHTGBM_THREADS.at_most(min(backend.threads, _MOST_THREADS), stop) as threads:
                settings = {
                    **SETTINGS,
                    "num_threads": threads,
                    "feature_contri": [_COARSER**level for level in levels],
                }
                return export_lightgbm(
                    fit_lightgbm(features[rows], labels[rows], len(classes), settings, CPU, check)
                )

        forest = run_apart(backend, fit)
        return cls(prepare_forest(backend, forest), backend.to_device(classes, np.int32))

    def classify(self, backend: Backend, block: Block) -> tuple[Array, Array]:
        """The labels of a block, and their uncertainty: 0 for a sure class, and 1 where all are as likely."""
        xp = backend.xp
        n_classes = len(self.classes)
        scores = xp.empty((n_classes, block.box.size), np.float32)
        forest_scores(backend, self.forest, block.features, scores)
        labels = best_class(backend, scores, self.classes).reshape(block.box.shape)
        probabilities = xp.empty_like(scores)
        softmax(backend, scores, probabilities)
        doubt = 1 - probabilities.max(axis=0).reshape(block.box.shape)
        uncertainty = xp.minimum(doubt * np.float32(n_classes / (n_classes - 1)), np.float32(1))
        if block.valid is None:
            return labels, uncertainty
        return xp.where(block.valid, labels, np.int32(NO_DATA)), uncertainty * block.valid
