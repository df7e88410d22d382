"""Small generated pictures with known classes, and their features."""

from pathlib import Path

import numpy as np
from scipy import ndimage

from gpuseg.classifier.extraction import Extractor, Planes, features_of
from gpuseg.core.box import Box
from gpuseg.core.source import as_source
from gpuseg.features.catalogue import build_features
from gpuseg.features.planes import Scaling

DATA = Path(__file__).parent / "data"
VALUES = np.array([3, 7, 200])
MULTISCALE = {"name": "multiscale-1"}
PAPER = {"name": "paper-1"}
_COLOURS = np.array([(60, 90, 150), (170, 120, 70), (170, 120, 70)])


def scene(seed, shape=(72, 88)):
    """An RGB image and its mask. Classes 7 and 200 have one colour, and differ only in their noise."""
    random = np.random.default_rng(seed)
    regions = ndimage.gaussian_filter(random.normal(size=(3, *shape)), (0, 7, 7), mode="wrap").argmax(axis=0)
    noise = random.normal(size=(*shape, 3)) * np.array([6, 3, 25])[regions, None]
    return np.clip(_COLOURS[regions] + noise, 0, 255).astype(np.uint8), VALUES[regions]


def extract(backend, specification, image, tile=None):
    """(n_features, *grid) of an image or a volume with its channels last, with no scaling."""
    source = as_source(image, -1)
    scaling = Scaling(np.zeros(source.n_channels), np.ones(source.n_channels))
    extractor = Extractor(build_features(specification, source.n_channels), scaling)
    out = np.full((*source.shape, extractor.n_features), np.nan, np.float32)
    for box in source.bounds.grid(tile or source.shape):
        out[box.slices] = features_of(backend, extractor, Planes([source]), box)
    return np.moveaxis(out, -1, 0).copy()


def halves(left, right, dtype, shape=(24, 32)):
    """Two flat halves, and a mask with 1 on the left and 2 on the right."""
    mask = np.ones(shape, np.uint8)
    mask[:, shape[1] // 2 :] = 2
    return np.array([left, right], dtype)[mask - 1], mask


class Watched:
    """A lazy array that remembers the boxes of it that were read or written."""

    def __init__(self, array, chunks=None):
        self.array = array
        self.shape = array.shape
        self.dtype = array.dtype
        self.chunks = chunks
        self.boxes = []

    @property
    def n_read(self):
        return sum(box.size for box in self.boxes)

    def __getitem__(self, key):
        self.boxes.append(Box.from_slices(key, self.shape[: len(key)]))
        return self.array[key]

    def __setitem__(self, key, values):
        self[key][...] = values


def pills_and_rods(seed, shape=(24, 48, 56), spacing=(1, 1, 1), noise=8):
    """A volume and its mask. In a plane, pills (1) and rods along Z (2) are discs of one size and brightness."""
    random = np.random.default_rng(seed)
    extent = np.multiply(shape, spacing)
    z, y, x = (np.indices(shape).T * spacing + np.divide(spacing, 2)).T
    mask = np.zeros(shape, np.uint8)
    for index, (row, column) in enumerate(np.ndindex(int(extent[1] // 14), int(extent[2] // 14))):
        away = np.hypot(y - 14 * row - 7, x - 14 * column - 7)
        phase = random.uniform(0, 10)
        if (index + row + seed) % 2:
            mask[(away < 4) & ((z + phase) % 10 < 4)] = 1
        else:
            mask[away < 4] = 2
    return (60 + 100 * (mask > 0) + noise * random.normal(size=shape)).clip(0, 255).astype(np.uint8), mask
