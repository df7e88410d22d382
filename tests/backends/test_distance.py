import numpy as np
import pytest
from scipy import ndimage

from gpuseg.backends.primitives.distance import squared_distances


@pytest.mark.parametrize(
    ("shape", "weights"),
    [((40, 300), (1, 1)), ((1, 9), (1, 1)), ((9, 1), (4, 1)), ((7, 30, 19), (90, 4, 5))],
)
@pytest.mark.parametrize("limit", [30, 1 << 28])
def test_equals_scipy(backend, shape, weights, limit):
    mask = np.random.default_rng(0).random(shape) > 0.01
    mask.flat[3] = False
    expected = np.rint(ndimage.distance_transform_edt(mask, np.sqrt(weights)) ** 2)
    found = squared_distances(backend, backend.to_device(mask), weights, limit)
    assert np.array_equal(backend.to_host(found), np.minimum(expected, limit))


def test_a_mask_without_background_is_at_the_limit(backend):
    found = squared_distances(backend, backend.to_device(np.ones((5, 6), bool)), (1 << 28, 1), 1 << 28)
    assert (backend.to_host(found) == 1 << 28).all()
