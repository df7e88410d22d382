import numpy as np
import pytest

from gpuseg.backends.primitives.resample import refine, shrink
from tests.consensus_reference import photo


@pytest.mark.parametrize("dtype", [np.uint8, np.uint16, np.float32])
@pytest.mark.parametrize("shape", [(7, 10), (3, 4), (1, 1), (9, 23)])
def test_shrink_takes_the_mean_over_each_area(backend, dtype, shape):
    images = np.random.default_rng(0).integers(0, 256, (2, 7, 10, 3)).astype(dtype)
    if dtype == np.float32:
        images[0, 1, 1] = np.nan
    fine = images.repeat(shape[0], axis=1).repeat(shape[1], axis=2).reshape(2, shape[0], 7, shape[1], 10, 3)
    expected = np.ma.masked_invalid(fine.astype(float)).mean(axis=(2, 4)).filled(np.nan).transpose(0, 3, 1, 2)
    found = backend.to_host(shrink(backend, backend.to_device(images), *shape))
    np.testing.assert_allclose(found, expected, rtol=1e-6)


def refined(backend, image, labels):
    image = backend.to_device(image[None])
    planes = [shrink(backend, image, *shape) for shape in (labels.shape, image.shape[1:3])]
    return backend.to_host(refine(backend, backend.to_device(labels[None], np.int32), *planes))[0]


def test_refine_finds_an_edge_inside_coarse_pixels(backend):
    y, x = np.indices((30, 40))
    truth = (y - 14) ** 2 + (x - 21) ** 2 < 110
    np.testing.assert_array_equal(refined(backend, np.uint8(truth[..., None] * 90), truth[::2, ::2]), truth)


def test_refine_agrees_between_devices(cpu, cuda):
    image = photo(31, 45).astype(np.float32)
    image[:5, :7] = np.nan
    labels = np.random.default_rng(0).integers(0, 3, (4, 5)).repeat(4, axis=0).repeat(4, axis=1)
    labels[:2, :3] = -1
    np.testing.assert_array_equal(refined(cuda, image, labels), refined(cpu, image, labels))
