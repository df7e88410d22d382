import numpy as np
import pytest
from scipy import sparse
from scipy.sparse.linalg import splu

from gpuseg.backends.primitives.elimination import Graph, absorption


def solve(backend, links, to_seeds, starts):
    rows = sparse.hstack([links, to_seeds]).tocsr()
    n = links.shape[0]
    columns = np.where(rows.indices < n, rows.indices, ~(rows.indices - n)).astype(np.int32)
    graph = Graph(*map(backend.to_device, (rows.indptr.astype(np.int32), columns, rows.data.astype(float))))
    return backend.to_host(absorption(backend, graph, np.array(starts), to_seeds.shape[1]))


@pytest.mark.parametrize(
    ("n", "density"), [(1, 0), (40, 0.05), (150, 0.03)], ids=["one", "sparse", "much fill"]
)
def test_matches_superlu(backend, n, density):
    rng = np.random.default_rng(n)
    upper = sparse.triu(sparse.random(n, n, density, random_state=rng) + sparse.eye(n, k=1), 1)
    links, to_seeds = upper + upper.T, sparse.random(n, 35, 0.03, random_state=rng)
    laplacian = sparse.diags(np.ravel(links.sum(axis=1) + to_seeds.sum(axis=1))) - links
    expected = splu(laplacian.tocsc()).solve(to_seeds.toarray())
    twice = solve(
        backend, sparse.block_diag([links, links]), sparse.vstack([to_seeds, to_seeds]), [0, n, n, 2 * n]
    )
    np.testing.assert_allclose(twice[:n], expected, atol=2e-6)  # float32 substitution
    np.testing.assert_array_equal(twice[:n], twice[n:])


def test_threads_share_the_seeds_of_one_graph(cpu):
    links, to_seeds = sparse.eye(50, k=1) + sparse.eye(50, k=-1), sparse.random(50, 300, 0.05, random_state=0)
    alone, shared = (solve(cpu.with_threads(n), links, to_seeds, [0, 50]) for n in (1, 2))
    np.testing.assert_array_equal(alone, shared)
    np.testing.assert_allclose(shared.sum(axis=1), 1, atol=1e-6)


def test_rounding_does_not_add_up_along_a_path(backend):
    n = 4000
    to_seeds = sparse.coo_matrix(([1.0, 1.0], ([0, n - 1], [0, 1])))
    found = solve(backend, sparse.eye(n, k=1) + sparse.eye(n, k=-1), to_seeds, [0, n])
    np.testing.assert_allclose(found[:, 1], np.arange(1, n + 1) / (n + 1), atol=1e-6)


def test_nodes_that_reach_no_seed_get_zeros(backend):
    links = sparse.csr_matrix([[0, 1, 0, 0], [1, 0, 0, 0], [0, 0, 0, 0], [0, 0, 0, 0.0]])
    to_seeds = sparse.csr_matrix([[0, 0], [0, 0], [0, 0], [1, 3.0]])
    np.testing.assert_array_equal(
        solve(backend, links, to_seeds, [0, 4]), [[0, 0], [0, 0], [0, 0], [0.25, 0.75]]
    )
