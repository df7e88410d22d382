"""How often an ensemble keeps neighbouring pixels together."""

import numpy as np

from gpuseg.backends.base import Array, Backend
from gpuseg.backends.primitives import primitive

MAX_VOTES = 0xFFFF


@primitive
def count_votes(backend: Backend, maps: Array, votes: np.ndarray) -> Array:
    """(B, N, [Z,] H, W) int32 labels -> (B, n_axes, [Z,] H, W) uint16 votes for joining each pixel to a neighbour.

    The neighbours are the right one, the lower one and, in a volume, the one in the next plane; a pixel without
    that neighbour gets 0. Member n casts ``votes[n]``, a uint16 host array that sums to at most ``MAX_VOTES``.
    """
