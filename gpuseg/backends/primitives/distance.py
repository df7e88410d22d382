"""The Euclidean distance transform."""

from gpuseg.backends.base import Array, Backend
from gpuseg.backends.primitives import primitive


@primitive
def squared_distances(backend: Backend, mask: Array, weights: tuple[int, ...], limit: int) -> Array:
    """For each pixel of a boolean ``mask``, the int32 squared distance to the nearest false one, up to ``limit``.

    A step along an axis has the squared length ``weights[axis]``. What lies outside the array does not count.
    ``limit`` and the weights are at most 2**28. The time for a pixel grows with its distance.
    """
