"""Drawing training pixels from a stream of images, in one pass and in bounded memory.

Every labelled pixel gets a random key, and each class keeps the pixels with the smallest keys, which are a
uniform sample of it. Only those get features.
"""

import functools
from collections import Counter
from collections.abc import Iterable, Iterator
from typing import NamedTuple

import numpy as np

from gpuseg.backends import Backend
from gpuseg.classifier.extraction import Extractor, Planes, Slab, Window
from gpuseg.core.box import Box
from gpuseg.core.census import tally
from gpuseg.core.masks import UNLABELLED
from gpuseg.execute.tiles import Tile

_FEWEST_PER_CLASS = 60


class Samples(NamedTuple):
    features: np.ndarray
    """(n, n_features) float32"""
    labels: np.ndarray
    """(n,) positions in the list of classes"""
    places: np.ndarray
    """(n, 1 + ndim): the number of the image or volume, then the position in it"""
    weights: np.ndarray
    """(n_classes,): the labelled pixels that one sample of each class stands for"""

    def take(self, which: np.ndarray) -> "Samples":
        return Samples(self.features[which], self.labels[which], self.places[which], self.weights)


class Reservoir:
    """The candidates with the smallest keys of each class; those of finished stacks have features."""

    def __init__(self, n_samples: int, ndim: int) -> None:
        self.n_samples = n_samples
        self.ndim = ndim
        self.counts: Counter[int] = Counter()
        self.fresh = np.empty(0, [("key", "f8"), ("value", "i4"), ("place", "i4", 3)])
        """The candidates of the present stack of planes, with their plane, row and column."""
        self.n_held = 0
        self._limits: dict[int, float] = {}
        self._held: list[_Held] = []

    def offer(self, box: Box, labels: np.ndarray, random: np.random.Generator) -> None:
        """Take candidates from the labels of a box of the present stack."""
        where = np.flatnonzero(labels != UNLABELLED)
        values = labels.ravel()[where]
        keys = random.random(len(where))
        found = tally(values)
        self.counts.update(found)
        classes = np.array(list(found), np.int32)
        accepted = np.flatnonzero(keys < self._limits_of(classes)[np.searchsorted(classes, values)])
        points = np.empty(len(accepted), self.fresh.dtype)
        points["key"] = keys[accepted]
        points["value"] = values[accepted]
        points["place"] = np.stack(np.unravel_index(where[accepted], box.shape), axis=1) + box.start
        self.fresh = np.concatenate([self.fresh, points])
        if self.n_held + len(self.fresh) > 3 * self.n_samples:
            self._prune()

    def store(self, features: np.ndarray, image: int) -> None:
        """End a stack, with the features of its candidates. ``image`` numbers the volume, or the first plane."""
        if not len(self.fresh):
            return
        places = self.fresh["place"]
        places = (
            np.insert(places, 0, image, axis=1)
            if self.ndim == 3
            else places + np.array([image, 0, 0], np.int32)
        )
        self._held.append(_Held(self.fresh, places, features))
        self.n_held += len(features)
        self.fresh = self.fresh[:0]

    def draw(self, classes: np.ndarray, counts: np.ndarray) -> Samples:
        """Samples in proportion to the root of each class's size. Those of a rare class are repeated."""
        points, places, features = map(np.concatenate, zip(*self._held, strict=True))
        roots = np.sqrt(counts)
        members = [np.flatnonzero(points["value"] == value) for value in classes]
        largest = int(np.argmax(counts))
        quotas = roots * min(self.n_samples / roots.sum(), len(members[largest]) / roots[largest])
        quotas = np.maximum(np.rint(quotas), _FEWEST_PER_CLASS).astype(np.int64)
        by_key = (own[np.argsort(points["key"][own])] for own in members)
        chosen = np.concatenate([np.resize(own, quota) for own, quota in zip(by_key, quotas, strict=True)])
        # In an order that makes every leading part a fair sample, with every class in it.
        ranks = np.concatenate([np.arange(quota) / quota for quota in quotas])
        chosen = chosen[np.argsort(ranks, kind="stable")]
        labels = np.searchsorted(classes, points["value"][chosen])
        return Samples(features[chosen], labels, places[chosen], counts / quotas)

    def _prune(self) -> None:
        """Share twice the samples that will be used among the classes. A limit only ever falls."""
        room = 2 * self.n_samples // max(len(self.counts), 2)
        points = np.concatenate([*(held.points for held in self._held), self.fresh])
        for value in self.counts:
            keys = points["key"][points["value"] == value]
            if len(keys) > room:
                self._limits[value] = np.partition(keys, room)[room]
        self.fresh = self.fresh[self._is_kept(self.fresh)]
        for index, held in enumerate(self._held):
            kept = self._is_kept(held.points)
            self._held[index] = _Held(*(part[kept] for part in held))
        self._held = [held for held in self._held if len(held.points)]
        self.n_held = sum(len(held.points) for held in self._held)

    def _limits_of(self, classes: np.ndarray) -> np.ndarray:
        return np.array([self._limits.get(value, 1.0) for value in classes.tolist()])

    def _is_kept(self, points: np.ndarray) -> np.ndarray:
        classes, which = np.unique(points["value"], return_inverse=True)
        return points["key"] < self._limits_of(classes)[which]


