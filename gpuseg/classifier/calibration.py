"""The few numbers fitted to held-out scores: a factor for all the classes, and an offset for each."""

import itertools

import numpy as np

_PULL = 0.002  # What doubling a factor must gain in log loss.
_SEARCHED_CLASSES = 12  # With more, no single offset moves the mean IoU by more than chance.
_AREA_STEPS = 16
_AREA_TOLERANCE = 0.01
_AREA_REACH = 1.5
_AREA_SAMPLES = 30_000  # Fewer held-out samples earn less reach.
_AREA_PRICE = 0.003  # In mean IoU.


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


def area_ratios(labels: np.ndarray, predicted: np.ndarray, weights: np.ndarray) -> np.ndarray:
    """Each class's predicted area over its true one; NaN if it has none."""
    truth = np.bincount(labels, minlength=len(weights)) * weights
    found = np.bincount(predicted, weights[labels], len(weights))
    return np.divide(found, truth, out=np.full(len(weights), np.nan), where=truth > 0)


def choose(scores: np.ndarray, offsets: np.ndarray) -> np.ndarray:
    """The class of each sample, from ``scores``, (n_classes, n)."""
    return (scores + offsets[:, None].astype(np.float32)).argmax(axis=0)


def prior_offsets(weights: np.ndarray) -> np.ndarray:
    """From the classes' shares among the samples to those among the labelled pixels."""
    return np.log(weights) - np.log(weights).mean()


def fit_offsets(scores: np.ndarray, labels: np.ndarray, weights: np.ndarray, cost: float) -> np.ndarray:
    """What to add to ``scores``, (n_classes, n), for the best mean IoU.

    The search starts at the :func:`prior_offsets`, and each step away costs ``cost`` times its square.
    """
    start = prior_offsets(weights)
    if len(weights) > _SEARCHED_CLASSES:
        return start
    offsets = start.copy()
    present = np.flatnonzero(np.bincount(labels))
    predicted = choose(scores, offsets)
    confusion = _confusion(labels, predicted, len(weights))
    for step, label in itertools.product((0.4, 0.2, 0.1), present):
        trials = offsets[label] + step * np.array([0, -1, 1, -2, 2])
        others = scores + offsets[:, None].astype(np.float32)
        others[label] = -np.inf
        lead = others.max(axis=0) - scores[label]
        # Only the samples in which another class leads by about the offset can change.
        close = np.flatnonzero((lead >= trials.min()) & (lead < trials.max()))
        truth = labels[close]
        outcomes = np.where(trials[:, None] > lead[close], label, others[:, close].argmax(axis=0))
        settled = confusion - _confusion(truth, predicted[close], len(weights))
        confusions = [settled + _confusion(truth, outcome, len(weights)) for outcome in outcomes]
        gains = [_iou(each, weights)[present].mean() for each in confusions]
        best = np.argmax(gains - cost * np.square(trials - start[label]))
        offsets[label] = trials[best]
        predicted[close] = outcomes[best]
        confusion = confusions[best]
    return offsets


def even_areas(scores: np.ndarray, labels: np.ndarray, weights: np.ndarray, start: np.ndarray) -> np.ndarray:
    """Offsets under which each class gets its true area, or as near to that as costs little IoU."""
    if not len(labels):
        return start
    offsets = start.copy()
    reach = _AREA_REACH * min(len(labels) / _AREA_SAMPLES, 1)
    steps = np.full(len(weights), 0.5)
    before = np.zeros(len(weights))
    for _ in range(_AREA_STEPS):
        excess = np.nan_to_num(area_ratios(labels, choose(scores, offsets), weights) - 1)
        direction = np.sign(excess) * (abs(excess) > _AREA_TOLERANCE)
        if not direction.any():
            break
        steps[direction * before < 0] /= 2
        offsets = np.clip(offsets - direction * steps, start - reach, start + reach)
        before = np.where(direction, direction, before)
    enough = mean_iou(labels, choose(scores, start), weights) - _AREA_PRICE
    trials = (start + share * (offsets - start) for share in (1, 0.75, 0.5, 0.25))
    return next((each for each in trials if mean_iou(labels, choose(scores, each), weights) >= enough), start)
