"""Labels that release 0.2.0 gave, which must not move."""

from pathlib import Path

import numpy as np
import pytest
from skimage import data

import gpuseg

RELEASED = np.load(Path(__file__).parent / "data" / "labels-0.2.0.npz")
CALLS = {
    "astronaut": (data.astronaut(), {}),
    "coffee": (data.coffee(), {}),
    "chelsea": (data.chelsea(), {}),
    "camera": (data.camera(), {}),
    "thumbnail": (data.coffee()[::6, ::6], {}),
    "coffee_60": (data.coffee(), {"n_regions": 60}),
    "paper": (data.chelsea()[::2, ::2], {"preset": "paper"}),
}


@pytest.mark.parametrize("name", CALLS)
def test_photographs_keep_their_labels(name):
    image, options = CALLS[name]
    np.testing.assert_array_equal(gpuseg.segment(image, device="cpu", **options).labels, RELEASED[name])


def test_the_finest_cut_stays():
    result = gpuseg.segment(data.chelsea(), device="cpu")
    np.testing.assert_array_equal(result.cut(result.max_regions), RELEASED["chelsea_finest"])
