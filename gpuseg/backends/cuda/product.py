"""The matrix product of cuBLAS."""

from gpuseg.backends.base import Array
from gpuseg.backends.cuda.backend import CudaBackend


def matrix_product(backend: CudaBackend, left: Array, right: Array) -> Array:
    return left @ right
