"""Features, a block at a time, with the values that they would have in the whole image."""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from gpuseg.backends import Array, Backend
from gpuseg.backends.primitives.multiscale import Source
from gpuseg.classifier.boxes import Box
from gpuseg.classifier.features import ALIGNMENT, FeatureSet, Field
from gpuseg.classifier.forms import Batch
from gpuseg.classifier.planes import FILL_REACH, Scaling, enlarge, fill_holes, scale_channels

_LARGEST_TILE = {"cpu": 1024, "cuda": 4096}
_SMALLEST_TILE = 32
# A CPU block stays in the cache; a GPU block fills the device.
_BLOCK_PIXELS = {"cpu": 1 << 15, "cuda": 1 << 21}
_BLOCK_WIDTH = {"cpu": 512, "cuda": 4096}


class Block(NamedTuple):
    """The features of one box in some images of a batch."""

    backend: Backend
    """The backend to work on it with, which has this block's share of the threads."""
    images: slice
    box: Box
    extent: Box
    """The box and its border, as far as that lies in the image."""
    features: Array
    """(n_features, n_images, *extent.shape)"""
    valid: Array | None
    """(n_images, *box.shape), or None where every pixel has data."""


class _Window(NamedTuple):
    """A tile with its halo."""

    box: Box
    channels: Array
    valid: Array | None
    context: list[Field]


class Extractor(NamedTuple):
    """All that decides the features of an image."""

    features: FeatureSet
    scaling: Scaling

    @property
    def n_features(self) -> int:
        return self.features.count(len(self.scaling.gain))

    def traits(self, backend: Backend) -> list[Field]:
        """The field that each feature belongs to, without its planes."""
        blank = backend.xp.zeros((len(self.scaling.gain), 1, 2, 2), np.float32)
        fields = self.features.detail(backend, blank) + self.features.context(backend, blank)
        return [field._replace(planes=None) for field in fields for _ in range(len(field.planes))]

    def tile(self, backend: Backend) -> int:
        """The side of a tile whose window fits in half the free memory."""
        window_bytes = 120 + 20 * len(self.scaling.gain)
        side = int((backend.free_bytes() / 2 / window_bytes) ** 0.5) - 2 * self.features.halo
        return min(max(side, 8 * _SMALLEST_TILE), _LARGEST_TILE[backend.kind])

    def visit(
        self,
        backend: Backend,
        batch: Batch,
        area: Box,
        visitor: Callable[[Block], None],
        *,
        tile: int | None = None,
        border: int = 0,
        wanted: Callable[[Box], bool] = lambda box: True,
    ) -> None:
        """Call ``visitor``, from any thread, on blocks that cover the ``wanted`` parts of ``area``.

        Their features reach ``border`` pixels further, which is 0 or 1. When memory runs out the tiles are
        halved, and some pixels may be visited again.
        """

        def visit_tile(core: Box) -> None:
            box = core.grown(self.features.halo, batch.bounds, ALIGNMENT)
            channels, valid = self._read(backend, batch, box)
            window = _Window(box, channels, valid, self.features.context(backend, channels))
            places = [place for place in self._places(backend, len(batch.images), core) if wanted(place[1])]
            backend.share(lambda worker, place: visitor(self._block(worker, window, *place, border)), places)

        tile = tile or self.tile(backend)
        for core in filter(wanted, area.split(tile * tile, tile)):
            try:
                visit_tile(core)
                continue
            except MemoryError:
                if max(core.shape) <= _SMALLEST_TILE or len(batch.images) > 1:
                    raise
            half = (max(core.shape) + 1) // 2
            self.visit(backend, batch, core, visitor, tile=half, border=border, wanted=wanted)

    def _block(self, backend: Backend, window: _Window, images: slice, box: Box, border: int) -> Block:
        extent = box.grown(border, window.box)
        patch = extent.grown(self.features.margin, window.box)
        channels = backend.xp.ascontiguousarray(window.channels[:, images, *patch.within(window.box).slices])
        stages = (
            (self.features.detail(backend, channels), 0, extent.within(patch)),
            (window.context, images.start, extent.within(window.box)),
        )
        sources = [
            Source(field.planes, field.level, (first, at.top, at.left))
            for fields, first, at in stages
            for field in fields
        ]
        features = enlarge(backend, sources, (images.stop - images.start, *extent.shape))
        valid = None if window.valid is None else window.valid[images, *box.within(window.box).slices]
        return Block(backend, images, box, extent, features, valid)

    def _places(self, backend: Backend, n_images: int, core: Box) -> list[tuple[slice, Box]]:
        pixels = min(_BLOCK_PIXELS[backend.kind], max(backend.free_bytes() // (16 * self.n_features), 1024))
        if backend.kind == "cpu" and backend.threads > 1:  # Several blocks each, so that none waits long.
            pixels = min(
                pixels, max(n_images * core.shape[0] * core.shape[1] // (4 * backend.threads), 1 << 13)
            )
        together = max(pixels // (core.shape[0] * core.shape[1]), 1)
        return [
            (slice(first, min(first + together, n_images)), box)
            for first in range(0, n_images, together)
            for box in core.split(pixels, _BLOCK_WIDTH[backend.kind])
        ]

    def _read(self, backend: Backend, batch: Batch, window: Box) -> tuple[Array, Array | None]:
        """The scaled channels of a window with their holes filled, and where it has data if it has holes."""
        xp = backend.xp
        pixels = batch.read(backend, window)
        if pixels.dtype.kind != "f" or xp.isfinite(pixels).all():
            return scale_channels(backend, pixels, self.scaling), None
        wider = window.grown(FILL_REACH, batch.bounds, ALIGNMENT)
        pixels = pixels if wider == window else batch.read(backend, wider)
        valid = xp.isfinite(pixels).all(axis=3)
        channels = fill_holes(backend, scale_channels(backend, pixels, self.scaling), valid)
        rows, columns = window.within(wider).slices
        return xp.ascontiguousarray(channels[..., rows, columns]), valid[:, rows, columns]
