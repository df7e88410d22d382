import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from skimage.measure import label

from gpuseg.backends.primitives.merge import merge_regions
from gpuseg.backends.primitives.regions import borders


def scene(seed, shape=(9, 12), n_values=256):
    """Two members with holes, and random cues."""
    rng = np.random.default_rng(seed)
    holes = rng.random(shape) < 0.1
    members = [label(np.where(holes, 0, rng.integers(1, 4, shape)), connectivity=1) - 1 for _ in range(2)]
    bins, lightness = rng.integers(0, [[[min(n_values, 6)]], [[n_values]]], (2, *shape)).astype(np.uint8)
    return (
        np.int32(members),
        rng.integers(1, n_values + 1, (2, *shape)).astype(np.uint16),
        bins * 51,
        lightness,
    )


def merged(backend, members, contrast, bins, lightness, limits, floors):
    starts = np.append(0, np.cumsum(members.max(axis=(1, 2)) + 1))
    regions = backend.to_device(np.where(members < 0, -1, members + starts[:-1, None, None]), np.int32)
    values = backend.to_device(contrast[None])
    touching = borders(backend, regions, values, backend.xp.arange(int(starts[-1]), dtype=np.int32))
    cues = (backend.to_device(cue[None]) for cue in (bins, lightness))
    stops = (np.tile(stop, (1, len(members), 1)) for stop in (limits, floors))
    return backend.to_host(merge_regions(backend, regions[None], starts, touching, *cues, *stops))[0]


def cheapest_join(labels, contrast, bins, lightness):
    """The contract's cost, from the pixels."""
    along = {}
    for ends in (
        (labels[:, :-1], labels[:, 1:], contrast[0, :, :-1]),
        (labels[:-1], labels[1:], contrast[1, :-1]),
    ):
        for a, b, value in zip(*(part.ravel() for part in ends), strict=True):
            if a != b and min(a, b) >= 0:
                along.setdefault((min(a, b), max(a, b)), []).append(float(value))
    costs = [(np.inf, 0, 0)]
    for (a, b), values in along.items():
        one, other = labels == a, labels == b
        shares = [np.bincount(bins[side], minlength=256) / side.sum() for side in (one, other)]
        unlike = 1.03 - np.sqrt(shares[0] * shares[1]).sum()
        size = 1 / (1 / one.sum() + 1 / other.sum())
        variance = 64 + lightness[one].var() + lightness[other].var()
        step = 160 + (lightness[one].mean() - lightness[other].mean()) ** 2
        inner = size * variance * unlike**3 / np.sqrt(step * len(values) / np.sqrt(size))
        costs.append((np.mean(values) ** 3 * np.sqrt(inner), a, b))
    return min(costs)


@pytest.mark.parametrize("seed", range(2))
def test_stages_follow_the_stated_cost(backend, seed):
    members, *cues = scene(seed)
    limits, floors = [2e5, 1e30, 3e6, 1e30], [0, 25, 0, 0]
    for labels, stages in zip(members.copy(), merged(backend, members, *cues, limits, floors), strict=True):
        for stage, limit, floor in zip(stages, limits, floors, strict=True):
            while (
                len(np.unique(labels[labels >= 0])) > floor
                and (join := cheapest_join(labels, *cues))[0] <= limit
            ):
                labels[labels == join[2]] = join[1]
            np.testing.assert_array_equal(stage, labels)
        assert len({len(np.unique(stage)) for stage in stages}) >= 3


@settings(max_examples=8)
@given(st.integers(0, 999), st.tuples(st.integers(1, 12), st.integers(1, 12)), st.sampled_from([1, 2, 256]))
def test_devices_agree_even_when_costs_tie(cpu, cuda, seed, shape, n_values):
    arguments = *scene(seed, shape, n_values), [1e30] * 3, [30, 10, 3]
    np.testing.assert_array_equal(merged(cuda, *arguments), merged(cpu, *arguments))
