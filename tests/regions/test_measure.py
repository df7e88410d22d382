import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from hypothesis.extra.numpy import array_shapes, arrays
from scipy import ndimage
from skimage.measure import regionprops_table

import gpuseg
from gpuseg.backends import on_gpu, resolve
from gpuseg.core.box import Box
from gpuseg.regions.measure_properties import PLANAR, PROPERTIES, USUAL, Properties
from gpuseg.regions.measure_sums import Accumulator

SMALL_MAPS = arrays(np.int32, array_shapes(min_dims=2, max_dims=2, max_side=12), elements=st.integers(0, 2))


def blobs(shape, n_labels=9):
    smooth = ndimage.gaussian_filter(np.random.default_rng(0).random(shape), 2)
    return ((smooth - smooth.min()) / np.ptp(smooth) * n_labels).astype(np.int32)


def assert_same(table, expected, tolerance=1e-9):
    assert list(table) == list(expected)
    for name, column in expected.items():
        assert table[name].dtype == column.dtype, name
        np.testing.assert_allclose(table[name], column, rtol=tolerance, atol=1e-6, err_msg=name)


@pytest.mark.parametrize(
    ("shape", "channels", "dtype", "spacing"),
    [
        ((70, 45), (), np.uint8, None),
        ((33, 300), (3,), np.float64, (0.5, 0.5)),
        ((9, 40, 21), (), np.int16, (2, 0.5, 0.7)),
        ((5, 6, 7), (20,), np.uint16, None),
    ],
)
def test_equals_scikit_image(backend, shape, channels, dtype, spacing):
    labels = blobs(shape)
    image = (np.random.default_rng(1).normal(size=shape + channels) * 50).astype(np.int64).astype(dtype)
    names = [name for name in PROPERTIES if len(shape) == 2 or name not in PLANAR]
    table = gpuseg.measure(labels, image, names, spacing=spacing, device=backend)
    assert_same(table, regionprops_table(labels, image, names, spacing=spacing))


@given(SMALL_MAPS)
def test_ragged_outlines_equal_scikit_image(backend, labels):
    names = ("label", "bbox", "perimeter", "axis_major_length", "axis_minor_length")
    assert_same(gpuseg.measure(labels, None, names, device=backend), regionprops_table(labels, None, names))


@pytest.mark.parametrize("chunks", [(1, 1), (3, 2), (5, 23), (17, 4)])
def test_boxes_give_the_table_of_the_whole(backend, chunks):
    labels = blobs((9, 8) if chunks == (1, 1) else (17, 23), 4)
    image = np.random.default_rng(2).integers(0, 60000, (*labels.shape, 2), np.uint16)
    accumulator = Accumulator(backend, labels.shape, 1, outlines=True)
    for box in Box.whole(labels.shape).grid(chunks):
        accumulator.add(box, labels[box.slices], image[box.slices])
    found = Properties(backend.xp, accumulator.sums(), (1.0, 1.0), accumulator.outline_steps())
    for name, column in gpuseg.measure(labels, image, device="cpu").items():
        assert np.array_equal(backend.to_host(found.columns(USUAL, number_channels=True)[name]), column), name


def test_boxes_out_of_order_are_refused(cpu):
    with pytest.raises(ValueError, match="raster order"):
        Accumulator(cpu, (4, 4), 1, outlines=True).add(Box((2, 0), (4, 4)), np.ones((2, 4), int))


@pytest.mark.parametrize("shape", [(64, 50), (12, 10, 9)])
def test_threads_change_nothing(shape):
    labels = blobs(shape)
    threaded = resolve("cpu", 3)
    threaded.grain = threaded.grain._replace(sweep_pixels=16)
    assert_same(
        gpuseg.measure(labels, labels, device=threaded), gpuseg.measure(labels, labels, device="cpu"), 0
    )


def test_sparse_labels_and_large_means_lose_nothing(backend):
    labels = blobs((30, 30))
    image = np.random.default_rng(3).random(labels.shape)
    expected = regionprops_table(labels, image, USUAL)
    table = gpuseg.measure(labels.astype(np.uint64) << 40, image + 1e8, device=backend)
    assert np.array_equal(table["label"], expected["label"] << 40)
    for name in ("area", "perimeter", "intensity_std"):
        np.testing.assert_allclose(table[name], expected[name], atol=1e-7)


def test_extremes_keep_every_bit_across_boxes(backend):
    labels = blobs((20, 30)) + 1
    image = np.random.default_rng(2).normal(size=labels.shape) + 2 * (labels % 3 - 1)
    accumulator = Accumulator(backend, labels.shape, 1, outlines=False)
    for box in Box.whole(labels.shape).grid(7):
        accumulator.add(box, labels[box.slices], image[box.slices][..., None])
    found = Properties(backend.xp, accumulator.sums(), (1.0, 1.0))
    for [column], extreme in ((found.intensity_min, ndimage.minimum), (found.intensity_max, ndimage.maximum)):
        assert np.array_equal(backend.to_host(column), extreme(image, labels, np.unique(labels)))


def test_pixels_without_data_are_left_out(backend):
    labels = blobs((30, 30))
    image = np.random.default_rng(4).random((30, 30, 2))
    image[labels == 3] = image[10:14, :, 1] = np.nan
    labels[:, :3] = -1
    kept = np.where(np.isnan(image).any(axis=2) | (labels < 0), 0, labels)
    assert_same(
        gpuseg.measure(labels, image, device=backend), regionprops_table(kept, np.nan_to_num(image), USUAL)
    )


def test_a_perimeter_follows_oblong_pixels():
    table = gpuseg.measure(np.ones((11, 21), int), spacing=(3, 0.5))
    assert table["perimeter"] == pytest.approx(2 * (10 * 3 + 20 * 0.5))


def test_the_background_and_channels_first():
    table = gpuseg.measure([[0, 0, 5]], [[[1, 3, 7]], [[0, 2, 4]]], background=None, channel_axis=0)
    assert table["label"].tolist() == [0, 5]
    assert table["intensity_mean-1"].tolist() == [1, 4]


def test_device_arrays_stay_on_the_device(cuda):
    assert all(map(on_gpu, gpuseg.measure(cuda.to_device(blobs((9, 9))), device=cuda).values()))


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ((np.ones((2, 2), bool),), "split_objects"),
        ((np.full((2, 2), 0.5),), "fractions"),
        ((np.ones((20, 20, 3), int),), "colour picture"),
        ((np.ones((2, 2), int), np.ones((2, 3))), r"image has shape \(2, 3\)"),
        ((np.ones((2, 2), int), None, ["intensity_mean"]), "needs an image"),
        ((np.ones((2, 2, 2), int), None, ["perimeter"]), "volumes do not have"),
        ((np.ones((2, 2), int), None, ["colour"]), "pass some of label"),
    ],
)
def test_refusals(arguments, message):
    with pytest.raises((TypeError, ValueError), match=message):
        gpuseg.measure(*arguments)
