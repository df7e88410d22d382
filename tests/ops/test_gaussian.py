import numpy as np
from hypothesis import given
from hypothesis import strategies as st
from scipy import ndimage

from gpuseg.ops.gaussian import gaussian_taps


@given(sigma=st.floats(0, 10), radius=st.none() | st.integers(0, 5))
def test_taps_have_the_bits_of_scipy(sigma, radius):
    sigma = sigma if radius is None else sigma + 0.1
    taps, impulse = gaussian_taps(sigma, radius), np.eye(1, 50)[0]
    expected = ndimage.gaussian_filter(impulse, sigma, mode="constant", radius=radius)
    np.testing.assert_array_equal(taps, expected[: len(taps)])
    assert not expected[len(taps) :].any()
