import numpy as np
import pytest

from gpuseg.backends.cpu import sort as cpu_sort
from gpuseg.backends.cuda import sort as cuda_sort


@pytest.fixture(params=[1, 3072, 7001])
def keys(request):
    rng = np.random.default_rng(0)
    values = np.r_[rng.integers(0, 2**32, 500, np.uint32), np.uint32([0, 2**32 - 1])]
    return rng.choice(values, (3, request.param))


def test_cuda_sort_is_stable(cuda, keys):
    costs, edges = map(cuda.to_host, cuda_sort.sort_edges(cuda, cuda.to_device(keys)))
    np.testing.assert_array_equal(edges, np.argsort(keys, kind="stable"))
    np.testing.assert_array_equal(costs, np.sort(keys))


def test_cpu_sort_is_stable(keys):
    edges = cpu_sort.sort_edges(keys[0], np.arange(keys.shape[1], dtype=np.uint32))
    np.testing.assert_array_equal(edges & 0xFFFFFFFF, np.argsort(keys[0], kind="stable"))
    np.testing.assert_array_equal(edges >> 32, np.sort(keys[0]))
