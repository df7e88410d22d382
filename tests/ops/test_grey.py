import numpy as np
import pytest

import gpuseg
from gpuseg.ops.grey import full_scale
from tests.consensus_reference import photo

GREY = photo()[::3, ::3, 0][:20, :24]
SEEDS = np.zeros(GREY.shape, np.uint8)
SEEDS[2, 2] = 1
SEEDS[-3, -3] = 2
CALLS = {
    "felzenszwalb": lambda image, device: gpuseg.felzenszwalb(image, 100, device=device),
    "canny": lambda image, device: gpuseg.canny(image, device=device),
    "random_walker": lambda image, device: gpuseg.random_walker(image, SEEDS, device=device),
}


@pytest.mark.parametrize("name", CALLS)
@pytest.mark.parametrize("wide", [np.int32, np.int64, np.uint64])
def test_a_picture_in_wide_integers_is_the_same_picture(backend, name, wide):
    for narrow in (GREY, GREY * np.uint16(257)):
        np.testing.assert_array_equal(CALLS[name](narrow.astype(wide), backend), CALLS[name](narrow, backend))


def test_wide_integers_take_the_bits_that_they_need():
    assert [full_scale(np.array([0, value])) for value in (1, 255, 256, 4095, -32768)] == [
        255,
        255,
        511,
        4095,
        32767,
    ]
