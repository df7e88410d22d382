"""A trained stack as plain data, and its evaluation on a device."""

from typing import Any, NamedTuple

import numpy as np

from gpuseg.backends import Array, Backend
from gpuseg.backends.forest import Forest
from gpuseg.backends.primitives.scores import blend, softmax
from gpuseg.backends.primitives.svm import RbfMachine, prepare_rbf, rbf_scores
from gpuseg.backends.primitives.trees import forest_scores, prepare_forest
from gpuseg.classifier.extraction import Extractor
from gpuseg.classifier.forms import Form

LEARNERS = ("lightgbm", "svm", "stack")
MAX_CLASSES = 255
_WORTH_PICKING = 0.8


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
    certainty: float
    """Where LightGBM has a probability above this, the stack takes its scores and asks no other learner."""
    smoothing: float
    """The stack's probabilities are filtered with this weight for each neighbour, by columns and by rows."""


class Model(NamedTuple):
    """Everything that a model file holds."""

    preset: str
    form: Form
    extractor: Extractor
    stack: Stack
    classes: np.ndarray
    colours: bool
    report: dict[str, Any]


class Evaluator:
    """A stack made ready for one device. Threads may share it."""

    def __init__(self, backend: Backend, stack: Stack) -> None:
        self._lightgbm = prepare_forest(backend, stack.lightgbm)
        self._svm = prepare_rbf(backend, stack.svm)
        self._xgboost = prepare_forest(backend, stack.xgboost)
        self._certainty = float(np.float32(stack.certainty))
        self._blend = stack.blend.astype(np.float32)
        self._offsets = backend.to_device(stack.offsets.astype(np.float32)[:, :, None])
        backend.to_host(self._offsets)  # Waits for the uploads, which other streams may read next.

    def scores(self, backend: Backend, features: Array, learner: str) -> Array:
        """(n_features, n_pixels) -> (n_classes, n_pixels)."""
        offsets = self._offsets[LEARNERS.index(learner)]
        scores = backend.xp.empty((len(offsets), features.shape[1]), np.float32)
        if learner == "svm":
            rbf_scores(backend, self._svm, features, scores)
        else:
            forest_scores(backend, self._lightgbm, features, scores)
        if learner == "stack":
            scores = self._reconsider(backend, features, scores)
        scores += offsets
        return scores

    def _reconsider(self, backend: Backend, features: Array, scores: Array) -> Array:
        """The stack's scores where LightGBM is in doubt, and LightGBM's own ``scores`` elsewhere."""
        inputs = backend.xp.empty((2, *scores.shape), np.float32)
        softmax(backend, scores, inputs[0])
        # Picking the pixels out pays on a CPU, if they are few enough. A GPU would have to stop and count them.
        if backend.kind == "cpu" and self._certainty < 1:
            picked = np.flatnonzero(inputs[0].max(axis=0) <= self._certainty)
            if len(picked) <= _WORTH_PICKING * scores.shape[1]:
                parts = (part.take(picked, axis=-1) for part in (features, scores, inputs))
                scores[:, picked] = self._stacked(backend, *parts)
                return scores
        return self._stacked(backend, features, scores, inputs)

    def _stacked(self, backend: Backend, features: Array, tree_scores: Array, inputs: Array) -> Array:
        """``inputs`` is XGBoost's, (2, n_classes, n_pixels), with LightGBM's half filled in."""
        svm_scores, scores = backend.xp.empty_like(tree_scores), backend.xp.empty_like(tree_scores)
        rbf_scores(backend, self._svm, features, svm_scores)
        softmax(backend, svm_scores, inputs[1])
        forest_scores(backend, self._xgboost, inputs.reshape(2 * len(scores), scores.shape[1]), scores)
        blend(backend, scores, tree_scores, svm_scores, self._blend, inputs[0], self._certainty)
        return scores
