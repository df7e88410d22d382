"""Inputs whose pixels have another size than those of the training images.

Their planes are resampled to the model's pixels, and the probabilities back. Planes are never interpolated, which
would blur their texture: the filters across them are stretched instead.
"""

import math
from typing import NamedTuple

import numpy as np

from gpuseg.backends import Array, Backend
from gpuseg.core.axes import METRES
from gpuseg.core.box import Box

NO_ZOOM = (1.0, 1.0, 1.0)
_TOLERANCE = 0.03  # Sizes that differ by less are taken as equal.
_MOST_ZOOM = 8
_MOST_STRETCH = 50


class Spacing(NamedTuple):
    sizes: tuple[float, ...]
    """Of a pixel, along each axis."""
    unit: str | None = None

    def __str__(self) -> str:
        sizes = " x ".join(f"{size:g}" for size in self.sizes)
        return sizes if self.unit is None else f"{sizes} {self.unit}"


def find_zoom(spacing: Spacing | None, trained: Spacing | None, name: str) -> tuple[float, ...]:
    """The size of a pixel in training pixels, along Z, Y and X."""
    if spacing is None or trained is None:
        return NO_ZOOM
    unit = (
        METRES[spacing.unit] / METRES[trained.unit]
        if spacing.unit in METRES and trained.unit in METRES
        else 1
    )
    ratios = [size * unit / other for size, other in zip(spacing.sizes, trained.sizes, strict=True)]
    zoom = tuple(1.0 if abs(ratio - 1) < _TOLERANCE else ratio for ratio in (1, *ratios)[-3:])
    limits = (_MOST_STRETCH, _MOST_ZOOM, _MOST_ZOOM)
    if any(max(ratio, 1 / ratio) > limit for ratio, limit in zip(zoom, limits, strict=True)):
        raise ValueError(
            f"{name} has spacing {spacing}, too far from the training spacing {trained} for the same structures "
            "to show; pass spacing= (--spacing) in the training unit, or train on images like this one"
        )
    return zoom


class Resampling(NamedTuple):
    """Between the rows and columns of an input and of the model's grid, which cover the same area."""

    own: Box
    """The input, as a stack of planes."""
    grid: Box

    @classmethod
    def of(cls, own: Box, zoom: tuple[float, ...]) -> "Resampling":
        depth, height, width = own.shape
        return cls(own, Box.whole((depth, max(round(height * zoom[1]), 1), max(round(width * zoom[2]), 1))))

    def own_under(self, box: Box) -> Box:
        """The input's pixels that :meth:`to_grid` needs for a box of the grid."""
        taps = [self._forward(axis, box)[0] for axis in (1, 2)]
        start = (box.start[0], *(int(each.min()) for each in taps))
        return Box(start, (box.stop[0], *(int(each.max()) + 1 for each in taps)))

    def to_grid(self, backend: Backend, pixels: Array, box: Box) -> Array:
        """(*box.shape, C) from the pixels of :meth:`own_under`. No data counts for nothing in a mean."""
        xp = backend.xp
        values = pixels.astype(np.result_type(pixels.dtype, np.float32))
        valid = xp.isfinite(values).all(axis=3, keepdims=True)
        sums = xp.concatenate([xp.where(valid, values, 0), valid.astype(values.dtype)], axis=3)
        for axis in (1, 2):
            taps, weights = self._forward(axis, box)
            sums = _combine(backend, sums, axis, taps - taps.min(), weights)
        with np.errstate(invalid="ignore"):
            return sums[..., :-1] / sums[..., -1:]

    def on_grid(self, places: np.ndarray) -> np.ndarray:
        """(n, 3): the grid's pixel nearest to each of the input's."""
        return ((places + 0.5) * self.grid.shape / self.own.shape).astype(places.dtype)

    def grid_over(self, box: Box) -> Box:
        """The grid's pixels that answer for a box of the input: each for those from its centre to the next."""
        firsts = [self._backward(axis)[0][box.slices[axis]] for axis in (1, 2)]
        start = (box.start[0], *(int(each[0]) for each in firsts))
        return Box(start, (box.stop[0], *(int(each[-1]) + 1 for each in firsts)))

    def own_in(self, box: Box) -> Box:
        """The input's pixels that a box of the grid answers for."""
        spans = [np.searchsorted(self._backward(axis)[0], box.spans[axis]).tolist() for axis in (1, 2)]
        return Box(*zip(box.spans[0], *spans, strict=True))

    def to_own(self, backend: Backend, values: Array, held: Box, box: Box) -> Array:
        """(n, *held.shape) on the grid -> (n, *box.shape) on the input's pixels, linearly."""
        for axis in (1, 2):
            first, fraction = (each[box.slices[axis]] for each in self._backward(axis))
            taps = np.stack([first, np.minimum(first + 1, self.grid.shape[axis] - 1)]) - held.start[axis]
            values = _combine(backend, values, 1 + axis, taps, np.stack([1 - fraction, fraction]))
        return backend.xp.ascontiguousarray(values)

    def _forward(self, axis: int, box: Box) -> tuple[np.ndarray, np.ndarray]:
        """(n_taps, length) positions and weights of a triangle as wide as the larger of the two pixels."""
        step = self.own.shape[axis] / self.grid.shape[axis]
        width = max(step, 1)
        centres = (np.arange(*box.spans[axis]) + 0.5) * step - 0.5
        taps = np.floor(centres - width).astype(int) + np.arange(1, math.ceil(2 * width) + 1)[:, None]
        weights = np.maximum(1 - abs(taps - centres) / width, 0)
        return taps.clip(0, self.own.shape[axis] - 1), weights

    def _backward(self, axis: int) -> tuple[np.ndarray, np.ndarray]:
        """For each of the input's pixels: the grid's pixel before it, and how far it lies towards the next."""
        length = self.own.shape[axis]
        centres = (np.arange(length) + 0.5) * self.grid.shape[axis] / length - 0.5
        fractions, firsts = np.modf(centres.clip(0, self.grid.shape[axis] - 1))
        return firsts.astype(int), fractions


def _combine(backend: Backend, values: Array, axis: int, taps: np.ndarray, weights: np.ndarray) -> Array:
    """Weighted sums of ``values`` at (n_taps, length) positions along an axis."""
    positions = backend.to_device(taps)
    factors = backend.to_device(weights.reshape(*taps.shape, *(1,) * (values.ndim - axis - 1)), values.dtype)
    total = values.take(positions[0], axis=axis) * factors[0]
    for tap in range(1, len(taps)):
        total += values.take(positions[tap], axis=axis) * factors[tap]
    return total
