"""Boosted trees, from plain arrays."""

from typing import Any

from gpuseg.backends.base import Array, Backend
from gpuseg.backends.forest import Forest
from gpuseg.backends.primitives import primitive


@primitive
def prepare_forest(backend: Backend, forest: Forest) -> Any:
    """``forest`` in the form that this device evaluates fastest: opaque, read-only and free to share."""


@primitive
def forest_scores(backend: Backend, prepared: Any, features: Array, out: Array) -> None:
    """Fill ``out``, (n_classes, n_pixels) float32, with each class's bias plus the leaves of its trees.

    ``features`` is (n_features, n_pixels) float32; NaN goes left. Every backend gives the same bits, and a
    pixel's scores depend on its own features alone.
    """
