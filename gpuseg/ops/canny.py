"""Canny's edge detector (J. Canny, A Computational Approach to Edge Detection, IEEE PAMI 8, 1986)."""

from typing import Any

import numpy as np

from gpuseg.backends import Array, Backend, Device, resolve
from gpuseg.backends.primitives.canny import canny_ridges, canny_smooth, hysteresis
from gpuseg.core.arguments import real_number
from gpuseg.ops.gaussian import gaussian_taps
from gpuseg.ops.grey import as_grey, as_mask, check_border, full_scale, upload_unit_floats

MAX_SIGMA = 1000
_FLAT = 1e-14  # The low threshold that scikit-image puts in the place of 0.


def canny(
    image: Any,
    sigma: Any = 1.0,
    low_threshold: float | None = None,
    high_threshold: float | None = None,
    mask: Any = None,
    use_quantiles: bool = False,
    *,
    mode: str = "constant",
    cval: float = 0.0,
    device: Device = "auto",
    threads: int | None = None,
) -> Array:
    """Thin, linked edges, as ``skimage.feature.canny``.

    Parameters
    ----------
    image : (H, W) array
        Integers are divided by the largest value of their type; those of over 16 bits by the largest with
        as many bits as their values need, and at least 8. A pixel that is not finite is treated as outside the
        mask, where scikit-image loses every edge near it.
    sigma : float or (float, float)
        The standard deviation of the Gaussian in pixels, up to 1,000; or one for each axis.
    low_threshold, high_threshold : float, optional
        An edge has a Sobel magnitude of at least the first everywhere, and of the second somewhere. They are
        in the image's units, and default to 10% and 20% of that largest value, which is 1 for floats.
    mask : (H, W) array, optional
        Only these pixels are used.
    use_quantiles : bool
        Read the thresholds as quantiles of the magnitudes, from 0 to 1.
    mode, cval
        What the Gaussian finds beyond the image, as in ``scipy.ndimage``.
    device, threads
        Where to run, and on how many host threads.

    Returns
    -------
    (H, W) bool array

    Examples
    --------
    >>> square = np.zeros((32, 32))
    >>> square[8:24, 8:24] = 1
    >>> bool(canny(square)[16, 7:9].any())
    True
    """
    array = as_grey(image)
    white = full_scale(array)
    sigmas = _sigmas(sigma)
    low = _threshold(low_threshold, "low_threshold", 0.1, use_quantiles, white)
    high = _threshold(high_threshold, "high_threshold", 0.2, use_quantiles, white)
    if high < low:
        unit = 1 if use_quantiles else white
        raise ValueError(
            f"low_threshold is {low * unit:g}; pass at most high_threshold, which is {high * unit:g}"
        )
    mask = None if mask is None else as_mask(mask, array.shape)
    cval = check_border(mode, cval)
    backend = resolve(device, threads, array)
    with backend.active():
        xp = backend.xp
        pixels = upload_unit_floats(backend, array, white)[None]
        no_data = pixels.dtype.type(np.nan)
        images = pixels if mask is None else xp.where(backend.to_device(mask, bool), pixels, no_data)
        normalise = mode == "constant" or mask is not None or not xp.isfinite(images).all()
        strengths = _strengths(backend, images, sigmas, mode, cval, bool(normalise))
        if use_quantiles:
            low, high = _quantiles(backend, xp.abs(strengths[xp.isfinite(pixels)]), low, high)
        else:
            with np.errstate(over="ignore"):
                high = float(images.dtype.type(high))
        return backend.deliver(_link(backend, strengths, low, high, None)[0])


def local_edges(backend: Backend, images: Array, sigma: float, low: float, high: float, reach: int) -> Array:
    """The bool edges of (B, H, W) float32 images, following weak edges at most ``reach`` steps from strong.

    A pixel's answer depends only on those within the Gaussian's radius + 2 + ``reach`` of it, so tiles are exact.
    """
    strengths = _strengths(backend, images, (sigma, sigma), "constant", 0.0, True)
    return _link(backend, strengths, low, high, reach)


def _strengths(
    backend: Backend, images: Array, sigmas: tuple[float, ...], mode: str, cval: float, normalise: bool
) -> Array:
    smoothed = canny_smooth(
        backend, images, gaussian_taps(sigmas[0]), gaussian_taps(sigmas[1]), mode, cval, normalise
    )
    return canny_ridges(backend, images, smoothed)


def _link(backend: Backend, strengths: Array, low: float, high: float, reach: int | None) -> Array:
    """Hysteresis, with the low threshold in single precision as scikit-image has it."""
    with np.errstate(over="ignore"):
        low = float(np.float32(low if low > 0 else _FLAT))
    return hysteresis(backend, strengths, max(low, float(np.finfo(np.float32).tiny)), high, reach)


def _sigmas(sigma: Any) -> tuple[float, ...]:
    values = list(sigma) if np.iterable(sigma) else [sigma, sigma]
    if len(values) != 2:
        raise ValueError(f"sigma is {sigma!r}; pass one number, or one for each of the two axes")
    return tuple(real_number(value, "sigma", 0, MAX_SIGMA) for value in values)


def _threshold(value: Any, name: str, default: float, is_quantile: bool, white: int) -> float:
    if value is None:
        return default
    if is_quantile:
        return real_number(value, name, 0, 1)
    return real_number(value, name, -np.inf) / white


def _quantiles(backend: Backend, magnitudes: Array, low: float, high: float) -> list[float]:
    if magnitudes.size == 0:
        return [np.inf, np.inf]
    return backend.xp.percentile(magnitudes, [100 * low, 100 * high]).tolist()
