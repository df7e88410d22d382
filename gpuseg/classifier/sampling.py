"""Drawing training pixels from a stream of images, in one pass and in bounded memory.

Every labelled pixel gets a random key, and each class keeps the pixels with the smallest keys, which are a
uniform sample of it. Only those get features.
"""

from collections import Counter
from collections.abc import Iterable
from typing import NamedTuple

import numpy as np

from gpuseg.backends import Array, Backend, on_gpu
from gpuseg.classifier.boxes import Box
from gpuseg.classifier.extraction import Block, Extractor
from gpuseg.classifier.features import FeatureSet
from gpuseg.classifier.forms import Batch, Form, extend_form
from gpuseg.classifier.masks import UNLABELLED, MaskReader, tally
from gpuseg.classifier.planes import measure_scaling

N_SAMPLES = 120_000
_FEATURE_VALUES = 20_000_000  # Images with very many features give fewer samples.
_FEWEST_PER_CLASS = 60
_POINT = np.dtype([("key", "f8"), ("value", "i4"), ("image", "i4"), ("row", "i4"), ("column", "i4")])


class Samples(NamedTuple):
    features: np.ndarray
    """(n, n_features) float32"""
    labels: np.ndarray
    """(n,) positions in the list of classes"""
    places: np.ndarray
    """(n, 3): image, row and column"""
    weights: np.ndarray
    """(n_classes,): the labelled pixels that one sample of each class stands for"""

    def take(self, which: np.ndarray) -> "Samples":
        return Samples(self.features[which], self.labels[which], self.places[which], self.weights)


class Survey(NamedTuple):
    """What a pass over the training data found."""

    samples: Samples
    form: Form
    extractor: Extractor
    classes: np.ndarray
    counts: np.ndarray
    labelled_share: float
    n_images: int
    notes: list[str]


class _Reservoir:
    """The candidates with the smallest keys of each class; those of finished images have features."""

    def __init__(self, n_samples: int) -> None:
        self.n_samples = n_samples
        self.counts: Counter[int] = Counter()
        self.limits: dict[int, float] = {}
        self.fresh = np.empty(0, _POINT)
        self.points: list[np.ndarray] = []
        self.features: list[np.ndarray] = []
        self.n_held = 0

    def offer(self, image: int, box: Box, labels: np.ndarray, random: np.random.Generator) -> None:
        where = np.flatnonzero(labels != UNLABELLED)
        values = labels.ravel()[where]
        keys = random.random(len(where))
        found = tally(values)
        self.counts.update(found)
        classes = np.array(list(found), np.int32)
        accepted = np.flatnonzero(keys < self._limits(classes)[np.searchsorted(classes, values)])
        points = np.empty(len(accepted), _POINT)
        rows, columns = np.divmod(where[accepted], labels.shape[1])
        points["key"], points["value"], points["image"] = keys[accepted], values[accepted], image
        points["row"], points["column"] = rows + box.top, columns + box.left
        self.fresh = np.concatenate([self.fresh, points])
        if self.n_held + len(self.fresh) > 3 * self.n_samples:
            self.prune()

    def store(self, features: np.ndarray) -> None:
        """Take the features of the fresh points."""
        if len(self.fresh):
            self.points.append(self.fresh)
            self.features.append(features)
            self.n_held += len(features)
            self.fresh = np.empty(0, _POINT)

    def prune(self) -> None:
        """Share twice the samples that will be used among the classes. A limit only ever falls."""
        room = 2 * self.n_samples // max(len(self.counts), 2)
        points = np.concatenate([*self.points, self.fresh])
        for value in self.counts:
            keys = points["key"][points["value"] == value]
            if len(keys) > room:
                self.limits[value] = np.partition(keys, room)[room]
        self.fresh = self.fresh[self._kept(self.fresh)]
        for index, held in enumerate(self.points):
            kept = self._kept(held)
            self.points[index], self.features[index] = held[kept], self.features[index][kept]
        self.points, self.features = (
            [part for part in parts if len(part)] for parts in (self.points, self.features)
        )
        self.n_held = sum(map(len, self.points))

    def draw(self, classes: np.ndarray, counts: np.ndarray) -> Samples:
        """Samples in proportion to the root of each class's size. Those of a rare class are repeated."""
        points, features = np.concatenate(self.points), np.concatenate(self.features)
        roots = np.sqrt(counts)
        members = [np.flatnonzero(points["value"] == value) for value in classes]
        largest = int(np.argmax(counts))
        quotas = roots * min(self.n_samples / roots.sum(), len(members[largest]) / roots[largest])
        quotas = np.maximum(np.rint(quotas), _FEWEST_PER_CLASS).astype(np.int64)
        chosen = np.concatenate(
            [np.resize(m[np.argsort(points["key"][m])], q) for m, q in zip(members, quotas, strict=True)]
        )
        # In an order that makes every leading part a fair sample, with every class in it.
        chosen = chosen[np.argsort(np.concatenate([np.arange(q) / q for q in quotas]), kind="stable")]
        places = np.stack([points[name][chosen] for name in ("image", "row", "column")], axis=1)
        labels = np.searchsorted(classes, points["value"][chosen])
        return Samples(features[chosen], labels, places, counts / quotas)

    def _limits(self, classes: np.ndarray) -> np.ndarray:
        return np.array([self.limits.get(value, 1.0) for value in classes.tolist()])

    def _kept(self, points: np.ndarray) -> np.ndarray:
        classes, which = np.unique(points["value"], return_inverse=True)
        return points["key"] < self._limits(classes)[which]


