"""Images of any type as the float32 planes that the segmentation kernels read."""

import math
from collections.abc import Sequence

import numpy as np

from gpuseg.backends import Array, Backend
from gpuseg.backends.primitives.resample import shrink

MAX_PIXELS = 2**28
MAX_VOXELS = 2**27
"""Thirteen edges for each of this many voxels can still be counted in int32."""


def check_grid_size(shape: Sequence[int], name: str = "image") -> None:
    """Refuse an image or a volume that is too large to be segmented whole."""
    unit, limit = ("pixels", MAX_PIXELS) if len(shape) == 2 else ("voxels", MAX_VOXELS)
    if math.prod(shape) > limit:
        raise ValueError(f"{name} has {math.prod(shape):,} {unit}; segmenting takes up to {limit:,}")


def check_pixels(image: Array) -> Array:
    """An array with its channels last, once :func:`check_grid_size` has passed it."""
    check_grid_size(image.shape[:-1])
    return image


def as_samples(backend: Backend, images: Array) -> Array:
    """(B, ..., C) images as uint8, uint16 or float32, with NaN in every channel of a pixel without data."""
    if images.dtype in (np.uint8, np.uint16):
        return images
    xp = backend.xp
    with np.errstate(over="ignore"):
        samples = images.astype(np.float32, copy=False)
    if images.dtype.kind != "f" or (finite := xp.isfinite(samples)).all():
        return samples
    return xp.where(finite.all(axis=-1, keepdims=True), samples, np.float32("nan"))


def upload_planes(backend: Backend, image: Array) -> Array:
    """One ([Z,] H, W, C) image as new (1, C, [Z,] H, W) float32 planes on the backend."""
    *shape, n_channels = image.shape
    rows = as_samples(backend, backend.to_device(image).reshape(1, -1, shape[-1], n_channels))
    return shrink(backend, rows, *rows.shape[1:3]).reshape(1, n_channels, *shape)
