"""An RBF support vector machine with a budget of vectors.

The library's SVM, trained on a few thousand samples, finds the support vectors, which are merged down to the
budget. Their weights are then fitted again on many more samples, in the primal and with the squared hinge
loss, as in Keerthi, Chapelle and DeCoste, "Building support vector machines with reduced classifier
complexity" (JMLR 2006). Each class is scored against the rest.
"""

from collections.abc import Callable
from typing import Any

import numpy as np

from gpuseg.backends.primitives.svm import RbfMachine
from gpuseg.classifier.placement import CPU

_SUPPORTED_CLASSES = 16  # With more, nearly every sample supports some class.
_HINGED_CLASSES = 32  # More share one least-squares system, as a search for each would cost too much.
_REFIT_SAMPLES = 50_000
_COLD_SAMPLES = 2000
_NEWTON_STEPS = 6
_SETTLED = 0.01  # A step that promised less than this share of the loss is the last.
_STEP_SHARES = (1, 0.5, 0.25, 0.1, 0)
_CHUNK = 1024  # Samples whose kernel values stay in the cache.
_FLOOR = -40  # Of exponents: smaller ones add nothing, and lead to slow subnormal numbers.
_JITTER = 1e-3  # Keeps the weights small enough to be summed in float32.


def fit_svm(
    features: np.ndarray,
    labels: np.ndarray,
    n_classes: int,
    relevance: np.ndarray,
    settings: dict[str, Any],
    where: str,
    check: Callable[[], None] = lambda: None,
) -> RbfMachine:
    """``relevance`` weighs each standardised feature, and 0 drops it. Samples come in a fair order.

    ``check`` is called between steps, and may raise to end the training.
    """
    kept = _leading(labels, _REFIT_SAMPLES)
    features, labels = features[kept], labels[kept]
    center, spread = features.mean(axis=0, dtype=np.float64), features.std(axis=0, dtype=np.float64)
    varies = spread > 1e-6 * np.abs(center) + 1e-9
    relevance = np.where(varies, relevance, 0)
    scale = relevance / (np.linalg.norm(relevance) or 1) / np.where(varies, spread, 1)
    center, scale = center.astype(np.float32), scale.astype(np.float32)
    used = np.flatnonzero(scale) if scale.any() else np.arange(1)
    points = (features[:, used] - center[used]) * scale[used]

    gamma, cost = settings["gamma"], settings["C"]
    support = _leading(labels, settings["samples"])
    if n_classes <= _SUPPORTED_CLASSES:
        support = support[support_indices(points[support], labels[support], gamma, cost, where)]
    merged = _merge(points[support].astype(np.float64), settings["vectors"])
    solution = _refit(points, labels, n_classes, merged, gamma, cost, check)
    vectors = np.zeros((len(merged), len(scale)), np.float32)
    vectors[:, used] = merged
    return RbfMachine(
        vectors, solution[:-1].astype(np.float32), solution[-1].astype(np.float32), gamma, center, scale
    )


def _leading(labels: np.ndarray, count: int) -> np.ndarray:
    """The first ``count`` samples, and the first of each class that is too rare to be among them."""
    firsts = np.unique(labels, return_index=True)[1]
    return np.append(np.arange(min(count, len(labels))), firsts[firsts >= count])


def support_indices(
    points: np.ndarray, labels: np.ndarray, gamma: float, cost: float, where: str
) -> np.ndarray:
    """The samples that support any class. Binary fits with a numeric gamma are alike in both libraries."""
    if where == CPU:
        from sklearn.svm import SVC

        # The classes share one kernel matrix, which libsvm would fill again for each, and without BLAS.
        inputs = _kernel(points, points, gamma).astype(np.float64)
        options: dict[str, Any] = {"kernel": "precomputed", "random_state": 0}
    else:
        from cuml.svm import SVC

        inputs, options = points, {"kernel": "rbf", "gamma": gamma, "output_type": "numpy"}
    present = np.unique(labels)
    found = [
        SVC(C=cost, **options).fit(inputs, (labels == label).astype(np.float32)).support_
        for label in (present[1:] if len(present) == 2 else present)
    ]
    return np.unique(np.concatenate(found))


def _distances(points: np.ndarray, vectors: np.ndarray) -> np.ndarray:
    squares = points @ (-2 * vectors.T)
    squares += np.square(points).sum(axis=1)[:, None]
    squares += np.square(vectors).sum(axis=1)
    return np.maximum(squares, 0, out=squares)


