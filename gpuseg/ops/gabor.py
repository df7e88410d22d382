"""Gabor filters: one complex response, or the magnitudes of a bank."""

import functools
import math
from typing import Any

import numpy as np

from gpuseg.backends import Array, Backend, Device, on_gpu, resolve
from gpuseg.backends.primitives.gabor import gabor_magnitudes, gabor_response
from gpuseg.core.arguments import as_array, real_number
from gpuseg.ops.gabor_kernels import Kernel, bandwidth_sigma, kernel_bank, kernel_terms
from gpuseg.ops.grey import as_grey, check_border, upload_floats

_MIN_SIGMA = 1e-6
_SAFE_SQUARES = (1e-9, 1e12)  # Responses to values of this size can be squared in float32.


def gabor(
    image: Any,
    frequency: float,
    theta: float = 0,
    bandwidth: float = 1,
    sigma_x: float | None = None,
    sigma_y: float | None = None,
    n_stds: float = 3,
    offset: float = 0,
    mode: str = "reflect",
    cval: float = 0,
    *,
    device: Device = "auto",
    threads: int | None = None,
) -> tuple[Array, Array]:
    """The real and imaginary responses to a Gabor filter, as ``skimage.filters.gabor``.

    Parameters
    ----------
    image : (H, W) array
        A pixel that is not finite gives NaN. Unlike in scikit-image it does not spread: as a neighbour it
        counts as the centre pixel's value.
    frequency : float
        Cycles per pixel.
    theta : float
        The direction of the wave in radians; at 0 it runs along x.
    bandwidth : float
        In octaves. It sets the sigmas that are not given.
    sigma_x, sigma_y : float, optional
        The envelope's standard deviations along and across the wave, in pixels.
    n_stds : float
        The kernel's radius in standard deviations. It may come to 256 pixels, or 191 on a GPU with 64 KB of
        shared memory.
    offset : float
        The wave's phase in radians.
    mode, cval
        What lies beyond the image, as in ``scipy.ndimage``.
    device, threads
        Where to run, and on how many host threads.

    Returns
    -------
    real, imaginary : (H, W) arrays
        float32 for float16 and float32 input, else float64. Integers are filtered as floats of the same
        value, where scikit-image forces the responses back into their type.

    Examples
    --------
    >>> stripes = np.tile([0, 1, 0, -1], (32, 8))
    >>> real, imaginary = gabor(stripes, frequency=0.25)
    >>> round(float(np.hypot(real, imaginary)[16, 16]), 2)
    0.5
    """
    array = as_grey(image)
    frequency, theta = real_number(frequency, "frequency", -math.inf), real_number(theta, "theta", -math.inf)
    (kernel,) = _kernels((frequency,), (theta,), *_envelope(bandwidth, sigma_x, sigma_y, n_stds))
    offset, cval = real_number(offset, "offset", -math.inf), check_border(mode, cval)
    terms = kernel_terms(kernel)
    backend = resolve(device, threads, array)
    with backend.active():
        response = gabor_response(backend, upload_floats(backend, array), terms, offset, mode, cval)
        real, imaginary = backend.deliver(response)
        return real, imaginary


def gabor_bank(
    image: Any,
    frequencies: Any,
    thetas: Any,
    *,
    bandwidth: float = 1,
    sigma_x: float | None = None,
    sigma_y: float | None = None,
    n_stds: float = 3,
    mode: str = "reflect",
    cval: float = 0,
    device: Device = "auto",
    threads: int | None = None,
) -> Array:
    """The magnitude of :func:`gabor` for every frequency at every angle, in one pass over the image.

    Parameters
    ----------
    image : (H, W) array
    frequencies, thetas : sequences of floats
        Cycles per pixel, and radians. The angles ``t`` and ``pi - t`` together cost little more than one.
    bandwidth, sigma_x, sigma_y, n_stds, mode, cval, device, threads
        As for :func:`gabor`.

    Returns
    -------
    (n_frequencies, n_thetas, H, W) float32 array

    Examples
    --------
    >>> gabor_bank(np.eye(32), [0.1, 0.2], np.arange(4) * np.pi / 4).shape
    (2, 4, 32, 32)
    """
    array = as_grey(image)
    frequencies, thetas = _numbers(frequencies, "frequencies"), _numbers(thetas, "thetas")
    kernels = _kernels(frequencies, thetas, *_envelope(bandwidth, sigma_x, sigma_y, n_stds))
    cval = check_border(mode, cval)
    backend = resolve(device, threads, array)
    with backend.active():
        xp = backend.xp
        out = xp.empty((len(kernels), 1, *array.shape), np.float32)
        level, size = _level_and_size(array)
        is_round = all(kernel.sigma_x == kernel.sigma_y for kernel in kernels)
        if is_round and (size == 0 or _SAFE_SQUARES[0] < size < _SAFE_SQUARES[1]):
            # In float32 a faint texture would drown in a bright background, so that is filtered by itself.
            centred = xp.empty((1, *array.shape), np.float32)
            pixels = backend.to_device(array)
            xp.subtract(pixels, level, out=centred[0], dtype=np.result_type(pixels.dtype, np.float32))
            gabor_magnitudes(backend, centred, kernel_bank(kernels), 0, mode, cval - level, level, out)
        else:
            pixels = upload_floats(backend, array)
            for plane, kernel in zip(out, kernels, strict=True):
                plane[0] = xp.hypot(*gabor_response(backend, pixels, kernel_terms(kernel), 0.0, mode, cval))
        return backend.deliver(out.reshape(len(frequencies), len(thetas), *array.shape))


