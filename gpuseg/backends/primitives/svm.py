"""A weighted sum of Gaussian kernels: the decision function of an RBF support vector machine."""

from typing import Any, NamedTuple

import numpy as np

from gpuseg.backends.base import Array, Backend
from gpuseg.backends.primitives import primitive


class RbfMachine(NamedTuple):
    """``bias + sum(weights[v] * exp(-gamma * |(x - center) * scale - vectors[v]|^2))``, in host arrays."""

    vectors: np.ndarray
    """(n_vectors, n_features), already centred and scaled."""
    weights: np.ndarray
    """(n_vectors, n_outputs)"""
    bias: np.ndarray
    """(n_outputs,)"""
    gamma: float
    center: np.ndarray
    """(n_features,)"""
    scale: np.ndarray
    """(n_features,). A feature whose scale is 0 is not read."""

    def expand(self, vector_step: int, output_step: int) -> "Expansion":
        """Validate the machine and multiply out its distances, padding with zeros to whole steps."""
        vectors, weights, bias, gamma, center, scale = arrays = [np.asarray(a, np.float64) for a in self]
        shapes = [array.shape for array in arrays]
        n_features, n_vectors, n_outputs = center.size, len(np.atleast_1d(vectors)), bias.size
        row = (n_features,)
        if shapes != [(n_vectors, n_features), (n_vectors, n_outputs), (n_outputs,), (), row, row]:
            raise ValueError(f"the SVM cannot be evaluated: its arrays have the shapes {shapes}")
        if not all(np.isfinite(array).all() for array in arrays) or gamma < 0:
            raise ValueError("the SVM cannot be evaluated: it needs finite numbers, and a gamma from 0 up")
        read = np.flatnonzero(scale)
        unit = np.sqrt(gamma / np.log(2))
        spare_vectors = (0, -n_vectors % vector_step if n_vectors else vector_step)
        spare_outputs = (0, -n_outputs % output_step)
        vectors = np.pad(unit * vectors, (spare_vectors, (0, 0)))
        floats = (
            center[read],
            unit * scale[read],
            2 * vectors[:, read].T,
            -np.square(vectors).sum(axis=1),
            np.pad(weights, (spare_vectors, spare_outputs)),
            bias,
        )
        return Expansion(read.astype(np.int32), *(np.ascontiguousarray(a, np.float32) for a in floats))


class Expansion(NamedTuple):
    """``bias + exp2(z @ slopes + intercepts - z @ z) @ weights``; ``z = (x[features] - center) * scale``."""

    features: Array
    center: Array
    scale: Array
    slopes: Array
    intercepts: Array
    weights: Array
    bias: Array


def panels(matrix: np.ndarray, width: int) -> np.ndarray:
    """(n_rows, n_panels * width) -> (n_panels, n_rows, width), in the order that a product reads it."""
    n_rows, n_columns = matrix.shape
    return matrix.reshape(n_rows, n_columns // width, width).transpose(1, 0, 2).copy()


@primitive
def prepare_rbf(backend: Backend, machine: RbfMachine) -> Any:
    """``machine`` in the form that this device evaluates fastest: opaque, read-only and free to share."""


@primitive
def rbf_scores(backend: Backend, prepared: Any, features: Array, out: Array) -> None:
    """Fill ``out``, (n_outputs, n_pixels) float32, from ``features``, (n_features, n_pixels) float32.

    Sums run in a fixed order, so a pixel's scores depend on its own features alone. They are unspecified for
    a pixel with a feature that is not finite. Backends agree to rounding.
    """
