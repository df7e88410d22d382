"""A matrix product without BLAS, whose threads ignore ``threads=`` and go on spinning beside ours."""

import numpy as np

from gpuseg.backends.base import Backend
from gpuseg.backends.jit import jit


def matrix_product(backend: Backend, left: np.ndarray, right: np.ndarray) -> np.ndarray:
    out = np.zeros((len(left), right.shape[1]), np.float32)
    _add_product(np.ascontiguousarray(left), np.ascontiguousarray(right), out)
    return out


@jit
def _add_product(left: np.ndarray, right: np.ndarray, out: np.ndarray) -> None:
    for row in range(len(left)):
        sums = out[row]
        for inner in range(len(right)):
            weight = left[row, inner]
            if weight == 0:
                continue
            for column in range(len(sums)):
                sums[column] += weight * right[inner, column]
