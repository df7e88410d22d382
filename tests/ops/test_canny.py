import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy import ndimage
from skimage import data, draw, feature

import gpuseg
from gpuseg.backends.borders import MODES
from gpuseg.backends.primitives.canny import hysteresis
from gpuseg.ops.canny import local_edges

PHOTO = data.camera()[100:191, 200:303]
MASK = np.hypot(*np.ogrid[-45:46, -51:52]) < 44


def assert_same_edges(backend, image, *args, **options):
    expected = feature.canny(image, *args, **options)
    np.testing.assert_array_equal(
        gpuseg.canny(image, *args, **options, device=backend), expected, strict=True
    )
    return expected


@pytest.mark.parametrize(
    "image",
    [
        PHOTO,
        PHOTO > 90,
        PHOTO.astype(np.uint16) * 257,
        (PHOTO - 128).astype(np.int8),
        *((PHOTO / 255).astype(dtype) for dtype in ("f2", "f4", "f8")),
    ],
    ids=lambda image: image.dtype.name,
)
def test_matches_scikit_image_for_every_type(backend, image):
    assert assert_same_edges(backend, image).any()
    assert assert_same_edges(backend, image, mask=MASK).any()


@pytest.mark.parametrize(
    "options",
    [
        {"sigma": 0},
        {"sigma": 3.3, "low_threshold": 0, "high_threshold": 20},
        {"sigma": (0.7, 2)},
        {"low_threshold": 10, "high_threshold": 150},
        {"use_quantiles": True},
        {"use_quantiles": True, "low_threshold": 0.6, "high_threshold": 0.95, "mask": MASK},
        *({"mode": mode, "cval": 0.3} for mode in MODES),
        {"mode": "mirror", "mask": MASK.astype(np.uint8) * 255},
    ],
)
def test_matches_scikit_image_for_every_option(backend, options):
    assert assert_same_edges(backend, PHOTO, **options).any()


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
def test_breaks_the_ties_of_a_drawing_as_scikit_image_does(backend, dtype):
    drawing = np.tri(70, 90, -30, dtype)
    drawing[5:25, 40:80] = 0.7
    drawing[draw.disk((48, 60), 14)] = 1
    for sigma in (1, 2):
        assert assert_same_edges(backend, drawing, sigma).any()


@given(
    height=st.integers(1, 20), width=st.integers(1, 40), mode=st.sampled_from(MODES), seed=st.integers(0, 99)
)
def test_matches_scikit_image_on_any_shape(backend, height, width, mode, seed):
    assert_same_edges(backend, 3 * np.random.default_rng(seed).random((width, height)).T, 1.5, mode=mode)


@pytest.mark.parametrize("mode", ["constant", "reflect"])
def test_no_data_acts_as_a_mask(backend, mode):
    image = np.where(MASK, PHOTO / 255, np.nan)
    image[0, 0] = np.inf
    expected = feature.canny(PHOTO / 255, mask=MASK, mode=mode)
    np.testing.assert_array_equal(gpuseg.canny(image, mode=mode, device=backend), expected)
    assert not gpuseg.canny(np.full((5, 5), np.nan), use_quantiles=True, mode=mode, device=backend).any()


def test_threads_do_not_change_the_edges():
    image = data.camera()
    np.testing.assert_array_equal(gpuseg.canny(image, device="cpu", threads=3), feature.canny(image))


@given(seed=st.integers(0, 999), reach=st.sampled_from([None, 0, 1, 5]))
def test_hysteresis_is_dilation_within_the_weak_pixels(backend, seed, reach):
    strengths = np.random.default_rng(seed).random((2, 21, 37), np.float32)
    weak = np.pad(strengths[:, 1:-1, 1:-1] >= 0.625, ((0, 0), (1, 1), (1, 1)))
    expected = weak & (strengths >= 0.984375)
    if reach != 0:
        expected = ndimage.binary_dilation(expected, np.ones((1, 3, 3)), reach or -1, weak)
    edges = hysteresis(backend, backend.to_device(strengths), 0.625, 0.984375, reach)
    np.testing.assert_array_equal(backend.to_host(edges), expected)


def test_a_long_faint_edge_is_followed_only_so_far_and_tiles_are_exact(backend):
    image = np.zeros((40, 300), np.float32)
    image[20:] = 0.05 + 0.2 * np.exp(-np.arange(300) / 10)
    image[20] /= 2
    assert assert_same_edges(backend, image)[20, 1:-1].all()

    def edges(pixels):
        return backend.to_host(local_edges(backend, backend.to_device(pixels[None]), 1.0, 0.1, 0.2, 8))[0]

    whole, halo = edges(image), 4 + 2 + 8
    assert whole[20, 1:25].all() and not whole[:, 40:].any()
    for left in range(halo, 40, 3):
        tile = edges(image[:, left - halo : left + 3 + halo])
        np.testing.assert_array_equal(tile[:, halo:-halo], whole[:, left : left + 3])


def test_images_of_a_batch_do_not_mix(backend):
    images = np.stack([PHOTO, PHOTO[::-1], PHOTO.T[:91, :91][:, np.arange(103) % 91]]) / np.float32(255)
    images[1, 80:, :30] = np.nan
    edges = backend.to_host(local_edges(backend, backend.to_device(images), 1.0, 0.1, 0.1, 0))
    expected = [feature.canny(image, 1.0, 0.1, 0.1, np.isfinite(image)) for image in images]
    np.testing.assert_array_equal(edges, expected)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"sigma": -1}, "sigma is -1"),
        ({"sigma": (1, 2, 3)}, r"sigma is \(1, 2, 3\)"),
        ({"low_threshold": 100}, "low_threshold is 100; pass at most high_threshold, which is 51"),
        ({"high_threshold": 2, "use_quantiles": True}, "high_threshold is 2"),
        ({"mode": "edge"}, "mode is 'edge'"),
        ({"cval": np.nan}, "cval is nan"),
    ],
)
def test_bad_arguments_are_named(options, message):
    with pytest.raises(ValueError, match=message):
        gpuseg.canny(**{"image": PHOTO, **options})


def test_numbers_may_be_arrays_of_no_axes(backend):
    numbers = 1.5, 10, 30
    arrays = (backend.to_device(np.array(number)) for number in numbers)
    np.testing.assert_array_equal(
        gpuseg.canny(PHOTO, *arrays, device=backend), feature.canny(PHOTO, *numbers)
    )
