"""Filters that keep edges and thin lines, for the classifier's features.

Planes are float32, ``(..., H, W)``, and finite. Borders reflect. Every backend gives the same bits.
"""

from gpuseg.backends.base import Array, Backend
from gpuseg.backends.primitives import primitive


@primitive
def medians(backend: Backend, planes: Array, step: int) -> Array:
    """The median of five pixels, ``step`` apart, down each column, and then that of five of those along the row."""


@primitive
def lines(backend: Backend, planes: Array, radius: int) -> Array:
    """(3, ..., H, W), from the means along eight lines through the pixel.

    They are the least mean less the mean of all eight, the same for the greatest, and the least itself. A line
    holds the pixel and, for ``k`` from 1 to ``radius``, the two at plus and minus its step. With
    ``m = (5 k + 6) // 12`` the steps, in rows and columns, are (0, k), (m, k), (k, k), (k, m), (k, 0), (k, -m),
    (k, -k) and (m, -k). Sums run in that order, and each pair is added before it joins its line.
    """
