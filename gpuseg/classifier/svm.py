"""An RBF support vector machine with a budget of vectors.

The library's SVM, trained on a few thousand samples, finds the support vectors, which are merged down to the
budget. Their weights are then fitted again on many more samples, in the primal and with the squared hinge
loss, as in Keerthi, Chapelle and DeCoste, "Building support vector machines with reduced classifier
complexity" (JMLR 2006). Each class is scored against the rest.
"""

from typing import Any

import numpy as np

from gpuseg.backends.primitives.svm import RbfMachine
from gpuseg.classifier.placement import CPU

_LIBRARY_SAMPLES = 1500
_REFIT_SAMPLES = 50_000
_NEWTON_STEPS = 5
_JITTER = 1e-3  # Keeps the weights small enough to be summed in float32.


def fit_svm(
    features: np.ndarray,
    labels: np.ndarray,
    n_classes: int,
    relevance: np.ndarray,
    settings: dict[str, Any],
    where: str,
) -> RbfMachine:
    """``relevance`` weighs each standardised feature, and 0 drops it. Samples come in a fair order."""
    features, labels = features[:_REFIT_SAMPLES], labels[:_REFIT_SAMPLES]
    center, spread = features.mean(axis=0, dtype=np.float64), features.std(axis=0, dtype=np.float64)
    varies = spread > 1e-6 * np.abs(center) + 1e-9
    relevance = np.where(varies, relevance, 0)
    scale = relevance / (np.linalg.norm(relevance) or 1) / np.where(varies, spread, 1)
    center, scale = center.astype(np.float32), scale.astype(np.float32)
    used = np.flatnonzero(scale) if scale.any() else np.arange(1)
    points = (features[:, used] - center[used]) * scale[used]

    gamma, cost = settings["gamma"], settings["C"]
    head = slice(_LIBRARY_SAMPLES)
    support = support_indices(points[head], labels[head], gamma, cost, where)
    merged = _merge(points[support].astype(np.float64), settings["vectors"])
    solution = _refit(points, labels, n_classes, merged, gamma, cost)
    vectors = np.zeros((len(merged), len(scale)), np.float32)
    vectors[:, used] = merged
    return RbfMachine(
        vectors, solution[:-1].astype(np.float32), solution[-1].astype(np.float32), gamma, center, scale
    )


def support_indices(
    points: np.ndarray, labels: np.ndarray, gamma: float, cost: float, where: str
) -> np.ndarray:
    """The samples that support any class. Binary fits with a numeric gamma are alike in both libraries."""
    if where == CPU:
        from sklearn.svm import SVC

        options = {"random_state": 0}
    else:
        from cuml.svm import SVC

        options = {"output_type": "numpy"}  # type: ignore[dict-item]
    found = [
        SVC(kernel="rbf", C=cost, gamma=gamma, **options)
        .fit(points, (labels == label).astype(np.float32))
        .support_
        for label in np.unique(labels)[int(len(np.unique(labels)) == 2) :]
    ]
    return np.unique(np.concatenate(found))


def _distances(points: np.ndarray, vectors: np.ndarray) -> np.ndarray:
    squares = points @ (-2 * vectors.T)
    squares += np.square(points).sum(axis=1)[:, None]
    squares += np.square(vectors).sum(axis=1)
    return np.maximum(squares, 0, out=squares)


def _merge(vectors: np.ndarray, budget: int) -> np.ndarray:
    """At most ``budget`` centres of the vectors, by a few steps of k-means."""
    centres = vectors[:budget].copy()
    for _ in range(5 if len(vectors) > budget else 0):
        members = _distances(vectors, centres).argmin(axis=1) == np.arange(budget)[:, None]
        sizes = members.sum(axis=1, keepdims=True)
        np.divide(members @ vectors, sizes, out=centres, where=sizes > 0)
    return centres


def _refit(
    points: np.ndarray, labels: np.ndarray, n_classes: int, vectors: np.ndarray, gamma: float, cost: float
) -> np.ndarray:
    """(n_vectors + 1, n_classes): the weights, then the bias."""
    design = np.ones((len(points), len(vectors) + 1))
    for first in range(0, len(points), 2048):
        rows = slice(first, first + 2048)
        design[rows, :-1] = np.exp(-gamma * _distances(points[rows].astype(np.float64), vectors))
    penalty = np.pad(np.exp(-gamma * _distances(vectors, vectors)), (0, 1)) + _JITTER * np.eye(
        len(vectors) + 1
    )
    penalty /= 2 * cost
    system = design.T @ design + penalty
    targets = (np.where(labels == label, 1.0, -1.0) for label in range(n_classes))
    if n_classes == 2:
        return _newton(design, next(targets), system, penalty)[:, None] * (1, -1)
    return np.stack([_newton(design, signs, system, penalty) for signs in targets], axis=1)


def _newton(design: np.ndarray, signs: np.ndarray, system: np.ndarray, penalty: np.ndarray) -> np.ndarray:
    """Minimise the squared hinge loss plus ``w' penalty w``. ``system`` has every sample active."""

    def loss(weights: np.ndarray, margins: np.ndarray) -> float:
        return np.square(np.maximum(1 - margins, 0)).sum() + weights @ penalty @ weights

    weights = np.linalg.solve(system, signs @ design)
    margins = signs * (design @ weights)
    active = np.ones(len(signs), bool)
    for _ in range(_NEWTON_STEPS):
        before, active = active, margins < 1
        joined, left = design[active & ~before], before & ~active
        if left.sum() + len(joined) < active.sum():
            gone = design[left]
            system = system + joined.T @ joined - gone.T @ gone
        else:
            rows = design[active]
            system = rows.T @ rows + penalty
        step = np.linalg.solve(system, (signs * active) @ design) - weights
        change = signs * (design @ step)
        share = min((1, 0.5, 0.25, 0.1, 0), key=lambda s: loss(weights + s * step, margins + s * change))
        weights, margins = weights + share * step, margins + share * change
    return weights
