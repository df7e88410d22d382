import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from hypothesis.extra.numpy import array_shapes, arrays
from scipy import ndimage

import gpuseg
from gpuseg.backends import on_gpu, resolve
from gpuseg.core.box import Box
from gpuseg.objects import assembly
from gpuseg.objects.split import split_boxes
from gpuseg.objects.spool import Spool
from tests.objects.scenes import balls


@pytest.fixture(autouse=True)
def settle_often(monkeypatch):
    monkeypatch.setattr(assembly, "PIECES_AT_ONCE", 1)


@pytest.mark.parametrize(
    ("shape", "radius", "spacing"),
    [((60, 70), 5, None), ((400, 450), 40, None), ((40, 50, 45), 8, None), ((16, 60, 60), 10, (3, 1, 1))],
)
def test_touching_balls_are_parted_at_any_scale(shape, radius, spacing):
    truth = balls(shape, radius, 30, spacing=spacing)
    assert gpuseg.metrics.matching(ndimage.label(truth)[0], truth).f1 < 0.8
    assert gpuseg.metrics.matching(gpuseg.split_objects(truth > 0, spacing=spacing), truth, 0.7).f1 > 0.92


@pytest.mark.parametrize("angle", [0, 3, 10, 30, 45])
def test_rods_and_ellipses_stay_whole(angle):
    y, x = np.mgrid[-60:60, -60:60]
    along = x * np.cos(np.radians(angle)) + y * np.sin(np.radians(angle))
    across = y * np.cos(np.radians(angle)) - x * np.sin(np.radians(angle))
    assert gpuseg.split_objects((abs(along) < 50) & (abs(across) < 4.3)).max() == 1
    assert gpuseg.split_objects(np.hypot(along / 45, across / 14) < 1).max() == 1


@given(arrays(bool, array_shapes(min_dims=2, max_dims=3, max_side=9), fill=st.nothing()), st.integers(2, 5))
def test_any_mask_is_covered_by_objects_within_its_components(mask, tile):
    labels = gpuseg.split_objects(mask, device="cpu")
    assert np.array_equal(labels > 0, mask)
    assert np.array_equal(np.unique(labels[mask]), np.arange(1, labels.max() + 1))
    assert len(set(zip(labels[mask], ndimage.label(mask)[0][mask], strict=True))) == labels.max()
    assert np.array_equal(gpuseg.split_objects(mask, tile=tile, device="cpu"), labels)


@pytest.mark.parametrize(("shape", "radius"), [((70, 90), 7), ((150, 110), 50), ((20, 30, 25), 6)])
def test_tiles_and_devices_change_nothing(backend, shape, radius):
    mask = balls(shape, radius, 20) > 0
    expected = gpuseg.split_objects(mask, device="cpu")
    assert np.array_equal(gpuseg.split_objects(mask, device=backend, tile=max(shape) // 3), expected)


@pytest.mark.parametrize(("shape", "radius"), [((210, 210), 100), ((44, 44, 44), 20)])
def test_pinholes_cut_nothing_and_stay_background(backend, shape, radius):
    ball = np.linalg.norm(np.indices(shape) - shape[0] // 2, axis=0) < radius
    mask = ball & (np.random.default_rng(0).random(shape) > 0.005)
    mask[(slice(shape[0] // 3, shape[0] // 3 + 2),) * len(shape)] = False
    assert np.array_equal(gpuseg.split_objects(mask, device=backend), ndimage.label(mask)[0])


@pytest.mark.parametrize("share", [0.01, 0.1])
def test_tiles_change_nothing_among_pinholes(share):
    truth = balls((150, 170), 30, 12)
    mask = (truth > 0) & (np.random.default_rng(0).random(truth.shape) > share)
    whole = gpuseg.split_objects(mask, device="cpu")
    assert np.array_equal(gpuseg.split_objects(mask, tile=23, device="cpu"), whole)
    assert share > 0.01 or gpuseg.metrics.matching(whole, truth).f1 > 0.9


def test_device_arrays_stay_on_the_device(cuda):
    mask = balls((40, 50), 6, 9) > 0
    labels = gpuseg.split_objects(cuda.to_device(mask), device=cuda)
    assert on_gpu(labels)
    assert np.array_equal(labels.get(), gpuseg.split_objects(mask, device="cpu"))


def test_blank_and_full_masks_and_no_data(backend):
    assert not gpuseg.split_objects(np.zeros((5, 6), bool), device=backend).any()
    assert (gpuseg.split_objects(np.full((5, 6), 255, np.uint8), device=backend) == 1).all()
    assert gpuseg.split_objects([[1, np.nan, 0, 1, -1]], device=backend).tolist() == [[1, -1, 0, 2, -1]]


def test_a_stream_of_classes_goes_through_the_disk_plane_by_plane():
    classes = np.stack([balls((50, 300), 7, 30, seed) > 0 for seed in range(2)]) * 4 + 3
    classes[:, :, 100:103] = -1
    small = resolve("cpu", 2)
    small.grain = small.grain._replace(tile_side=40)
    boxes = list(Box.whole(classes.shape).grid((1, 32, 200)))
    found = list(split_boxes(small, ((box, classes[box.slices]) for box in boxes), classes.shape, 7))
    first, second = (gpuseg.split_objects(np.where(plane < 0, -1, plane == 7)) for plane in classes)
    expected = np.stack([first, second + first.max() * (second > 0)])
    assert [box for box, _ in found] == boxes
    assert all(np.array_equal(labels, expected[box.slices]) for box, labels in found)


def test_out_is_filled_or_refused():
    mask = np.zeros((40, 40), bool)
    mask[::2, ::2] = True
    out = Spool(mask.shape, np.uint16)
    assert gpuseg.split_objects(mask, out=out) is out
    assert np.array_equal(out[:, :], ndimage.label(mask)[0])
    with pytest.raises(ValueError, match="cannot hold the label 400"):
        gpuseg.split_objects(mask, out=np.zeros(mask.shape, np.uint8))
    with pytest.raises(ValueError, match="out has shape"):
        gpuseg.split_objects(mask, out=np.zeros((4, 4), int))
    with pytest.raises(ValueError, match="mask holds fractions"):
        gpuseg.split_objects(mask * 0.7)
