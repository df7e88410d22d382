"""From class scores, (n_classes, n_pixels) float32, to probabilities and labels."""

import numpy as np

from gpuseg.backends.base import Array, Backend
from gpuseg.backends.primitives import primitive


@primitive
def softmax(backend: Backend, scores: Array, out: Array) -> None:
    """Fill ``out`` with probabilities in proportion to ``exp(scores)``. Backends agree to rounding."""


@primitive
def blend(
    backend: Backend,
    scores: Array,
    first: Array,
    second: Array,
    weights: np.ndarray,
    chances: Array,
    certainty: float,
) -> None:
    """Add ``first`` and then ``second`` to ``scores``, each times its float32 entry of the host's ``weights``.

    A pixel gets ``first`` alone if any of its ``chances`` is above ``certainty``.
    """


@primitive
def best_class(backend: Backend, scores: Array, values: Array) -> Array:
    """(n_pixels,) int32: the entry of ``values`` for the highest score, the first where several tie."""