def _kernel(points: np.ndarray, vectors: np.ndarray, gamma: float) -> np.ndarray:
    exponents = _distances(points, vectors)
    exponents *= -gamma
    return np.exp(np.maximum(exponents, _FLOOR, out=exponents), out=exponents)


def _merge(vectors: np.ndarray, budget: int) -> np.ndarray:
    """At most ``budget`` centres of the vectors, by a few steps of k-means."""
    centres = vectors[:budget].copy()
    for _ in range(5 if len(vectors) > budget else 0):
        members = _distances(vectors, centres).argmin(axis=1) == np.arange(budget)[:, None]
        sizes = members.sum(axis=1, keepdims=True)
        np.divide(members @ vectors, sizes, out=centres, where=sizes > 0)
    return centres


def _refit(
    points: np.ndarray,
    labels: np.ndarray,
    n_classes: int,
    vectors: np.ndarray,
    gamma: float,
    cost: float,
    check: Callable[[], None],
) -> np.ndarray:
    """(n_vectors + 1, n_classes): the weights, then the bias."""
    design = np.ones((len(points), len(vectors) + 1), np.float32)
    for first in range(0, len(points), _CHUNK):
        rows = slice(first, first + _CHUNK)
        design[rows, :-1] = _kernel(points[rows], vectors.astype(np.float32), gamma)
    penalty = np.pad(_kernel(vectors, vectors, gamma), (0, 1)) + _JITTER * np.eye(len(vectors) + 1)
    penalty /= 2 * cost

    def against_the_rest(label: int) -> np.ndarray:
        check()
        return _newton(design, np.where(labels == label, 1.0, -1.0), penalty)

    if n_classes > _HINGED_CLASSES:
        targets = np.where(labels[:, None] == np.arange(n_classes), np.float32(1), np.float32(-1))
        system = _moments(design, targets[:, 0], np.ones(len(labels), bool))[:-1] + penalty
        return np.linalg.solve(system, design.T @ targets)
    if n_classes == 2:
        return against_the_rest(0)[:, None] * (1, -1)
    return np.stack([against_the_rest(label) for label in range(n_classes)], axis=1)


def _newton(design: np.ndarray, signs: np.ndarray, penalty: np.ndarray) -> np.ndarray:
    """The weights ``w`` with the least squared hinge loss plus ``w' penalty w``."""

    def margins_of(weights: np.ndarray) -> np.ndarray:
        return signs * (design @ weights.astype(design.dtype))

    def loss(weights: np.ndarray, margins: np.ndarray) -> float:
        return np.square(np.maximum(1 - margins, 0)).sum() + weights @ penalty @ weights

    # Only samples inside the margin cost time, and a start from a quarter of all leaves few there.
    few = len(signs) // 4
    cold = len(signs) <= _COLD_SAMPLES
    weights = np.zeros(len(penalty)) if cold else _newton(design[:few], signs[:few], penalty / 4)
    margins, active = margins_of(weights), np.zeros(len(signs), bool)
    moments = _moments(design, signs, active)
    for _ in range(_NEWTON_STEPS):
        before, active = active, margins < 1
        if (active != before).sum() < active.sum():
            moments += _moments(design, signs, active & ~before)
            moments -= _moments(design, signs, before & ~active)
        else:
            moments = _moments(design, signs, active)
        system = moments[:-1] + penalty
        step = np.linalg.solve(system, moments[-1]) - weights
        change = margins_of(step)
        share = min(_STEP_SHARES, key=lambda s: loss(weights + s * step, margins + s * change))
        weights, margins = weights + share * step, margins + share * change
        if not share or step @ system @ step < _SETTLED * loss(weights, margins):
            break
    return weights


def _moments(design: np.ndarray, signs: np.ndarray, chosen: np.ndarray) -> np.ndarray:
    """``design.T @ design`` with ``signs @ design`` below it: of the ``chosen`` samples, and in float64."""
    width, samples = design.shape[1], np.flatnonzero(chosen)
    moments = np.zeros((width + 1, width))
    for first in range(0, len(samples), _CHUNK):
        some = samples[first : first + _CHUNK]
        rows = design[some].astype(np.float64)
        moments[:-1] += rows.T @ rows
        moments[-1] += signs[some] @ rows
    return moments
