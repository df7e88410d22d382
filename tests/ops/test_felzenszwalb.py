from unittest import mock

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from skimage import data, measure, segmentation
from sklearn.metrics import normalized_mutual_info_score

import gpuseg
from gpuseg.backends.cpu import felzenszwalb as cpu_felzenszwalb
from gpuseg.backends.primitives.felzenszwalb import partition
from tests.consensus_reference import photo, serial_felzenszwalb

_rng = np.random.default_rng(0)
IMAGES = {
    "photo": photo(),
    "four levels": (photo()[..., 1:2] // 64 * 64),
    "noise": _rng.integers(0, 256, (30, 41, 3)),
    "constant": np.zeros((35, 40, 1)),
    "checkerboard": np.indices((33, 41, 1)).sum(axis=0) % 2 * 100,
    "ramp": np.indices((30, 50, 1)).sum(axis=0),
    "row": _rng.integers(0, 99, (1, 50, 2)),
    "column": _rng.integers(0, 99, (50, 1, 2)),
    "pixel": np.ones((1, 1, 3)),
}


def assert_serial(backend, image, scales, min_size, diagonals=True):
    planes = np.ascontiguousarray(image.transpose(2, 0, 1), np.float32)
    grid = np.array([scales], np.float32), np.full((1, len(scales)), min_size)
    labels, counts = map(
        backend.to_host, partition(backend, backend.to_device(planes[None]), *grid, diagonals)
    )
    for found, count, scale in zip(labels[0], counts[0], scales, strict=True):
        np.testing.assert_array_equal(found, serial_felzenszwalb(planes, scale, min_size, diagonals))
        assert count == found.max() + 1


@pytest.mark.parametrize("name", IMAGES)
def test_equals_the_serial_algorithm(backend, name):
    assert_serial(backend, IMAGES[name], [400, 20, 101], min_size=12)


@given(
    shape=st.tuples(st.integers(1, 14), st.integers(1, 14), st.integers(1, 2)),
    levels=st.integers(1, 9),
    scales=st.lists(st.sampled_from([0, 1e-9, 1, 2, 6.5, 40]), min_size=1, max_size=3),
    min_size=st.integers(0, 30),
    diagonals=st.booleans(),
)
def test_equals_the_serial_algorithm_with_ties(backend, shape, levels, scales, min_size, diagonals):
    assert_serial(
        backend, np.random.default_rng(levels).integers(0, levels, shape), scales, min_size, diagonals
    )


@given(
    shape=st.tuples(st.integers(2, 14), st.integers(1, 12), st.integers(1, 2)),
    levels=st.sampled_from([1, 2, 3, 5, 200]),
    scales=st.lists(st.sampled_from([0, 3e-45, 1e-9, 2, 6.5, 40, 900]), min_size=1, max_size=2),
    min_size=st.integers(0, 30),
    diagonals=st.booleans(),
    rows=st.integers(1, 5),
)
@settings(max_examples=200)
def test_strips_change_nothing(cpu, shape, levels, scales, min_size, diagonals, rows):
    image = np.random.default_rng(min_size).integers(0, levels, shape)
    with mock.patch.multiple(cpu_felzenszwalb, _STRIP_PIXELS=(1, 1), _STRIP_ROWS=rows):
        assert_serial(cpu, image, scales, min_size, diagonals)


def test_threads_change_nothing_around_holes_and_flat_areas():
    image = data.astronaut()[:300, :400] / 255
    image[90:210, :150] = 1
    image[95:105, 100:300] = image[::7, ::9] = np.nan
    alone, shared = (gpuseg.felzenszwalb(image, 100, device="cpu", threads=n) for n in (1, 3))
    np.testing.assert_array_equal(alone, shared)
    np.testing.assert_array_equal(alone < 0, np.isnan(image[..., 0]))


@pytest.mark.parametrize("image", [data.chelsea(), data.camera()[::2, ::2], data.coffee()[::2, ::2] / 255])
def test_agrees_with_scikit_image(image):
    ours, theirs = (
        gpuseg.felzenszwalb(image, 200, 0.8, 100, device="cpu"),
        segmentation.felzenszwalb(image, 200, 0.8, 100),
    )
    assert ours.dtype == theirs.dtype
    assert normalized_mutual_info_score(ours.ravel(), theirs.ravel()) > 0.99


def test_regions_of_noise_are_connected_and_large_enough(backend):
    labels = gpuseg.felzenszwalb(np.random.default_rng(1).random((64, 64, 3)), min_size=80, device=backend)
    assert np.bincount(labels.ravel()).min() >= 80
    assert measure.label(labels + 1, connectivity=2).max() == labels.max() + 1 > 1


def test_layout_and_no_data_do_not_change_regions(backend):
    image = photo(20, 30) / 255
    expected = gpuseg.felzenszwalb(image, 100, device="cpu")
    framed = np.pad(image, ((2, 1), (3, 0), (0, 0)), constant_values=np.nan).transpose(2, 0, 1)
    framed[1:, 0] = 0.5
    framed.flags.writeable = False
    found = gpuseg.felzenszwalb(framed, 100, channel_axis=0, device=backend)
    np.testing.assert_array_equal(found, np.pad(expected, ((2, 1), (3, 0)), constant_values=-1))


@pytest.mark.parametrize(
    "wrong", [{"scale": -1}, {"sigma": np.nan}, {"min_size": "big"}, {"device": "gpu"}, {"threads": 0}]
)
def test_errors_name_the_argument(wrong):
    with pytest.raises((ValueError, TypeError), match=next(iter(wrong))):
        gpuseg.felzenszwalb(np.eye(3), **wrong)
