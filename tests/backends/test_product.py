import numpy as np
import pytest

from gpuseg.backends.primitives.product import matrix_product


@pytest.mark.parametrize("shape", [(1, 1, 1), (7, 33, 5), (40, 3, 70)])
def test_a_product_with_zeros_and_a_transposed_factor_is_numpys(backend, shape):
    random = np.random.default_rng(0)
    n_rows, n_inner, n_columns = shape
    left = np.float32(random.normal(size=(n_rows, n_inner)).round())
    right = np.float32(random.normal(size=(n_columns, n_inner)))
    with backend.active():
        product = backend.to_host(
            matrix_product(backend, backend.to_device(left), backend.to_device(right).T)
        )
    np.testing.assert_allclose(product, np.float64(left) @ right.T, atol=1e-5)