def bank_magnitudes(
    backend: Backend,
    images: Array,
    frequencies: tuple[float, ...],
    thetas: tuple[float, ...],
    margin: int = 0,
    out: Array | None = None,
) -> Array:
    """(B, H, W) float32 -> (n_frequencies * n_thetas, B, H - 2 * margin, W - 2 * margin) magnitudes.

    ``out`` is any C-contiguous float32 array of that size. A pixel's answer depends only on the pixels within
    the largest kernel's radius of it, so tiles are exact.
    """
    kernels = _kernels(frequencies, thetas)
    shape = (len(kernels), len(images), *(length - 2 * margin for length in images.shape[1:]))
    out = backend.xp.empty(shape, np.float32) if out is None else out.reshape(shape)
    gabor_magnitudes(backend, images, kernel_bank(kernels), margin, "reflect", 0.0, 0.0, out)
    return out


def _envelope(bandwidth: Any, sigma_x: Any, sigma_y: Any, n_stds: Any) -> tuple:
    return (
        real_number(bandwidth, "bandwidth", 0.001, 100) if sigma_x is None or sigma_y is None else 1.0,
        None if sigma_x is None else real_number(sigma_x, "sigma_x", _MIN_SIGMA),
        None if sigma_y is None else real_number(sigma_y, "sigma_y", _MIN_SIGMA),
        real_number(n_stds, "n_stds", 0),
    )


@functools.lru_cache(64)
def _kernels(
    frequencies: tuple[float, ...],
    thetas: tuple[float, ...],
    bandwidth: float = 1.0,
    sigma_x: float | None = None,
    sigma_y: float | None = None,
    n_stds: float = 3.0,
) -> tuple[Kernel, ...]:
    if 0 in frequencies and not (sigma_x and sigma_y):
        raise ValueError("frequency is 0, which has no bandwidth; pass another, or both sigma_x and sigma_y")
    return tuple(
        Kernel(
            f,
            theta,
            sigma_x or bandwidth_sigma(f, bandwidth),
            sigma_y or bandwidth_sigma(f, bandwidth),
            n_stds,
        )
        for f in frequencies
        for theta in thetas
    )


def _numbers(values: Any, name: str) -> tuple[float, ...]:
    array = as_array(values, name)
    numbers = tuple(map(float, array.ravel().tolist())) if array.ndim <= 1 else ()
    if not numbers or not all(map(math.isfinite, numbers)):
        raise ValueError(f"{name} is {values!r}; pass a sequence of one or more finite numbers")
    return numbers


def _level_and_size(image: Array) -> tuple[float, float]:
    """A typical value of ``image`` that float32 holds exactly, and how large its values are."""
    sample = image[tuple(slice(length // 32, None, -(-length // 16)) for length in image.shape)]
    values = np.sort((sample.get() if on_gpu(sample) else sample).astype(np.float64), axis=None)
    values = values[np.isfinite(values)]
    if not values.any():  # A sparse image, whose few values the sample has missed.
        sizes = abs(image[image != 0].astype(np.float64))
        sizes = sizes[sizes < math.inf]
        return 0.0, float(sizes.max()) if sizes.size else 0.0
    size = max(-values[0], values[-1])
    return float(np.float32(values[len(values) // 2])) if size < _SAFE_SQUARES[1] else 0.0, size
