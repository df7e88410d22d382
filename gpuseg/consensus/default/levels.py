"""One form for a picture, whatever type and range it was stored in.

Graph segmentation turns rounding noise into different regions. So values are counted in the picture's own
steps from its darkest value, which gives the same numbers for 8 bits scaled to 12 or 16, to 0..1, or shifted.
"""

import math

import numpy as np

from gpuseg.backends import Array, Backend

_MOST_STEPS = 65_535
_SAMPLE = 50_000
_CHUNK = 1 << 20


def as_levels(backend: Backend, images: Array) -> Array:
    """(B, H, W, C) images of any type as uint8 or float32 from 0 up, with NaN in all channels for no data."""
    if images.dtype == np.uint8:
        darkest = images.reshape(len(images), len(images[0]), -1).min(axis=2).min(axis=1)
        return images - darkest[:, None, None, None]
    levels = backend.xp.empty(images.shape, np.float32)
    for image, out in zip(images, levels, strict=True):
        _count_steps(backend, image.reshape(-1, image.shape[2]), out.reshape(-1))
    return levels


def _count_steps(backend: Backend, pixels: Array, out: Array) -> None:
    xp = backend.xp
    values = pixels.reshape(-1)
    low, high = float(values.min()), float(values.max())
    if not (math.isfinite(low) and math.isfinite(high)):
        valid = xp.isfinite(pixels).all(axis=1, keepdims=True)
        if not valid.any():
            out[:] = np.nan
            return
        values = xp.where(valid, pixels, np.float16("nan")).reshape(-1)
        low, high = float(xp.nanmin(values)), float(xp.nanmax(values))
    half_span = high / 2 - low / 2 or 1.0  # Halves cannot overflow.

    def scaled(some: Array, top: int) -> Array:
        return (some.astype(np.float64) * 0.5 - low / 2) / half_span * top

    stride = len(pixels) // _SAMPLE + 1
    sample = backend.to_host(scaled(values.reshape(pixels.shape)[::stride], 1))
    n_steps = _steps_between(np.unique(np.append(sample[np.isfinite(sample)], (0, 1))))
    chunks = [slice(start, start + _CHUNK) for start in range(0, len(values), _CHUNK)]
    for chunk in chunks:
        out[chunk] = scaled(values[chunk], n_steps)
    tolerance = min(0.1, 0.002 * n_steps)
    if not any((xp.abs(out[chunk] - xp.rint(out[chunk])) > tolerance).any() for chunk in chunks):
        xp.rint(out, out=out)


def _steps_between(values: np.ndarray) -> int:
    """How many steps, each about as long as the shortest gaps, lead through sorted ``values``."""
    gaps = np.diff(values)
    step = gaps[gaps <= 1.5 * gaps.min()].mean()
    return _MOST_STEPS if step < 0.5 / _MOST_STEPS else min(int(np.rint(gaps / step).sum()), _MOST_STEPS)
