"""The walker's solvers on general graphs, against exact elimination."""

import numpy as np
import pytest
from hypothesis import example, given, settings
from hypothesis import strategies as st

from gpuseg.backends import resolve
from gpuseg.backends.primitives.aggregation import Laplacian, aggregate
from gpuseg.backends.primitives.grid_graph import grid_graph
from gpuseg.ops import conjugate_gradient, multilevel, walker
from gpuseg.ops.conjugate_gradient import ConjugateGradient, NotConverged
from tests.host import host_backend, traffic
from tests.walks import as_graph, edge_shapes, exact_walk, grid_matrices, scattered_seeds


def by_iteration(backend, graph, n_seeds):
    """Conjugate gradients alone, so that no fallback can hide a fault."""
    solver = ConjugateGradient(backend, graph, n_seeds)
    blocks = [backend.to_host(block) for block in solver.blocks(1e-5)]
    return np.vstack(blocks).T, backend.to_host(solver.reached)


def check_iteration(backend, weights, to_seeds):
    found, reached = by_iteration(backend, as_graph(backend, weights, to_seeds), to_seeds.shape[1])
    exact = exact_walk(weights, to_seeds)
    np.testing.assert_allclose(found, exact, rtol=0, atol=1e-5)
    np.testing.assert_array_equal(reached, exact.any(axis=1))


def coassociation_grid(shape, beta, rng):
    """Weights from 24 members, which cut the grid into nested blocks."""
    members = [
        np.kron(rng.integers(0, 4, shape), np.ones((size, size)))[: shape[0], : shape[1]]
        for size in rng.choice([3, 6, 12], 24)
    ]
    return [np.exp(-beta * (np.diff(members, axis=axis) != 0).mean(axis=0)) for axis in (1, 2)]


def random_grid(backend, shape, n_seeds=2):
    rng = np.random.default_rng(0)
    weights = [backend.to_device(10 ** rng.uniform(-4, 0, along)) for along in edge_shapes(shape)]
    return grid_graph(backend, weights, backend.to_device(scattered_seeds(shape, n_seeds)))


@pytest.mark.parametrize(("beta", "n_seeds"), [(10, 2), (30, 3), (60, 11), (120, 2), (120, 8), (600, 2)])
def test_coassociation_weights(backend, beta, n_seeds):
    weights = coassociation_grid((37, 41), beta, np.random.default_rng(beta))
    check_iteration(backend, *grid_matrices(weights, scattered_seeds((37, 41), n_seeds)))


@settings(max_examples=12)
@given(
    shape=st.sampled_from([(1, 600), (3, 4), (23, 31), (8, 9, 10)]),
    decades=st.sampled_from([0, 3, 10, 50]),
    cut=st.sampled_from([0, 0.2, 0.5]),
    seed=st.integers(0, 1000),
)
@example(shape=(1, 600), decades=50, cut=0, seed=143)  # One label converges long before the other.
def test_any_grid(backend, shape, decades, cut, seed):
    rng = np.random.default_rng(seed)
    weights = [
        10 ** rng.uniform(-decades, 0, along) * (rng.random(along) >= cut) for along in edge_shapes(shape)
    ]
    check_iteration(backend, *grid_matrices(weights, scattered_seeds(shape, 2, seed)))


@pytest.mark.parametrize("kind", ["star", "complete", "couples", "loners", "seeded"])
def test_graphs_that_are_hard_to_coarsen(backend, kind):
    n_nodes, rng = 600 if kind != "complete" else 300, np.random.default_rng(1)
    weights, to_seeds = np.zeros((n_nodes, n_nodes)), np.zeros((n_nodes, 2))
    to_seeds[1, 0], to_seeds[-1, 1] = 0.3, 1e-3
    if kind == "star":
        weights[0, 1:] = 10 ** rng.uniform(-8, 0, n_nodes - 1)
    elif kind == "complete":
        weights = np.triu(np.ones_like(weights), 1)
    elif kind == "couples":
        weights = np.diag(np.arange(1, n_nodes) % 2, 1).astype(float)
    elif kind == "seeded":
        weights, to_seeds = np.eye(n_nodes, k=1), rng.uniform(1, 2, to_seeds.shape)
    check_iteration(backend, weights + weights.T, to_seeds)


