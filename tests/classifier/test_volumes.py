"""Models of volumes: training, spacing, tiles, and chunked arrays."""

import copy
import pickle

import numpy as np
import pytest
from scipy import ndimage

from gpuseg import PixelClassifier
from gpuseg.core.source import as_source
from tests.classifier.scenes import DATA, Watched, pills_and_rods, scene

VOLUME, MASK = pills_and_rods(0)
OTHER, TRUTH = pills_and_rods(1)


def fit(volumes, masks, ndim=3, **options):
    return PixelClassifier((), ndim=ndim, device="cpu", threads=1).fit(volumes, masks, **options)


def on_planes(mask, axis, planes):
    scribbles = np.full(mask.shape, -1)
    np.moveaxis(scribbles, axis, 0)[planes] = np.moveaxis(mask, axis, 0)[planes]
    return scribbles


def accuracy(labels, truth):
    """Of the pills or the rods, whichever is worse."""
    return min((labels[truth == value] == value).mean() for value in (1, 2))


@pytest.fixture
def solid():
    """Trained on ``VOLUME`` with a spacing of 1 µm. It smooths across planes and within them."""
    return PixelClassifier.load(DATA / "version-2-volume.gpuseg", device="cpu", threads=2)


def test_a_saved_model_of_volumes_gives_what_it_gave_when_it_was_written(backend):
    with np.load(DATA / "version-2-volume-results.npz") as results:
        volume, expected = results["volume"], results["probabilities"]
    actual = PixelClassifier.load(DATA / "version-2-volume.gpuseg", device=backend).predict_proba(volume)
    assert np.isclose(actual, expected, atol=2e-3).mean() > 0.995  # Rounding can cross a threshold.


@pytest.mark.parametrize(("axis", "planes"), [(0, [6, 12, 18]), (1, [7, 20, 33]), (2, [7, 20, 33])])
def test_scribbles_along_any_axis_tell_pills_from_rods(quick, axis, planes):
    model = fit(VOLUME, on_planes(MASK, axis, planes))
    assert accuracy(model.predict(OTHER), TRUTH) > 0.8


def test_channels_and_time(quick, tmp_path):
    def coloured(volume):
        return np.stack([255 - volume, volume], axis=-1)

    masks = np.stack([on_planes(MASK, 0, [6]), on_planes(MASK, 0, [12, 18])])
    fit(coloured(np.stack([VOLUME] * 2)), masks).save(tmp_path / "model")
    model = PixelClassifier.load(tmp_path / "model", device="cpu")
    labels = model.predict(coloured(np.stack([OTHER, VOLUME])))
    assert model.ndim == 3 and accuracy(labels[0], TRUTH) > 0.8
    np.testing.assert_array_equal(labels[1], model.predict(coloured(VOLUME)))


def test_unrelated_planes_are_not_smoothed_together(quick):
    images, masks = map(np.stack, zip(*(scene(seed, (40, 48)) for seed in range(9)), strict=True))
    model = fit(images, on_planes(masks, 0, [1, 4, 7]))
    assert model.to_model().blur[0] <= 0.5 and (model.predict(images) == masks).mean() > 0.9


def test_labelled_planes_are_held_out_whole(quick):
    assert "whole labelled planes" in fit(VOLUME, on_planes(MASK, 0, [6, 12, 18])).report_["folds"]


def test_large_noisy_shapes_are_smoothed(quick):
    random = np.random.default_rng(0)
    mask = (ndimage.gaussian_filter(random.normal(size=(16, 64, 64)), 8, mode="wrap") > 0).astype(int)
    volume = (mask + 4 * random.normal(size=mask.shape)).astype(np.float32)
    model = fit(volume, on_planes(mask, 0, [4, 8, 12]))
    assert min(model.to_model().blur) >= 1


