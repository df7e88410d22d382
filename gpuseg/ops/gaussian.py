"""Gaussian kernels, as their centre and one side. Saved models depend on the last bits of these taps."""

import functools

import numpy as np


@functools.lru_cache(64)
def gaussian_taps(sigma: float, radius: int | None = None) -> np.ndarray:
    """SciPy's float64 taps from offset 0 to ``radius``, which is four sigma by default. They are read-only."""
    if radius is None:
        radius = int(4 * sigma + 0.5)
    taps = np.exp(-0.5 / (sigma * sigma) * np.arange(-radius, radius + 1) ** 2) if radius else np.ones(1)
    taps /= taps.sum()
    taps.flags.writeable = False
    return taps[radius:]


def half_gaussian(sigma: float) -> np.ndarray:
    """:func:`gaussian_taps` in float32."""
    return gaussian_taps(sigma).astype(np.float32)
