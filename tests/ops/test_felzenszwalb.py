from unittest import mock

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy import ndimage
from skimage import data, measure, segmentation
from sklearn.metrics import normalized_mutual_info_score

import gpuseg
from gpuseg.backends.cpu import felzenszwalb as cpu_felzenszwalb
from gpuseg.backends.primitives.felzenszwalb import partition
from tests.consensus_reference import photo
from tests.host import host_backend
from tests.ops.serial import serial_felzenszwalb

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
    "volume": ndimage.gaussian_filter(_rng.random((11, 12, 19, 2)), 1) * 2000,
    "volume of blocks": np.kron(_rng.integers(0, 3, (4, 3, 3, 1)), np.ones((3, 4, 7, 1))),
    "holes": np.where(_rng.random((5, 9, 20, 1)) < 0.6, np.nan, _rng.integers(0, 50, (5, 9, 20, 1))),
    "pixel": np.ones((1, 1, 3)),
}
SHAPES = st.one_of(
    st.tuples(st.integers(1, 14), st.integers(1, 14), st.integers(1, 2)),
    st.tuples(st.integers(1, 7), st.integers(1, 5), st.integers(1, 5), st.integers(1, 2)),
)


def assert_serial(backend, image, scales, min_size, diagonals=True):
    planes = np.ascontiguousarray(np.moveaxis(image, -1, 0), np.float32)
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
    shape=SHAPES,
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
    shape=SHAPES,
    levels=st.sampled_from([1, 2, 3, 5, 200]),
    scales=st.lists(st.sampled_from([0, 3e-45, 1e-9, 2, 6.5, 40, 900]), min_size=1, max_size=2),
    min_size=st.integers(0, 30),
    diagonals=st.booleans(),
    rows=st.integers(1, 5),
)
@settings(max_examples=300)
def test_strips_change_nothing(cpu, shape, levels, scales, min_size, diagonals, rows):
    image = np.random.default_rng(min_size).integers(0, levels, shape)
    with mock.patch.multiple(cpu_felzenszwalb, _STRIP_PIXELS=(1, 1), _STRIP_ROWS=rows, _STRIP_PLANES=rows):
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


def test_a_volume_is_smoothed_by_its_spacing(backend):
    volume = np.random.default_rng(2).random((6, 10, 20), np.float32)
    found = gpuseg.felzenszwalb(volume, 5, 1.5, 4, channel_axis=None, spacing=(6, 2, 3), device=backend)
    smoothed = ndimage.gaussian_filter(volume * np.float32(255), (0.5, 1.5, 1))
    np.testing.assert_array_equal(found, serial_felzenszwalb(smoothed[None], 5, 4))


def test_a_volume_of_one_plane_is_that_image(backend):
    expected = gpuseg.felzenszwalb(photo(), 100, device="cpu")
    np.testing.assert_array_equal(gpuseg.felzenszwalb(photo()[None], 100, device=backend), expected[None])


def test_a_long_last_axis_must_be_named(backend):
    cube = np.zeros((4, 6, 1024), np.uint8)
    cube[:, 3:, -1] = 255
    with pytest.raises(ValueError, match="channel_axis"):
        gpuseg.felzenszwalb(cube, device=backend)
    labels = gpuseg.felzenszwalb(cube, sigma=0, min_size=1, channel_axis=-1, device=backend)
    np.testing.assert_array_equal(labels, cube[..., -1] > 0)


@pytest.mark.parametrize(
    "wrong", [{"scale": -1}, {"sigma": np.nan}, {"min_size": "big"}, {"device": "gpu"}, {"threads": 0}]
)
def test_errors_name_the_argument(wrong):
    with pytest.raises((ValueError, TypeError), match=next(iter(wrong))):
        gpuseg.felzenszwalb(np.eye(3), **wrong)


@pytest.mark.parametrize("shape", [(70, 140), (20, 19, 18), (1, 4500)])
@pytest.mark.parametrize(("contrast", "diagonals"), [(12, True), (12, False), (2000, True)])
def test_tiles_and_windows_change_nothing(cpu, cuda, shape, contrast, diagonals):
    rng = np.random.default_rng(3)
    images = (ndimage.gaussian_filter(rng.random(shape), 1.5) * contrast).round().astype(np.float32)
    images[rng.random(shape) < 0.05] = np.nan
    images = np.stack([images, images[::-1] / 2])[:, None]
    grid = np.array([[3, 200], [0, 40]]), np.array([[0, 30], [9, 200]]), diagonals
    found, _ = partition(cuda, cuda.to_device(images), *grid)
    np.testing.assert_array_equal(cuda.to_host(found), partition(cpu, images, *grid)[0])


def test_a_photograph_takes_few_barriers():
    backend = host_backend()
    backend.driver.multiprocessors = 0  # Narrow windows, as on a full GPU.
    gpuseg.felzenszwalb(data.astronaut()[:321, :481], 700, 0.4, 1500, device=backend)
    assert (
        backend.driver.barriers["contraction.contract"] + backend.driver.barriers["felzenszwalb.merge"] < 4500
    )
