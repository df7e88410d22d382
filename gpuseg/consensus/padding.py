"""Stacks of several shapes as one array, so that they share their launches, and the way back."""

from collections.abc import Sequence

import numpy as np

from gpuseg.backends import Array, Backend
from gpuseg.consensus.resample import Shape
from gpuseg.core.box import Box


def pad_together(backend: Backend, stacks: Sequence[Array], no_data: float) -> Array:
    """The items of all ``stacks`` in one array, with ``no_data`` after their end along each axis."""
    if len(stacks) == 1:
        return stacks[0]
    largest = np.max([stack.shape[1:] for stack in stacks], axis=0).tolist()
    padded = backend.xp.full((sum(map(len, stacks)), *largest), no_data, stacks[0].dtype)
    start = 0
    for stack in stacks:
        padded[start:][Box.whole(stack.shape).slices] = stack
        start += len(stack)
    return padded


def take_apart(backend: Backend, maps: Array, stacks: Sequence[Array]) -> list[Array]:
    """(B, *grid) ``maps`` of padded planes as the maps of each of the (b, C, *shape) ``stacks``."""
    parts = []
    start = 0
    for stack in stacks:
        own = Box.whole((len(stack), *stack.shape[2:]))
        parts.append(backend.to_device(maps[start:][own.slices]))
        start += len(stack)
    return parts


def deliver_cropped(backend: Backend, maps: Array, shapes: Sequence[Shape]) -> list[Array]:
    """Each of the padded ``maps`` as a result of its own shape."""
    if all(shape == maps.shape[1:] for shape in shapes):
        return backend.deliver_each(maps)
    crops = [Box.whole(shape).slices for shape in shapes]
    if backend.results_on_gpu:
        return [backend.deliver(own[crop].copy()) for own, crop in zip(maps, crops, strict=True)]
    return [own[crop].copy() for own, crop in zip(backend.download(maps), crops, strict=True)]
