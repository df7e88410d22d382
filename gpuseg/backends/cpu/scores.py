"""Probabilities and labels on the CPU."""

import numpy as np

from gpuseg.backends.base import Backend
from gpuseg.backends.jit import jit

_FLOOR = -80  # Below it exp() gives denormal numbers, which are slow.


def softmax(backend: Backend, scores: np.ndarray, out: np.ndarray) -> None:
    np.subtract(scores, scores.max(axis=0), out=out)
    np.exp(np.maximum(out, _FLOOR, out=out), out=out)
    out /= sum(out)  # Row by row: ndarray.sum changes its order of additions with the shape.


def blend(
    backend: Backend,
    scores: np.ndarray,
    first: np.ndarray,
    second: np.ndarray,
    weights: np.ndarray,
    chances: np.ndarray,
    certainty: float,
) -> None:
    scores += first * weights[0]
    scores += second * weights[1]
    if certainty < 1:
        np.copyto(scores, first, where=chances.max(axis=0) > certainty)


def best_class(backend: Backend, scores: np.ndarray, values: np.ndarray) -> np.ndarray:
    return _best_class(scores, values)


@jit
def _best_class(scores: np.ndarray, values: np.ndarray) -> np.ndarray:
    highest = scores[0].copy()
    labels = np.full(len(highest), values[0], np.int32)
    for k in range(1, len(values)):
        row, value = scores[k], values[k]
        for i in range(len(row)):
            higher = row[i] > highest[i]
            labels[i] = value if higher else labels[i]
            highest[i] = row[i] if higher else highest[i]
    return labels
