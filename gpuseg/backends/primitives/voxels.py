"""The filters that look across the planes of a volume.

Volumes are float32, ``(..., Z, H, W)``, and finite. As with the filters of ``multiscale``, every backend gives
the same bits, and a voxel's result does not depend on where its neighbourhood lies in the array. ``span`` is
the planes for which results are wanted.
"""

import numpy as np

from gpuseg.backends.base import Array, Backend
from gpuseg.backends.primitives import primitive

TRISECTION = (1.00000033, 1.15466694, -0.22164625, 0.1030963, -0.05307708, 0.02124649, -0.00428698)
"""A polynomial in ``cos(a / 2)`` for ``2 cos(a / 3)``, from the constant up. Its error is 1e-6 for a up to pi."""


@primitive
def smooth_across(backend: Backend, volumes: Array, taps: np.ndarray, span: range) -> Array:
    """(..., len(span), H, W): a symmetric filter along Z, whose ends reflect.

    ``taps`` is a float32 host array of the centre and one side. The sum runs from the centre outwards.
    """


@primitive
def derivatives(
    backend: Backend, volume: Array, span: range, stride: int, factors: tuple[float, float, float]
) -> Array:
    """(Z, H, W) -> (10, len(span), H, W): the gradient's length, its z, y and x, and the Hessian as a tensor.

    Differences are central, to ``stride`` planes and one row or column either side, and the edge voxel repeats.
    Each is multiplied by the entry of ``factors`` for its axis: the reciprocal of the length of that step.
    """


@primitive
def gradient_products(
    backend: Backend, volume: Array, span: range, stride: int, factors: tuple[float, float, float]
) -> Array:
    """(6, len(span), H, W): the outer product of the gradient of :func:`derivatives` with itself, as a tensor."""


@primitive
def eigenvalues(backend: Backend, tensors: Array) -> Array:
    """(6, ...) -> (3, ...), the largest first. A symmetric tensor is stored as zz, yy, xx, zy, zx and yx.

    The closed form of Smith (1961), with ``TRISECTION`` for its cosines. Where two eigenvalues all but coincide,
    their error is up to 1e-3 of the spread of all three.
    """
