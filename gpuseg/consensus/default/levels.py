"""One form for a picture, whatever type and range it was stored in.

Graph segmentation turns rounding noise into different regions. So values are counted in the picture's own
steps from its darkest value, which gives the same numbers for 8 bits scaled to 12 or 16, to 0..1, or shifted.
"""

import numpy as np

from gpuseg.backends import Array, Backend
from gpuseg.consensus.default import hot_pixels
from gpuseg.consensus.extremes import extremes_of_data, reduce_each, spread_pixels

_MOST_STEPS = 65_535
_SAMPLE = 50_000
_BYTES_PER_VALUE = 4096  # Of free memory, for each value of a chunk: a CPU's chunks then stay in its cache.


def as_levels(backend: Backend, images: Array) -> Array:
    """(B, *shape, C) images of any type as uint8 or float32 from 0 up, with NaN in all channels for no data."""
    rows, low, high = _cleaned(backend, images.reshape(len(images), -1, *images.shape[-2:]))
    if rows.dtype != np.uint8:
        rows = _counted_in_steps(backend, rows, low, high)
    elif low.any():
        rows = rows - backend.to_device(low, np.uint8)[:, None, None, None]
    return rows.reshape(images.shape)


def _cleaned(backend: Backend, images: Array) -> tuple[Array, np.ndarray, np.ndarray]:
    """(B, H, W, C) images with NaN for no data and without hot pixels, and the lowest and highest value of each."""
    xp = backend.xp
    sample, *ends = backend.download_all(
        spread_pixels(images, hot_pixels.SAMPLE), reduce_each(images, "min"), reduce_each(images, "max")
    )
    low, high = np.array(ends, float)
    if not np.isfinite([low, high]).all():
        images = xp.where(xp.isfinite(images).all(axis=3, keepdims=True), images, np.float16("nan"))
        sample = backend.download(spread_pixels(images, hot_pixels.SAMPLE))
        low, high = extremes_of_data(backend, images)
    mended = hot_pixels.without_hot_pixels(backend, images, sample, low, high)
    if mended is not images:
        low, high = extremes_of_data(backend, mended)
    return mended, low, high


def _counted_in_steps(backend: Backend, images: Array, low: np.ndarray, high: np.ndarray) -> Array:
    samples = backend.download(spread_pixels(images, _SAMPLE))
    half_spans = high / 2 - low / 2  # Halves cannot overflow.
    scaling = np.array([low / 2, np.where(half_spans == 0, 1, half_spans)])

    def count_steps(i: int) -> int:
        shares = _scaled(np.unique(samples[i]), *scaling[:, i])
        return _steps_between(np.unique(np.append(shares[np.isfinite(shares)], (0, 1))))

    return _in_steps(backend, images, scaling, np.array(backend.map(count_steps, range(len(images)))))


def _scaled(values: Array, half_low: Array, half_span: Array) -> Array:
    return (values.astype(np.float64) * 0.5 - half_low) / half_span


def _in_steps(backend: Backend, images: Array, scaling: np.ndarray, n_steps: np.ndarray) -> Array:
    """Each image on 0..``n_steps``, in whole numbers if all its values are close to such."""
    xp = backend.xp
    levels = xp.empty(images.shape, np.float32)
    half_low, half_span, top = backend.to_device(np.vstack([scaling, n_steps])[..., None, None, None])
    tolerance = backend.to_device(np.minimum(0.1, 0.002 * n_steps), np.float32)[:, None, None, None]
    n_rows = max(backend.free_bytes() // _BYTES_PER_VALUE // images[:, 0].size, 1)
    chunks = [np.s_[:, start : start + n_rows] for start in range(0, images.shape[1], n_rows)]
    uneven = xp.zeros(len(images), bool)
    for chunk in chunks:
        levels[chunk] = _scaled(images[chunk], half_low, half_span) * top
        uneven |= reduce_each(xp.abs(levels[chunk] - xp.rint(levels[chunk])) > tolerance, "any")
    for chunk in chunks:
        levels[chunk] = xp.where(uneven[:, None, None, None], levels[chunk], xp.rint(levels[chunk]))
    return levels


def _steps_between(values: np.ndarray) -> int:
    """How many steps, each about as long as the shortest gaps, lead through sorted ``values``."""
    gaps = np.diff(values)
    step = gaps[gaps <= 1.5 * gaps.min()].mean()
    return _MOST_STEPS if step < 0.5 / _MOST_STEPS else min(int(np.rint(gaps / step).sum()), _MOST_STEPS)
