"""The plain ground of a picture, and how far a pixel must lie from it to stand out. It is judged on the host."""

import functools
import itertools
import math
from typing import NamedTuple

import numpy as np

from gpuseg.consensus.resample import Shape

_PLAIN_CONTRAST = 1.8  # In reaches of the noise. The tail of a texture has less.
_FAINTEST = 1 / 15  # Of the strongest contrast in the picture.


class Ground(NamedTuple):
    values: np.ndarray
    """(*blocks, C) float32: the ground at the centre of each block."""
    distances: np.ndarray
    """Sorted: how far each sampled pixel with data lies from it."""

    def reach(self, peak: float) -> float:
        """The distance that noise does not reach, in a picture whose farthest pixel is at ``peak``."""
        # Means over a range of ranks, since whole-number pixels have only a few distinct distances.
        n = len(self.distances)
        near = float(self.distances[: n * 3 // 10 + 1].mean())
        middling = float(self.distances[n * 3 // 10 : n * 6 // 10 + 1].mean())
        # For Gaussian noise in one channel, the first is 4.5 standard deviations.
        return max(middling + 9.5 * (middling - near), 3 * middling, _FAINTEST * peak)

    def is_plain(self, contrast: float, reach: float, roughest: float) -> bool:
        """Whether objects of this mean ``contrast`` dwarf its noise, and its departures from smooth lighting.

        Those are what a quadratic leaves of it, and may be ``roughest`` times the contrast.
        """
        if contrast < _PLAIN_CONTRAST * reach:
            return False
        values = self.values.reshape(-1, self.values.shape[-1])
        places = [np.ones(len(values)), *np.indices(self.values.shape[:-1]).reshape(-1, len(values))]
        terms = np.transpose([a * b for a, b in itertools.combinations_with_replacement(places, 2)])
        residuals = values - terms @ np.linalg.lstsq(terms, values, rcond=None)[0]
        return bool(np.sqrt(residuals.var(axis=0).sum()) <= roughest * contrast)


@functools.lru_cache(64)
def sample_places(shape: Shape, n_blocks: int, per_block: int) -> np.ndarray:
    """(*blocks, per_block) flat indices, drawn at random within each of about ``n_blocks`` blocks of the grid."""
    side = (math.prod(shape) / n_blocks) ** (1 / len(shape))
    blocks = [min(max(round(length / side), 1), length, n_blocks) for length in shape]
    corners = np.indices(blocks)[..., None]
    within = np.random.default_rng(0).random((*corners.shape[:-1], per_block))
    steps = zip(corners + within, shape, blocks, strict=True)
    return np.ravel_multi_index([(at * length / n).astype(int) for at, length, n in steps], shape, "clip")


def may_be_plain(samples: np.ndarray, roughest: np.ndarray) -> np.ndarray:
    """A quick test of (B, C, *blocks, per_block) float32 samples: most photographs fail, plain grounds pass."""
    ranked = np.sort(samples)
    medians = ranked[..., ranked.shape[-1] // 2]
    bends = abs(np.diff(medians, 2)).max(axis=1).reshape(len(samples), -1)
    if bends.size == 0:
        return np.ones(len(samples), bool)
    usual_bends = np.sort(bends)[:, bends.shape[1] // 3]  # Blocks that objects fill do not count.
    contrasts = np.maximum(ranked[..., -1] - medians, medians - ranked[..., 0])
    peaks = contrasts.reshape(len(samples), -1).max(axis=1)
    return ~(usual_bends > roughest * peaks)  # NaN leaves the question open.


def find_ground(sample: np.ndarray) -> Ground | None:
    """From the (*blocks, per_block, C) pixels at ``sample_places``; None if they have no data."""
    sample = sample.astype(np.float32)
    medians = _median(sample)
    if np.isnan(medians).all():
        return None
    # Dense objects pull the medians their way, so these are taken again of the nearer half of the pixels.
    distances = _distances(sample, _evened(medians))
    near = distances <= _median(distances.reshape(-1, 1))
    values = _evened(_median(np.where(near[..., None], sample, np.float32("nan"))))
    distances = _distances(sample, values)
    return Ground(values, np.sort(distances[~np.isnan(distances)]))


def _evened(medians: np.ndarray) -> np.ndarray:
    """A median filter, by which a block that objects fill, or that has no data, takes after those around it."""
    grid_axes = tuple(range(medians.ndim - 1))
    padded = np.pad(medians, [(1, 1)] * len(grid_axes) + [(0, 0)], "edge")
    around = np.lib.stride_tricks.sliding_window_view(padded, (3,) * len(grid_axes), grid_axes)
    values = _median(around.reshape(*medians.shape, -1).swapaxes(-1, -2))
    return np.where(np.isnan(values), _median(medians.reshape(-1, medians.shape[-1])), values)


def _distances(sample: np.ndarray, ground: np.ndarray) -> np.ndarray:
    return np.sqrt(np.square(sample - ground[..., None, :]).sum(axis=-1))


def _median(values: np.ndarray) -> np.ndarray:
    """(..., n, C) -> (..., C), with NaN left out. It is many times quicker than ``np.nanmedian``."""
    middle = np.count_nonzero(values == values, axis=-2, keepdims=True) // 2
    return np.take_along_axis(np.sort(values, axis=-2), middle, axis=-2)[..., 0, :]
