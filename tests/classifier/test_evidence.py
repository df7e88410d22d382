"""Masks that mean something else than they seem to, and reports that rest on too little."""

import numpy as np
import pytest
from scipy import ndimage
from sklearn.metrics import roc_auc_score

from gpuseg import PixelClassifier
from gpuseg.classifier import calibration, evidence
from gpuseg.classifier.empty_planes import DrawnPlanes
from gpuseg.classifier.report import format_report, iou_errors
from gpuseg.core.box import Box
from gpuseg.core.source import as_source

pytestmark = pytest.mark.usefixtures("quick")


def picture(mask, seed=0):
    return (60 + 60 * mask + np.random.default_rng(seed).normal(0, 12, mask.shape)).astype(np.uint8)


def patches(seed, shape=(72, 72), shares=(0.4, 0.7)):
    field = ndimage.gaussian_filter(np.random.default_rng(seed).normal(size=shape), 3)
    return np.digitize(field, np.quantile(field, shares))


def fit(images, masks, ignore=None, ndim=2, **options):
    return PixelClassifier(ignore, ndim=ndim, device="cpu", threads=1).fit(images, masks, **options)


@pytest.mark.parametrize(("every", "canvas"), [(2, 0), (9, 0), (9, 255)])
def test_a_canvas_that_looks_like_the_classes_is_refused(every, canvas):
    truth = patches(0)
    scribbles = np.full_like(truth, canvas)
    scribbles[::every] = truth[::every] + 1
    with pytest.raises(ValueError, match=f"ignore={canvas} "):
        fit(picture(truth), scribbles)
    assert fit(picture(truth), scribbles, ignore=()).classes_.tolist() == sorted([canvas, 1, 2, 3])


def test_a_wide_true_background_needs_no_option():
    truth = patches(0, (96, 96), (0.95, 0.98))
    assert (fit(picture(truth), truth).predict(picture(truth, 1)) == truth).mean() > 0.98


@pytest.mark.parametrize(("ndim", "axis", "drawn"), [(2, 0, [2, 9]), (2, 0, range(8)), (3, 1, [5, 20])])
def test_planes_that_nobody_labelled_are_refused_or_left_out(ndim, axis, drawn):
    truth = patches(0, (12, 32, 32), (0.75,))
    masks = np.zeros_like(truth)
    masks.swapaxes(0, axis)[drawn] = truth.swapaxes(0, axis)[drawn]
    with pytest.raises(ValueError, match="empty='unlabelled'"):
        fit(picture(truth), masks, ndim=ndim)
    model = fit(picture(truth), masks, ndim=ndim, empty="unlabelled")
    assert sum(model.report_["labelled_pixels"]) == truth.swapaxes(0, axis)[drawn].size
    assert (model.predict(picture(truth)) == truth).mean() > 0.95


def test_planes_that_show_nothing_are_background():
    truth = patches(0, (8, 32, 32), (0.75,))
    truth[[0, 1, 3, 4, 6, 7]] = 0
    assert sum(fit(picture(truth), truth).report_["labelled_pixels"]) == truth.size


def test_planes_may_be_drawn_across_several_axes():
    drawn = np.zeros((30, 32, 34), bool)
    drawn[7] = drawn[:, 20] = drawn[:, :, 3] = True
    mask = patches(0, drawn.shape, (0.5,)) * drawn
    found = DrawnPlanes(as_source(mask, None), None, 3).cover(Box.whole(mask.shape))
    np.testing.assert_array_equal(found, drawn)


@pytest.mark.parametrize(
    ("spoil", "cause"),
    [
        (np.transpose, "transposed"),
        (np.flipud, r"flipped; np.flip\(mask, \(0,\)\)"),
        (np.rot90, "rotated"),
        (lambda mask: np.roll(mask, (9, -14), (0, 1)), r"shifted by about \(9, -14\)"),
        (lambda mask: patches(5), "nothing can be learnt"),
    ],
)
def test_misplaced_masks_are_refused_with_their_cause(spoil, cause):
    truth = patches(0)
    with pytest.raises(ValueError, match=cause):
        fit(picture(truth), spoil(truth))


def test_masks_in_another_order_and_turned_volumes_are_named():
    masks = [patches(seed, (40, 40)) for seed in range(3)]
    with pytest.raises(ValueError, match=r"masks\[0\] seems to belong to images\[1\]"):
        fit(list(map(picture, masks)), masks[1:] + masks[:1])
    volume = patches(0, (20, 20, 20))
    with pytest.raises(ValueError, match=r"mask.transpose\(2, 1, 0\)"):
        fit(picture(volume), volume.T, ndim=3)


def test_the_report_marks_a_class_that_was_labelled_in_one_place():
    truth = patches(0, (200, 200))
    scribbles = np.where((np.arange(200)[:, None] % 16 == 0) & (truth < 2), truth, -1)
    scribbles[:24, :24] = np.where(truth == 2, 2, -1)[:24, :24]
    model = fit(picture(truth), scribbles)
    report = model.report_
    assert report["reliable"] == [True, True, False] and report["scribbles"]
    assert "not that of whole images" in report["meaning"]
    best = next(iter(report["useful_features"]))
    assert best in model.feature_names_ and ("brightness" in best or "median" in best)
    assert best in format_report(report) and "? marks" in format_report(report)


def test_the_error_of_an_iou_is_its_spread_over_draws_of_patches():
    random = np.random.default_rng(0)
    where = np.repeat(np.arange(60), 20)
    weights = np.array([3.0, 1.0])
    scores, errors = [], []
    for _ in range(200):
        labels = random.integers(0, 2, 60)[where]
        predicted = labels ^ (random.random(60) < 0.2)[where]
        scores.append(calibration.class_iou(labels, predicted, weights))
        errors.append(iou_errors(labels, predicted, weights, where))
    np.testing.assert_allclose(np.mean(errors, axis=0), np.std(scores, axis=0), rtol=0.2)


def test_offsets_give_a_hard_class_its_true_area():
    random = np.random.default_rng(0)
    labels = (random.random(40_000) < 0.3).astype(int)
    scores = np.stack([0 * labels, random.normal(3 * labels - 1.5, 1.7)]).astype(np.float32)
    weights = np.array([2.0, 1.0])
    start = calibration.prior_offsets(weights)
    even = calibration.even_areas(scores, labels, weights, start)
    before, after = (calibration.choose(scores, each) for each in (start, even))
    assert calibration.area_ratios(labels, before, weights)[1] > 1.15
    np.testing.assert_allclose(calibration.area_ratios(labels, after, weights), 1, atol=0.02)


def test_separation_is_the_area_under_the_roc_curve():
    scores, noise = np.random.default_rng(0).integers(0, 6, (2, 300))
    is_own = scores + noise > 5
    assert evidence._separation(scores, is_own) == pytest.approx(2 * roc_auc_score(is_own, scores) - 1)


def test_a_layer_between_a_darker_and_a_brighter_one_is_not_misplaced():
    layers = np.tile(np.arange(66) // 22, (64, 1))
    image = np.uint8(30 + 80 * layers + np.random.default_rng(0).normal(0, 5, layers.shape))
    labels = PixelClassifier(device="cpu").fit(image, layers == 1).predict(image)
    assert np.mean(labels == (layers == 1)) > 0.98
