import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from hypothesis.extra.numpy import array_shapes, arrays

import gpuseg


@given(
    maps=arrays(
        np.int64, array_shapes(min_dims=3, max_dims=4, max_side=12), elements=st.sampled_from([-5, 0, 2**32])
    )
)
def test_counts_the_members_that_agree(backend, maps):
    expected = np.zeros((maps.ndim - 1, *maps.shape[1:]), np.int32)
    for k, along in enumerate(expected):
        agreeing = (np.diff(maps, axis=-1 - k) == 0).sum(axis=0)
        along[tuple(map(slice, agreeing.shape))] = agreeing
    np.testing.assert_array_equal(gpuseg.coassociation(maps, device=backend), expected)


@pytest.mark.parametrize(
    "maps", [np.eye(3), [], [np.eye(3), np.eye(4)], [np.eye(3) / 2], 7, np.zeros((2, 30, 40, 3))]
)
def test_errors_name_the_maps(maps):
    with pytest.raises((ValueError, TypeError), match="maps"):
        gpuseg.coassociation(maps, device="cpu")
