"""Small generated pictures with known classes, and their features."""

from pathlib import Path

import numpy as np
from scipy import ndimage

from gpuseg.classifier.boxes import Box
from gpuseg.classifier.extraction import Extractor
from gpuseg.classifier.forms import Batch
from gpuseg.classifier.planes import Scaling

DATA = Path(__file__).parent / "data"
VALUES = np.array([3, 7, 200])
_COLOURS = np.array([(60, 90, 150), (170, 120, 70), (170, 120, 70)])


def scene(seed, shape=(72, 88)):
    """An RGB image and its mask. Classes 7 and 200 have one colour, and differ only in their noise."""
    random = np.random.default_rng(seed)
    regions = ndimage.gaussian_filter(random.normal(size=(3, *shape)), (0, 7, 7), mode="wrap").argmax(axis=0)
    noise = random.normal(size=(*shape, 3)) * np.array([6, 3, 25])[regions, None]
    return np.clip(_COLOURS[regions] + noise, 0, 255).astype(np.uint8), VALUES[regions]


def extract(backend, features, image, tile=None):
    """(n_features, H, W), with no scaling."""
    extractor = Extractor(features, Scaling(np.zeros(image.shape[2]), np.ones(image.shape[2])))
    out = np.full((extractor.n_features, *image.shape[:2]), np.nan, np.float32)

    def keep(block):
        out[:, *block.box.slices] = backend.to_host(block.features)[:, 0]

    extractor.visit(backend, Batch([image]), Box.whole(image.shape), keep, tile=tile)
    return out


def halves(left, right, dtype, shape=(24, 32)):
    """Two flat halves, and a mask with 1 on the left and 2 on the right."""
    mask = np.ones(shape, np.uint8)
    mask[:, shape[1] // 2 :] = 2
    return np.array([left, right], dtype)[mask - 1], mask
