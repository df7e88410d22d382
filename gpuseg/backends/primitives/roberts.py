"""Roberts' cross."""

from gpuseg.backends.base import Array, Backend
from gpuseg.backends.primitives import primitive


@primitive
def roberts(backend: Backend, images: Array) -> Array:
    """(B, H, W) float32 or float64 -> the same: the root mean square of two diagonal differences.

    They are those of the 2x2 block whose top left is the pixel; the last row and column repeat. A no-data
    pixel gives NaN, and a difference that involves a no-data neighbour counts as 0.
    """
