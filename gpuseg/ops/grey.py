"""The arguments of the filters that take one grey image, read as scikit-image reads them."""

from typing import Any

import numpy as np

from gpuseg.backends import Array, Backend
from gpuseg.backends.borders import MODES
from gpuseg.core.arguments import as_array, real_number

MAX_PIXELS = 2**31 - 2


def as_grey(image: Any) -> Array:
    """``image`` as an ``(H, W)`` array, where it already is."""
    array = as_array(image, "image")
    if array.ndim != 2 or array.size == 0:
        raise ValueError(f"image has shape {array.shape}; pass a non-empty (H, W) array, a channel at a time")
    if array.size > MAX_PIXELS:
        raise ValueError(
            f"image has {array.size:,} pixels, and the limit is {MAX_PIXELS:,}; filter it in parts"
        )
    return array


def as_mask(mask: Any, shape: tuple[int, ...]) -> Array:
    """``mask`` as an array of the image's shape, where it already is."""
    array = as_array(mask, "mask")
    if array.shape != shape:
        raise ValueError(f"mask has shape {array.shape} but image has {shape}; pass one value per pixel")
    return array


def check_border(mode: Any, cval: Any) -> float:
    """``cval`` as a float, once it and ``mode`` are known to be usable."""
    if not isinstance(mode, str) or mode not in MODES:
        raise ValueError(f"mode is {mode!r}; pass one of {', '.join(map(repr, MODES))}")
    return real_number(cval, "cval", -np.inf)


def type_maximum(dtype: np.dtype) -> int:
    """The value that scikit-image takes for 1."""
    return np.iinfo(dtype).max if dtype.kind in "iu" else 1


def full_scale(image: Array) -> int:
    """The value that stands for 1: the largest of an 8-bit or 16-bit type.

    Wider integers are what arithmetic and lists leave, and their range says nothing of the contrast. They count
    as having the bits that their values need, and at least eight.
    """
    if image.dtype.kind not in "iu" or image.itemsize <= 2:
        return type_maximum(image.dtype)
    largest = max(int(image.max()), -1 - int(image.min()), 255)
    return 2 ** largest.bit_length() - 1


def upload_floats(backend: Backend, image: Array) -> Array:
    """``image`` on the backend with its values unchanged: float32 for the narrow floats, and else float64."""
    is_narrow = image.dtype.kind == "f" and image.itemsize <= 4
    return backend.to_device(image, np.float32 if is_narrow else np.float64)


def upload_unit_floats(backend: Backend, image: Array, white: int) -> Array:
    """``image`` on the backend as ``skimage.img_as_float`` gives it, with integers divided by ``white``."""
    if image.dtype.kind not in "iu":
        return upload_floats(backend, image)
    xp = backend.xp
    floats = xp.multiply(backend.to_device(image), 1 / white, dtype=np.float64)
    return xp.maximum(floats, -1.0, out=floats) if image.dtype.kind == "i" else floats
