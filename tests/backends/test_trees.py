import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from gpuseg.backends import resolve
from gpuseg.backends.forest import Forest
from gpuseg.backends.primitives.trees import forest_scores, prepare_forest
from tests.forests import random_forest, walk_forest

STUMP = Forest(*map(np.array, ([0] * 3, [0.5] * 3, [1, -1, -1], [2, -1, -1], [0, -1, 1], [0], [0], [0])))


def scores(backend, forest, features):
    out = backend.xp.empty((len(forest.bias), features.shape[1]), np.float32)
    forest_scores(backend, prepare_forest(backend, forest), backend.to_device(features, np.float32), out)
    return backend.to_host(out)


def assert_walks_alike(backend, forest, n_features, n_pixels):
    """On features of which half lie exactly on thresholds."""
    rng = np.random.default_rng(0)
    features = rng.normal(size=(n_features, n_pixels)).astype(np.float32)
    if len(forest.threshold):
        features[:, ::2] = rng.choice(forest.threshold, features[:, ::2].shape)
    np.testing.assert_allclose(scores(backend, forest, features), walk_forest(forest, features), atol=1e-6)


@given(
    n_trees=st.integers(0, 20),
    n_leaves=st.integers(1, 70),
    n_features=st.integers(1, 9),
    n_classes=st.integers(1, 9),
    n_pixels=st.integers(0, 600),
    n_thresholds=st.integers(1, 300),
)
def test_matches_a_plain_walk(backend, n_trees, n_leaves, n_features, n_classes, n_pixels, n_thresholds):
    rng = np.random.default_rng(n_pixels)
    forest = random_forest(rng, n_trees, n_leaves, n_features, n_classes, n_thresholds=n_thresholds)
    assert_walks_alike(backend, forest, n_features, n_pixels)


@pytest.mark.parametrize("n_features", [2, 1500], ids=["many thresholds", "many features"])
def test_the_largest_trees(backend, n_features):
    forest = random_forest(np.random.default_rng(1), 13, 256, n_features, 2, n_thresholds=2000)
    assert_walks_alike(backend, forest, n_features, 300)


@pytest.mark.parametrize("sign", [1, -1])
def test_a_chain_of_255_splits(backend, sign):
    nodes = np.arange(511)
    splits = (nodes % 2 == 0) & (nodes < 510)
    children = [np.where(splits, nodes + step, -1) for step in (1, 2)][::sign]
    threshold = (sign * (nodes / 128 - 2)).astype(np.float32)
    forest = Forest(nodes * 0, threshold, *children, nodes / 512, [0], [0], [0.0])
    assert_walks_alike(backend, forest, 1, 700)


def test_values_that_are_not_ordinary(backend):
    features = np.array([[np.nan, -np.inf, np.inf, 0.5, 0.0, -0.0, -1e-30]])
    assert scores(backend, STUMP, features).tolist() == [[-1, -1, 1, -1, -1, -1, -1]]
    below_zero = STUMP._replace(threshold=np.nextafter(np.zeros(3, np.float32), -1))
    assert scores(backend, below_zero, features).tolist() == [[-1, -1, 1, 1, 1, 1, -1]]


def test_every_backend_and_every_position_gives_the_same_bits(backend):
    rng = np.random.default_rng(2)
    forest, features = random_forest(rng, 90, 31, 12, 3), rng.normal(size=(12, 4500))
    expected = scores(resolve("cpu", 1), forest, features)
    np.testing.assert_array_equal(scores(backend, forest, features[:, 77:]), expected[:, 77:])


def test_scores_of_the_wrong_shape_are_refused(backend):
    features, out = backend.xp.zeros((2, 1, 5), np.float32)
    with pytest.raises(ValueError, match=r"shape \(2, 5\), not \(1, 5\)"):
        forest_scores(backend, prepare_forest(backend, STUMP._replace(bias=[0, 0])), features, out)


@pytest.mark.parametrize(
    ("damage", "message"),
    [
        ({"left": [0, -1, -1]}, "reached twice"),
        ({"right": [1, -1, -1]}, "reached twice"),
        ({"left": [3, -1, -1]}, "not among the nodes"),
        ({"right": [3, -1, -1]}, "not among the nodes"),
        ({"right": [-1, -1, -1]}, "negative"),
        ({"roots": [3]}, "not among the nodes"),
        ({"roots": [-1]}, "negative"),
        ({"roots": [0, 1]}, "a root and a class"),
        ({"classes": [1]}, "no bias"),
        ({"bias": []}, "no classes"),
        ({"bias": [[0]]}, "one-dimensional"),
        ({"value": [0, 1]}, "differ in length"),
        ({"value": [0, 1, np.inf]}, "not finite"),
        ({"threshold": [np.nan] * 3}, "NaN"),
        ({"feature": [-1, 0, 0]}, "out of range"),
        ({"feature": [1, 0, 0]}, "reads feature 1, but there are only 1"),
        (random_forest(np.random.default_rng(0), 1, 257, 1, 1)._asdict(), "more than 256 leaves"),
    ],
)
def test_a_damaged_forest_is_refused_before_it_runs(backend, damage, message):
    with pytest.raises(ValueError, match=message):
        STUMP._replace(**damage).check(1)
    with pytest.raises(ValueError, match=message):
        scores(backend, STUMP._replace(**damage), np.zeros((1, 5)))
