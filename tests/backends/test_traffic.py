"""A batch costs a GPU a fixed number of launches and waits, however many images it has."""

import numpy as np
import pytest

import gpuseg
from tests.consensus_reference import photo
from tests.host import host_backend, traffic


def counted(images, preset):
    with traffic.tally() as seen:
        list(gpuseg.segment_many(images, preset=preset, min_size=9, device=host_backend()))
    return traffic.totals(seen)


@pytest.mark.parametrize(("preset", "most_waits"), [("default", 20), ("paper", 17)])
@pytest.mark.parametrize("form", [np.uint8, np.float32, lambda image: np.dstack([image, 0 * image[..., 0]])])
def test_traffic_does_not_grow_with_the_batch(preset, most_waits, form):
    images = [form(photo(10, 12, left=left)) for left in range(100, 200, 25)]
    two, four = counted(images[:2], preset), counted(images, preset)
    assert two == four and 0 < four["waits"] <= most_waits and four["kernels"] > 0
