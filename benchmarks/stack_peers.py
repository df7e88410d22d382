"""What the two benchmarks of the stack share: the data sets, scribbles, and the peers."""

import functools
import inspect
import itertools
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
from scipy import ndimage
from skimage.feature import canny, multiscale_basic_features
from skimage.filters import gabor, roberts
from sklearn.calibration import CalibratedClassifierCV
from sklearn.ensemble import RandomForestClassifier
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler
from sklearn.svm import SVC

import gpuseg
from gpuseg.backends import Backend, resolve
from gpuseg.classifier.extraction import Planes, Slab, Window, tiles_of
from gpuseg.classifier.inputs import training_examples
from gpuseg.classifier.presets import PRESETS
from gpuseg.classifier.survey import survey
from gpuseg.core.box import Box
from gpuseg.core.source import as_source
from gpuseg.execute.tiles import Tile

DATA_SETS = {"sandstone": (), "dubai": (0x9B9B9B, 0x000000), "isbi": ()}
"""Each with its unlabelled values."""
FOREST = "scikit-image + forest"
_STROKE = 40

Split = tuple[list[np.ndarray], list[np.ndarray]]


def load_split(data: Path, name: str, split: str) -> Split:
    """The images and the masks, in which -1 is unlabelled."""
    images, masks = (sorted((data / name / split / part).iterdir()) for part in ("images", "masks"))
    labels = (gpuseg.read_labels(path).astype(np.int32) for path in masks)
    return list(map(gpuseg.read_image, images)), [
        np.where(np.isin(m, DATA_SETS.get(name, ())), -1, m) for m in labels
    ]


