from collections import Counter

import numpy as np
from hypothesis import given
from hypothesis import strategies as st

from gpuseg.backends.primitives.adjacency import (
    NO_JOIN,
    RegionGraph,
    Rules,
    cheapest_joins,
    contract,
    region_graph,
    survey_pixels,
)
from gpuseg.backends.primitives.tones import KNEE, MIDDLE, mix_tones

FACES = (2, 3, 5)
shapes = st.tuples(st.integers(1, 4), st.integers(1, 6), st.integers(1, 40))
seeds = st.integers(0, 99)


def neighbours(pixel, shape):
    for axis in range(3):
        for step in (-1, 1):
            other = tuple(np.add(pixel, step * np.eye(3, dtype=int)[axis]))
            if 0 <= other[axis] < shape[axis]:
                yield axis, other


def counted_graph(regions, n_regions, features, corner):
    sizes, sums, lengths = np.zeros(n_regions, int), np.zeros((n_regions, len(features)), int), Counter()
    for pixel in np.ndindex(regions.shape):
        if (own := regions[pixel]) >= 0 and np.greater_equal(pixel, corner).all():
            sizes[own] += 1
            sums[own] += features[:, *pixel]
            for axis, other in neighbours(pixel, regions.shape):
                if other < pixel and regions[other] not in (own, -1):
                    lengths[min(own, regions[other]), max(own, regions[other])] += FACES[axis]
    return sizes.tolist(), sums.tolist(), sorted((*pair, length) for pair, length in lengths.items())


def listed(backend, graph):
    sizes, sums, *pairs = (backend.to_host(values).tolist() for values in graph)
    return sizes, sums, sorted(zip(*pairs, strict=True))


@given(shape=shapes, seed=seeds, corner=st.tuples(*[st.integers(0, 1)] * 3))
def test_graphs_match_a_count_of_pixels(backend, shape, seed, corner):
    rng = np.random.default_rng(seed)
    regions = rng.integers(-1, 30, shape, np.int32)
    features = rng.integers(-30_000, 30_000, (seed % 4, *shape), np.int16)
    graph = region_graph(backend, backend.to_device(regions), 30, backend.to_device(features), FACES, corner)
    assert listed(backend, graph) == counted_graph(regions, 30, features, corner)
    groups = rng.integers(0, 7, 30, np.int32)
    grouped = contract(backend, graph, backend.to_device(groups), 7)
    assert listed(backend, grouped) == counted_graph(np.append(groups, -1)[regions], 7, features, corner)


@given(shape=shapes, seed=seeds)
def test_each_pixel_is_linked_to_its_likest_neighbour(backend, shape, seed):
    rng = np.random.default_rng(seed)
    features, valid = rng.integers(0, 20, (3, *shape), np.int16), rng.random(shape) < 0.8
    on_device = backend.to_device(features.copy())
    links = backend.to_host(survey_pixels(backend, on_device, backend.to_device(valid), FACES, (0, 5, 9), 25))
    roughness = backend.to_host(on_device)[-1]
    assert links.sum() <= valid.sum()
    for pixel in zip(*np.nonzero(valid), strict=True):
        distances, costs = ([], [], []), []
        for axis, other in neighbours(pixel, shape):
            if valid[other]:
                distances[axis].append(((features[:2, *pixel] - features[:2, *other]) ** 2).sum())
                costs.append(((distances[axis][-1] + 1) / FACES[axis], links[2 - axis, *min(pixel, other)]))
        assert not costs or min(cost for cost, is_linked in costs if is_linked) <= 1.001 * min(costs)[0]
        nearer = [min(both) for both in distances if len(both) == 2]
        assert abs(roughness[pixel] - 25 * np.mean(nearer or [0]) ** 0.25) < 0.501


@given(seed=seeds, is_volume=st.booleans(), below=st.integers(1, 200), noise=st.floats(0, 0.1))
def test_regions_choose_their_cheapest_neighbours(backend, seed, is_volume, below, noise):
    rng = np.random.default_rng(seed)
    n = 40
    sizes, means = rng.integers(1, 100, n), rng.integers(0, 60, (n, 3))
    first, second = np.nonzero(np.triu(rng.random((n, n)) < 0.1, 1))
    lengths = rng.integers(1, 50, len(first))
    rules = Rules(20, 0.01, 30, 0.02, is_volume, below, largest=150, noise=noise, floor=10.3, patience=4)
    arrays = sizes, means * sizes[:, None], first.astype(np.int32), second.astype(np.int32), lengths
    partners, keys = map(
        backend.to_host, cheapest_joins(backend, RegionGraph(*map(backend.to_device, arrays)), rules)
    )

    costs = np.full((n, n), np.inf)
    for a, b, length in zip(first, second, lengths, strict=True):
        squares, w = (means[a] - means[b]) ** 2, 1 / (1 / sizes[a] + 1 / sizes[b])
        if (
            sizes[a] + sizes[b] <= 150
            and squares[:2].sum() ** 0.5 <= 10.3 + noise * means[[a, b], 2].mean() ** 2
        ):
            terms = squares.sum() / (1 + 0.01 * squares.sum()) ** 0.5 + 30 / (1 + 0.02 * w)
            costs[a, b] = costs[b, a] = (
                w * min(w, 20) ** 0.25 * terms / length ** (0.25 if is_volume else 0.5)
            )
    costs[sizes >= below] = np.inf
    expected = np.where(np.isfinite(costs).any(axis=1), costs.argmin(axis=1), -1)
    np.testing.assert_array_equal(partners, expected)
    for region, (partner, key) in enumerate(zip(expected, keys.tolist(), strict=True)):
        if partner < 0 or (expected[partner] == region and partner < region):
            assert key == NO_JOIN
        else:
            cost = costs[region, partner] * (1 if expected[partner] in (region, -1) else 4)
            assert key & 0xFFFFFFFF == region
            # The tolerance is for the hash's 8 bits.
            np.testing.assert_allclose(np.uint32(key >> 32).view(np.float32), cost, 1e-4)


@given(n_pixels=st.integers(1, 300), n_bands=st.sampled_from([1, 3, 1024]), n_colours=st.integers(1, 16))
def test_tones_are_mixed_as_stated(backend, n_pixels, n_bands, n_colours):
    rng = np.random.default_rng(0)
    pixels, ranges = rng.normal(size=(n_pixels, n_bands)), rng.random((2, n_bands))
    weights = rng.normal(0, 100, (n_colours, n_bands)).astype(np.float32)
    x = (pixels - ranges[0]) * ranges[1]
    expected = weights @ (np.sqrt(x.clip(0) + KNEE) + x.clip(None, 0) - MIDDLE).T
    pixels[::5, 0], pixels[1::5, -1] = np.nan, -np.inf
    colours, valid = (
        backend.xp.zeros((n_colours, n_pixels + 7), np.int16),
        backend.xp.zeros(n_pixels + 7, bool),
    )
    mix_tones(backend, *map(backend.to_device, (pixels, ranges, weights)), colours, valid, 7)
    finite = np.arange(n_pixels) % 5 > 1
    np.testing.assert_array_equal(backend.to_host(valid), np.append([False] * 7, finite))
    np.testing.assert_allclose(backend.to_host(colours)[:, 7:][:, finite], expected[:, finite], atol=0.6)
