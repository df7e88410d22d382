"""``random_walker`` against scikit-image and exact solves, and on the inputs that break other tools."""

import inspect
import tracemalloc

import numpy as np
import pytest
from scipy import ndimage
from skimage import data as samples
from skimage import segmentation

from gpuseg import random_walker
from tests.walks import edge_shapes, exact_planes, scattered_seeds

PHOTO = samples.astronaut()[60:220:3, 150:300:3]
NOISE = np.random.default_rng(0).random((11, 12, 13, 2))


def assert_close(found, expected):
    np.testing.assert_allclose(found, expected, rtol=0, atol=1e-4)  # The documented bound.


def test_signature_extends_that_of_scikit_image():
    ours, theirs = (
        inspect.signature(f).parameters.values() for f in (random_walker, segmentation.random_walker)
    )
    assert [(p.name, p.kind, p.default) for p in ours][: len(theirs)] == [
        (p.name, p.kind, p.default) for p in theirs
    ]


@pytest.mark.parametrize(
    ("data", "shape", "options"),
    [
        (PHOTO, (54, 50), {"channel_axis": -1}),
        (PHOTO[:20, :21].transpose(2, 0, 1), (20, 21), {"channel_axis": 0, "beta": 20}),
        (PHOTO[::-1, :, 0].astype(np.int16) * 200 - 9000, (54, 50), {"spacing": (1, 2.5)}),
        (PHOTO[:20, :21, 1] > 100, (20, 21), {"beta": 10}),
        (NOISE[..., 0], (11, 12, 13), {"spacing": np.array([3, 1, 2])}),
        (np.asfortranarray(NOISE), (11, 12, 13), {"channel_axis": 3, "beta": 30}),
    ],
)
def test_matches_the_direct_solve_of_scikit_image(backend, data, shape, options):
    labels = scattered_seeds(shape, 3)
    labels[5:8, 3:9] = -1
    expected = segmentation.random_walker(data, labels, mode="bf", return_full_prob=True, **options)
    found = random_walker(data, labels, return_full_prob=True, device=backend, **options)
    assert found.dtype == expected.dtype
    assert_close(found, expected)
    clear = np.diff(np.sort(expected, axis=0), axis=0)[-1] > 1e-3
    result = random_walker(data, labels, device=backend, **options)
    np.testing.assert_array_equal(result[clear], expected.argmax(axis=0)[clear] + 1)
    np.testing.assert_array_equal(result == -1, labels == -1)


@pytest.mark.parametrize(
    ("options", "bound"), [({}, 1e-4), ({"mode": "cg", "tol": 0.5}, 1e-4), ({"tol": 0}, 1e-6)]
)
def test_smoothed_noise_at_a_huge_beta(backend, options, bound):
    image = ndimage.gaussian_filter(np.random.default_rng(0).random((50, 52)), 1)
    labels = scattered_seeds(image.shape, 3)
    weights = [np.exp(-5e3 / image.std() * np.diff(image, axis=axis) ** 2) + 1e-10 for axis in (0, 1)]
    found = random_walker(image, labels, 5e4, return_full_prob=True, device=backend, **options)
    assert found.min() >= 0 and found.max() <= 1
    np.testing.assert_allclose(found.sum(axis=0), 1, rtol=0, atol=1e-12)
    np.testing.assert_allclose(found, exact_planes(weights, labels), rtol=0, atol=bound)


@pytest.mark.parametrize("size", [12, 60])
def test_walled_seed_and_island(backend, size):
    labels = np.zeros((size, size), np.int8)
    labels[:3, :3] = labels[5:10, 5:10] = -2
    labels[1, 1], labels[6:9, 6:9], labels[-1, 0] = 7, 0, 3
    expected = np.where(labels == 0, 3, labels)
    expected[6:9, 6:9] = 0
    image = np.random.default_rng(0).random(labels.shape)
    np.testing.assert_array_equal(random_walker(image, labels, device=backend), expected)
    planes = random_walker(image, labels, return_full_prob=True, device=backend)
    np.testing.assert_array_equal(planes, [expected == 3, expected == 7])


def test_all_seeds(backend):
    labels = np.array([[3, 7, 7], [-1, 3, 3]])
    np.testing.assert_array_equal(random_walker(np.eye(2, 3), labels, device=backend), labels)
    planes = random_walker(np.eye(2, 3), labels, return_full_prob=True, device=backend)
    np.testing.assert_array_equal(planes, [labels == 3, labels == 7])


@pytest.mark.parametrize(
    ("dtype", "low", "high"),
    [("u1", 3, 255), ("i8", 7, 2**62 + 1), ("u8", 1, 2**64 - 1), ("f4", 3, 7), (">u2", 3, 7)],
)
def test_seeds_keep_their_values_and_inputs_are_untouched(backend, dtype, low, high):
    image, labels = np.array([[0.1, 0.1, 0.1, 0.9, 0.9]]), np.array([[high, 0, 0, 0, low]], dtype)
    image.flags.writeable = labels.flags.writeable = False
    result = random_walker(image, labels, copy=False, device=backend)
    assert result.dtype.name == labels.dtype.name
    assert result.tolist() == [[high, high, high, low, low]]


