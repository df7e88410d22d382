"""A trained stack as plain data, and its evaluation on a device."""

from dataclasses import dataclass, field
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
KINDS = ("pixels", "objects")
NORMALIZATIONS = ("fixed", "image")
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


class Learner(NamedTuple):
    """A forest that a pipeline keeps beside the stack."""

    forest: Forest
    inputs: tuple[str, ...]
    """The names of the values that it reads."""


@dataclass(frozen=True, eq=False)
class Model:
    """Everything that a model file holds."""

    preset: str
    form: Form
    extractor: Extractor
    stack: Stack
    classes: np.ndarray
    colours: bool
    report: dict[str, Any]
    kind: str = "pixels"
    """What it finds: one of ``KINDS``."""
    ndim: int = 2
    spacing: tuple[float, ...] | None = None
    """The size of a training pixel along each of the ``ndim`` axes, if that was known."""
    unit: str | None = None
    blur: tuple[float, float] = (0.0, 0.0)
    """The sigmas, in training pixels, with which the stack's probabilities are smoothed across planes and within."""
    bands: tuple[int, ...] | None = None
    """The channels of the files that it reads, counted from 1; None for all."""
    class_names: dict[int, str] = field(default_factory=dict)
    palette: dict[int, int] = field(default_factory=dict)
    """0xRRGGBB by class value."""
    codes: dict[int, int] = field(default_factory=dict)
    """The index that each class value had in the palette of the masks."""
    normalize: str = "fixed"
    """Whether intensities have one scale from training, or each image has its own."""
    histograms: dict[str, np.ndarray] = field(default_factory=dict)
    """Arrays that describe the intensities of the training images."""
    learners: dict[str, Learner] = field(default_factory=dict)
    settings: dict[str, Any] = field(default_factory=dict)
    """JSON values for whatever uses ``histograms`` and ``learners``."""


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
        if not backend.grain.has_own_memory and self._certainty < 1:
            picked = np.flatnonzero(inputs[0].max(axis=0) <= self._certainty)
            if len(picked) <= _WORTH_PICKING * scores.shape[1]:
                parts = (part.take(picked, axis=-1) for part in (features, scores, inputs))
                scores[:, picked] = self._stacked(backend, *parts)
                return scores
        return self._stacked(backend, features, scores, inputs)

    def _stacked(self, backend: Backend, features: Array, tree_scores: Array, inputs: Array) -> Array:
        """``inputs`` is XGBoost's, (2, n_classes, n_pixels), with LightGBM's half filled in."""
        svm_scores = backend.xp.empty_like(tree_scores)
        scores = backend.xp.empty_like(tree_scores)
        rbf_scores(backend, self._svm, features, svm_scores)
        softmax(backend, svm_scores, inputs[1])
        forest_scores(backend, self._xgboost, inputs.reshape(2 * len(scores), scores.shape[1]), scores)
        blend(backend, scores, tree_scores, svm_scores, self._blend, inputs[0], self._certainty)
        return scores
