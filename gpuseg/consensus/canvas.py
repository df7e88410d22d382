"""The way from a working resolution back to the image's own."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from gpuseg.backends import Array, Backend
from gpuseg.backends.primitives.resample import refine, shrink
from gpuseg.consensus.connect import renumber

Shape = tuple[int, int]


def scaled_shape(shape: Shape, n_pixels: int) -> Shape:
    """``shape`` scaled to about ``n_pixels``."""
    factor = (n_pixels / (shape[0] * shape[1])) ** 0.5
    height, width = (min(max(1, round(length * factor)), n_pixels) for length in shape)
    return height, width


def sample(xp: Any, maps: Array, shape: Shape) -> Array:
    """(B, h, w) -> (B, *shape), each pixel taking the value under its centre."""
    for axis, length in enumerate(shape, start=1):
        maps = maps.take((2 * xp.arange(length) + 1) * maps.shape[axis] // (2 * length), axis=axis)
    return maps


@dataclass
class Canvas:
    """Images of one shape, on which the results of their working resolution are drawn."""

    backend: Backend
    working_shape: Shape
    samples: Array | None = None
    """(B, H, W, C), from ``as_samples``; None where the working resolution is the images' own."""

    @property
    def shape(self) -> Shape:
        return self.working_shape if self.samples is None else self.samples.shape[1:3]

    def labels(self, working: Array) -> Array:
        """As :meth:`enlarged`, with labels 1..K by first pixel and 0 for no data."""
        return renumber(self.backend, self.enlarged(working))[0]

    def enlarged(self, working: Array) -> Array:
        """(B, h, w) int32 ids from 0, -1 for no data -> (B, H, W), with boundaries on the full image's edges.

        Padding beyond ``working_shape`` is dropped.
        """
        labels = self._cropped(working)
        if self.samples is not None:
            pyramid = self._pyramid()
            while len(pyramid) > 1:
                labels = refine(self.backend, labels, pyramid.pop(), pyramid[-1])
        return labels

    def values(self, working: Array) -> Array:
        """(B, h, w) float32 -> (B, H, W), each pixel taking the value that covers it, and 0 for no data."""
        xp, values = self.backend.xp, self._cropped(working)
        if self.samples is None:
            return values
        values = sample(xp, values, self.shape)
        if self.samples.dtype.kind != "f":
            return values
        return xp.where(xp.isnan(self.samples[..., 0]), 0, values)

    def _cropped(self, working: Array) -> Array:
        return self.backend.xp.ascontiguousarray(working[:, : self.working_shape[0], : self.working_shape[1]])

    def _pyramid(self) -> list[Array]:
        """The images from their own resolution to the working one, in steps of about two."""
        assert self.samples is not None
        n_images, height, width, n_channels = self.samples.shape
        small_height, small_width = self.working_shape
        n_steps = max(1, round(np.log2(max(height / small_height, width / small_width))))
        levels = [shrink(self.backend, self.samples, height, width)]
        for step in range(1, n_steps + 1):
            share = step / n_steps
            shape = (
                round(height ** (1 - share) * small_height**share),
                round(width ** (1 - share) * small_width**share),
            )
            planes = levels[-1].reshape(n_images * n_channels, *levels[-1].shape[2:], 1)
            levels.append(shrink(self.backend, planes, *shape).reshape(n_images, n_channels, *shape))
        return levels
