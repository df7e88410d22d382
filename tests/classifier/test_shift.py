"""Images on another scale than the training images."""

import dataclasses

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy import ndimage
from scipy.optimize import minimize_scalar
from scipy.stats import entropy

from gpuseg import PixelClassifier
from gpuseg.classifier.histograms import Bins, Histograms
from tests.classifier.scenes import Watched, scene


def phases(seed, shape=(72, 80)):
    """Three grey levels in 12 bits, which nothing but their values tells apart."""
    random = np.random.default_rng(seed)
    mask = ndimage.gaussian_filter(random.normal(size=(3, *shape)), (0,) + (5,) * len(shape)).argmax(axis=0)
    return (np.array([900, 1700, 2100])[mask] + random.normal(0, 70, shape)).astype(np.uint16), mask


IMAGE, TRUTH = phases(9)


def fit(images, masks, **options):
    pytest.importorskip("lightgbm"), pytest.importorskip("xgboost")
    return PixelClassifier(device="cpu", threads=1, **options).fit(images, masks)


@pytest.fixture(scope="module")
def grey(tmp_path_factory):
    path = tmp_path_factory.mktemp("shift") / "model"
    fit(*zip(*map(phases, range(2)), strict=True)).save(path)
    return PixelClassifier.load(path, device="cpu")


@pytest.mark.parametrize(("gain", "offset"), [(0.9, 0), (1 / 16, 0), (16, 0), (1, 300), (0.6, 900)])
def test_a_shift_is_refused_matched_or_accepted(grey, gain, offset):
    shifted = np.rint(IMAGE * float(gain) + offset).astype(np.uint16)
    with pytest.raises(ValueError, match=r"values lie from .* and theirs from .*on_shift='match'"):
        grey.predict(shifted)
    assert (grey.predict(shifted, on_shift="match") == TRUTH).mean() > 0.98
    assert (grey.predict(shifted, on_shift="accept") == TRUTH).mean() < 0.9


def test_matching_takes_values_in_other_units(grey, backend):
    with pytest.raises(ValueError, match="on_shift"):
        grey.predict(IMAGE / 4095)
    with pytest.raises(ValueError, match="too little to be matched"):
        grey.predict(IMAGE[:5, :5] / 4095, on_shift="match")
    on_device = PixelClassifier.from_model(grey.to_model(), device=backend)
    assert (on_device.predict(IMAGE[:40] / 4095, on_shift="match") == TRUTH[:40]).mean() > 0.97


def test_other_proportions_one_class_and_padding_are_no_shift(grey):
    noise = np.random.default_rng(0).normal(0, 70, IMAGE.shape)
    padded = np.pad(IMAGE[:30, :30], (0, 60))
    plain = [(level + noise).astype(np.uint16) for level in (900, 1700, 2100)]
    for image in (*plain, padded, 0 * IMAGE, 0 * IMAGE + 65535, IMAGE[:3, :3], IMAGE[:1]):
        np.testing.assert_array_equal(grey.predict(image), grey.predict(image, on_shift="accept"))
    np.testing.assert_array_equal(grey.predict(IMAGE, on_shift="match"), grey.predict(IMAGE))


def test_tiles_of_a_lazy_source_are_matched_as_the_whole_is(grey):
    image = (np.tile(IMAGE, (40, 40)) * 0.7).astype(np.uint16)
    source = Watched(image)
    _, _, first = next(grey.set_params(threads=1).predict_tiles(source, ["labels"], 64, on_shift="match"))
    assert source.n_read < 0.15 * image.size
    _, _, in_memory = next(grey.predict_tiles(image, ["labels"], 64, on_shift="match"))
    np.testing.assert_array_equal(first["labels"], in_memory["labels"])
    assert (first["labels"] == TRUTH[:64, :64]).mean() > 0.97


