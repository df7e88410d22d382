"""The default ensemble: fine Felzenszwalb segmentations, each merged by appearance and kept at two stages.

One greedy merging is nearly as accurate as the consensus of many, but the slightest noise changes its course.
"""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from gpuseg.backends import Array, Backend
from gpuseg.backends.primitives.felzenszwalb import partition
from gpuseg.backends.primitives.merge import merge_regions
from gpuseg.backends.primitives.regions import borders
from gpuseg.consensus.default.cues import CONTRAST_UNIT, find_cues
from gpuseg.consensus.default.scale import Scale
from gpuseg.consensus.numbering import add_offsets

# Views of the image, as weights of lightness and the two colour axes, and the k and min_size of the runs on each.
# None is blurred: that would move the boundaries off clean edges.
VIEWS = ((1, 1, 1), (0.5, 2, 2), (1.5, 4, 2), (0.7, 2, 4))
KS = (6, 10, 16, 25, 35, 50)
MIN_SIZES = np.add.outer((0, 4, -3, 8), (36, 28, 24, 20, 22, 15))
N_STAGES = 2
_COSTS = (70, 700)  # The merging costs between which the stages are spread.
_GREY_DISCOUNT = 0.65  # Without colour, histograms differ less.
_FLOORS = (1.5, 0.4)  # The regions that the first and the last stages keep, in multiples of those asked for.
_SPARE = (64, 0.001)  # The same in regions, so that there is something to cut in an image of one texture.


class Oversegmentations(NamedTuple):
    regions: Array
    """(B, M, *grid) int32, numbered through the batch, with -1 for no data."""
    starts: np.ndarray
    """On the host: each map's first number, and the count of all."""


def oversegment(backend: Backend, planes: Array, scales: Sequence[Scale]) -> Oversegmentations:
    """A Felzenszwalb segmentation of (B, 3, *grid) opponent planes for each view and each k."""
    n_images = len(planes)
    views = planes.reshape(n_images, 1, 3, -1) * backend.to_device(np.array(VIEWS)[..., None], np.float32)
    grains = np.array([scale.grain for scale in scales])
    ks = np.outer(np.repeat(grains, len(VIEWS)), KS)
    min_sizes = np.ceil(np.multiply.outer(grains, MIN_SIZES)).astype(np.int64).reshape(ks.shape)
    labels, counts = partition(backend, views.reshape(-1, *planes.shape[1:]), ks, min_sizes, diagonals=False)
    starts = np.append(0, backend.to_host(counts).cumsum())
    labels = labels.reshape(n_images, -1, *planes.shape[2:])
    add_offsets(backend, labels, starts[:-1].reshape(n_images, -1))
    return Oversegmentations(labels, starts)


def merge_by_appearance(
    backend: Backend, fine: Oversegmentations, planes: Array, scales: Sequence[Scale]
) -> Array:
    """(B, N, *grid) int32 members, with -1 for no data: the stages of each of the ``fine`` segmentations."""
    n_images, n_runs, *grid = fine.regions.shape
    cues = find_cues(backend, planes)
    columns = backend.xp.arange(int(fine.starts[-1]), dtype=np.int32)
    touching = borders(backend, fine.regions.reshape(-1, *grid), cues.contrast, columns)
    # No two members stop at the same cost; the stride keeps the runs on one view apart.
    progress = (np.arange(N_STAGES) + (np.arange(n_runs)[:, None] * 5 % n_runs + 0.5) / n_runs) / N_STAGES
    eagerness = np.where(cues.grey, _GREY_DISCOUNT, 1) * [scale.eagerness for scale in scales]
    limits = np.multiply.outer(eagerness, _between(_COSTS, progress) * CONTRAST_UNIT**3)
    wanted = np.multiply.outer([scale.n_wanted for scale in scales], _between(_FLOORS, progress))
    floors = np.maximum(wanted, _between(_SPARE, progress)).astype(np.int32)
    stages = merge_regions(backend, *fine, touching, cues.bins, cues.lightness, limits, floors)
    return stages.reshape(n_images, -1, *grid)


def _between(ends: tuple[float, float], progress: np.ndarray) -> np.ndarray:
    return ends[0] * (ends[1] / ends[0]) ** progress
