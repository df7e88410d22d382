"""Images of any type as the float32 planes that the segmentation kernels read."""

import numpy as np

from gpuseg.backends import Array, Backend
from gpuseg.backends.primitives.resample import shrink

MAX_PIXELS = 2**28


def check_pixels(image: Array) -> Array:
    height, width = image.shape[:2]
    if height * width > MAX_PIXELS:
        raise ValueError(f"image has {height * width:,} pixels; segmenting takes up to {MAX_PIXELS:,}")
    return image


def as_samples(backend: Backend, images: Array) -> Array:
    """(B, H, W, C) images as uint8, uint16 or float32, with NaN in every channel of a pixel without data."""
    if images.dtype in (np.uint8, np.uint16):
        return images
    xp = backend.xp
    with np.errstate(over="ignore"):
        samples = images.astype(np.float32, copy=False)
    if images.dtype.kind != "f" or (finite := xp.isfinite(samples)).all():
        return samples
    return xp.where(finite.all(axis=3, keepdims=True), samples, np.float32("nan"))


def upload_planes(backend: Backend, image: Array) -> Array:
    """One (H, W, C) image as new (1, C, H, W) float32 planes on the backend."""
    return shrink(backend, as_samples(backend, backend.to_device(image)[None]), *image.shape[:2])