def test_each_image_of_a_batch_is_matched_by_itself(grey):
    images = [IMAGE, IMAGE // 2, IMAGE, IMAGE * 3]
    assert all((labels == TRUTH).mean() > 0.98 for labels in grey.predict_many(images, on_shift="match"))


def test_a_shifted_volume_is_found(grey):
    volume, truth = phases(3, (24, 40, 40))
    with pytest.raises(ValueError, match="times their gain"):
        grey.predict(volume // 2)
    assert (grey.predict(volume // 2, on_shift="match") == truth).mean() > 0.95


def test_swapped_channels_and_the_gain_of_one_are_found(quick):
    model = fit(*zip(*map(scene, range(2)), strict=True))
    image, _ = scene(9)
    with pytest.raises(ValueError, match="channels in another order"):
        model.predict(image[..., ::-1])
    np.testing.assert_array_equal(model.predict(image[..., ::-1], on_shift="match"), model.predict(image))
    tinted = (image * (1, 0.6, 1)).astype(np.uint8)
    assert (model.predict(tinted, on_shift="match") == model.predict(image)).mean() > 0.95


def test_gains_that_training_covered_are_no_shift(quick):
    images, masks = zip(*map(phases, range(3)), strict=True)
    scaled = [(image * gain).astype(np.uint16) for image, gain in zip(images, (0.9, 1, 1.1), strict=True)]
    model = fit(scaled, masks, normalize="fixed")
    model.predict((IMAGE * 0.95).astype(np.uint16))
    with pytest.raises(ValueError, match="on_shift"):
        model.predict(IMAGE * 8)


def test_a_model_without_histograms_goes_by_its_range(grey):
    old = PixelClassifier.from_model(dataclasses.replace(grey.to_model(), histograms={}), device="cpu")
    for shifted in (IMAGE << 4, IMAGE >> 4):
        with pytest.raises(ValueError, match="on_shift"):
            old.predict(shifted)
        assert (old.predict(shifted, on_shift="match") == TRUTH).mean() > 0.97
    old.predict(0 * IMAGE)


def test_scales_of_their_own_are_chosen_only_where_images_need_them(quick, grey, tmp_path):
    def stream():
        buffer = np.empty(IMAGE.shape, np.float32)
        for seed, gain in enumerate((1, 40, 0.001)):
            buffer[...] = phases(seed)[0] * float(gain)
            yield buffer

    fit(stream(), [phases(seed)[1] for seed in range(3)]).save(tmp_path / "model")
    model = PixelClassifier.load(tmp_path / "model", device="cpu")
    assert (model.normalize_, grey.normalize_) == ("image", "fixed")
    for image in (IMAGE * 7.5 - 100, (IMAGE // 16).astype(np.uint8)):
        assert (model.predict(image) == TRUTH).mean() > 0.8
    np.testing.assert_array_equal(model.predict(IMAGE, tile=32), model.predict(IMAGE))
    assert (model.predict(np.full((9, 9), np.nan)) == -1).all()


def test_the_noise_of_an_empty_field_is_not_stretched_into_things(quick):
    random = np.random.default_rng(0)
    masks = [ndimage.gaussian_filter(random.normal(size=(64, 64)), 4) > 0.06 for _ in range(2)]
    model = fit(
        [10 + 80 * mask + random.normal(0, 2, mask.shape) for mask in masks], masks, normalize="image"
    )
    assert model.predict(random.normal(500, 40, (64, 64)) + np.linspace(0, 100, 64)).mean() < 0.002


def cells(seed, count, gain=1):
    random = np.random.default_rng(seed)
    centres = np.zeros((128, 128), bool)
    centres[tuple(random.integers(128, size=(2, count)))] = True
    mask = ndimage.distance_transform_edt(~centres) <= 5
    light = 20 + 300 * ndimage.gaussian_filter(1.0 * mask, 1)
    return np.uint16(100 + random.poisson(gain * light)), mask


@pytest.mark.parametrize("sign", [1, -1], ids=["bright", "dark"])
def test_a_field_fuller_than_any_in_training_keeps_its_cells_or_is_refused(sign, quick, tmp_path):
    images, masks = zip(*(cells(seed, 6, gain) for seed, gain in enumerate((0.5, 2, 8))), strict=True)
    fit([sign * 1.0 * image for image in images], masks, normalize="image").save(tmp_path / "model")
    model = PixelClassifier.load(tmp_path / "model", device="cpu")
    for count in (1, 7, 20, 50):
        image, mask = cells(9, count)
        assert np.mean(model.predict(sign * 1.0 * image) == mask) > 0.97
    for count in (250, 600):
        with pytest.raises(ValueError, match="far fuller"):
            model.predict(sign * 1.0 * cells(9, count)[0])
    shading = 200 * np.exp(-np.square(np.indices((128, 128)) - 64).sum(axis=0) / 2e4)
    assert model.predict(sign * 1.0 * np.random.default_rng(0).poisson(shading)).mean() < 0.002


def test_images_that_differ_in_what_they_show_keep_one_scale(quick):
    random = np.random.default_rng(0)
    masks = [np.full((40, 40), label) for label in (0, 1, 0, 1)] + [TRUTH[:40, :40] % 2]
    images = [(50 + 100 * mask + random.normal(0, 5, mask.shape)).astype(np.uint8) for mask in masks]
    assert fit(images, masks).normalize_ == "fixed"


def test_a_model_of_multiples_of_257_takes_plain_levels_in_its_own_type(quick):
    image, mask = scene(0)
    model = fit(image.astype(np.uint16) * 257, mask)
    np.testing.assert_array_equal(model.predict(image.astype(np.uint16)), model.predict(image))


def test_the_misfit_is_the_divergence_from_the_best_mixture():
    random = np.random.default_rng(0)
    groups = [random.integers(0, 40, (4000, 1)), random.integers(20, 60, (4000, 1))]
    pixels = np.concatenate([groups[0][:3000], groups[1][:500], random.integers(28, 32, (1500, 1))])
    bins = Bins.of(pixels, 8)
    edges = [-np.inf, *bins.edges[0], np.inf]
    shares, first, second = (np.histogram(each, edges)[0] / len(each) for each in (pixels, *groups))
    np.testing.assert_allclose(bins.shares[0], shares)
    plain = minimize_scalar(lambda w: entropy(shares, w * first + (1 - w) * second), bounds=(0, 1)).fun
    # The outer bins are free, which leaves the divergence among the inner ones as a lower bound.
    inner = minimize_scalar(
        lambda w: entropy(shares[1:-1], (w * first + (1 - w) * second)[1:-1]), bounds=(0, 1)
    )
    assert inner.fun * shares[1:-1].sum() - 0.005 < Histograms.of(groups).misfit(bins) < plain + 0.005


@settings(max_examples=40, deadline=None)
@given(st.lists(st.integers(-9, 9), min_size=1, max_size=60), st.integers(-20, 20), st.integers(-99, 99))
def test_pixels_fit_their_own_histogram_once_a_shift_is_undone(values, power, offset):
    pixels = np.array(values, float)[:, None]
    bins = Bins.of((pixels - offset) / 2.0**power, 16)
    assert bins.shares.sum() == pytest.approx(1)
    [misfit] = Histograms.of([pixels]).misfits(bins, np.array([[2.0**power]]), np.array([[offset]]))
    assert abs(misfit) < 0.02
