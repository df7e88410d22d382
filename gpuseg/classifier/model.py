"""A trained stack as plain data, and its evaluation on a device."""

from typing import Any, NamedTuple

import numpy as np

from gpuseg.backends import Array, Backend
from gpuseg.backends.forest import Forest
from gpuseg.backends.primitives.scores import softmax
from gpuseg.backends.primitives.svm import RbfMachine, prepare_rbf, rbf_scores
from gpuseg.backends.primitives.trees import forest_scores, prepare_forest
from gpuseg.classifier.extraction import Extractor
from gpuseg.classifier.forms import Form

LEARNERS = ("lightgbm", "svm", "stack")
MAX_CLASSES = 255


class Stack(NamedTuple):
    """Each learner gives one score per class, and the softmax of the scores is its probabilities."""

    lightgbm: Forest
    svm: RbfMachine
    xgboost: Forest
    """Reads the probabilities of LightGBM, then those of the SVM."""
    blend: np.ndarray
    """(2,): the weights with which the two base scores are added to XGBoost's."""
    offsets: np.ndarray
    """(3, n_classes): added last to the scores of the learner that is asked for."""


class Model(NamedTuple):
    """Everything that a model file holds."""

    preset: str
    form: Form
    extractor: Extractor
    stack: Stack
    classes: np.ndarray
    colours: bool
    no_data_value: int
    report: dict[str, Any]


class Evaluator:
    """A stack made ready for one device. Threads may share it."""

    def __init__(self, backend: Backend, stack: Stack) -> None:
        self._lightgbm = prepare_forest(backend, stack.lightgbm)
        self._svm = prepare_rbf(backend, stack.svm)
        self._xgboost = prepare_forest(backend, stack.xgboost)
        self._blend = backend.to_device(stack.blend.astype(np.float32).reshape(2, 1, 1))
        self._offsets = backend.to_device(stack.offsets.astype(np.float32)[:, :, None])

    def scores(self, backend: Backend, features: Array, learner: str) -> Array:
        """(n_features, n_pixels) -> (n_classes, n_pixels)."""
        xp = backend.xp
        offsets = self._offsets[LEARNERS.index(learner)]
        shape = (len(offsets), features.shape[1])
        scores = xp.empty(shape, np.float32)
        if learner == "lightgbm":
            forest_scores(backend, self._lightgbm, features, scores)
        elif learner == "svm":
            rbf_scores(backend, self._svm, features, scores)
        else:
            base, probabilities = xp.empty((2, 2, *shape), np.float32)
            forest_scores(backend, self._lightgbm, features, base[0])
            rbf_scores(backend, self._svm, features, base[1])
            softmax(backend, base[0], probabilities[0])
            softmax(backend, base[1], probabilities[1])
            forest_scores(backend, self._xgboost, probabilities.reshape(-1, shape[1]), scores)
            base *= self._blend
            scores += base[0]
            scores += base[1]
        scores += offsets
        return scores
