"""Isolated values so extreme that the rest of the picture would round to one level beside them."""

import numpy as np

from gpuseg.backends import Array, Backend

_REACH = 255  # In widths of the bulk. No 8-bit image has such a value, so its type still does not matter.
_PIXELS = 2000


def without_spikes(backend: Backend, image: Array, sample: np.ndarray, low: float, high: float) -> Array:
    """An (H, W, C) image, or a copy with its median in place of the spikes.

    ``sample`` holds some of its pixels, and ``low`` and ``high`` are its extremes. Extreme pixels that touch
    each other are objects, and the image stays as it is.
    """
    values = sample[:: len(sample) // _PIXELS + 1]
    values = np.sort(values[np.isfinite(values)])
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
    return 4 * sum(int((one & other).sum()) for one, other in neighbours) < int(marked.sum())
