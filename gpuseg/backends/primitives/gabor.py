"""Gabor filtering by separable terms.

A no-data pixel gives NaN. As a neighbour it counts as the centre pixel's value, so it draws no edge.
"""

from typing import NamedTuple

import numpy as np

from gpuseg.backends.base import Array, Backend
from gpuseg.backends.primitives import primitive

MAX_RADIUS = 256


class Terms(NamedTuple):
    """Separable kernels ``(even_y + i odd_y)(even_x + i odd_x)``, in host arrays."""

    taps: np.ndarray
    """(n_terms, 2, 2, 4k) float64: y then x, even then odd, from offset -radius up, padded with zeros."""
    radii: np.ndarray
    """(n_terms, 2) int32: y then x, each at most ``MAX_RADIUS``."""


class Bank(NamedTuple):
    """Each term is one filter, and gives its mirror image (``odd_y`` negated) at no cost."""

    terms: Terms
    planes: np.ndarray
    """(n_terms, 2) int32: the output plane of the filter, and that of its mirror image or -1."""
    gains: np.ndarray
    """(n_terms,) float64: the response to an image of ones."""


@primitive
def gabor_magnitudes(
    backend: Backend, images: Array, bank: Bank, margin: int, mode: str, cval: float, level: float, out: Array
) -> None:
    """Fill ``out`` with the magnitudes of ``bank`` on ``images + level``, computed in float32.

    ``images`` is (B, H, W) float32, extended by ``mode`` and ``cval``. ``out`` is float32, of shape
    (n_planes, B, H - 2 * margin, W - 2 * margin). A pixel's result depends on the pixels in its reach alone.
    """


@primitive
def gabor_response(
    backend: Backend, image: Array, terms: Terms, phase: float, mode: str, cval: float
) -> Array:
    """(H, W) float32 or float64 -> (2, H, W) of that type, computed in float64.

    The real and imaginary parts of ``exp(i phase)`` times the convolution with the sum of ``terms``, which
    all have the same radii.
    """