class _Held(NamedTuple):
    points: np.ndarray
    places: np.ndarray
    features: np.ndarray


def features_at(backend: Backend, extractor: Extractor, planes: Planes, places: np.ndarray) -> np.ndarray:
    """(n, n_features) at (n, 3) planes, rows and columns. Only their surroundings are read and filtered."""
    features = np.empty((len(places), extractor.n_features), np.float32)
    if not len(places):
        return features
    places = planes.on_grid(places)
    points = Points(places, planes.bounds)

    def gather_block(slab: Slab, worker: Backend, block: Box) -> None:
        which = points.inside(block)
        pixels = np.ravel_multi_index(tuple((places[which] - block.start).T), block.shape)
        values = slab.features_in(worker, block).reshape(-1, block.size)
        features[which] = worker.to_host(values.take(worker.to_device(pixels), axis=1)).T

    def gather_tile(worker: Backend, tile: Tile) -> None:
        for slab in Window(worker, extractor, planes, tile.window).slabs(tile.core):
            worker.share(
                functools.partial(gather_block, slab), points.tighten(extractor.blocks(worker, slab.core))
            )

    reach = extractor.reach(planes)
    shape = extractor.tile_shape(backend, planes.sources[0], reach=reach)
    extractor.run(backend, gather_tile, points.around(shape, gap=reach // 8), extractor.halo(planes))
    return features


class Points:
    """Places in a stack of planes, sorted so that those in a box are quick to find."""

    def __init__(self, places: np.ndarray, bounds: Box) -> None:
        self._places = places
        self._bounds = bounds
        self._shape = bounds.shape
        ranks = np.ravel_multi_index(tuple(places.T), self._shape)
        self._order = np.argsort(ranks, kind="stable")
        self._ranks = ranks[self._order]

    def inside(self, box: Box) -> np.ndarray:
        first = np.ravel_multi_index(box.start, self._shape)
        last = np.ravel_multi_index(tuple(stop - 1 for stop in box.stop), self._shape)
        between = self._order[slice(*np.searchsorted(self._ranks, (first, last + 1)))]
        places = self._places[between]
        return between[((places >= box.start) & (places < box.stop)).all(axis=1)]

    def tighten(self, boxes: Iterable[Box]) -> list[Box]:
        """The boxes that hold points, each shrunk around them."""
        held = (self._places[self.inside(box)] for box in boxes)
        return [Box(tuple(own.min(0).tolist()), tuple((own.max(0) + 1).tolist())) for own in held if len(own)]

    def around(self, shape: tuple[int, ...], gap: int) -> list[Box]:
        """Tight boxes of up to ``shape`` that hold all the points, and no run of more than ``gap`` planes without."""
        cells = self._places // shape
        _, firsts = np.unique(np.ravel_multi_index(tuple(cells.T), self._shape), return_index=True)
        boxes = (
            Box.whole(shape).moved(corner).overlap(self._bounds)
            for corner in (cells[firsts] * shape).tolist()
        )
        return self.tighten(cluster for box in boxes for cluster in self._clusters(box, gap))

    def _clusters(self, box: Box, gap: int) -> Iterator[Box]:
        planes = np.unique(self._places[self.inside(box), 0])
        for run in np.split(planes, np.flatnonzero(np.diff(planes) > gap + 1) + 1):
            yield Box((int(run[0]), *box.start[1:]), (int(run[-1]) + 1, *box.stop[1:]))
