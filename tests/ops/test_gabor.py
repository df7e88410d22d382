from functools import partial

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy import ndimage, signal
from skimage import data, filters

import gpuseg
from gpuseg.backends.borders import MODES
from gpuseg.ops.gabor import bank_magnitudes
from tests.host import host_backend

PHOTO = data.camera()[100:137, 120:261]
FREQUENCIES = (0.2, 0.45)
THETAS = tuple(np.arange(6) * np.pi / 6)


def assert_close(result, expected, share=1e-5):
    """Within ``share`` of each response's range."""
    ranges = np.ptp(expected, axis=(-2, -1), keepdims=True)
    assert np.shape(result) == np.shape(expected)
    assert (np.abs(np.subtract(result, expected)) <= share * ranges).all()


def magnitudes(image, frequencies, thetas, **options):
    image = image.astype(float)
    return np.array([[np.hypot(*filters.gabor(image, f, t, **options)) for t in thetas] for f in frequencies])


@pytest.mark.parametrize(
    "options",
    [
        {"frequency": 0.15},
        {"frequency": -0.3, "theta": 2.0, "offset": 1.1},
        {"frequency": 0.4, "theta": -0.4, "bandwidth": 0.5, "n_stds": 2},
        {"frequency": 0.2, "theta": np.pi / 2, "sigma_x": 1, "sigma_y": 3},
        {"frequency": 0.2, "theta": 0.7, "sigma_x": 4, "sigma_y": 0.8, "offset": -0.5},
        {"frequency": 0.3, "theta": 2.5, "sigma_y": 4},
        {"frequency": 0.1, "theta": 0.4, "sigma_x": 7, "sigma_y": 8},
        {"frequency": 0, "sigma_x": 2, "sigma_y": 2, "offset": 1},
        *({"frequency": 0.3, "theta": 1, "mode": mode, "cval": 70} for mode in MODES),
    ],
)
def test_gabor_matches_scikit_image(backend, options):
    expected = filters.gabor(PHOTO.astype(float), **options)
    assert_close(gpuseg.gabor(PHOTO.astype(float), **options, device=backend), expected, 1e-9)


@pytest.mark.parametrize(
    ("given", "made"), [("?", "f8"), ("u1", "f8"), ("i8", "f8"), ("f2", "f4"), ("f4", "f4")]
)
def test_faint_stripes_survive_in_every_type(backend, given, made):
    stripes = np.tile([0, 0, 1, 1], (20, 8))
    image = (stripes if given == "?" else 200 + 2 * stripes).astype(given)
    real, imaginary = gpuseg.gabor(image, 0.25, device=backend)
    assert real.dtype == imaginary.dtype == made
    assert_close([real, imaginary], filters.gabor(image.astype(float), 0.25))
    assert_close(gpuseg.gabor_bank(image, [0.25], [0], device=backend), magnitudes(image, [0.25], [0]))


