import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy.spatial.distance import cdist
from sklearn.svm import SVC

from gpuseg.backends.primitives.svm import RbfMachine, prepare_rbf, rbf_scores


def scores(backend, machine, features):
    out = backend.xp.empty((len(machine.bias), features.shape[1]), np.float32)
    rbf_scores(backend, prepare_rbf(backend, machine), backend.to_device(features, np.float32), out)
    return backend.to_host(out)


def problem(n_vectors, n_features, n_outputs, n_pixels):
    rng = np.random.default_rng(n_pixels)
    machine = RbfMachine(
        vectors=rng.normal(size=(n_vectors, n_features)),
        weights=rng.normal(size=(n_vectors, n_outputs)),
        bias=rng.normal(size=n_outputs),
        gamma=1 / n_features,
        center=rng.normal(size=n_features),
        scale=rng.choice([0, 0.5, 1, 1, 2], n_features),
    )
    return machine, rng.normal(size=(n_features, n_pixels)).astype(np.float32)


def assert_matches_the_formula(backend, machine, features):
    distances = cdist((features.T - machine.center) * machine.scale, machine.vectors, "sqeuclidean")
    expected = np.exp(-machine.gamma * distances) @ machine.weights + machine.bias
    np.testing.assert_allclose(scores(backend, machine, features), expected.T, atol=2e-5)


@given(st.integers(0, 90), st.integers(1, 20), st.integers(1, 8), st.integers(0, 300))
def test_matches_the_formula(backend, n_vectors, n_features, n_outputs, n_pixels):
    assert_matches_the_formula(backend, *problem(n_vectors, n_features, n_outputs, n_pixels))


def test_more_features_and_outputs_than_shared_memory_holds(backend):
    assert_matches_the_formula(backend, *problem(70, 600, 53, 140))


def test_matches_scikit_learn(backend):
    points = np.random.default_rng(0).normal(size=(200, 4))
    svc = SVC(gamma=0.3).fit(points, np.hypot(*points.T[:2]) > 1)
    machine = RbfMachine(svc.support_vectors_, svc.dual_coef_.T, svc.intercept_, 0.3, np.zeros(4), np.ones(4))
    np.testing.assert_allclose(
        scores(backend, machine, points.T)[0], svc.decision_function(points), atol=2e-5
    )


def test_a_pixel_has_the_same_bits_wherever_it_stands(backend):
    machine, features = problem(40, 7, 3, 2500)
    whole = scores(backend, machine, features)
    np.testing.assert_array_equal(scores(backend, machine, features[:, 77:400]), whole[:, 77:400])


def test_far_pixels_get_the_bias(backend):
    machine, _ = problem(20, 9, 2, 1)
    far = np.tile([1e3, -1e20, 3e38], (9, 1))
    np.testing.assert_allclose(scores(backend, machine, far).T, [machine.bias] * 3, rtol=1e-6)


@pytest.mark.parametrize(
    ("damage", "message"),
    [
        ({"weights": np.ones((4, 2))}, "shapes"),
        ({"center": np.ones(2)}, "shapes"),
        ({"gamma": -1.0}, "gamma"),
        ({"bias": np.full(2, np.nan)}, "finite"),
        ({"scale": np.ones(3)}, "reads feature 2, but there are only 2"),
    ],
)
def test_a_damaged_machine_is_refused_before_it_runs(backend, damage, message):
    machine, features = problem(5, 3, 2, 9)
    with pytest.raises(ValueError, match=message):
        scores(backend, machine._replace(**damage), features[:2])
