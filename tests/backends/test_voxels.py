import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy import ndimage

from gpuseg.backends.primitives.voxels import derivatives, eigenvalues, gradient_products, smooth_across
from gpuseg.ops.gaussian import gaussian_taps

TAPS = gaussian_taps(2.0, 6).astype(np.float32)


def noise(*shape):
    return np.random.default_rng(0).normal(size=shape).astype(np.float32)


def run(backend, primitive, array, *arguments):
    return backend.to_host(primitive(backend, backend.to_device(array), *arguments))


@pytest.mark.parametrize(("shape", "span"), [((2, 9, 5, 300), range(2, 8)), ((2, 1, 1), range(2))])
def test_smoothing_is_scipys(backend, shape, span):
    volumes = noise(*shape)
    expected = ndimage.gaussian_filter1d(volumes, 2, axis=-3, radius=6)[..., span, :, :]
    np.testing.assert_allclose(run(backend, smooth_across, volumes, TAPS, span), expected, atol=1e-6)


def test_derivatives_of_a_quadratic_are_exact_in_physical_units(backend):
    spacing = np.array([0.5, 2, 1])
    places = np.moveaxis(np.indices((7, 5, 6)), 0, -1) * spacing
    hessian = np.array([[2, 3, -1], [3, -4, 5], [-1, 5, 6]])
    volume = 0.5 * np.einsum("...i,ij,...j", places, hessian, places)
    found = run(backend, derivatives, volume.astype(np.float32), range(2, 5), 2, (1, 0.5, 1))[..., 1:-1, 1:-1]
    gradient = np.moveaxis(places @ hessian, -1, 0)[:, 2:5, 1:-1, 1:-1]
    np.testing.assert_allclose(found[0], np.linalg.norm(gradient, axis=0), rtol=1e-6)
    np.testing.assert_array_equal(found[1:4], gradient)
    assert (found[4:].reshape(6, -1).T == [2, -4, 6, 3, -1, 5]).all()


def test_products_are_those_of_the_gradient(backend):
    arguments = (noise(4, 5, 6), range(1, 4), 2, (0.3, 0.9, 1.1))
    dz, dy, dx = run(backend, derivatives, *arguments)[1:4]
    expected = [dz * dz, dy * dy, dx * dx, dz * dy, dz * dx, dy * dx]
    np.testing.assert_array_equal(run(backend, gradient_products, *arguments), expected)


@given(st.integers(0, 999), st.sampled_from([1e-9, 1, 1e12]), st.booleans())
def test_eigenvalues_are_numpys(backend, seed, scale, coincide):
    random = np.random.default_rng(seed)
    values = random.normal(size=(40, 3))
    if coincide:
        values[:, 1] = values[:, 0]
        values[:3] = [[0], [1], [-2]]
    axes = np.linalg.qr(random.normal(size=(40, 3, 3)))[0]
    matrices = axes * values[:, None] @ axes.transpose(0, 2, 1) * scale
    tensors = matrices[:, [0, 1, 2, 0, 0, 1], [0, 1, 2, 1, 2, 2]].T.astype(np.float32)
    found = run(backend, eigenvalues, tensors) / scale
    np.testing.assert_allclose(found.T, np.sort(values)[:, ::-1], atol=3e-3 if coincide else 2e-4)


@pytest.mark.parametrize("shape", [(5, 7, 45), (1, 1, 1)])
def test_backends_give_the_same_bits(cpu, cuda, shape):
    span = range(shape[0])
    for primitive, array, arguments in [
        (smooth_across, noise(*shape), (TAPS, span)),
        (derivatives, noise(*shape), (span, 3, (0.3, 0.9, 1.1))),
        (gradient_products, noise(*shape), (span, 2, (0.3, 0.9, 1.1))),
        (eigenvalues, noise(6, *shape), ()),
    ]:
        np.testing.assert_array_equal(
            run(cuda, primitive, array, *arguments), run(cpu, primitive, array, *arguments)
        )