@given(
    height=st.integers(1, 12),
    width=st.integers(1, 12),
    frequency=st.floats(0.1, 0.6),
    theta=st.floats(-7, 7),
    mode=st.sampled_from(
        [("reflect", "symmetric"), ("mirror", "reflect"), ("nearest", "edge"), ("wrap", "wrap")]
    ),
)
def test_images_smaller_than_the_kernel(backend, height, width, frequency, theta, mode):
    image = np.random.default_rng(height).random((width, height)).T
    kernel = filters.gabor_kernel(frequency, theta)
    padded = np.pad(image, [(length // 2,) * 2 for length in kernel.shape], mode[1])
    expected = signal.convolve2d(padded, kernel, "valid")
    real, imaginary = gpuseg.gabor(image, frequency, theta, mode=mode[0], device=backend)
    np.testing.assert_allclose(real + 1j * imaginary, expected, atol=1e-12)
    bank = gpuseg.gabor_bank(image, frequency, theta, mode=mode[0], device=backend)
    np.testing.assert_allclose(bank[0, 0], np.abs(expected), atol=1e-6)


def test_the_largest_kernel_fits(backend):
    image = np.zeros((3, 5))
    image[1, 2] = 1
    real, imaginary = gpuseg.gabor(image, 0.0066, mode="constant", device=backend)
    np.testing.assert_allclose(real + 1j * imaginary, filters.gabor_kernel(0.0066)[255:258, 254:259])


@pytest.mark.parametrize(
    ("thetas", "options"),
    [
        (THETAS, {}),
        ((0.3, 0.3, -0.3, 0.3 + np.pi, np.pi - 0.3, 0, np.pi), {"bandwidth": 1.5}),
        ((1, 2), {"mode": "constant", "cval": 40}),
        ((0, 1), {"sigma_x": 1.5, "sigma_y": 3}),
    ],
)
def test_the_bank_matches_scikit_image(backend, thetas, options):
    bank = gpuseg.gabor_bank(PHOTO, FREQUENCIES, thetas, **options, device=backend)
    assert bank.dtype == np.float32
    assert_close(bank, magnitudes(PHOTO, FREQUENCIES, thetas, **options))


@pytest.mark.parametrize("image", [PHOTO + 5000.0, PHOTO * 1e-24, PHOTO * 1e24, np.pad([[1e-24]], 20)])
def test_the_bank_keeps_its_precision_at_any_level_and_scale(backend, image):
    assert_close(gpuseg.gabor_bank(image, [0.3], [0.5], device=backend), magnitudes(image, [0.3], [0.5]))


@pytest.mark.parametrize("options", [{}, {"sigma_y": 3}])
def test_no_data_counts_as_the_centre_pixel(backend, options):
    image = PHOTO.astype(float)
    image[:9, :12], image[20, 130] = np.nan, np.inf
    holes, kernel = ~np.isfinite(image), filters.gabor_kernel(0.3, 1.0, **options)
    filled = np.where(holes, 0, image)
    expected = ndimage.convolve(filled, kernel) + filled * ndimage.convolve(holes * 1.0, kernel)
    expected[holes] = np.nan
    real, imaginary = gpuseg.gabor(image, 0.3, 1.0, **options, device=backend)
    np.testing.assert_allclose(real + 1j * imaginary, expected, atol=1e-8)
    bank = gpuseg.gabor_bank(image, [0.3], [1.0], **options, device=backend)
    np.testing.assert_allclose(bank[0, 0], np.abs(expected), atol=1e-4)


def test_tiles_and_batches_give_the_same_bits(backend):
    image = np.random.default_rng(0).random((90, 560), np.float32)
    image[40:43, 30:35] = np.nan
    bank = (0.3,), THETAS[:3]
    halo = max(max(filters.gabor_kernel(0.3, theta).shape) for theta in bank[1]) // 2
    whole = backend.to_host(bank_magnitudes(backend, backend.to_device(image[None]), *bank))[:, 0]
    corners = [(6, 6), (31, 17), (55, 495), (40, 36)]
    tiles = np.stack([image[y - halo : y + 21 + halo, x - halo : x + 35 + halo] for y, x in corners])
    out = backend.xp.empty((3, len(corners) * 21 * 35), np.float32)
    result = backend.to_host(bank_magnitudes(backend, backend.to_device(tiles), *bank, halo, out))
    for index, (y, x) in enumerate(corners):
        np.testing.assert_array_equal(result[:, index], whole[:, y : y + 21, x : x + 35])


def test_threads_do_not_change_the_bits():
    image = data.camera()[:150].repeat(2, axis=1)
    for call, arguments in ((gpuseg.gabor, (0.4, 1)), (gpuseg.gabor_bank, ([0.4], [1]))):
        one, three = (call(image, *arguments, device="cpu", threads=threads) for threads in (1, 3))
        np.testing.assert_array_equal(one, three)
    assert_close(one, magnitudes(image, [0.4], [1]))


def test_device_arrays_stay_on_the_device(cuda):
    image = cuda.to_device(PHOTO)[:, ::2]
    assert_close(
        gpuseg.gabor_bank(image, [0.4], [1], device=cuda).get(), magnitudes(PHOTO[:, ::2], [0.4], [1])
    )
    assert all(isinstance(part, cuda.xp.ndarray) for part in gpuseg.gabor(image, 0.4, device=cuda))


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"frequency": 0}, "frequency is 0"),
        ({"frequency": 0.001}, "reaches 1,687 pixels, and the limit is 256"),
        ({"theta": np.nan}, "theta is nan"),
        ({"bandwidth": 0}, "bandwidth is 0"),
        ({"sigma_x": 0}, "sigma_x is 0"),
        ({"mode": None}, "mode is None"),
    ],
)
def test_bad_arguments_are_named(options, message):
    with pytest.raises(ValueError, match=message):
        gpuseg.gabor(PHOTO, **{"frequency": 0.2, **options})


@pytest.mark.parametrize("thetas", [[], [[0, 1]], [np.inf]])
def test_bad_lists_are_named(thetas):
    with pytest.raises(ValueError, match="thetas is"):
        gpuseg.gabor_bank(PHOTO, [0.2], thetas)


def test_a_kernel_too_wide_for_shared_memory_is_refused():
    backend, image = host_backend(), np.eye(3)
    backend.driver.max_shared_bytes = 64 << 10
    wide = partial(gpuseg.gabor, image, 0.1, sigma_y=1, n_stds=1)
    np.testing.assert_allclose(wide(sigma_x=191, device=backend), wide(sigma_x=191, device="cpu"), atol=1e-15)
    with pytest.raises(ValueError, match=r"over 191 pixels.*device='cpu'"):
        wide(sigma_x=192, device=backend)
