"""Gaussian smoothing. A kernel is its centre and one side. Saved models depend on the last bits of these taps."""

import functools
from collections.abc import Sequence

import numpy as np

from gpuseg.backends import Array, Backend
from gpuseg.backends.primitives.blur import blur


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


def smooth(
    backend: Backend, planes: Array, sigmas: Sequence[float], spacing: Sequence[float] | None
) -> Array:
    """(B, C, [Z,] H, W) float32 -> (B, n_sigmas, C, [Z,] H, W). Sigmas are in pixels of the finest axis."""
    n_images, n_channels, *shape = planes.shape
    shares = [min(spacing) / step for step in spacing] if spacing else [1] * len(shape)
    *deep, down, across = ([half_gaussian(sigma * share) for sigma in sigmas] for share in shares)
    if not deep:
        return blur(backend, planes, down, None if shares[0] == shares[1] else across)
    smoothed = []
    for along_z, along_y, along_x in zip(deep[0], down, across, strict=True):
        # With each plane as one row, the columns run along Z.
        volumes = blur(
            backend, planes.reshape(n_images, n_channels, shape[0], -1), [along_z], [half_gaussian(0)]
        )
        smoothed.append(blur(backend, volumes.reshape(n_images, -1, *shape[1:]), [along_y], [along_x]))
    together = backend.xp.concatenate(smoothed, axis=1) if len(sigmas) > 1 else smoothed[0]
    return together.reshape(n_images, len(sigmas), n_channels, *shape)
