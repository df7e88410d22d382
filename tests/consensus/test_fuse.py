import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from hypothesis.extra.numpy import array_shapes, arrays
from skimage.segmentation import slic
from sklearn.metrics import normalized_mutual_info_score

import gpuseg
from gpuseg.consensus import walk
from gpuseg.consensus.members import dense_members
from gpuseg.ops.walker import solve
from tests.consensus_reference import by_first_pixel, photo
from tests.host import host_backend, traffic

pytestmark = pytest.mark.filterwarnings("error")


def anmi(labels, maps, weights=None):
    scores = [
        normalized_mutual_info_score(labels.ravel(), m.ravel(), average_method="geometric") for m in maps
    ]
    return np.average(scores, weights=weights)


@pytest.fixture(scope="module")
def maps():
    return gpuseg.ensemble(photo(30, 40), (0.4, 0.9), min_size=40, device="cpu")


def test_chooses_the_cut_that_agrees_best(cpu, maps):
    result = gpuseg.fuse(maps, device=cpu)
    cuts = [result.cut(k) for k in range(1, result.max_regions + 1)]
    assert [cut.max() for cut in cuts] == list(range(1, len(cuts) + 1))
    np.testing.assert_array_equal(cuts[result.n_regions - 1], result.labels)
    assert result.anmi == pytest.approx(anmi(result.labels, maps))
    assert result.anmi == pytest.approx(max(anmi(cut, maps) for cut in cuts[:50]))
    np.testing.assert_array_equal(gpuseg.fuse(maps, n_regions=4, device=cpu).labels, cuts[3])


def test_devices_agree(cpu, cuda, maps):
    mask = np.ones(maps.shape[1:], bool)
    mask[:, 3] = mask[2, :4] = False
    ours, theirs = (
        gpuseg.fuse(maps, 10, mask=mask, weights=range(8), device=device) for device in (cuda, cpu)
    )
    np.testing.assert_array_equal(ours.labels, theirs.labels)
    np.testing.assert_array_equal(ours.cut(3), theirs.cut(3))
    np.testing.assert_array_equal(ours.boundaries, theirs.boundaries)
    np.testing.assert_allclose(ours.confidence, theirs.confidence, atol=1e-5)
    assert ours.anmi == pytest.approx(theirs.anmi)


def test_gpu_arrays_stay_on_the_gpu(cuda, maps):
    result = gpuseg.fuse(cuda.to_device(maps[:3]), device=cuda)
    for array in (result.labels, result.confidence, result.boundaries, result.cut(2)):
        assert isinstance(array, cuda.xp.ndarray)


def test_confidence_and_boundaries_follow_the_votes(backend):
    result = gpuseg.fuse(
        [[[1, 1, 1, 2, 2]], [[1, 1, 1, 2, 2]], [[1, 1, 2, 2, 2]]], 3, n_regions=2, device=backend
    )
    np.testing.assert_allclose(result.boundaries, [[0, 1 / 3, 2 / 3, 0, 0]], atol=1e-6)
    assert result.confidence.dtype == result.boundaries.dtype == np.float32
    np.testing.assert_array_equal(result.confidence, 1)  # So few cells are all seeds.


def test_beats_the_best_of_ten_slic_runs():
    image = photo(90, 90, 0, 0)
    members = [slic(image, n, compactness) for n in (40, 50, 60, 70, 80) for compactness in (10, 20)]
    assert gpuseg.fuse(members, device="cpu").anmi >= max(anmi(member, members) for member in members)


@pytest.mark.parametrize("n_members", [1, 3])
@pytest.mark.parametrize("n_ids", [1, 4, 300])
def test_members_that_agree_are_returned(backend, n_members, n_ids):
    labels = np.random.default_rng(0).integers(0, n_ids, (20, 30))
    members = [labels * step - 7 for step in (1, -(2**40), 1000)][:n_members]
    result = gpuseg.fuse(members, device=backend)
    np.testing.assert_array_equal(result.labels, by_first_pixel(labels) + 1)
    assert result.anmi == pytest.approx(1)


@given(
    maps=arrays(np.int8, array_shapes(min_dims=3, max_dims=3, max_side=11), elements=st.integers(-2, 2)),
    seed=st.integers(0, 9),
)
def test_any_maps_give_a_valid_partition(cpu, maps, seed):
    mask = np.random.default_rng(seed).random(maps.shape[1:]) < seed / 7
    result = gpuseg.fuse(maps, mask=mask, device=cpu)
    assert result.labels.dtype == np.int32
    np.testing.assert_array_equal(result.labels[~mask], 0)
    np.testing.assert_array_equal(result.labels[mask], by_first_pixel(result.labels[mask]) + 1)
    assert result.n_regions == result.labels.max()
    assert 0 <= result.anmi <= 1
    assert ((result.confidence > 0) == mask).all() and result.confidence.max() <= 1


