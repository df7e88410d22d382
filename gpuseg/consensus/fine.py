"""Which requests are for fine regions, and those regions as a ``Segmentation``."""

import math
from dataclasses import dataclass
from typing import NoReturn

import numpy as np

from gpuseg.backends import Array, Backend
from gpuseg.consensus.agreement import Agreement
from gpuseg.consensus.default.scale import SEEDS, SMALLEST
from gpuseg.consensus.inputs import Input
from gpuseg.consensus.request import Request
from gpuseg.consensus.resample import Shape
from gpuseg.consensus.result import Segmentation
from gpuseg.ops.planes import MAX_PIXELS, MAX_VOXELS
from gpuseg.regions.fine import Goal, Regions, find_regions, write_regions

MOST_PARTS = SEEDS // 2
"""Up to this many regions are cut from the consensus."""
# The cuts that stand in for an ensemble, in multiples of the number of regions.
_MEMBERS = (0.5, 0.7, 1.4, 2)


def fine_goal(shape: Shape, request: Request) -> Goal | None:
    """What to ask of ``gpuseg.regions`` for an image of ``shape``, or None if the consensus is to answer."""
    n_pixels = math.prod(shape)
    too_large = n_pixels > (MAX_PIXELS if len(shape) == 2 else MAX_VOXELS)
    min_size = max(request.min_size or 1, 1)
    if request.preset == "paper":
        is_fine = False
    elif request.size is not None:
        is_fine = True
    elif request.n_regions is not None:
        is_fine = too_large or request.n_regions > MOST_PARTS
    else:
        is_fine = request.min_size is not None and (too_large or min_size < SMALLEST * n_pixels)
    return Goal(request.size, request.n_regions, min_size) if is_fine else None


def segment_finely(backend: Backend, given: Input, goal: Goal) -> Segmentation:
    if given.embedding is not None:
        raise ValueError(
            f"embedding guides the main parts only; leave out size, and pass n_regions up to {MOST_PARTS} "
            "or min_size from a thousandth of the image"
        )
    if given.out is not None:
        n_regions = write_regions(backend, given.source, goal, given.out, given.mask)
        return Segmentation(given.out, n_regions, _Written(n_regions), backend)
    regions = find_regions(backend, given.source, goal, given.mask)
    return Segmentation(regions.labels, regions.n_regions, _Merged(regions), backend)


@dataclass(frozen=True)
class _Merged:
    """One merging. It has no ensemble, so its own cuts at other scales are the members."""

    regions: Regions

    @property
    def max_regions(self) -> int:
        return self.regions.max_regions

    def anmi(self, backend: Backend) -> float:
        return self._agreement(backend).anmi()

    def cut(self, backend: Backend, n_regions: int) -> Array:
        return backend.to_device(self.regions.cut(n_regions))

    def confidence(self, backend: Backend) -> Array:
        return self._agreement(backend).confidence()

    def boundaries(self, backend: Backend) -> Array:
        return backend.to_device(self.regions.boundaries())

    def _agreement(self, backend: Backend) -> Agreement:
        n_regions = self.regions.n_regions
        members = backend.xp.stack([self.cut(backend, round(factor * n_regions)) for factor in _MEMBERS])
        members -= np.int32(1)
        return Agreement(backend, self.cut(backend, n_regions), members)


@dataclass(frozen=True)
class _Written:
    """Regions of which nothing was kept."""

    max_regions: int

    def _refuse(self, *arguments: object, **options: object) -> NoReturn:
        raise ValueError(
            "fine regions that were written to out= have only labels; leave it out to ask for more"
        )

    anmi = cut = confidence = boundaries = _refuse