def test_levels_shrink_quickly(backend):
    sizes = [
        len(level.leak) for level in multilevel.build(backend, random_grid(backend, (90, 110))).operators
    ]
    assert len(sizes) > 2
    assert (np.divide(sizes[:-1], sizes[1:]) >= 3).all()


def test_few_iterations_and_none_waits_for_the_device():
    backend = host_backend()
    solver = ConjugateGradient(backend, random_grid(backend, (60, 70)), 2)
    with traffic.tally() as seen:
        list(solver.blocks(1e-5))
    n_iterations = backend.driver.launches["conjugate_gradient.advance"]
    assert 0 < n_iterations <= 32
    assert traffic.totals(seen)["waits"] == n_iterations // 4


def test_heavy_nodes_do_not_meet_through_a_light_pair(backend):
    """Their difference would be an error that neither smoothing nor a coarser level can see."""
    indptr, columns = (backend.to_device(part, np.int32) for part in ([0, 3, 4, 5, 6], [1, 2, 3, 0, 0, 0]))
    weights, ground, mass = map(
        backend.to_device, ([0.1, 1, 1, 0.1, 1, 1], np.zeros(4), [2.1, 0.1, 1e6, 1e6])
    )
    parents, coarse = aggregate(backend, Laplacian(indptr, columns, weights, weights, ground, mass), 7.0)
    assert parents.tolist() == [0, 0, 1, 2, 3]
    assert (coarse.indptr.tolist(), coarse.columns.tolist()) == ([0, 2, 3, 4], [1, 2, 0, 0])


def test_threads_do_not_change_the_answer():
    one, three = resolve("cpu", 1), resolve("cpu", 3)
    graph = random_grid(one, (380, 400))
    np.testing.assert_array_equal(walker.solve(one, graph, 2), walker.solve(three, graph, 2))


def test_runs_repeat_and_devices_agree(cuda, cpu):
    first, second = (cuda.to_host(walker.solve(cuda, random_grid(cuda, (60, 70), 3), 3)) for _ in range(2))
    np.testing.assert_array_equal(first, second)
    np.testing.assert_allclose(first, walker.solve(cpu, random_grid(cpu, (60, 70), 3), 3), rtol=0, atol=1e-5)


def test_elimination_takes_over_and_then_nothing_is_returned(cpu, monkeypatch):
    graph = random_grid(cpu, (50, 60))
    expected = walker.solve(cpu, graph, 2)
    monkeypatch.setattr(conjugate_gradient, "_MAX_ITERATIONS", 2)
    np.testing.assert_allclose(walker.solve(cpu, graph, 2), expected, rtol=0, atol=1e-5)
    monkeypatch.setattr(walker, "_FALL_BACK_UP_TO", 1000)
    with pytest.raises(NotConverged, match=r"residual of \d.* on 2,996 nodes"):
        walker.solve(cpu, graph, 2)


def test_an_early_stop_is_caught_by_the_sums(cpu, monkeypatch):
    monkeypatch.setattr(conjugate_gradient, "_SAFETY", 1e-6)
    monkeypatch.setattr(walker, "_FALL_BACK_UP_TO", 1000)
    with pytest.raises(NotConverged, match="sum of 1"):
        walker.solve(cpu, random_grid(cpu, (50, 60)), 2)


def test_a_graph_of_no_nodes(backend):
    assert walker.solve(backend, as_graph(backend, np.zeros((0, 0)), np.zeros((0, 3))), 3).shape == (0, 3)


@given(shape=st.lists(st.integers(1, 5), min_size=2, max_size=3), seed=st.integers(0, 1000))
def test_grid_graph_holds_each_edge_once(backend, shape, seed):
    rng = np.random.default_rng(seed)
    seeds = rng.choice(np.int32([-1, 0, 0, 0, 1, 1]), shape)
    seeds.ravel()[0] = 1
    weights = [rng.integers(0, 4, along).astype(float) for along in edge_shapes(shape)]
    graph = grid_graph(backend, list(map(backend.to_device, weights)), backend.to_device(seeds))
    indptr, columns, found = map(backend.to_host, graph)
    expected = np.hstack(grid_matrices(weights, seeds))
    assert len(found) == np.count_nonzero(expected)
    np.testing.assert_array_equal(
        found, expected[np.repeat(np.arange(len(expected)), np.diff(indptr)), columns]
    )
