"""Images that are scaled by themselves, and are fuller than any in training.

Sparse things lie many standard deviations from the mean of their image. The more of it they cover, the nearer they
come, until a model that saw only sparse ones takes them for the ground.
"""

import numpy as np

from gpuseg.classifier.forms import Conversion
from gpuseg.classifier.normalization import DEVIATIONS, OwnScale

NAME = "least_ends"
_SPARSE = 3.5  # In standard deviations. The ends of noise lie at 2.6.
_CROWDED = 1.2
TOO_CROWDED = 4
"""Beyond this the scale can still be mended, but the model has seen nothing like the things' surroundings."""


def least_ends(scales: list[OwnScale], n_channels: int) -> np.ndarray:
    """(2, C): how near to the mean the dark and the bright end of each channel came; 0 where all were plain."""
    ends = [scale.ends for scale in scales if scale.ends.shape[1] == n_channels]
    return np.nan_to_num(np.fmin.reduce([np.full((2, n_channels), np.nan), *ends]))


def is_sparse(least: np.ndarray) -> np.ndarray:
    """Which ends lay far out in all of training. Only those can be crowded."""
    return least > _SPARSE


def crowding_of(scale: OwnScale, least: np.ndarray) -> np.ndarray:
    """For each channel, how many times nearer to its mean an end lies that was sparse in all of training."""
    is_nearer = is_sparse(least) & (scale.ends < least)
    return np.where(is_nearer, least / np.maximum(scale.ends, 1e-6), 1).max(axis=0)


def as_if_sparse(scale: OwnScale, least: np.ndarray) -> Conversion:
    """The conversion that takes the ends of each crowded channel to those of training."""
    is_crowded = crowding_of(scale, least) > _CROWDED
    if not is_crowded.any():
        return scale.conversion
    ends = np.where(is_crowded, scale.ends, 1) / DEVIATIONS
    wanted = np.where(is_crowded, least, 1) / DEVIATIONS
    stretch = wanted.sum(axis=0) / ends.sum(axis=0)
    darkest = 0.5 - ends[0]
    gain = stretch * scale.conversion.gain
    offset = stretch * (scale.conversion.offset - darkest) + 0.5 - wanted[0]
    return scale.conversion._replace(gain=tuple(gain.tolist()), offset=tuple(offset.tolist()))