def test_training_volumes_may_differ_in_spacing(quick):
    fine, fine_mask = pills_and_rods(0, (12, 96, 112), (2, 0.5, 0.5))
    sources = [as_source(VOLUME, None, 1), as_source(fine, None, (2, 0.5, 0.5))]
    model = fit(sources, [on_planes(MASK, 0, [6]), on_planes(fine_mask, 0, [5, 9])])
    assert model.spacing_ == (1, 1, 1) and accuracy(model.predict(OTHER), TRUTH) > 0.8


@pytest.mark.parametrize("spacing", [(2, 1, 1), (0.5, 1, 1), (0.5, 0.5, 0.5), (1, 0.7, 1.3)])
def test_another_spacing_gets_features_of_the_same_physical_size(solid, spacing):
    shape = tuple(np.round(np.divide(OTHER.shape, spacing)).astype(int))
    volume, truth = pills_and_rods(1, shape, spacing)
    labels = solid.predict(volume, spacing=spacing)
    assert accuracy(labels, truth) > 0.8 and (labels == truth).mean() > 0.96
    source = as_source(volume, None, np.multiply(spacing, 1000))
    source.unit = "nm"
    np.testing.assert_array_equal(solid.predict(source), labels)


def test_features_at_another_spacing_lie_on_the_inputs_own_grid(solid):
    _, y, x = np.indices((3, 80, 90)) * 0.5 + 0.25
    features = solid.features((2 * y + 3 * x).astype(np.uint8), spacing=(1, 0.5, 0.5), on_shift="accept")
    named = dict(zip(solid.feature_names_, np.moveaxis(features, -1, 0) * 255, strict=True))
    inner = (slice(None), slice(12, -12), slice(12, -12))
    np.testing.assert_allclose(named["brightness"][inner], (2 * y + 3 * x)[inner], atol=0.8)
    np.testing.assert_allclose(named["3-D slope along x, sigma 1"][inner], 3, atol=0.1)


def test_a_spacing_that_cannot_be_meant_is_refused(solid):
    with pytest.raises(ValueError, match=r"1000 x 1000 x 1000.*training spacing 1 x 1 x 1 µm"):
        solid.predict(OTHER, spacing=1000)
    with pytest.raises(ValueError, match="3 positive numbers"):
        solid.predict(OTHER, spacing=(1, 1))
    with pytest.raises(ValueError, match="a plane"):
        solid.predict(OTHER[0])


@pytest.mark.parametrize("spacing", [None, (0.8, 0.6, 1.4)])
def test_tiles_equal_the_whole_and_holes_stay_where_they_are(solid, spacing):
    volume = np.tile(OTHER[:, :10], (3, 1, 1)).astype(np.float32)
    volume[20:40, 3:6, 10:31] = np.nan
    [whole] = solid.predict_outputs([volume], spacing=spacing)
    np.testing.assert_array_equal(whole["labels"] == -1, np.isnan(volume))
    np.testing.assert_array_equal(whole["confidence"] == 0, np.isnan(volume))
    np.testing.assert_array_equal(
        solid.predict_proba(volume, spacing=spacing, tile=23), whole["probabilities"]
    )


@pytest.mark.parametrize("spacing", [None, (1, 0.6, 1.4)])
def test_devices_agree(solid, cuda, spacing):
    volume = OTHER[:6, :10, :16].astype(np.float32)
    volume[2, 3, 4] = np.nan
    expected = solid.predict_proba(volume, spacing=spacing)
    actual = solid.set_params(device=cuda).predict_proba(cuda.to_device(volume), spacing=spacing)
    assert np.isclose(cuda.to_host(actual), expected, atol=1e-3).mean() > 0.999


def test_tiles_are_whole_chunks_and_twice_as_deep_as_their_halos(solid):
    source = as_source(Watched(np.broadcast_to(np.uint8(0), (4096, 1024, 1024)), (64, 64, 64)), None)
    depth, *sides = solid.predictor(["labels"])._replace(compact=True).tile_shape(source)
    assert sides == [512, 1024] and depth % 64 == 0 and depth >= 4 * 27


