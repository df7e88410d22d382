"""Probabilities and labels on a GPU."""

import numpy as np

from gpuseg.backends.base import Array
from gpuseg.backends.cuda.backend import CudaBackend


def softmax(backend: CudaBackend, scores: Array, out: Array) -> None:
    backend.launch_over("scores.softmax", scores.shape[1], scores, out, *scores.shape)


def blend(
    backend: CudaBackend,
    scores: Array,
    first: Array,
    second: Array,
    weights: np.ndarray,
    chances: Array,
    certainty: float,
) -> None:
    args = (first, second, *weights, chances, certainty, scores, *scores.shape)
    backend.launch_over("scores.blend", scores.shape[1], *args)


def best_class(backend: CudaBackend, scores: Array, values: Array) -> Array:
    labels = backend.xp.empty(scores.shape[1], np.int32)
    backend.launch_over("scores.best_class", len(labels), scores, values, labels, *scores.shape)
    return labels
