"""The stages of Canny's edge detector, on (B, H, W) float32 or float64 images.

They round where SciPy's filters do. Drawn images are full of exact ties between neighbouring gradients, and
only the same rounding breaks those as scikit-image does.
"""

import numpy as np

from gpuseg.backends.base import Array, Backend
from gpuseg.backends.primitives import primitive


@primitive
def canny_smooth(
    backend: Backend,
    images: Array,
    taps_y: np.ndarray,
    taps_x: np.ndarray,
    mode: str,
    cval: float,
    normalise: bool,
) -> Array:
    """Correlate with an even kernel along y, then with one along x. No data counts as 0.

    The taps are float64 host arrays, from offset 0 up. With ``normalise`` the result is divided by the
    smoothed map of the pixels that have data, plus the type's epsilon.
    """


@primitive
def canny_ridges(backend: Backend, images: Array, smoothed: Array) -> Array:
    """The Sobel magnitude of ``smoothed``, negated except on ridges.

    A ridge pixel is a maximum along its gradient, and has eight neighbours with data in ``images``.
    """


@primitive
def hysteresis(backend: Backend, strengths: Array, low: float, high: float, reach: int | None) -> Array:
    """A bool map of the pixels >= ``low`` that are 8-connected, through such pixels, to one >= ``high``.

    With ``reach`` the path takes at most that many steps. An image's outermost pixels never count.
    """
