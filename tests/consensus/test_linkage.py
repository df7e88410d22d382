"""The default preset's last linkage, against one that prices every pair afresh from its leaves."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from gpuseg.consensus.default import linkage
from gpuseg.consensus.default.dendrogram import joins_in_order
from gpuseg.consensus.default.leaves import Pieces, find_leaves

N_MEMBERS = 48
NEUTRAL_SIZE = 300.0


def slow_linkage(borders, apart, features, areas, min_size):
    def distance(first, second):
        own, other = features[first].sum(axis=0), features[second].sum(axis=0)
        return np.sqrt(max(1 - own @ other / np.linalg.norm(own) / np.linalg.norm(other), 0))

    def cost(first, second):
        pairs = np.ix_(first, second)
        a, b = areas[first].sum(), areas[second].sum()
        share = areas[first] @ apart[pairs] @ areas[second] / (a * b * N_MEMBERS)
        log_size = np.log(a * b / (a + b) / NEUTRAL_SIZE)
        urgency = linkage.URGENT * (min(a, b) < min_size)
        if features is None:
            return share + linkage.SIZE_WEIGHT * log_size + urgency
        steps = np.array([[distance([i], [j]) for j in second] for i in first])
        across = linkage._MEMBERS_ACROSS * apart[pairs] / N_MEMBERS + linkage._FEATURES_ACROSS * steps
        by_features = (linkage._FEATURES + linkage._SIZE_BY_FEATURES * log_size) * distance(first, second)
        return linkage._MEMBERS * share + by_features + np.average(across, weights=borders[pairs]) + urgency

    groups = {node: [node] for node in range(len(areas))}
    while offers := [
        (cost(first, second), a, b)
        for a, first in groups.items()
        for b, second in groups.items()
        if a < b and borders[np.ix_(first, second)].any()
    ]:
        price, a, b = min(offers)
        groups[a] += groups.pop(b)
        yield a, b, price


@pytest.mark.parametrize("guided", [False, True])
@given(n_nodes=st.integers(1, 11), density=st.sampled_from([0.2, 0.6]), seed=st.integers(0, 99))
def test_joins_are_the_cheapest_in_turn(guided, n_nodes, density, seed):
    rng = np.random.default_rng(seed)
    borders = np.triu(rng.integers(1, 30, (n_nodes, n_nodes)) * (rng.random((n_nodes, n_nodes)) < density), 1)
    signatures = rng.integers(0, 3, (N_MEMBERS, n_nodes))
    apart = (signatures[:, None] != signatures[:, :, None]).sum(axis=0)
    features = rng.normal(size=(n_nodes, 5)) if guided else None
    areas = rng.uniform(1, 1000, n_nodes)
    expected = np.reshape(list(slow_linkage(borders + borders.T, apart, features, areas, 100)), (-1, 3))
    products = features @ features.T if guided else linkage.NO_FEATURES
    joins, costs = linkage.link_neighbours(
        np.int32(borders), np.float32(apart), N_MEMBERS, products, areas, NEUTRAL_SIZE, 100.0
    )
    np.testing.assert_array_equal(joins, expected[:, :2])
    np.testing.assert_allclose(costs, expected[:, 2], atol=1e-6)


def test_fragments_join_the_longest_border_and_islands_keep_their_largest():
    # Pieces 0 - 1 - 2 in a row, the island 3 - 4, and 5 alone. They are the pieces 10 to 15 of their batch.
    indptr = np.int32([2, 3, 5, 6, 7, 8, 8])
    columns = np.int32([0, 0, 11, 10, 12, 11, 14, 13])
    lengths = np.int32([0, 0, 2, 2, 7, 7, 1, 1])
    leaves = find_leaves(Pieces(indptr, columns, lengths, 10, np.int32([90, 5, 80, 2, 3, 1])), 2)
    assert leaves.of_piece.tolist() == [1, 2, 2, 3, 3, 4]
    assert (leaves.cores.tolist(), leaves.areas.tolist()) == ([0, 2], [90, 85])
    assert leaves.borders.tolist() == [[0, 2], [0, 0]]


def test_joins_in_order_name_each_region_by_its_lowest_leaf():
    edges = np.array([(4, 3), (3, 4), (2, 4), (1, 5), (5, 3), (2, 1)])
    assert joins_in_order(edges, 6).tolist() == [[3, 4], [2, 3], [1, 5], [1, 2]]
