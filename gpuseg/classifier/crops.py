"""Copies of the training volumes around some of their labels, which outlive a stream of examples."""

from typing import NamedTuple

import numpy as np

from gpuseg.backends import Backend
from gpuseg.classifier.extraction import Extractor
from gpuseg.classifier.sampling import Points
from gpuseg.classifier.stacks import Planes
from gpuseg.core.box import Box
from gpuseg.core.source import ArraySource

BORDER = (5, 5, 5)
"""How far around its labels a crop can be scored: the reach of the widest smoothing that is tried."""
_CELL = (16, 128, 128)
_CROP_HALO = 48  # Enough for all but the widest features to be nearly exact.
_SCORED_VOXELS = 3 << 20
_CROP_BYTES = 1 << 27


class Crop(NamedTuple):
    """A copy of a training volume around some of its labels, on the model's grid."""

    image: int
    planes: Planes
    core: Box
    """The part of the crop that holds the labels."""
    places: np.ndarray
    """(n, 3): the labelled voxels in the volume."""
    inside: np.ndarray
    """(n, 3): the same in the crop."""


class Crops:
    """Keeps crops of one volume after another, until its budget is spent."""

    def __init__(self) -> None:
        self.kept: list[Crop] = []
        self._random = np.random.default_rng(0)
        self._n_voxels = 0
        self._n_bytes = 0

    def take(
        self, backend: Backend, extractor: Extractor, planes: Planes, points: np.ndarray, image: int
    ) -> None:
        """``points`` are the volume's candidates for samples. Cells with many, or with rare classes, go first."""
        if self._is_full or not len(points):
            return
        places = planes.on_grid(points["place"])
        index = Points(places, planes.bounds)
        cores = index.around(_CELL, gap=BORDER[0])
        _, classes, counts = np.unique(points["value"], return_inverse=True, return_counts=True)
        members = [index.inside(core) for core in cores]
        worths = [(1 / counts[classes[own]]).sum() for own in members]
        costs = [core.grown(BORDER, planes.bounds).size for core in cores]
        margin = (extractor.reach(planes) + BORDER[0], _CROP_HALO, _CROP_HALO)
        for cell in np.argsort(self._random.exponential(size=len(cores)) * costs / worths):
            if self._is_full:
                return
            box = cores[cell].grown(margin, planes.bounds)
            pixels = backend.to_host(planes.read(backend, box)).copy()
            copy = Planes([ArraySource(pixels, 3)], zoom=(planes.zoom[0], 1, 1))
            own = members[cell]
            self.kept.append(
                Crop(image, copy, cores[cell].within(box), points["place"][own], places[own] - box.start)
            )
            self._n_voxels += costs[cell]
            self._n_bytes += pixels.nbytes

    @property
    def _is_full(self) -> bool:
        return self._n_voxels >= _SCORED_VOXELS or self._n_bytes >= _CROP_BYTES
