import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from skimage import data, filters

import gpuseg
from gpuseg.backends.primitives.roberts import roberts

PHOTO = data.camera()[100:161, 200:283]


@pytest.mark.parametrize("dtype", ["?", "u1", "i1", "u2", ">u2", "i4", "i8", "f2", "f4", "f8", "g"])
def test_matches_scikit_image_for_every_type(backend, dtype):
    image = PHOTO > 90 if dtype == "?" else PHOTO.astype(dtype)
    expected, result = filters.roberts(image), gpuseg.roberts(image, device=backend)
    assert result.dtype == expected.dtype
    np.testing.assert_allclose(result, expected, rtol=4 * np.finfo(result.dtype).eps)


@given(height=st.integers(1, 9), width=st.integers(1, 40), seed=st.integers(0, 99))
def test_matches_scikit_image_on_any_shape_and_mask(backend, height, width, seed):
    rng = np.random.default_rng(seed)
    image, mask = rng.random((width, height)).T, rng.random((height, width)) > 0.1
    np.testing.assert_allclose(gpuseg.roberts(image, device=backend), filters.roberts(image))
    np.testing.assert_allclose(gpuseg.roberts(image, mask, device=backend), filters.roberts(image, mask))


@pytest.mark.parametrize("missing", [np.nan, np.inf])
def test_no_data_stays_where_it_is(backend, missing):
    image, expected = np.ones((2, 6, 7)) * [[[5]], [[0]]]
    image[2, 3], expected[2, 3] = missing, np.nan
    np.testing.assert_array_equal(gpuseg.roberts(image, device=backend), expected)


def test_images_of_a_batch_do_not_mix(backend):
    images = np.random.default_rng(0).random((3, 6, 11), np.float32)
    result = backend.to_host(roberts(backend, backend.to_device(images)))
    np.testing.assert_allclose(result, [filters.roberts(image) for image in images], rtol=1e-6)


def test_device_arrays_stay_on_the_device(cuda):
    result = gpuseg.roberts(cuda.to_device(PHOTO)[::2], device=cuda)
    assert isinstance(result, cuda.xp.ndarray)
    np.testing.assert_allclose(result.get(), filters.roberts(PHOTO[::2]))


def test_bad_arguments_are_named():
    with pytest.raises(ValueError, match=r"image has shape \(4, 4, 3\)"):
        gpuseg.roberts(np.zeros((4, 4, 3)))
    with pytest.raises(ValueError, match=r"image has shape \(0, 4\)"):
        gpuseg.roberts(np.zeros((0, 4)))
    with pytest.raises(ValueError, match="the limit is"):
        gpuseg.roberts(np.broadcast_to(0, (50_000, 50_000)))
    with pytest.raises(ValueError, match=r"mask has shape \(4,\)"):
        gpuseg.roberts(np.zeros((4, 4)), np.ones(4))
