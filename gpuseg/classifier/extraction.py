"""Features, a block at a time, with the values that they would have in the whole image."""

import copy
from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from gpuseg.backends import Array, Backend
from gpuseg.backends.primitives.multiscale import expand
from gpuseg.classifier.boxes import Box
from gpuseg.classifier.features import ALIGNMENT, FeatureSet
from gpuseg.classifier.forms import Batch
from gpuseg.classifier.planes import FILL_REACH, Scaling, fill_holes, scale_channels

_LARGEST_TILE = {"cpu": 1024, "cuda": 4096}
_SMALLEST_TILE = 32
# A CPU block stays in the cache; a GPU block fills the device.
_BLOCK_PIXELS = {"cpu": 1 << 15, "cuda": 1 << 22}
_BLOCK_WIDTH = {"cpu": 512, "cuda": 4096}


class Block(NamedTuple):
    """The features of one box in some images of a batch."""

    backend: Backend
    """The backend to work on it with: blocks already have the CPU's threads shared among them."""
    images: slice
    box: Box
    features: Array
    """(n_features, n_images, height, width)"""
    valid: Array | None
    """(n_images, height, width), or None where every pixel has data."""


def one_thread(backend: Backend) -> Backend:
    single = copy.copy(backend)
    single.threads = 1
    return single


class Extractor(NamedTuple):
    """All that decides the features of an image."""

    features: FeatureSet
    scaling: Scaling

    @property
    def n_features(self) -> int:
        return self.features.count(len(self.scaling.gain))

    def levels(self, backend: Backend) -> np.ndarray:
        """How many times each feature's resolution is halved."""
        blank = backend.xp.zeros((len(self.scaling.gain), 1, 2, 2), np.float32)
        fields = self.features.detail(backend, blank) + self.features.context(backend, blank)
        return np.concatenate([[level] * len(planes) for planes, level in fields])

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
        wanted: Callable[[Box], bool] = lambda box: True,
    ) -> None:
        """Call ``visitor``, from any thread, on blocks that cover the ``wanted`` parts of ``area``.

        When memory runs out the tiles are halved, and some pixels may be visited again.
        """
        tile = tile or self.tile(backend)
        for core in filter(wanted, area.split(tile * tile, tile)):
            try:
                self._visit_tile(backend, batch, core, visitor, wanted)
                continue
            except MemoryError:
                if max(core.shape) <= _SMALLEST_TILE or len(batch.images) > 1:
                    raise
            self.visit(backend, batch, core, visitor, tile=(max(core.shape) + 1) // 2, wanted=wanted)

    def _visit_tile(
        self, backend: Backend, batch: Batch, core: Box, visitor: Callable[[Block], None], wanted: Callable
    ) -> None:
        xp = backend.xp
        window = core.grown(self.features.halo, batch.bounds, ALIGNMENT)
        channels, valid = self._read(backend, batch, window)
        context = self.features.context(backend, channels)
        worker = one_thread(backend)

        def visit_block(place: tuple[slice, Box]) -> None:
            images, box = place
            patch = box.grown(self.features.margin, window)
            detail = self.features.detail(
                worker, xp.ascontiguousarray(channels[:, images, *patch.within(window).slices])
            )
            features = xp.empty((self.n_features, images.stop - images.start, *box.shape), np.float32)
            row = 0
            for fields, first, at in (
                (detail, 0, box.within(patch)),
                (context, images.start, box.within(window)),
            ):
                for planes, level in fields:
                    expand(worker, planes, level, (first, at.top, at.left), features[row : row + len(planes)])
                    row += len(planes)
            del detail, planes
            known = None if valid is None else valid[images, *box.within(window).slices]
            visitor(Block(worker, images, box, features, known))

        places = [place for place in self._places(backend, len(batch.images), core) if wanted(place[1])]
        (backend if backend.kind == "cpu" else worker).map(visit_block, places)

    def _places(self, backend: Backend, n_images: int, core: Box) -> list[tuple[slice, Box]]:
        pixels = min(_BLOCK_PIXELS[backend.kind], max(backend.free_bytes() // (16 * self.n_features), 1024))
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
