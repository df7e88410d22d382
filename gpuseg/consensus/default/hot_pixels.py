"""Hot pixels: isolated values far outside the rest of a picture, which would take away its contrast."""

import numpy as np

from gpuseg.backends import Array, Backend

SAMPLE = 2000
"""The pixels of a picture from which its bulk is judged."""
_REACH = 4.001  # In widths of the bulk. It is no round number, so that rounding never decides for a level.


def without_hot_pixels(
    backend: Backend, images: Array, samples: np.ndarray, lows: np.ndarray, highs: np.ndarray
) -> Array:
    """(B, H, W, C) ``images`` themselves, or a copy with each one's median in place of its hot pixels.

    ``samples``, ``lows`` and ``highs`` describe each image on the host. Extreme pixels that touch each other are
    objects, and their image stays as it is.
    """
    values = samples.reshape(len(samples), -1)
    # NumPy's stable sort of bytes is a radix sort, and ten times quicker than its default. NaN goes last.
    values = np.sort(values, kind="stable" if values.itemsize == 1 else None)
    n_values = np.isfinite(values).sum(axis=1)
    rows = np.arange(len(values))
    firsts = values[rows, n_values // 100].astype(float)
    lasts = values[rows, n_values - 1 - n_values // 100].astype(float)
    with np.errstate(over="ignore"):
        reaches = _REACH * (lasts - firsts)
        floors = firsts - reaches
        ceilings = lasts + reaches

    mended = images
    for i in np.flatnonzero((reaches > 0) & ((lows < floors) | (highs > ceilings))).tolist():
        extreme = (images[i] < floors[i]) | (images[i] > ceilings[i])
        if _mostly_isolated(extreme.any(axis=2)):
            mended = images.copy() if mended is images else mended
            mended[i] = backend.xp.where(extreme, values[i, n_values[i] // 2], images[i])
    return mended


def _mostly_isolated(marked: Array) -> bool:
    upper, lower = marked[:-1], marked[1:]
    neighbours = [
        (marked[:, :-1], marked[:, 1:]),
        (upper, lower),
        (upper[:, :-1], lower[:, 1:]),
        (upper[:, 1:], lower[:, :-1]),
    ]
    return bool(4 * sum((one & other).sum() for one, other in neighbours) < marked.sum())
