"""The filters that the classifier's multiscale features are made of.

Planes are float32, ``(..., H, W)``, and finite. Every backend gives the same bits, and a pixel's result
depends on its neighbourhood alone, not on where that lies in the array.
"""

from collections.abc import Sequence
from typing import NamedTuple

from gpuseg.backends.base import Array, Backend
from gpuseg.backends.primitives import primitive

N_TAPS = 6


class Layer(NamedTuple):
    """(n, B, h, w) planes for :func:`expand`. Pixel ``i`` lies at ``i * 2**level``, and the last one repeats."""

    planes: Array
    level: int = 0
    origin: tuple[int, ...] = (0, 0, 0)
    """The image, row and column of the enlargement at which the output starts."""


@primitive
def mix(backend: Backend, channels: Array, n_bands: int) -> Array:
    """(C, ...) -> (1 + n_bands, ...): the channels' mean, then the bands.

    Those of three channels are red less blue, and green less the mean. Otherwise they are the means of runs of
    channels. A mean is a sum from left to right, times a reciprocal.
    """


@primitive
def smooth(backend: Backend, planes: Array, taps: tuple[float, ...], step: int) -> Array:
    """A symmetric filter down the columns, then along the rows, at every pixel or (``step`` 2) every other.

    ``taps`` holds up to ``N_TAPS`` weights, from the centre outwards. Borders reflect.
    """


@primitive
def slopes(backend: Backend, planes: Array) -> Array:
    """(5, ..., H, W): gradient magnitude, the Hessian's larger and smaller eigenvalue, d/dx and d/dy.

    Differences are central, over 3x3 pixels, and the edge pixel repeats.
    """


@primitive
def energies(backend: Backend, planes: Array) -> Array:
    """(5, ..., H, W) from the differences of :func:`slopes`, in forms that survive averaging.

    The first two are the gradient with its angle doubled, then come its magnitude, the larger eigenvalue
    where positive, and minus the smaller where negative.
    """


@primitive
def coherence(backend: Backend, means: Array, floor: float) -> Array:
    """(1, ..., H, W): how far gradients agree in direction, from the means of the first three :func:`energies`.

    It is the length of the doubled gradient, divided by the magnitude plus ``floor``.
    """


@primitive
def extremes(backend: Backend, planes: Array, radius: int) -> Array:
    """(2, ..., H, W): the least and the greatest value in a square around the pixel, less its own."""


@primitive
def probe(backend: Backend, planes: Array, doubled: Array, distance: float) -> Array:
    """(3, ..., H, W): bilinear samples at ``distance`` from the pixel, less its own value.

    They are the smaller and the larger of the two across the local orientation, and the mean of the two along
    it. ``doubled``, (2, ..., H, W), points across with its angle doubled. The edge pixel repeats.
    """


@primitive
def expand(backend: Backend, layers: Sequence[Layer], out: Array) -> None:
    """Fill ``out``, (n_planes, b, H, W), with bilinear enlargements of the planes of each layer in turn."""
