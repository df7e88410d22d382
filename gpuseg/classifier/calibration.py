"""The few numbers fitted to held-out scores: the weights of a blend, and an offset for each class."""

import numpy as np

_PRIOR_SAMPLES = 0.002  # The pull of a blend towards its prior, per sample.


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


def fit_blend(scores: np.ndarray, labels: np.ndarray, prior: np.ndarray) -> np.ndarray:
    """Weights for ``scores``, (n_learners, n_classes, n), of least log loss, drawn towards ``prior``."""
    from scipy.optimize import minimize

    if not len(labels):
        return prior
    scores = scores.astype(np.float64)
    own = scores[:, labels, np.arange(len(labels))]
    pull = _PRIOR_SAMPLES + 10 / len(labels)

    def loss(ratios: np.ndarray) -> tuple[float, np.ndarray]:
        shares = probabilities(np.tensordot(ratios * prior, scores, 1))
        right = shares[labels, np.arange(len(labels))]
        # The floor keeps a few mislabelled or unfamiliar pixels from flattening every score.
        slope = ((shares * scores).sum(axis=1) - own) @ (right / (right + 0.01)) / len(labels)
        value = -np.log(right + 0.01).mean() + pull * np.square(ratios - 1).sum()
        return value, slope * prior + 2 * pull * (ratios - 1)

    return prior * minimize(loss, np.ones(len(prior)), jac=True, bounds=[(0.02, 4)] * len(prior)).x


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
