"""Volumes, masks, embeddings, lazy sources and fine regions, as ``segment`` takes them."""

import pickle

import numpy as np
import pytest
from skimage import data, measure

import gpuseg
from gpuseg.consensus.resample import downsample, scaled_shape
from tests.consensus_reference import by_first_pixel, photo
from tests.host import host_backend, traffic

pytestmark = pytest.mark.filterwarnings("error")
CAT = data.chelsea()[::3, ::3]


def segment(image, **options):
    return gpuseg.segment(image, **{"device": "cpu", **options})


def two_halves_and_a_ball(shape):
    z, y, x = np.indices(shape) / np.reshape(shape, (3, 1, 1, 1))
    return np.where((z - 0.4) ** 2 + (y - 0.5) ** 2 + (x - 0.3) ** 2 < 0.05, 2, z > 0.7)


@pytest.mark.parametrize(
    ("shape", "spacing"), [((20, 24, 30), None), ((70, 80, 90), None), ((12, 150, 160), (9, 1, 1))]
)
def test_a_volume_gets_its_main_parts(shape, spacing):
    truth = two_halves_and_a_ball(shape)
    volume = 80 * truth + np.random.default_rng(0).normal(0, 6, shape)
    result = segment(volume, channel_axis=None, spacing=spacing)
    assert result.n_regions == 3 and np.mean(result.labels == by_first_pixel(truth) + 1) > 0.998
    np.testing.assert_array_equal(measure.label(result.cut(2), connectivity=1), result.cut(2))
    assert result.confidence.mean() > 0.8 and result.boundaries.shape == shape


def test_devices_agree_on_volumes(cuda, monkeypatch):
    monkeypatch.setattr("gpuseg.consensus.default.scale.VOXELS", 300)
    truth = two_halves_and_a_ball((11, 13, 14))
    volume = np.stack([truth, truth == 1], axis=-1) + np.random.default_rng(0).normal(
        0, 0.1, (*truth.shape, 2)
    )
    volume[:3, :3] = np.nan
    ours, theirs = segment(volume, device=cuda), segment(volume)
    for name in ("labels", "boundaries", "confidence"):
        np.testing.assert_array_equal(getattr(ours, name), getattr(theirs, name))


def test_volumes_shrink_to_the_means_of_their_blocks(backend):
    volumes = np.random.default_rng(0).integers(0, 256, (2, 6, 4, 10, 3), np.uint8)
    expected = volumes.reshape(2, 2, 3, 2, 2, 5, 2, 3).mean(axis=(2, 4, 6)).transpose(0, 4, 1, 2, 3)
    found = downsample(backend, backend.to_device(volumes), (2, 2, 5))
    np.testing.assert_allclose(backend.to_host(found), expected, rtol=1e-6)


def test_the_working_grid_is_as_square_as_the_spacing_allows():
    assert scaled_shape((50, 200, 200), 8000, (4, 1, 1)) == (20, 20, 20)
    assert scaled_shape((5, 200, 200), 8000, (40, 1, 1)) == (5, 40, 40)


@pytest.mark.parametrize("options", [{}, {"preset": "paper", "min_size": 50}, {"size": 100}])
def test_a_mask_is_no_data(options):
    valid = np.indices(CAT.shape[:2]).sum(axis=0) % 120 > 20
    result = segment(CAT, mask=valid, **options)
    np.testing.assert_array_equal(result.labels > 0, valid)
    np.testing.assert_array_equal(
        segment(CAT * valid[..., None], mask=valid, **options).labels, result.labels
    )


@pytest.mark.parametrize("preset", ["default", "paper"])
def test_both_solvers_give_the_same_labels(preset):
    images = [CAT, CAT[::-1], np.full((9, 9, 3), np.nan)]
    options = {"preset": preset, "min_size": 30, "device": "cpu"}
    for result, image in zip(gpuseg.segment_many(images, solver="cg", **options), images, strict=True):
        np.testing.assert_array_equal(result.labels, segment(image, solver="direct", **options).labels)


@pytest.mark.parametrize("options", [{}, {"size": 60}, {"n_regions": 1500}])
def test_chunked_arrays_go_in_and_out(options):
    zarr = pytest.importorskip("zarr")
    source = zarr.array(np.moveaxis(CAT, -1, 0), chunks=(1, 40, 40))
    out = zarr.zeros(CAT.shape[:2], chunks=(32, 32), dtype=np.int32)
    result = segment(source, channel_axis=0, out=out, **options)
    expected = segment(CAT, **options)
    assert result.labels is out and result.n_regions == expected.n_regions
    np.testing.assert_array_equal(out[:], expected.labels)


