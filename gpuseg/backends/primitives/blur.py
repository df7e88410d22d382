"""Smoothing that gives the same bits on every device."""

from collections.abc import Sequence

import numpy as np

from gpuseg.backends.base import Array, Backend
from gpuseg.backends.primitives import primitive


@primitive
def blur(
    backend: Backend,
    planes: Array,
    kernels: Sequence[np.ndarray],
    row_kernels: Sequence[np.ndarray] | None = None,
) -> Array:
    """(B, C, H, W) float32 -> (B, n_kernels, C, H, W): each symmetric kernel down the columns, then along rows.

    ``row_kernels`` take the place of ``kernels`` along the rows.

    A kernel is a float32 host array of its centre and one side. The sum runs from the centre outwards, as
    ``sum += kernel[t] * (before + after)``. A run of pixels is mirrored at its ends, as by SciPy's mode
    "reflect", and it ends at a NaN as it does at the border: no data neither spreads nor changes a result.
    """
