"""The default ensemble: fine Felzenszwalb segmentations, each merged by appearance and kept at several stages.

One greedy merging is about as accurate as the consensus of many, but the slightest noise changes its course.
"""

import numpy as np

from gpuseg.backends import Array, Backend
from gpuseg.backends.primitives.blur import blur
from gpuseg.backends.primitives.felzenszwalb import partition
from gpuseg.backends.primitives.merge import merge_regions
from gpuseg.backends.primitives.regions import borders
from gpuseg.consensus.default import cues
from gpuseg.ops.felzenszwalb import half_gaussian

# Views of the image, as (sigma, weight of lightness, weight of colour), and the runs on each, as (k, min_size).
VIEWS = ((0.0, 1.0, 1.0), (0.4, 0.5, 2.0), (0.6, 1.5, 3.0), (0.8, 0.75, 5.0))
RUNS = ((10, 30), (25, 20), (50, 15))
N_STAGES = 4
_COSTS = (70, 700)  # The merging costs between which the stages are spread.
_FLOORS = (1.5, 0.4)  # The same for the regions that stages keep, in multiples of those asked for.
_DIAGONALS = True


def build_ensemble(backend: Backend, planes: Array, grains: np.ndarray, n_regions: int) -> Array:
    """(B, 3, h, w) opponent planes -> (B, N, h, w) int32 members, with -1 for no data.

    ``grains``, on the host, scales all areas in each image. Members keep about ``n_regions`` regions or more.
    """
    xp = backend.xp
    n_images, _, height, width = planes.shape
    regions, starts = _oversegment(backend, planes, grains)
    n_maps, n_runs = len(starts) - 1, regions.shape[1]
    touching = borders(
        backend,
        regions.reshape(n_maps, height, width),
        xp.repeat(cues.contrast(backend, planes), n_runs, axis=0),
        xp.arange(int(starts[-1]), dtype=np.int32),
    )
    # No two members stop at the same cost; the stride keeps the runs on one view apart.
    progress = (np.arange(N_STAGES) + (np.arange(n_runs)[:, None] * 5 % n_runs + 0.5) / n_runs) / N_STAGES
    limits = _between(_COSTS, progress) * cues.CONTRAST_UNIT**3 * np.sqrt(grains)[:, None, None]
    floors = np.broadcast_to(_between(_FLOORS, progress) * n_regions, limits.shape).astype(np.int32)
    appearance = cues.colour_bins(backend, planes), cues.lightness(backend, planes)
    stages = merge_regions(backend, regions, starts, touching, *appearance, limits, floors)
    return stages.reshape(n_images, -1, height, width)


def _oversegment(backend: Backend, planes: Array, grains: np.ndarray) -> tuple[Array, np.ndarray]:
    """(B, M, h, w) regions numbered through the batch, and each map's first number."""
    views = blur(backend, planes, [half_gaussian(view[0]) for view in VIEWS])
    views *= backend.to_device(np.array(VIEWS)[:, [1, 2, 2], None, None], np.float32)
    scales, min_sizes = np.repeat(grains, len(VIEWS))[:, None] * np.transpose(RUNS)[:, None]
    labels, counts = partition(
        backend, views.reshape(-1, *planes.shape[1:]), scales, np.ceil(min_sizes).astype(np.int64), _DIAGONALS
    )
    starts = np.append(0, backend.to_host(counts).cumsum())
    labels = labels.reshape(len(planes), -1, *planes.shape[2:])
    labels += backend.to_device(starts[:-1].reshape(len(planes), -1, 1, 1), np.int32) * (labels[:, :1] >= 0)
    return labels, starts


def _between(ends: tuple[float, float], progress: np.ndarray) -> np.ndarray:
    return ends[0] * (ends[1] / ends[0]) ** progress