def test_fine_regions_answer_as_any_other(backend):
    image = photo(30, 40)
    result = pickle.loads(pickle.dumps(segment(image, size=40, device=backend)))
    assert result.n_regions == pytest.approx(30, rel=0.2)
    assert np.unique(result.labels * 100 + result.cut(7)).size == result.n_regions
    assert 0.5 < result.anmi < 1 and 0 < result.confidence.min() < result.confidence.max() <= 1
    assert result.boundaries.shape == (30, 40)
    with pytest.raises(ValueError, match="out="):
        segment(image, size=40, out=np.empty((30, 40), np.int32)).cut(2)


def test_each_image_of_a_stream_has_its_own_mask_embedding_and_out():
    images = [photo(30, 30), CAT, photo(30, 30, left=0)]
    masks = [None, CAT[..., 0] > 60, np.tri(30)]
    embeddings = [np.eye(4).reshape(2, 2, 4), None, None]
    outs = [None, np.zeros(CAT.shape[:2], np.int64), None]
    results = gpuseg.segment_many(
        images, min_size=9, mask=iter(masks), embedding=embeddings, out=outs, device="cpu"
    )
    for result, image, mask, embedding in zip(results, images, masks, embeddings, strict=True):
        np.testing.assert_array_equal(
            result.labels, segment(image, min_size=9, mask=mask, embedding=embedding).labels
        )
    np.testing.assert_array_equal(outs[1] > 0, masks[1])
    with pytest.raises(ValueError, match="mask ends after 1"):
        list(gpuseg.segment_many(images, mask=[None], device="cpu"))


@pytest.mark.parametrize(("offset", "patch"), [(0, 1), (0, 10), (50, 10)])
def test_an_embedding_joins_and_parts_what_it_says(offset, patch):
    """Four flat stripes are two things to the network, whether or not its features share a large mean."""
    stripes = np.indices((80, 120))[1] // 30
    image = np.array([20, 200, 90, 250])[stripes] + np.random.default_rng(0).normal(0, 4, stripes.shape)
    embedding = np.eye(2)[stripes // 2][::patch, ::patch] + offset
    assert segment(image).n_regions == 4
    np.testing.assert_array_equal(segment(image, embedding=embedding).labels, stripes // 2 + 1)


def test_a_constant_embedding_changes_nothing():
    np.testing.assert_array_equal(segment(CAT, embedding=np.ones((5, 7, 8))).labels, segment(CAT).labels)


def test_an_embedding_may_be_on_the_gpu(cuda):
    image = photo(24, 30)
    embedding = np.float16(image[::4, ::5] / 255)
    result = segment(image, embedding=cuda.to_device(embedding), device=cuda)
    np.testing.assert_array_equal(result.labels, segment(image, embedding=embedding).labels)


def test_another_shape_adds_few_launches():
    totals = []
    for second in (photo(12, 14, left=0), photo(13, 13)):
        with traffic.tally() as seen:
            list(gpuseg.segment_many([photo(12, 14), second], device=host_backend()))
        totals.append(traffic.totals(seen))
    assert totals[1]["kernels"] <= totals[0]["kernels"] + 1 and totals[1]["waits"] <= totals[0]["waits"] + 1


@pytest.mark.parametrize(
    ("options", "named"),
    [
        ({"size": 0}, "size"),
        ({"size": 9, "n_regions": 3}, "one of them"),
        ({"size": 9, "min_size": 10}, "below the mean"),
        ({"size": 9, "preset": "paper"}, "paper"),
        ({"solver": "lu"}, "solver"),
        ({"spacing": (1, 2, 3)}, "spacing"),
        ({"mask": np.eye(3)}, "mask has shape"),
        ({"out": np.zeros((3, 3), int)}, "out has shape"),
        ({"out": np.zeros((8, 8), np.uint8)}, "out has dtype"),
        ({"embedding": np.eye(3)}, "embedding has shape"),
        ({"embedding": np.full((2, 2, 2), np.nan)}, "embedding holds NaN"),
        ({"embedding": np.ones((2, 2, 2)), "size": 9}, "main parts only"),
        ({"embedding": np.ones((2, 2, 2)), "preset": "paper"}, "paper"),
    ],
)
def test_errors_name_the_cause(options, named):
    with pytest.raises(ValueError, match=named):
        segment(np.eye(8), **options)


def test_nan_in_a_mask_is_no_data():
    halves = np.repeat([[1, 2]], 20, axis=1).repeat(30, axis=0)
    mask = np.where(np.indices(halves.shape)[0] < 20, 1, np.nan)
    for result in (segment(halves, mask=mask), gpuseg.fuse([halves, halves], mask=mask, device="cpu")):
        np.testing.assert_array_equal(result.labels > 0, mask == 1)


def test_labels_are_never_written_over_the_image():
    image = np.arange(400, dtype=np.int32).reshape(20, 20)
    with pytest.raises(ValueError, match="out is the image itself"):
        gpuseg.segment(image, size=20, out=image[:], device="cpu")