def survey(
    backend: Backend,
    pairs: Iterable[tuple[Array, Array, str]],
    features: FeatureSet,
    ignore: tuple[int, ...] | None,
    random: np.random.Generator,
) -> Survey:
    """Sample a stream of (image, mask, subscript), in which the subscript names the pair in messages."""
    reader, reservoir = MaskReader(ignore), _Reservoir(N_SAMPLES)
    form, extractor, n_images, n_pixels = None, None, 0, 0
    for image, mask, subscript in pairs:
        extended, conversion = extend_form(backend, form, image, f"images{subscript}")
        batch = Batch([image], conversion)
        reservoir.n_samples = min(N_SAMPLES, _FEATURE_VALUES // features.count(extended.n_channels))
        for box, labels in reader.chunks(mask, f"masks{subscript}"):
            if image.dtype.kind == "f":
                holes = ~_has_data(backend, batch, box)
                labels[holes] = UNLABELLED
                n_pixels -= int(holes.sum())
            reservoir.offer(n_images, box, labels, random)
        n_images += 1
        n_pixels += mask.size
        if reservoir.counts:
            form = extended
            extractor = extractor or Extractor(features, measure_scaling(_typical(image, reservoir.fresh)))
            reservoir.store(_features_at(backend, extractor, batch, reservoir.fresh))
    notes = reader.finish()
    classes = np.array(sorted(reservoir.counts), np.int32)
    if len(classes) < 2 or form is None or extractor is None:
        found = f"only the class {classes[0]}" if len(classes) else "no pixel"
        raise ValueError(f"masks label {found} where the images have data; label two classes or more")
    notes += [f"class {value} lies wholly on no-data" for value in reader.classes() if value not in classes]
    counts = np.array([reservoir.counts[value] for value in classes.tolist()])
    samples = reservoir.draw(classes, counts)
    return Survey(samples, form, extractor, classes, counts, counts.sum() / n_pixels, n_images, notes)


def _has_data(backend: Backend, batch: Batch, box: Box) -> np.ndarray:
    strips = box.split(1 << 18, box.shape[1])
    finite = (backend.xp.isfinite(batch.read(backend, strip)[0]).all(axis=2) for strip in strips)
    return np.concatenate([backend.to_host(strip) for strip in finite])


def _typical(image: Array, points: np.ndarray) -> np.ndarray:
    """Some thousands of pixels with data: from all over the image, and from each class that it has."""
    points = points[np.unique(points["value"], return_index=True)[1]]
    grid = image[:: image.shape[0] // 128 + 1, :: image.shape[1] // 128 + 1].reshape(-1, image.shape[2])
    parts = (grid, image[points["row"], points["column"]])
    pixels = np.concatenate([part.get() if on_gpu(part) else part for part in parts])
    return pixels[np.isfinite(pixels).all(axis=1)]


def _features_at(backend: Backend, extractor: Extractor, batch: Batch, points: np.ndarray) -> np.ndarray:
    order = np.argsort(points["row"], kind="stable")
    rows, columns = points["row"][order], points["column"][order]
    features = np.empty((len(points), extractor.n_features), np.float32)

    def inside(box: Box) -> np.ndarray:
        first, last = np.searchsorted(rows, (box.top, box.bottom))
        return first + np.flatnonzero((columns[first:last] >= box.left) & (columns[first:last] < box.right))

    def gather(block: Block) -> None:
        which = inside(block.box)
        pixels = (rows[which] - block.box.top) * block.box.shape[1] + (columns[which] - block.box.left)
        planes = block.features.reshape(len(block.features), -1)
        features[order[which]] = backend.to_host(planes.take(backend.to_device(pixels), axis=1)).T

    extractor.visit(backend, batch, batch.bounds, gather, wanted=lambda box: len(inside(box)) > 0)
    return features
