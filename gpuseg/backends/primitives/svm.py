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


@primitive
def prepare_rbf(backend: Backend, machine: RbfMachine) -> Any:
    """``machine`` in the form that this device evaluates fastest: opaque, read-only and free to share."""


@primitive
def rbf_scores(backend: Backend, prepared: Any, features: Array, out: Array) -> None:
    """Fill ``out``, (n_outputs, n_pixels) float32, from ``features``, (n_features, n_pixels) float32.

    Sums run in a fixed order, so a pixel's scores depend on its own features alone. They are unspecified for
    a pixel with a feature that is not finite. Backends agree to rounding.
    """
