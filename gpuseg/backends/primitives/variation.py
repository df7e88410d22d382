"""How much an image varies, as a whole and from pixel to pixel. Every device gives the same bits."""

from gpuseg.backends.base import Array, Backend
from gpuseg.backends.primitives import primitive

STEPS_PER_UNIT = 4096


@primitive
def mean_and_spread(backend: Backend, values: Array, unit: float) -> Array:
    """(M, ...) float32 -> (2, M) float32: each item's mean and standard deviation, 0 where all of it is NaN.

    Values, which are a few ``unit`` at most, are first rounded to ``unit / STEPS_PER_UNIT``, so that their sums
    are whole numbers and the order of summing does not matter.
    """


@primitive
def gradient_and_ripple(backend: Backend, planes: Array) -> Array:
    """(B, C, *grid) float32 images or volumes -> (2, B, 1, *grid) float32, NaN where plane 0 is.

    Along each axis a pixel has a step before and a step after it, which are 0 off the image or into NaN. The
    gradient is their mean. The ripple is the height of a one-pixel peak or dip: the smaller step where the two
    have opposite signs, and so 0 across a clean edge. Each is given as its length over all axes and all planes,
    in which the planes after the first count double.
    """
