"""Made-up inputs whose right answers are known."""

from functools import cached_property
from typing import Any

import numpy as np
from scipy import ndimage

import gpuseg

_COLOURS = np.array([[40, 60, 70], [200, 70, 60], [150, 210, 190]])
_NOISE = 6


class Scene:
    """Discs of two colours on a third, as an image of ``side`` rows and as a volume of balls.

    Widths are odd, so that the last block of threads is not full.
    """

    def __init__(self, side: int) -> None:
        rng = np.random.default_rng(0)
        self.objects = _balls((side, side * 3 // 2 | 1), max(side // 4, 16))
        self.classes = _classes(self.objects)
        self.photo = (_COLOURS[self.classes] + rng.normal(0, _NOISE, (*self.classes.shape, 3))).astype(
            np.uint8
        )
        self.grey = self.photo.mean(axis=2, dtype=np.float32) / 255

        depth = max(side // 8, 16)
        self.volume_objects = _balls((depth, depth, 2 * depth + 1), 16)
        levels = _COLOURS.mean(axis=1)[_classes(self.volume_objects)]
        self.volume = rng.normal(levels, _NOISE).astype(np.uint8)
        self.weave, self.weave_classes = _weave(self.volume.shape, rng)
        self._models: dict[str, Any] = {}

    @cached_property
    def seeds(self) -> np.ndarray:
        """Each class plus 1 on a sparse lattice, and 0 elsewhere."""
        seeds = np.zeros_like(self.classes)
        seeds[::8, ::8] = self.classes[::8, ::8] + 1
        return seeds

    def enlarged(self, shape: tuple[int, int]) -> np.ndarray:
        """The image, repeated until it is at least this large."""
        return np.tile(self.photo, (*-(-np.array(shape) // self.grey.shape), 1))

    def members(self, objects: np.ndarray) -> np.ndarray:
        """An ensemble whose members find ``objects`` up to a pixel off along each axis."""
        shifts = np.concatenate([np.eye(objects.ndim), -np.eye(objects.ndim), np.zeros((3, objects.ndim))])
        return np.stack([ndimage.shift(objects, shift, order=0, mode="nearest") for shift in shifts])

    def model(self, preset: str = "default") -> Any:
        """A classifier of the image, trained on the CPU."""
        if preset not in self._models:
            classifier = gpuseg.PixelClassifier(ignore=0, preset=preset, device="cpu")
            self._models[preset] = classifier.fit(self.photo, scribbles(self.classes))
        return self._models[preset]

    @cached_property
    def volume_model(self) -> Any:
        """A classifier of ``weave``. One of the balls would find that it does as well without features in 3-D."""
        classifier = gpuseg.PixelClassifier(ignore=0, ndim=3, device="cpu")
        return classifier.fit(self.weave, scribbles(self.weave_classes))

    @cached_property
    def segmenter(self) -> Any:
        return gpuseg.ObjectSegmenter(device="cpu").fit(self.photo, self.objects)


def scribbles(classes: np.ndarray) -> np.ndarray:
    """Each class plus 1 on about 1,500 scattered pixels, and 0 elsewhere."""
    is_labelled = np.random.default_rng(1).random(classes.shape) < 1500 / classes.size
    return (classes + 1) * is_labelled


def _balls(shape: tuple[int, ...], pitch: int) -> np.ndarray:
    """A numbered ball in each whole cell of a lattice."""
    cells, places = np.divmod(np.indices(shape), pitch)
    is_whole = (np.array(shape) // pitch > cells.T).all(axis=-1).T
    is_inside = np.square(places - pitch / 2).sum(axis=0) < (0.36 * pitch) ** 2
    return ndimage.label(is_whole & is_inside)[0]


def _weave(shape: tuple[int, ...], rng: np.random.Generator) -> tuple[np.ndarray, np.ndarray]:
    """Noise whose three classes look alike within a plane, but keep their values for 8, 3 and 1 planes."""
    classes = 3 * np.indices(shape)[2] // shape[2]
    noise = rng.integers(0, 256, shape, np.uint8)
    planes = np.arange(shape[0])
    return np.choose(classes, [noise[planes // run] for run in (8, 3, 1)]), classes


def _classes(objects: np.ndarray) -> np.ndarray:
    return np.where(objects, 1 + objects % 2, 0).astype(np.int32)
