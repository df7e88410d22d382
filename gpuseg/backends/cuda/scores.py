"""Probabilities and labels on a GPU."""

import numpy as np

from gpuseg.backends.base import Array
from gpuseg.backends.cuda.backend import CudaBackend


def softmax(backend: CudaBackend, scores: Array, out: Array) -> None:
    backend.launch_over("scores.softmax", scores.shape[1], scores, out, *scores.shape)


def best_class(backend: CudaBackend, scores: Array, values: Array) -> Array:
    labels = backend.xp.empty(scores.shape[1], np.int32)
    backend.launch_over("scores.best_class", len(labels), scores, values, labels, *scores.shape)
    return labels
