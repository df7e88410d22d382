"""The smoothing of probabilities, within planes and across them."""

from typing import NamedTuple

import numpy as np

from gpuseg.backends import Array, Backend
from gpuseg.backends.primitives.multiscale import smooth
from gpuseg.backends.primitives.voxels import smooth_across
from gpuseg.ops.gaussian import gaussian_taps

_TRUNCATE = 2.5
_WIDEST_ACROSS = 8  # Bounds the halo where planes are much closer than in training.
WIDEST_WITHIN = 2.0
"""The largest sigma within a plane whose taps ``smooth`` takes."""


class Blur(NamedTuple):
    """Two symmetric filters, each as its centre and one side."""

    across: tuple[float, ...] = (1.0,)
    within: tuple[float, ...] = (1.0,)

    @classmethod
    def of(cls, across: float, within: float, least: float) -> "Blur":
        """From two sigmas. Where the second is 0, each neighbour in a plane has the weight ``least``."""
        light = (1 - 2 * least, least) if least else (1.0,)
        return cls(_taps(min(across, _WIDEST_ACROSS)), _taps(within) if within else light)

    @property
    def reach(self) -> tuple[int, int, int]:
        return len(self.across) - 1, len(self.within) - 1, len(self.within) - 1

    def apply(self, backend: Backend, probabilities: Array, span: range) -> Array:
        """(n, B, H, W) -> (n, len(span), H, W). The edges reflect."""
        if len(self.across) > 1 or len(span) < probabilities.shape[1]:
            probabilities = smooth_across(backend, probabilities, np.array(self.across, np.float32), span)
        return smooth(backend, probabilities, self.within, 1) if len(self.within) > 1 else probabilities


def _taps(sigma: float) -> tuple[float, ...]:
    return tuple(gaussian_taps(sigma, round(_TRUNCATE * sigma)).tolist())