def test_islands_without_a_seed_join_their_like(backend):
    stripes = np.tile(np.arange(120) // 60, (8, 1))
    members = [stripes, stripes, np.arange(960).reshape(8, 120) % 97]
    mask = np.ones_like(stripes, bool)
    mask[1::2] = mask[:, 1::2] = False
    result = gpuseg.fuse(members, mask=mask, weights=[1, 1, 2], n_regions=2, device=backend)
    np.testing.assert_array_equal(result.labels > 0, mask)


@pytest.mark.parametrize(("n_labels", "block"), [(2, 1), (20, 1), (10**6, 1), (20, 3)])
def test_one_random_member_changes_nothing(maps, n_labels, block):
    rows, columns = np.indices(maps.shape[1:]) // block
    noise = np.random.default_rng(0).integers(0, n_labels, maps.shape[1:])[rows, columns]
    np.testing.assert_array_equal(
        gpuseg.fuse([*maps[:5], noise], device="cpu").labels, gpuseg.fuse(maps[:5], device="cpu").labels
    )


def test_weights_count_like_repeats(maps):
    weighted, repeated = (
        gpuseg.fuse(maps[:4], weights=[2, 0, 1, 1], device="cpu"),
        gpuseg.fuse(maps[[0, 0, 2, 3]], device="cpu"),
    )
    np.testing.assert_array_equal(weighted.labels, repeated.labels)
    assert weighted.anmi == pytest.approx(repeated.anmi, abs=1e-4)


def test_the_walk_on_pixels_is_as_good(backend, maps):
    on_pixels = gpuseg.fuse(maps, level="pixels", device=backend)
    assert on_pixels.anmi == pytest.approx(anmi(on_pixels.labels, maps))
    assert on_pixels.anmi == pytest.approx(gpuseg.fuse(maps, device="cpu").anmi, abs=0.01)


@pytest.mark.parametrize(
    "wrong",
    [
        {"beta": -1},
        {"mask": np.eye(2)},
        {"weights": [0] * 8},
        {"weights": [1]},
        {"n_regions": 0},
        {"level": "x"},
        {"solver": "lu"},
        {"n_regions": 2, "classes": True},
    ],
)
def test_errors_name_the_argument(maps, wrong):
    with pytest.raises(ValueError, match=next(iter(wrong))):
        gpuseg.fuse(maps, device="cpu", **wrong)


@pytest.mark.parametrize("batch_pixels", [1, 2**20])
def test_members_of_mixed_types_get_ids_without_gaps(backend, batch_pixels):
    backend.grain = backend.grain._replace(sweep_pixels=batch_pixels)
    ids = np.random.default_rng(0).integers(0, 5, (7, 9))
    mask = np.indices(ids.shape).sum(axis=0) > 2
    narrow = [ids, 3 * ids - 2**31, 2**31 - 1 - ids, (ids - 2) * 10**9]
    members = [*np.int32(narrow), ids + 2**60, ids, ids > 2, np.where(mask, 2.0 * ids, np.nan)]
    with backend.active():
        dense, counts = dense_members(backend, members, mask)
    for member, found, count in zip(members, backend.to_host(dense), counts, strict=True):
        distinct, ranks = np.unique(member[mask], return_inverse=True)
        np.testing.assert_array_equal(found[mask], ranks)
        np.testing.assert_array_equal(found[~mask], -1)
        assert count == len(distinct)


def test_more_members_add_no_launches_or_waits(maps):
    totals = []
    for members in (maps, np.tile(maps, (3, 1, 1))):
        with traffic.tally() as seen:
            gpuseg.fuse(members, device=host_backend())
        totals.append(traffic.totals(seen))
    assert totals[0] == totals[1]


def discs(centres, radius, shape=(80, 80)):
    places = np.indices(shape).T
    return np.array([(((places - centre) ** 2).sum(axis=-1) < radius**2).T for centre in centres])


@pytest.mark.parametrize("shape", [(60, 60), (24, 40, 40)])
def test_masks_of_one_small_object_fuse_to_their_majority(backend, shape):
    shifts = np.array([(0, 0, 0), (1, 4, 0), (0, 0, 5), (-2, -4, 2), (0, 1, -4)])[:, -len(shape) :]
    masks = discs(np.array(shape) // 2 + shifts, 7, shape)
    result = gpuseg.fuse(masks, device=backend)
    assert result.n_regions == 2
    assert np.mean((result.labels == 2) != (masks.mean(axis=0) > 0.5)) < 0.1 * masks[0].mean()
    np.testing.assert_array_equal(result.cut(2), result.labels)
    assert result.confidence.shape == result.boundaries.shape == shape


def test_a_volume_of_equal_planes_is_fused_as_one_plane(cpu, maps):
    flat = gpuseg.fuse(maps, device=cpu)
    deep = gpuseg.fuse(maps[:, None].repeat(3, axis=1), device=cpu)
    np.testing.assert_array_equal(deep.labels, [flat.labels] * 3)
    np.testing.assert_array_equal(deep.boundaries, [flat.boundaries] * 3)


def test_both_solvers_give_the_same_labels(backend, maps, monkeypatch):
    systems = []
    monkeypatch.setattr(walk, "solve", lambda *a, **options: systems.append(options) or solve(*a, **options))
    direct = gpuseg.fuse(maps, solver="direct", device=backend)
    assert systems == []
    np.testing.assert_array_equal(gpuseg.fuse(maps, solver="cg", device=backend).labels, direct.labels)
    assert systems == [{"method": "cg"}]
