"""The few numbers fitted to held-out scores: a factor for all the classes, and an offset for each."""

import numpy as np

_PULL = 0.002  # What doubling a factor must gain in log loss.


def probabilities(scores: np.ndarray) -> np.ndarray:
    """The softmax over the classes, which are the second last axis."""
    powers = np.exp(scores - scores.max(axis=-2, keepdims=True))
    return powers / powers.sum(axis=-2, keepdims=True)


def class_iou(labels: np.ndarray, predicted: np.ndarray, weights: np.ndarray) -> np.ndarray:
    """Each class's IoU, when a sample of class k stands for ``weights[k]`` pixels; NaN if it has none."""
    n_classes = len(weights)
    truth = np.bincount(labels, minlength=n_classes) * weights
    hits = np.bincount(labels[labels == predicted], minlength=n_classes) * weights
    union = truth + np.bincount(predicted, weights[labels], n_classes) - hits
    return np.divide(hits, union, out=np.full(n_classes, np.nan), where=truth > 0)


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
    for step in (0.4, 0.2, 0.1) if len(weights) <= 16 else (0.3,):
        for label in np.unique(labels):
            others = scores + offsets[:, None].astype(np.float32)
            others[label] = -np.inf
            rival, lead = others.argmax(axis=0), others.max(axis=0) - scores[label]
            trials = offsets[label] + step * np.array([0, -1, 1, -2, 2])
            gains = [mean_iou(labels, np.where(trial > lead, label, rival), weights) for trial in trials]
            offsets[label] = trials[np.argmax(gains - cost * np.square(trials - start[label]))]
    return offsets
