"""Images and volumes down to a working resolution, and results back up."""

import math
from collections.abc import Sequence
from typing import Any

from gpuseg.backends import Array, Backend
from gpuseg.backends.primitives.resample import refine, shrink

Shape = tuple[int, ...]


def scaled_shape(shape: Shape, n_pixels: float, spacing: Sequence[float] | None = None) -> Shape:
    """``shape`` shrunk to about ``n_pixels``, which are as nearly square as ``spacing`` allows."""
    spacing = spacing or (1,) * len(shape)
    extents = [length * step for length, step in zip(shape, spacing, strict=True)]
    axes = sorted(range(len(shape)), key=spacing.__getitem__)
    while True:
        per_unit = (n_pixels / math.prod(extents[axis] for axis in axes)) ** (1 / len(axes))
        if len(axes) == 1 or per_unit * spacing[axes[-1]] <= 1:
            break
        n_pixels /= shape[axes.pop()]  # That axis is coarse enough as it is.
    scaled = list(shape)
    for axis in axes:
        scaled[axis] = max(1, round(min(extents[axis] * per_unit, n_pixels, shape[axis])))
    return tuple(scaled)


def downsample(backend: Backend, images: Array, shape: Shape) -> Array:
    """(B, *grid, C) uint8, uint16 or float32 -> (B, C, *shape) float32 means, with NaN left out."""
    if len(shape) == 2:
        return shrink(backend, images, *shape)
    planes = shrink(backend, images.reshape(-1, *images.shape[2:]), *shape[1:])
    by_channel = planes.reshape(len(images), -1, *planes.shape[1:]).swapaxes(1, 2)
    return _with_depth(backend, backend.to_device(by_channel), shape[0])


def upsample_labels(backend: Backend, labels: Array, images: Array) -> Array:
    """(B, *shape) int32 ids, -1 for no data -> (B, *grid), with boundaries on the edges of (B, *grid, C) images."""
    if labels.shape == images.shape[:-1]:
        return labels
    pyramid = _pyramid(backend, images, labels.shape[1:])
    refine_step = refine if labels.ndim == 3 else _refine_volumes
    while len(pyramid) > 1:
        labels = refine_step(backend, labels, pyramid.pop(), pyramid[-1])
    return labels


def nearest(xp: Any, maps: Array, shape: Shape) -> Array:
    """(B, *grid, ...) -> (B, *shape, ...), each new pixel taking the value under its centre."""
    for axis, length in enumerate(shape, start=1):
        if length != maps.shape[axis]:
            maps = maps.take((2 * xp.arange(length) + 1) * maps.shape[axis] // (2 * length), axis=axis)
    return maps


def _pyramid(backend: Backend, images: Array, smallest: Shape) -> list[Array]:
    """(B, C, *shape) planes from the images' own resolution to ``smallest``, in steps of about two."""
    grid = images.shape[1:-1]
    ends = list(zip(grid, smallest, strict=True))
    n_steps = max(1, round(math.log2(max(large / small for large, small in ends))))
    levels = [downsample(backend, images, grid)]
    for step in range(1, n_steps + 1):
        share = step / n_steps
        shape = tuple(round(large ** (1 - share) * small**share) for large, small in ends)
        channels = levels[-1].reshape(-1, *levels[-1].shape[2:], 1)
        levels.append(downsample(backend, channels, shape).reshape(len(images), -1, *shape))
    return levels


def _with_depth(backend: Backend, volumes: Array, depth: int) -> Array:
    """(B, C, Z, H, W) -> (B, C, depth, H, W). Each plane is shrunk as if it were one row."""
    n_volumes, n_channels, n_planes, height, width = volumes.shape
    if depth == n_planes:
        return volumes
    rows = shrink(backend, volumes.reshape(-1, n_planes, height * width, 1), depth, height * width)
    return rows.reshape(n_volumes, n_channels, depth, height, width)


def _refine_volumes(backend: Backend, labels: Array, coarse: Array, fine: Array) -> Array:
    """``refine`` within the planes, and then within the sections along z."""
    between = _with_depth(backend, fine, coarse.shape[2])
    labels = _refine_sections(backend, labels, coarse, between, axis=0)
    return _refine_sections(backend, labels, between, fine, axis=1)


def _refine_sections(backend: Backend, labels: Array, coarse: Array, fine: Array, axis: int) -> Array:
    """``refine`` for each section across ``axis``, along which ``coarse`` and ``fine`` are equally long."""
    if coarse.shape == fine.shape:
        return labels

    def sections(volumes: Array) -> Array:
        moved = backend.to_device(backend.xp.moveaxis(volumes, axis - 3, 1))
        return moved.reshape(-1, *moved.shape[2:])

    refined = refine(backend, sections(labels), sections(coarse), sections(fine))
    volumes = refined.reshape(len(labels), -1, *refined.shape[1:])
    return backend.to_device(backend.xp.moveaxis(volumes, 1, axis - 3))