@pytest.mark.parametrize("height", [1, 61])
def test_constant_image_gives_a_ramp_and_ties_to_the_lower_label(backend, height):
    image, labels = np.full((height, 51), 0.3), np.zeros((height, 51), int)
    labels[:, 0], labels[:, -1] = 2, 1
    planes = random_walker(image, labels, return_full_prob=True, device=backend)
    assert_close(planes[0], np.tile(np.linspace(0, 1, 51), (height, 1)))
    assert (random_walker(image, labels, device=backend) == [2] * 25 + [1] * 26).all()


def test_no_data_is_a_wall_and_stays_unlabelled(backend):
    image, labels = NOISE[0].copy(), np.zeros((12, 13), np.uint8)
    image[:, 4, 0], image[0, 4, 0] = np.nan, np.inf
    labels[0, 0], labels[0, 5] = 1, 2
    assert (random_walker(image, labels, channel_axis=-1, device=backend) == [1] * 4 + [0] + [2] * 8).all()
    np.testing.assert_array_equal(random_walker(np.full((12, 13), np.nan), labels, device=backend), labels)


@pytest.mark.parametrize(("shape", "scale"), [((9, 7), 1e-300), ((50, 51), 1e307), ((8, 9, 10), 1)])
def test_the_callers_weights(backend, shape, scale):
    rng, labels = np.random.default_rng(0), scattered_seeds(shape, 2)
    weights = [np.exp(-rng.integers(0, 9, along)) * (rng.random(along) > 0.2) for along in edge_shapes(shape)]
    scaled = [scale * along for along in weights]
    found = random_walker(None, labels, weights=scaled, return_full_prob=True, device=backend)
    assert_close(found, exact_planes(weights, labels))


def test_many_labels_take_no_more_memory_than_few():
    image, peaks = np.random.default_rng(0).random((20, 20, 20)), []
    for n_labels in (8, 8, 100):
        labels = scattered_seeds(image.shape, n_labels)
        tracemalloc.start()
        result = random_walker(image, labels, beta=10, device="cpu")
        peaks.append(tracemalloc.get_traced_memory()[1])
        tracemalloc.stop()
    assert peaks[2] < 1.2 * peaks[1]
    planes = random_walker(image, labels, beta=10, return_full_prob=True, device="cpu")
    assert_close(np.take_along_axis(planes, result[None] - 1, axis=0)[0], planes.max(axis=0))


def test_gpu_arrays_stay_on_the_gpu(cuda):
    labels = scattered_seeds((54, 50), 2)
    result = random_walker(cuda.to_device(PHOTO), cuda.to_device(labels), channel_axis=-1, device=cuda)
    assert isinstance(result, cuda.xp.ndarray)
    assert (
        cuda.to_host(result) == random_walker(PHOTO, labels, channel_axis=-1, device="cpu")
    ).mean() >= 0.999


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"labels": np.zeros((3, 4))}, "no seeds"),
        ({"labels": np.full((3, 4), np.nan)}, "labels holds NaN"),
        ({"labels": np.ones(4)}, r"labels has shape \(4,\)"),
        ({"labels": np.broadcast_to(1, (2**15, 2**14))}, "the limit is"),
        ({"data": np.ones((3, 4, 3))}, "channel_axis="),
        ({"data": np.ones((4, 3))}, r"shape \(4, 3\)"),
        ({"data": np.ones((3, 4, 1100)), "channel_axis": -1}, "1100 channels"),
        ({"data": np.eye(3, 4) * 1e300}, "too large"),
        ({"data": None}, "data is a NoneType"),
        ({"channel_axis": -1}, "channel_axis=-1"),
        ({"beta": -1}, "beta is -1"),
        ({"mode": "lu"}, "mode is 'lu'"),
        ({"spacing": (1, 2, 3)}, "2 positive numbers"),
        ({"spacing": (1, 0)}, "2 positive numbers"),
        ({"weights": [np.ones((2, 4)), np.ones((3, 3))]}, "pass None"),
        ({"data": None, "weights": np.ones((2, 3, 4))}, r"\[\(2, 4\), \(3, 3\)\]"),
        ({"data": None, "weights": [np.ones((2, 4)), -np.ones((3, 3))]}, "negative"),
    ],
)
def test_bad_input_is_named(changes, message):
    with pytest.raises((ValueError, TypeError), match=message):
        random_walker(**{"data": np.ones((3, 4)), "labels": np.eye(3, 4), "device": "cpu", **changes})
