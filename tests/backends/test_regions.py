from collections import Counter

import numpy as np
from hypothesis import given
from hypothesis import strategies as st
from scipy.sparse import coo_array
from scipy.sparse.csgraph import connected_components
from skimage.measure import label

from gpuseg.backends.cpu import regions as cpu_regions
from gpuseg.backends.primitives.regions import borders, connected, join, look_up, measure
from tests.consensus_reference import by_first_pixel

planes = st.tuples(st.integers(1, 12), st.integers(1, 70))
shapes = planes | st.tuples(st.integers(1, 6), st.integers(1, 5), st.integers(1, 40))


def pieces(maps):
    """The connected pieces of each map, numbered through the batch by first pixel."""
    found = np.stack([label(one, background=-1, connectivity=1) for one in maps])
    found = found + maps.size * np.arange(len(maps)).reshape(-1, *[1] * (maps.ndim - 1))
    regions = np.full(maps.shape, -1, np.int32)
    regions[maps >= 0] = by_first_pixel(found[maps >= 0])
    return regions


@given(shape=shapes, seed=st.integers(0, 99), density=st.sampled_from([0.02, 0.4]), threads=st.integers(1, 4))
def test_components_are_the_connected_pieces(backend, monkeypatch, shape, seed, density, threads):
    monkeypatch.setattr(cpu_regions, "_GRAIN", 1)
    rng = np.random.default_rng(seed)
    maps = (rng.random((2, *shape)) < density).astype(np.int32)
    maps[rng.random(maps.shape) < 0.1] = -1
    regions, starts = connected(backend.with_threads(threads), backend.to_device(maps))
    expected = pieces(maps)
    np.testing.assert_array_equal(backend.to_host(regions), expected)
    assert starts.tolist() == [0, expected[0].max() + 1, expected.max() + 1]
    sizes, _ = measure(backend, regions, int(starts[-1]))
    np.testing.assert_array_equal(backend.to_host(sizes), np.bincount(expected[expected >= 0]))


@given(n_nodes=st.integers(1, 700), n_pairs=st.integers(0, 700))
def test_join_finds_the_components_of_a_graph(backend, n_nodes, n_pairs):
    pairs = np.random.default_rng(0).integers(0, n_nodes, (2, n_pairs), np.int32)
    n_expected, expected = connected_components(coo_array((np.ones(n_pairs), pairs), (n_nodes, n_nodes)))
    groups, n_groups = join(backend, n_nodes, *map(backend.to_device, pairs))
    assert n_groups == n_expected
    np.testing.assert_array_equal(backend.to_host(groups), by_first_pixel(expected))


@given(shape=shapes, seed=st.integers(0, 99))
def test_borders_match_a_count_of_pixel_pairs(backend, shape, seed):
    rng = np.random.default_rng(seed)
    regions = pieces(rng.integers(-1, 4, (2, *shape)))
    n_regions = regions.max() + 1
    values = rng.integers(0, 2**16, (2, len(shape), *shape), np.uint16)
    columns = np.where(
        rng.random(n_regions) < seed % 3 / 4, rng.integers(-3, 0, n_regions), np.arange(n_regions)
    )
    columns = columns.astype(np.int32)
    lengths, sums = Counter(), Counter()
    for b, d, *pixel in np.ndindex(values.shape):
        following = np.add(pixel, np.eye(len(shape), dtype=int)[~d])
        if (following < shape).all():
            pair = regions[b, *pixel], regions[b, *following]
            for own, other in (pair, pair[::-1]):
                if min(pair) >= 0 and own != other and columns[own] >= 0:
                    lengths[own, columns[other]] += 1
                    sums[own, columns[other]] += int(values[b, d, *pixel])
    indptr, *found = map(
        backend.to_host, borders(backend, *map(backend.to_device, (regions, values, columns)))
    )
    rows = np.repeat(np.arange(n_regions), np.diff(indptr))
    assert sorted(zip(rows, *found, strict=True)) == sorted(
        (*key, lengths[key], sums[key]) for key in lengths
    )


@given(shape=shapes, dtype=st.sampled_from([np.uint8, np.int32, np.float32]))
def test_look_up_is_indexing_with_a_value_for_no_data(backend, shape, dtype):
    rng = np.random.default_rng(0)
    regions, table = rng.integers(-1, 9, (2, *shape), np.int32), rng.integers(0, 99, 9).astype(dtype)
    found = backend.to_host(look_up(backend, backend.to_device(table), backend.to_device(regions), 200))
    np.testing.assert_array_equal(found, np.where(regions < 0, dtype(200), table[regions]), strict=True)
