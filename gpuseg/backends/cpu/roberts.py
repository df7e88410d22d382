"""Roberts' cross, a row at a time."""

import numpy as np

from gpuseg.backends.base import Backend
from gpuseg.backends.jit import inline, jit


def roberts(backend: Backend, images: np.ndarray) -> np.ndarray:
    out = np.empty_like(images)
    n_images, height, width = images.shape
    zero, half = images.dtype.type(0), images.dtype.type(0.5)
    spans = backend.spans(n_images * height, 1 + (1 << 18) // width)
    backend.map(lambda span: _rows(images, zero, half, out, *span), spans)
    return out


@inline
def _cross(here: float, right: float, below: float, diagonal: float, zero: float, half: float) -> float:
    falling, rising = here - diagonal, right - below
    falling = falling if np.isfinite(falling) else zero
    rising = rising if np.isfinite(rising) else zero
    no_data = here - here  # NaN if it is not finite, and else 0.
    return np.sqrt((falling * falling + rising * rising) * half) + no_data


@jit
def _rows(images: np.ndarray, zero: float, half: float, out: np.ndarray, start: int, stop: int) -> None:
    height, width = images.shape[1:]
    for index in range(start, stop):
        image, y = divmod(index, height)
        upper, lower, result = images[image, y], images[image, min(y + 1, height - 1)], out[image, y]
        for x in range(width - 1):
            result[x] = _cross(upper[x], upper[x + 1], lower[x], lower[x + 1], zero, half)
        result[-1] = _cross(upper[-1], upper[-1], lower[-1], lower[-1], zero, half)
