import numpy as np
from hypothesis import given
from hypothesis import strategies as st

from gpuseg.backends.primitives.variation import STEPS_PER_UNIT, gradient_and_ripple, mean_and_spread

images = st.tuples(st.integers(1, 3), st.integers(1, 20), st.integers(1, 70))
shapes = images | st.tuples(st.integers(1, 3), st.integers(1, 5), st.integers(1, 9), st.integers(1, 9))


def holed_planes(shape, seed):
    rng = np.random.default_rng(seed)
    planes = rng.normal(40, 30, (2, *shape)).astype(np.float32)
    return np.where(rng.random((2, 1, *shape[1:])) < seed % 3 / 4, np.float32("nan"), planes)


@given(shape=shapes, seed=st.integers(0, 99))
def test_moments_are_numpys_to_within_a_step_and_the_same_everywhere(backend, cpu, shape, seed):
    planes = holed_planes(shape, seed)
    found = backend.to_host(mean_and_spread(backend, backend.to_device(planes), 100))
    masked = np.ma.masked_invalid(planes.reshape(2, -1).astype(float))
    expected = [masked.mean(axis=1).filled(0), masked.std(axis=1).filled(0)]
    np.testing.assert_allclose(found, expected, atol=2 * 100 / STEPS_PER_UNIT)
    np.testing.assert_array_equal(found, mean_and_spread(cpu, planes, 100))


@given(shape=shapes, seed=st.integers(0, 99))
def test_gradient_and_ripple_follow_their_definitions(backend, cpu, shape, seed):
    planes = holed_planes(shape, seed)
    squares = np.zeros((2, *planes.shape))
    for axis in range(2, planes.ndim):
        steps = np.nan_to_num(np.diff(planes, axis=axis, prepend=np.nan, append=np.nan))
        before, after = np.delete(steps, -1, axis), np.delete(steps, 0, axis)
        squares += np.square(
            [(before + after) / 2, np.minimum(abs(before), abs(after)) * (before * after < 0)]
        )
    expected = np.sqrt(squares[:, :, :1] + 4 * squares[:, :, 1:].sum(axis=2, keepdims=True))
    found = backend.to_host(gradient_and_ripple(backend, backend.to_device(planes)))
    np.testing.assert_allclose(found, expected + 0 * planes[:, :1], atol=1e-3)
    np.testing.assert_array_equal(found, gradient_and_ripple(cpu, planes))
