import numpy as np
import pytest
from scipy import ndimage

from gpuseg.backends.primitives.blur import blur
from gpuseg.ops.gaussian import half_gaussian, smooth

SIGMAS = (0, 0.4, 2.5)


def blurred(backend, planes):
    return backend.to_host(
        blur(backend, backend.to_device(planes), [half_gaussian(sigma) for sigma in SIGMAS])
    )


@pytest.mark.parametrize("shape", [(1, 1), (1, 30), (4, 3), (19, 33)])
def test_matches_scipy(backend, shape):
    planes = np.random.default_rng(0).random((2, 3, *shape), np.float32)
    expected = np.stack([ndimage.gaussian_filter(planes, sigma, axes=(2, 3)) for sigma in SIGMAS], axis=1)
    np.testing.assert_allclose(blurred(backend, planes), expected, atol=1e-6)  # float32 rounding


def test_no_data_acts_as_the_border(backend):
    planes = np.random.default_rng(1).random((1, 1, 7, 25), np.float32)
    framed = blurred(backend, np.pad(planes, ((0, 0), (0, 0), (3, 1), (2, 12)), constant_values=np.nan))
    np.testing.assert_array_equal(framed[..., 3:-1, 2:-12], blurred(backend, planes))
    assert np.isfinite(framed).sum() == len(SIGMAS) * planes.size


def test_devices_give_the_same_bits(cpu, cuda):
    planes = np.random.default_rng(2).random((2, 2, 21, 40), np.float32) * 255
    planes[planes > 250] = np.nan
    np.testing.assert_array_equal(blurred(cuda, planes), blurred(cpu, planes))


@pytest.mark.parametrize("spacing", [(2, 1), (4, 1, 2)])
def test_smoothing_follows_the_spacing(backend, spacing):
    planes = np.random.default_rng(3).random((2, 2, 5, 9, 30), np.float32)
    planes = planes if len(spacing) == 3 else planes[:, :, 0].copy()
    expected = [ndimage.gaussian_filter(planes, [0, 0, *np.divide(sigma, spacing)]) for sigma in SIGMAS]
    found = backend.to_host(smooth(backend, backend.to_device(planes), SIGMAS, spacing))
    np.testing.assert_allclose(found, np.stack(expected, axis=1), atol=1e-6)  # float32 rounding
