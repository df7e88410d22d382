from collections import Counter

import numpy as np
from hypothesis import given
from hypothesis import strategies as st
from skimage.measure import label

from gpuseg.backends.primitives.regions import borders, look_up
from gpuseg.consensus.atoms import find_atoms
from tests.consensus_reference import by_first_pixel

shapes = st.tuples(st.integers(1, 12), st.integers(1, 70))


@given(shape=shapes, seed=st.integers(0, 99), density=st.sampled_from([0.02, 0.4]))
def test_atoms_are_the_connected_cells(backend, shape, seed, density):
    rng = np.random.default_rng(seed)
    maps = (rng.random((2, 2, *shape)) < density).astype(np.int32)
    maps[np.broadcast_to(rng.random((2, 1, *shape)) < 0.1, maps.shape)] = -1
    atoms = find_atoms(backend, backend.to_device(maps), np.array([3, 4], np.uint16))
    regions, sizes, signatures = map(backend.to_host, (atoms.regions, atoms.sizes, atoms.signatures))
    for members, found, start in zip(maps, regions, atoms.starts, strict=False):
        valid = members[0] >= 0
        expected = label(2 * members[0] + members[1], background=-3, connectivity=1)
        np.testing.assert_array_equal(found[valid] - start, by_first_pixel(expected[valid]))
        assert (found[~valid] == -1).all()
        np.testing.assert_array_equal(signatures[:, found[valid]], members[:, valid])
    np.testing.assert_array_equal(sizes, np.bincount(regions[regions >= 0]))


@given(shape=shapes, seed=st.integers(0, 99))
def test_borders_match_a_count_of_pixel_pairs(backend, shape, seed):
    rng = np.random.default_rng(seed)
    maps = rng.integers(-1, 4, (2, *shape))
    regions = label(
        np.pad(maps, ((0, 0), (0, 1), (0, 0)), constant_values=-1).reshape(-1, shape[1]), -1, False, 1
    )
    n_regions, regions = regions.max(), regions.reshape(2, -1, shape[1])[:, :-1].astype(np.int32) - 1
    values = rng.integers(0, 2**16, (2, 2, *shape), np.uint16)
    columns = np.where(
        rng.random(n_regions) < seed % 3 / 4, rng.integers(-3, 0, n_regions), np.arange(n_regions)
    )
    columns = columns.astype(np.int32)
    lengths, sums = Counter(), Counter()
    for b, d, y, x in np.ndindex(values.shape):
        if y + d < shape[0] and x + 1 - d < shape[1]:
            pair = regions[b, y, x], regions[b, y + d, x + 1 - d]
            for own, other in (pair, pair[::-1]):
                if min(pair) >= 0 and own != other and columns[own] >= 0:
                    lengths[own, columns[other]] += 1
                    sums[own, columns[other]] += int(values[b, d, y, x])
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
