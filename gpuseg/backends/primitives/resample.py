"""Taking images down to a working resolution, and labels back up."""

from gpuseg.backends.base import Array, Backend
from gpuseg.backends.primitives import primitive

COLOUR_FLOOR = 0.005


@primitive
def shrink(backend: Backend, images: Array, height: int, width: int) -> Array:
    """(B, H, W, C) uint8, uint16 or float32 -> (B, C, height, width) float32 means over each new pixel's area.

    NaN is left out of a mean, and an area of nothing else gives NaN. Sums are float64 with whole-number
    weights, columns first, so a constant stays constant and every device gives the same bits.
    """


@primitive
def refine(backend: Backend, labels: Array, coarse: Array, fine: Array) -> Array:
    """Carry (B, h, w) int32 labels of ``coarse`` (B, C, h, w) over to ``fine`` (B, C, H, W), both float32.

    The 4 x 4 coarse pixels around a fine one vote for their labels, each with ``(tent / (d / mean d +
    COLOUR_FLOOR)) ** 2``, where d is the squared colour distance and the tent is 2.5 pixels wide on each side.
    Negative labels have no vote, and a fine pixel that is NaN gets -1. Ties go to the first voter.
    """