def scribble(mask: np.ndarray, random: np.random.Generator, share: float = 0.008) -> np.ndarray:
    """Straight strokes that keep inside regions and cover at most ``share`` of the pixels; -1 elsewhere.

    Like a person, it gives small classes more than their share: ink goes by the root of a class's area.
    """
    scribbles = np.full(mask.shape, -1, np.int32)
    values, areas = np.unique(mask[mask >= 0], return_counts=True)
    for value, ink in zip(values, share * mask.size * np.sqrt(areas) / np.sqrt(areas).sum(), strict=True):
        inside = ndimage.binary_erosion(mask == value)
        starts = np.argwhere(inside)
        left = min(int(ink), len(starts) // 4)
        while left > 0:
            angle = random.uniform(0, np.pi)
            steps = np.arange(-_STROKE // 2, _STROKE // 2)[:, None] * (np.sin(angle), np.cos(angle))
            line = np.rint(starts[random.integers(len(starts))] + steps).astype(int)
            rows, columns = np.clip(line, 0, np.subtract(mask.shape, 1)).T
            pieces, _ = ndimage.label(inside[rows, columns])
            drawn = np.flatnonzero(pieces == pieces[_STROKE // 2])[:left]
            scribbles[rows[drawn], columns[drawn]] = value
            left -= len(drawn)
    return scribbles


class ForestPeer:
    """``multiscale_basic_features`` and a 100-tree random forest, trained on up to ``n_samples`` pixels."""

    channel_axis: int | None = -1

    def __init__(self, threads: int, n_samples: int = 100_000) -> None:
        self.threads, self.n_samples = threads, n_samples
        self.forest = RandomForestClassifier(100, n_jobs=threads, random_state=0)

    def fit(self, images: list[np.ndarray], masks: list[np.ndarray]) -> "ForestPeer":
        random = np.random.default_rng(0)
        rate = self.n_samples / sum(int((mask >= 0).sum()) for mask in masks)
        chosen = [(mask >= 0) & (random.random(mask.shape) < rate) for mask in masks]
        features = [self.features(image)[where] for image, where in zip(images, chosen, strict=True)]
        labels = [mask[where] for mask, where in zip(masks, chosen, strict=True)]
        self.forest.fit(np.concatenate(features), np.concatenate(labels))
        return self

    def predict(self, image: np.ndarray) -> np.ndarray:
        return self._apply(self.forest.predict, self.features(image))

    def predict_proba(self, image: np.ndarray) -> np.ndarray:
        return self._apply(self.forest.predict_proba, self.features(image))

    def predict_many(self, images: list[np.ndarray]) -> np.ndarray:
        """Images of one size, in one call of the forest."""
        return self._apply(self.forest.predict, np.stack([self.features(image) for image in images]))

    def features(self, image: np.ndarray) -> np.ndarray:
        axis = self.channel_axis if image.ndim == 3 else None
        return multiscale_basic_features(
            image, sigma_min=1, sigma_max=16, channel_axis=axis, **self._workers()
        )

    def _apply(self, method: Callable[[np.ndarray], np.ndarray], features: np.ndarray) -> np.ndarray:
        results = method(features.reshape(-1, features.shape[-1]))
        return results.reshape(*features.shape[:-1], *results.shape[1:])

    def _workers(self) -> dict[str, int]:
        """scikit-image 0.26 renamed the argument."""
        newer = "workers" in inspect.signature(multiscale_basic_features).parameters
        return {"workers" if newer else "num_workers": self.threads}


class PlainXgboost:
    """XGBoost with its default settings and its own predictor, on the stack's features and samples."""

    def __init__(self, device: str, threads: int) -> None:
        self.backend = resolve(device, threads)

    def fit(self, images: list[np.ndarray], masks: list[np.ndarray]) -> "PlainXgboost":
        from xgboost import XGBClassifier

        with self.backend.active():
            examples = training_examples(images, masks)
            features = PRESETS["default"].features
            self.found = survey(self.backend, examples, features, (), np.random.default_rng(0))
        model = XGBClassifier(n_jobs=self.backend.threads, device=self.backend.name)
        self.booster = model.fit(self.found.samples.features, self.found.samples.labels).get_booster()
        self.booster.set_param("nthread", 1)  # The blocks share the threads.
        return self

    def predict(self, image: np.ndarray) -> np.ndarray:
        extractor = self.found.extractor
        planes = Planes([as_source(image)])
        labels = np.empty(planes.bounds.shape, np.int32)

        def label_block(slab: Slab, backend: Backend, block: Box) -> None:
            rows = slab.features_in(backend, block).reshape(-1, block.size).T
            rows = rows.copy() if backend.kind == "cpu" else rows  # A GPU reads columns best, a CPU rows.
            margins = self.booster.inplace_predict(rows, predict_type="margin")
            best = margins.argmax(axis=1) if margins.ndim == 2 else (margins > 0).astype(np.int32)
            found = backend.to_device(self.found.classes)[best]
            labels[block.slices] = backend.download(found).reshape(block.shape)

        def label_tile(backend: Backend, tile: Tile) -> None:
            [slab] = Window(backend, extractor, planes, tile.window).slabs(tile.core)
            backend.share(functools.partial(label_block, slab), extractor.blocks(backend, tile.core))

        with self.backend.active():
            shape = extractor.tile_shape(self.backend, planes.sources[0])
            extractor.run(self.backend, label_tile, tiles_of(planes.bounds, shape), extractor.halo(planes))
        return labels[0]


class LibraryStack:
    """The paper's stack from scikit-image's filters and the libraries' own predictors.

    It has the filters and the numbers of trees of ``preset="paper"``. Its SVM learns from only 2,000 pixels,
    which keeps it as quick as an unreduced SVM can fairly be.
    """

    def __init__(self, threads: int) -> None:
        from lightgbm import LGBMClassifier
        from xgboost import XGBClassifier

        self.threads = threads
        self.trees = LGBMClassifier(n_estimators=70, num_leaves=24, max_depth=7, n_jobs=threads, verbosity=-1)
        self.svm = make_pipeline(StandardScaler(), CalibratedClassifierCV(SVC(C=3), ensemble=False))
        self.meta = XGBClassifier(n_estimators=32, max_depth=3, n_jobs=threads)

    def fit(self, image: np.ndarray, mask: np.ndarray) -> "LibraryStack":
        features, labels = self.features(image), mask.ravel()
        first, second = np.random.default_rng(0).permutation(len(labels))[:40_000].reshape(2, -1)
        self.trees.fit(features[first], labels[first])
        self.svm.fit(features[first[:2000]], labels[first[:2000]])
        self.meta.fit(self._base(features[second]), labels[second])
        return self

    def predict(self, image: np.ndarray) -> np.ndarray:
        return self.meta.predict(self._base(self.features(image))).reshape(image.shape[:2])

    def features(self, image: np.ndarray) -> np.ndarray:
        grey = image.mean(axis=2, dtype=np.float32) / 255
        bank = itertools.product((0.1, 0.2, 0.3, 0.4), np.arange(6) * np.pi / 6)
        with ThreadPoolExecutor(self.threads) as pool:
            magnitudes = list(pool.map(lambda wave: np.hypot(*gabor(grey, *wave)), bank))
        return np.dstack([image, *magnitudes, canny(grey), roberts(grey)]).reshape(grey.size, -1)

    def _base(self, features: np.ndarray) -> np.ndarray:
        with ThreadPoolExecutor(self.threads) as pool:
            parts = list(pool.map(self.svm.predict_proba, np.array_split(features, self.threads)))
        return np.hstack([self.trees.booster_.predict(features, num_threads=self.threads), np.vstack(parts)])
