"""How often an ensemble keeps neighbouring pixels together."""

import numpy as np

from gpuseg.backends.base import Array, Backend
from gpuseg.backends.primitives import primitive

MAX_VOTES = 0xFFFF


@primitive
def count_votes(backend: Backend, maps: Array, votes: np.ndarray) -> Array:
    """(B, N, H, W) int32 labels -> (B, 2, H, W) uint16 votes for joining the right and the lower neighbour.

    Member n casts ``votes[n]``, a uint16 host array that sums to at most ``MAX_VOTES``. The last column and
    the last row, which have no such neighbour, get 0.
    """
