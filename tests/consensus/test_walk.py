from itertools import pairwise

import numpy as np
import pytest

import gpuseg
from gpuseg.consensus.atoms import find_atoms
from gpuseg.consensus.seeds import choose_seeds, group_seeds
from gpuseg.consensus.walk import walk
from tests.consensus_reference import exact_absorption, photo


@pytest.fixture(scope="module")
def maps():
    return gpuseg.ensemble(photo(20, 24), min_size=30, device="cpu")


def seeded(backend, maps, n_seeds):
    atoms = find_atoms(backend, backend.to_device(maps[None]), np.ones(len(maps), np.uint16))
    return atoms, choose_seeds(backend, atoms, np.array([n_seeds]))


@pytest.mark.parametrize("beta", [10, 30, 120])
def test_matches_an_exact_solve_of_the_papers_weights(backend, maps, beta):
    atoms, seeds = seeded(backend, maps, 6)
    regions, seed_of = backend.to_host(atoms.regions)[0], seeds.of_atom
    n = len(seed_of)
    weights = np.zeros((n, n))
    for here, there in ((np.s_[..., :-1], np.s_[..., 1:]), (np.s_[..., :-1, :], np.s_[..., 1:, :])):
        np.add.at(
            weights, (regions[here], regions[there]), np.exp(-beta * (maps[here] != maps[there]).mean(axis=0))
        )
    weights = (weights + weights.T) * (1 - np.eye(n)) * (seed_of < 0)[:, None]
    rows, columns = np.nonzero(weights)
    indptr = np.searchsorted(rows, np.arange(n + 1))
    targets = np.where(seed_of[columns] < 0, columns, ~seed_of[columns])
    expected = exact_absorption(indptr, targets, weights[rows, columns], 6) + (
        seed_of[:, None] == np.arange(6)
    )
    assert n > 50
    np.testing.assert_allclose(backend.to_host(walk(backend, atoms, seeds, beta)), expected, atol=1e-5)


def test_seeds_are_the_largest_cells(backend, maps):
    _, seeds = seeded(backend, maps, 10)
    cell_sizes = np.unique(maps.reshape(len(maps), -1), axis=1, return_counts=True)[1]
    np.testing.assert_array_equal(seeds.sizes[0], np.sort(cell_sizes)[::-1][:10])


def test_each_merge_joins_the_most_similar_groups(cpu, maps):
    atoms, seeds = seeded(cpu, maps, 15)
    groups = group_seeds(seeds, atoms.votes, np.arange(15, 0, -1))[0].T
    signatures = seeds.signatures[0]
    alike = (signatures[:, :, None] == signatures[:, None]).mean(axis=0)
    for before, after in pairwise(groups):
        shares = (before == np.arange(15)[:, None]) * seeds.sizes[0]
        shares = shares / np.maximum(shares.sum(axis=1, keepdims=True), 1)
        similarity = np.triu(shares @ alike @ shares.T, 1)
        ((kept, gone),) = set(zip(after[after != before], before[after != before], strict=True))
        assert similarity[kept, gone] == pytest.approx(similarity.max(), abs=1e-6)
