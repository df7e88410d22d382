import numpy as np
import pytest

import gpuseg
from tests.consensus_reference import photo

GREY = photo()[..., 0]
SEEDS = np.zeros(GREY.shape, np.uint8)
SEEDS[5, 5], SEEDS[30, 40] = 1, 2
CALLS = {
    "felzenszwalb": lambda image, device: gpuseg.felzenszwalb(image, 100, device=device),
    "canny": lambda image, device: gpuseg.canny(image, device=device),
    "roberts": lambda image, device: gpuseg.roberts(image, device=device),
    "random_walker": lambda image, device: gpuseg.random_walker(image, SEEDS, device=device),
}


@pytest.mark.parametrize("name", CALLS)
@pytest.mark.parametrize("wide", [np.int32, np.int64, np.uint64])
def test_a_picture_in_wide_integers_is_the_same_picture(backend, name, wide):
    for narrow in (GREY, GREY * np.uint16(257)):
        np.testing.assert_array_equal(CALLS[name](narrow.astype(wide), backend), CALLS[name](narrow, backend))


def test_wide_integers_take_the_bits_that_they_need():
    assert gpuseg.roberts([[0, 4095], [0, 4095]])[0, 0] == pytest.approx(1)
