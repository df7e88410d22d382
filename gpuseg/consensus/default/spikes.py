"""Isolated values far outside the rest of a picture, such as hot pixels, which would take away its contrast."""

import operator

import numpy as np

from gpuseg.backends import Array, Backend
from gpuseg.consensus.extremes import sample_pixels

_REACH = 4.001  # In widths of the bulk. It is no round number, so that rounding never decides for a level.
_SAMPLE = 2000


def without_spikes(backend: Backend, images: Array, lows: np.ndarray, highs: np.ndarray) -> Array:
    """(B, H, W, C) ``images`` with these extremes, or a copy with each one's median in place of its spikes.

    Extreme pixels that touch each other are objects, and their image stays as it is.
    """
    given, samples = list(images), sample_pixels(backend, images, _SAMPLE)
    mended = [_mended(backend, *own) for own in zip(given, samples, lows, highs, strict=True)]
    return images if all(map(operator.is_, mended, given)) else backend.xp.stack(mended)


def _mended(backend: Backend, image: Array, sample: np.ndarray, low: float, high: float) -> Array:
    values = np.sort(sample[np.isfinite(sample)])
    if len(values) == 0:
        return image
    first, last = float(values[len(values) // 100]), float(values[~(len(values) // 100)])
    reach = _REACH * (last - first)
    floor, ceiling = np.float64(first - reach), np.float64(last + reach)
    if reach == 0 or floor <= low <= high <= ceiling:
        return image
    spikes = (image < floor) | (image > ceiling)
    if not _mostly_isolated(spikes.any(axis=2)):
        return image
    return backend.xp.where(spikes, values[len(values) // 2], image)


def _mostly_isolated(marked: Array) -> bool:
    upper, lower = marked[:-1], marked[1:]
    neighbours = [
        (marked[:, :-1], marked[:, 1:]),
        (upper, lower),
        (upper[:, :-1], lower[:, 1:]),
        (upper[:, 1:], lower[:, :-1]),
    ]
    return bool(4 * sum((one & other).sum() for one, other in neighbours) < marked.sum())
