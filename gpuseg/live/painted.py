"""An image that is being painted: its strokes, and the features of those that are learnt from."""

from collections.abc import Callable
from typing import Any

import numpy as np

from gpuseg.backends import Backend
from gpuseg.classifier.extraction import Planes, stacks_in
from gpuseg.classifier.forms import Conversion
from gpuseg.core.box import Box
from gpuseg.core.source import Source
from gpuseg.live.cache import FeatureCache
from gpuseg.live.scribbles import Scribbles

_MOST_PER_CLASS = 2500
_GOLDEN = np.uint64(0x9E3779B97F4A7C15)


class PaintedImage:
    def __init__(self, given: Any, source: Source, conversion: Conversion, zoom: tuple[float, ...]) -> None:
        self.given = given
        """What the caller passed, by which the image is known when it is opened again."""
        self.source = source
        self.scribbles = Scribbles(source.shape, -1, np.int32)
        self.stacks = [Planes([stack], conversion, zoom) for _, stack, _ in stacks_in(source, source.bounds)]
        """One stack of planes, or one for each step in time."""
        self._known: dict[int, np.ndarray | None] = {}

    def samples(
        self, backend: Backend, cache: FeatureCache, go_on: Callable[[], None]
    ) -> tuple[list[np.ndarray], list[int]]:
        """The features and the classes of labelled pixels with data. Only new ones need their tiles."""
        positions, values = _drawn(self.scribbles)
        new = np.array([position for position in positions if position not in self._known], np.int64)
        stack_shape = self.stacks[0].own_bounds.shape
        steps, *places = np.unravel_index(new, (len(self.stacks), *stack_shape))
        points = np.stack(places, axis=1)
        corners = np.column_stack([steps, points // cache.tile_shape * cache.tile_shape])
        for step, *corner in np.unique(corners, axis=0).tolist():
            go_on()
            planes = self.stacks[step]
            for block in cache.blocks(planes, cache.tile_at(planes, tuple(corner)), urgent=True):
                inside = (steps == step) & ((points >= block.box.start) & (points < block.box.stop)).all(
                    axis=1
                )
                if not inside.any():
                    continue
                pixels = backend.to_device(_ranks(points[inside], block.box))
                rows = backend.to_host(block.features.take(pixels, axis=1)).T.copy()
                valid = (
                    [True] * len(rows) if block.valid is None else backend.to_host(block.valid.take(pixels))
                )
                for position, row, has_data in zip(new[inside].tolist(), rows, valid, strict=True):
                    self._known[position] = row if has_data else None
        self._known = {position: self._known[position] for position in positions}
        found = [
            (row, value) for row, value in zip(self._known.values(), values, strict=True) if row is not None
        ]
        return [row for row, _ in found], [value for _, value in found]


def _drawn(scribbles: Scribbles) -> tuple[list[int], list[int]]:
    """The positions and classes of a sample. A hash of its position ranks a pixel, so new strokes change little."""
    order = np.argsort(scribbles.positions.astype(np.uint64) * _GOLDEN)
    values = scribbles.values[order]
    chosen = [order[values == value][:_MOST_PER_CLASS] for value in scribbles.classes]
    which = np.sort(np.concatenate([np.empty(0, int), *chosen]))
    return scribbles.positions[which].tolist(), scribbles.values[which].tolist()


def _ranks(points: np.ndarray, box: Box) -> np.ndarray:
    return np.ravel_multi_index(tuple((points - box.start).T), box.shape)