def test_zarr_to_zarr(solid, tmp_path):
    zarr = pytest.importorskip("zarr")
    source = zarr.create_array(tmp_path / "in", data=OTHER, chunks=(8, 16, 16))
    out = zarr.create_array(tmp_path / "out", shape=OTHER.shape, dtype="u1", chunks=(8, 16, 32))
    solid.predict(source, out=out, tile=32)
    np.testing.assert_array_equal(out[:], solid.predict(OTHER))


@pytest.mark.parametrize("spacing", [None, (1, 1, 0.6)])
def test_dask_in_gives_lazy_dask_out(solid, spacing):
    array = pytest.importorskip("dask.array")
    volume = np.tile(OTHER[:, :6], (3, 1, 1)) if spacing is None else np.tile(OTHER[:4, :6], (1, 1, 14))
    watched = Watched(volume)
    chunked = array.from_array(watched, (10, 4, 50), meta=volume[:0], name=False)
    labels = solid.predict(chunked, spacing=spacing, tile=30)
    assert not watched.boxes and labels.chunks == chunked.chunks and labels.dtype == np.int32
    np.testing.assert_array_equal(
        pickle.loads(pickle.dumps(labels)).compute(), solid.predict(volume, spacing=spacing)
    )


def test_dask_with_channels_first_holes_and_probabilities(model):
    array = pytest.importorskip("dask.array")
    image = np.tile(scene(3, (20, 100))[0], (1, 9, 1)).astype(np.float32)
    image[:, 380:520] = np.nan
    chunked = array.from_array(image.transpose(2, 0, 1), (1, 20, 150))
    np.testing.assert_array_equal(
        model.predict_proba(chunked, tile=400).compute(), model.predict_proba(image)
    )


@pytest.mark.parametrize("cuda", ["gpu"], indirect=True)
def test_dask_chunks_on_a_gpu_stay_there(solid, cuda):
    array = pytest.importorskip("dask.array")
    expected = copy.copy(solid).set_params(device=cuda).predict(OTHER)
    chunked = array.from_array(cuda.to_device(OTHER), 16, asarray=False)
    labels = solid.set_params(device=cuda).predict(chunked).compute()
    np.testing.assert_array_equal(cuda.to_host(labels), expected)


def test_an_out_that_would_spoil_the_result_is_refused(solid):
    array = pytest.importorskip("dask.array")
    volume = OTHER.copy()
    watched = Watched(volume)
    for image, out in [(volume, volume[:]), (watched, watched)]:
        with pytest.raises(ValueError, match="out is the image itself"):
            solid.predict(image, out=out)
    np.testing.assert_array_equal(volume, OTHER)
    with pytest.raises(ValueError, match="uint8, which cannot hold probabilities"):
        solid.predict_proba(volume, out=np.zeros((*volume.shape, len(solid.classes_)), np.uint8))
    with pytest.raises(TypeError, match="out is a Dask array"):
        solid.predict(volume, out=array.zeros(volume.shape))


def test_dask_chunks_may_be_empty(model):
    array = pytest.importorskip("dask.array")
    image = scene(3)[0]
    chunked = array.from_array(image, ((0, 72), (40, 0, 48), (3,)))
    np.testing.assert_array_equal(model.predict(chunked).compute(), model.predict(image))


class Labelled:
    """What gpuseg sees of an xarray.DataArray."""

    __dask_graph__ = map_blocks = chunksizes = None

    def __init__(self, data):
        self.data = data
        self.shape = data.shape
        self.dtype = data.dtype
        self.chunks = getattr(data, "chunks", None)

    def __getitem__(self, key):
        assert all(isinstance(part, slice) for part in key)
        return self.data[key]


def test_xarray_is_taken_for_the_array_that_it_holds(model):
    array = pytest.importorskip("dask.array")
    image = scene(3)[0]
    bands_first = image.transpose(2, 0, 1)
    expected = model.predict(image)
    np.testing.assert_array_equal(model.predict(Labelled(bands_first)), expected)
    np.testing.assert_array_equal(
        model.predict(Labelled(array.from_array(bands_first, 40))).compute(), expected
    )
