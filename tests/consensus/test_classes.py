"""``fuse(classes=True)``."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from hypothesis.extra.numpy import array_shapes, arrays
from scipy import ndimage
from sklearn.metrics import normalized_mutual_info_score

import gpuseg

pytestmark = pytest.mark.filterwarnings("error")
ERRORS = (0.03, 0.1, 0.25, 0.3, 0.35)


def patches(rng, n_classes, shape=(70, 80), sigma=5):
    fields = [ndimage.gaussian_filter(rng.normal(size=shape), sigma) for _ in range(n_classes)]
    return np.argmax(fields, axis=0)


def speckled(truth, error, rng):
    n_classes = truth.max() + 1
    wrong = (truth + rng.integers(1, n_classes, truth.shape)) % n_classes
    return np.where(rng.random(truth.shape) < error, wrong, truth)


def warped(truth, error, rng):
    shifts = ndimage.gaussian_filter(rng.normal(size=(2, *truth.shape)), (0, 6, 6))
    places = np.indices(truth.shape) + shifts * 10 * error / shifts.std()
    return ndimage.map_coordinates(truth, places, order=0, mode="nearest")


def majority(masks):
    return np.argmax([np.sum(np.equal(masks, value), axis=0) for value in range(np.max(masks) + 1)], axis=0)


def fuse(masks, **options):
    return gpuseg.fuse(masks, classes=True, **{"device": "cpu", **options})


@pytest.mark.parametrize("spoil", [speckled, warped])
@pytest.mark.parametrize("n_classes", [2, 4])
@pytest.mark.parametrize("peer", ["majority", "STAPLE"])
def test_members_of_unequal_skill_are_fused_better_than_by_peers(spoil, n_classes, peer):
    rng = np.random.default_rng(0)
    truth = patches(rng, n_classes)
    masks = np.uint8([spoil(truth, error, rng) for error in ERRORS])
    theirs = majority(masks)
    if peer == "STAPLE":
        sitk = pytest.importorskip("SimpleITK")
        theirs = sitk.GetArrayFromImage(sitk.MultiLabelSTAPLE(list(map(sitk.GetImageFromArray, masks))))
    assert np.mean(fuse(masks).labels != truth) <= np.mean(theirs != truth)


def test_neighbours_have_no_say_where_classes_come_in_no_patches():
    rng = np.random.default_rng(0)
    truth = rng.integers(0, 3, (80, 80))
    masks = [speckled(truth, error, rng) for error in ERRORS]
    result = fuse(masks)
    right = result.labels == truth
    assert right.mean() >= np.mean(masks[0] == truth)
    assert result.confidence.mean() == pytest.approx(right.mean(), abs=0.02)


@given(
    masks=arrays(
        np.int64,
        array_shapes(min_dims=3, max_dims=4, max_side=6),
        elements=st.sampled_from([-3, 0, 7, 0xFF00FF]),
    ),
    seed=st.integers(0, 9),
)
def test_each_pixel_gets_a_class_that_a_member_gave_it(masks, seed):
    valid = np.random.default_rng(seed).random(masks.shape[1:]) < seed / 7
    result = fuse(masks, mask=valid)
    assert result.labels.dtype == np.int32 and not result.labels[~valid].any()
    assert (masks == result.labels).any(axis=0)[valid].all()
    assert result.n_regions == len(np.unique(result.labels[valid]))
    np.testing.assert_array_equal((result.confidence > 0) & (result.confidence <= 1), valid)


def test_a_heavy_member_wins_and_anmi_follows_the_weights():
    rng = np.random.default_rng(0)
    own = patches(rng, 3)
    other = warped(own, 0.3, rng)
    result = fuse([own, other, other], weights=[30, 1, 1])
    assert np.mean(result.labels == own) > 0.99
    scores = [
        normalized_mutual_info_score(result.labels.ravel(), member.ravel(), average_method="geometric")
        for member in (own, other)
    ]
    assert result.anmi == pytest.approx(np.average(scores, weights=[30, 2]), abs=1e-3)


def test_devices_agree(cpu, cuda):
    rng = np.random.default_rng(0)
    truth = patches(rng, 3, (6, 12, 14), 2)
    masks = np.array([5 * speckled(truth, error, rng) for error in ERRORS])
    ours, theirs = fuse(cuda.to_device(masks), device=cuda), fuse(masks)
    for name in ("labels", "confidence", "boundaries"):
        np.testing.assert_array_equal(cuda.to_host(getattr(ours, name)), getattr(theirs, name))


def test_what_classes_cannot_do_is_refused():
    with pytest.raises(ValueError, match="400 values"):
        fuse([np.arange(400).reshape(20, 20)])
    with pytest.raises(ValueError, match="int32"):
        fuse([[[2**40, 0]]])
    with pytest.raises(ValueError, match="without classes=True"):
        fuse([np.eye(3)]).cut(1)
