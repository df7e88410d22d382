"""The product of two small matrices."""

from gpuseg.backends.base import Array, Backend
from gpuseg.backends.primitives import primitive


@primitive
def matrix_product(backend: Backend, left: Array, right: Array) -> Array:
    """``left @ right`` of finite float32 matrices, on no threads but the caller's."""
