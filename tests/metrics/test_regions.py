import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from hypothesis.extra.numpy import arrays
from skimage.metrics import variation_of_information as skimage_vi
from sklearn.metrics import normalized_mutual_info_score, rand_score

from gpuseg import metrics
from gpuseg.metrics import RegionScores, contingency

RNG = np.random.default_rng(0)
SCORES = (metrics.anmi, metrics.covering, metrics.rand_index, metrics.variation_of_information)


def patches(count, side):
    return RNG.integers(0, count, (60, 75))[np.arange(60)[:, None] // side, np.arange(75) // side]


def reference(labels, truth):
    a, b = (np.unique(one, return_inverse=True)[1].ravel() for one in (labels, truth))
    covered = 0
    for region in (b == value for value in range(b.max() + 1)):
        covered += region.sum() * max(
            (region & (a == v)).sum() / (region | (a == v)).sum() for v in set(a[region])
        )
    nmi = normalized_mutual_info_score(a, b, average_method="geometric")
    return nmi, covered / a.size, rand_score(a, b), skimage_vi(a, b).sum()


PAIRS = {
    "blocks": (patches(5, 20), patches(9, 13)),
    "noise": (patches(4, 1), patches(3, 1)),
    "many regions": (patches(3000, 1), patches(200, 2)),
    "wild ids": ((patches(50, 15) - 20) * 10**15, patches(40, 11).astype(np.uint64) + 2**63),
    "extreme ids": (2**63 - 1 - patches(50, 15), patches(40, 11) - 2**62 - 2**62),
    "narrow types": ((patches(256, 3) - 128).astype(np.int8), patches(2, 7).astype(bool)),
    "unsigned": (patches(200, 6).astype(np.uint8), patches(700, 8).astype(np.uint32)),
    "floats, strided": (patches(6, 9).astype(np.float32).T[::2], patches(3, 14).T[::2]),
}


@pytest.mark.parametrize("name", PAIRS)
def test_scores_match_the_libraries(backend, name):
    labels, truth = PAIRS[name]
    expected = pytest.approx(reference(labels, truth), abs=1e-12)
    assert [score(labels, truth, device=backend) for score in SCORES] == expected
    assert metrics.region_scores(labels, truth, device=backend)[:4] == expected


@pytest.mark.parametrize("name", ["blocks", "many regions"])
def test_tables_merged_from_pieces_and_kept_on_the_device(backend, monkeypatch, name):
    labels, truth = PAIRS[name]
    whole = metrics.region_scores(labels, truth, ignore=1, device="cpu")
    backend.grain = backend.grain._replace(sweep_pixels=500, few_pixels=0)
    monkeypatch.setattr(contingency, "_SMALL_TABLE", 0)
    inputs = map(backend.to_device, (labels, truth))
    assert metrics.region_scores(*inputs, ignore=1, device=backend) == pytest.approx(whole, abs=1e-12)


def test_a_gpu_counts_no_large_table_by_unweighted_bincount(backend, monkeypatch):
    labels, truth = np.random.default_rng(1).integers(0, 100, (2, 60, 75))
    expected, bincount, sizes = reference(labels, truth), backend.xp.bincount, [0]

    def watched(keys, weights=None):
        totals = bincount(keys, weights)
        if weights is None:
            sizes.append(len(totals))
        return totals

    monkeypatch.setattr(backend.xp, "bincount", watched)
    assert metrics.region_scores(labels, truth, device=backend)[:4] == pytest.approx(expected, abs=1e-12)
    assert (max(sizes) > contingency._FEW_CELLS) == (backend.kind == "cpu")


@given(arrays(np.int16, (2, 3, 4), elements=st.integers(-2, 2)))
def test_small_maps(pair):
    assert metrics.region_scores(*pair, device="cpu")[:4] == pytest.approx(reference(*pair), abs=1e-9)


@pytest.mark.parametrize("key_bound", [10, 2**62])
def test_weights_follow_their_keys_whether_or_not_both_fit_in_one_integer(key_bound):
    keys, weights = contingency._sort_together(np.array([9, 0, 4]), np.array([1.0, 8.0, 3.0]), key_bound)
    assert (keys.tolist(), weights.tolist()) == ([0, 4, 9], [8, 3, 1])


def test_constant_maps():
    flat, halves = np.zeros(6, int), np.arange(6) // 3
    assert metrics.region_scores(flat, flat + 4)[:4] == metrics.region_scores([1], [2])[:4] == (1, 1, 1, 0)
    assert metrics.nmi(flat, halves) == metrics.nmi(halves, flat) == 0


def test_a_hundred_thousand_regions(backend):
    labels = np.arange(200_000) // 2
    scores = metrics.region_scores(RNG.permutation(100_000)[labels], labels // 2, device=backend)
    assert (scores.covering, scores.vi) == pytest.approx((0.5, 1))


def test_several_truths_give_the_mean(backend):
    labels, *truths = (patches(5, side) for side in (20, 9, 14, 30))
    expected = pytest.approx(np.mean([reference(labels, truth) for truth in truths], axis=0))
    assert metrics.region_scores(labels, truths, device=backend)[:4] == expected
    assert metrics.region_scores(labels, np.stack(truths), device=backend)[:4] == expected


def test_mask_and_ignore_leave_pixels_out(backend):
    labels, truth = PAIRS["noise"]
    expected = pytest.approx(reference(labels[truth != 1], truth[truth != 1]))
    assert metrics.region_scores(labels, truth, mask=truth != 1, device=backend)[:4] == expected
    assert metrics.region_scores(labels, truth, ignore=[1, 999], device=backend)[:4] == expected


def test_data_set_scores():
    small = [RegionScores(0.2, 0.9, 0.5, 1.0, 1), RegionScores(0.4, 0.1, 0.6, 3.0, 1)]
    large = [RegionScores(0.8, 0.3, 0.5, 2.0, 3), RegionScores(0.2, 0.7, 0.8, 1.0, 3)]
    assert metrics.pool_regions([small[0], large[0]]) == pytest.approx((0.5, 0.45, 0.5, 1.5, 4))
    assert metrics.ods([small, large]) == pytest.approx((0.5, 0.55, 0.7, 1.5, 4))
    assert metrics.ois([small, large]) == pytest.approx((0.6, 0.75, 0.7, 1.0, 4))
    with pytest.raises(ValueError, match="same scales"):
        metrics.ods([small, large[:1]])


@pytest.mark.parametrize(
    ("labels", "truth", "options", "message"),
    [
        (np.ones((2, 3)), np.ones((3, 2)), {}, r"truth has shape \(3, 2\) but labels has \(2, 3\)"),
        ([], [], {}, "non-empty"),
        ([0.5], [1], {}, "labels holds fractions"),
        ([1], [np.nan], {}, "truth holds fractions or NaN"),
        (["a"], [1], {}, "labels has dtype"),
        ([1], [1], {"mask": [False]}, "mask is False everywhere"),
        ([1], [1], {"mask": [1, 1]}, "mask has shape"),
        ([1], [1], {"ignore": 1}, "only ignored"),
        ([1], [1], {"ignore": "#000000"}, "ignore is"),
    ],
)
def test_bad_arguments(labels, truth, options, message):
    with pytest.raises((ValueError, TypeError), match=message):
        metrics.nmi(labels, truth, **options)
