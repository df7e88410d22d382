"""The few numbers fitted to held-out scores: a factor for all the classes, and an offset for each."""

import numpy as np

_PULL = 0.002  # What doubling a factor must gain in log loss.


def probabilities(scores: np.ndarray) -> np.ndarray:
    """The softmax over the classes, which are the second last axis."""
    powers = np.exp(scores - scores.max(axis=-2, keepdims=True))
    return powers / powers.sum(axis=-2, keepdims=True)


def class_iou(labels: np.ndarray, predicted: np.ndarray, weights: np.ndarray) -> np.ndarray:
    """Each class's IoU, when a sample of class k stands for ``weights[k]`` pixels; NaN if it has none."""
    return _iou(_confusion(labels, predicted, len(weights)), weights)


def _confusion(labels: np.ndarray, predicted: np.ndarray, n_classes: int) -> np.ndarray:
    return np.bincount(labels * n_classes + predicted, minlength=n_classes**2).reshape(n_classes, -1)


def _iou(confusion: np.ndarray, weights: np.ndarray) -> np.ndarray:
    truth, hits = confusion.sum(axis=1) * weights, confusion.diagonal() * weights
    union = truth + weights @ confusion - hits
    return np.divide(hits, union, out=np.full(len(weights), np.nan), where=truth > 0)


def mean_iou(labels: np.ndarray, predicted: np.ndarray, weights: np.ndarray) -> float:
    return float(np.nanmean(class_iou(labels, predicted, weights))) if len(labels) else 0.0


def fit_sharpness(scores: np.ndarray, labels: np.ndarray, prior: float) -> float:
    """The factor for ``scores``, (n_classes, n), with the least log loss, drawn towards ``prior``."""
    from scipy.optimize import minimize_scalar

    if not len(labels):
        return prior

    def loss(power: float) -> float:
        right = probabilities(scores * (prior * 2.0**power))[labels, np.arange(len(labels))]
        # The floor keeps a few mislabelled or unfamiliar pixels from flattening every score.
        return -np.log(right + 0.01).mean(dtype=np.float64) + (_PULL + 10 / len(labels)) * power**2

    return prior * 2.0 ** float(minimize_scalar(loss, bounds=(-2, 2), options={"xatol": 0.02}).x)


def fit_offsets(scores: np.ndarray, labels: np.ndarray, weights: np.ndarray, cost: float) -> np.ndarray:
    """What to add to ``scores``, (n_classes, n), for the best mean IoU.

    The search starts most of the way from the classes' shares among the samples to those among the labelled
    pixels. Each step away costs ``cost`` times its square.
    """
    start = 0.75 * (np.log(weights) - np.log(weights).mean())
    offsets = start.copy()
    present = np.flatnonzero(np.bincount(labels))
    predicted = (scores + offsets[:, None].astype(np.float32)).argmax(axis=0)
    confusion = _confusion(labels, predicted, len(weights))
    for step in (0.4, 0.2, 0.1) if len(weights) <= 16 else (0.3,):
        for label in present:
            trials = offsets[label] + step * np.array([0, -1, 1, -2, 2])
            others = scores + offsets[:, None].astype(np.float32)
            others[label] = -np.inf
            lead = others.max(axis=0) - scores[label]
            # Only the samples in which another class leads by about the offset can change.
            close = np.flatnonzero((lead >= trials.min()) & (lead < trials.max()))
            truth, rival = labels[close], others[:, close].argmax(axis=0)
            outcomes = np.where(trials[:, None] > lead[close], label, rival)
            settled = confusion - _confusion(truth, predicted[close], len(weights))
            confusions = [settled + _confusion(truth, outcome, len(weights)) for outcome in outcomes]
            gains = [_iou(each, weights)[present].mean() for each in confusions]
            best = np.argmax(gains - cost * np.square(trials - start[label]))
            offsets[label], predicted[close], confusion = trials[best], outcomes[best], confusions[best]
    return offsets
