"""Masks, the streamed sample and its folds."""

import weakref

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy import ndimage
from scipy.spatial import KDTree

from gpuseg.classifier import survey as surveying
from gpuseg.classifier.folds import make_folds
from gpuseg.classifier.inputs import training_examples
from gpuseg.classifier.sampling import Reservoir, Samples
from tests.classifier.scenes import MULTISCALE, scene

IMAGE, MASK = scene(0, (40, 50))


def survey(backend, images, masks, ignore=None):
    examples = training_examples(images, masks)
    return surveying.survey(backend, examples, MULTISCALE, ignore, np.random.default_rng(0))


def test_samples_carry_the_class_and_the_features_of_their_place(backend):
    images, masks = zip(*(scene(seed, (24, 30)) for seed in range(2)), strict=True)
    found = survey(backend, images, masks)
    at = tuple(found.samples.places.T)
    np.testing.assert_array_equal(found.classes[found.samples.labels], np.array(masks)[at])
    np.testing.assert_allclose(
        found.samples.features[:, 0], np.array(images)[at].mean(axis=1) / 255, atol=1e-6
    )
    np.testing.assert_array_equal(found.counts, np.unique(masks, return_counts=True)[1])


def test_a_stream_is_sampled_evenly_in_bounded_memory(cpu, monkeypatch):
    monkeypatch.setattr(surveying, "N_SAMPLES", 1000)
    held, alive, store = [], [], Reservoir.store

    def watched(self, *arguments):
        store(self, *arguments)
        held.append(self.n_held)

    def images():
        for _ in range(40):
            image = IMAGE.copy()
            alive.append(weakref.ref(image))
            assert sum(ref() is not None for ref in alive) <= 3
            yield image

    monkeypatch.setattr(Reservoir, "store", watched)
    samples = survey(cpu, images(), (MASK for _ in range(40))).samples
    assert max(held) <= 3000 and len(samples.labels) > 900
    assert np.bincount(samples.places[:, 0] // 10).min() > 0.18 * len(samples.labels)


def test_unlabelled_pixels_and_no_data_are_left_out(cpu):
    image, mask = IMAGE.astype(np.float32), MASK.astype(np.float64)
    image[:5], mask[5:8], mask[8:10], mask[10:12] = np.nan, -2, 9, np.nan
    found = survey(cpu, image, mask, ignore=(9, 55))
    assert found.samples.places[:, 1].min() == 12 and np.isfinite(found.samples.features).all()
    assert found.classes.tolist() == [3, 7, 200] and found.notes == ["no mask holds the ignored value 55"]


@pytest.mark.parametrize(
    ("images", "masks", "message"),
    [
        (IMAGE, MASK[1:], r"masks has shape \(39, 50\)"),
        (IMAGE, IMAGE, "read_labels"),
        ([IMAGE] * 2, [MASK], "2 images and 1 masks"),
        (iter([IMAGE]), iter([MASK] * 2), "images ends after 1"),
        (IMAGE, MASK / 2, "whole numbers"),
        (IMAGE, MASK << 40, "whole numbers up to"),
        (IMAGE, MASK * 0, "only the class 0"),
        (IMAGE, -MASK, "no pixel"),
        (IMAGE, np.arange(2000).reshape(40, 50), "JPEG"),
        (IMAGE, ndimage.gaussian_filter(MASK, 0.7), "anti-aliased"),
        ([IMAGE, IMAGE * np.uint16(9)], [MASK] * 2, r"images\[1\] is uint16"),
    ],
)
def test_bad_training_data_is_named(cpu, images, masks, message):
    with pytest.raises(ValueError, match=message):
        survey(cpu, images, masks)


def placed(masks):
    places = np.argwhere(masks >= 0)
    labels = masks[masks >= 0]
    return Samples(np.empty((len(labels), 0)), labels, places, np.ones(labels.max() + 1))


def test_folds_are_whole_images_where_there_are_enough():
    samples = placed(np.tile([0, 1], (7, 4, 2)))
    folds = make_folds(samples, np.random.default_rng(0)).folds
    assert sorted(np.concatenate([fold.held_out for fold in folds])) == list(range(len(samples.labels)))
    for fold in folds:
        assert not set(samples.places[fold.train, 0]) & set(samples.places[fold.held_out, 0])


@given(st.integers(0, 99), st.integers(1, 2))
def test_no_training_pixel_is_next_to_a_held_out_one(seed, n_images):
    random = np.random.default_rng(seed)
    masks = np.kron(random.integers(0, 3, (n_images, 4, 5)), np.ones((40, 40), int))
    samples = placed(np.where(random.random(masks.shape) < 0.02, masks, -1))
    folds = make_folds(samples, random).folds
    assert len(folds) >= 2
    points = samples.places * (1000, 1, 1)
    for fold in folds:
        assert KDTree(points[fold.train]).query(points[fold.held_out], p=np.inf)[0].min() > 2
        assert set(samples.labels[fold.held_out]) <= set(samples.labels[fold.train])
