import json

import numpy as np
import pytest
from sklearn.base import clone, is_classifier

from gpuseg import PixelClassifier
from gpuseg.classifier import base_learners, presets, training
from gpuseg.classifier.model import LEARNERS
from gpuseg.classifier.placement import Placement
from gpuseg.classifier.report import format_report
from tests.classifier.scenes import halves, scene

IMAGES, MASKS = zip(*(scene(seed, (36, 44)) for seed in range(3)), strict=True)
NEW_IMAGE, NEW_MASK = scene(9)


def fit(images, masks, **options):
    return PixelClassifier(**{"device": "cpu", "threads": 1, **options}).fit(images, masks)


def test_defaults_learn_from_scribbles_on_one_image(learners):
    image, mask = scene(0, (120, 120))
    model = fit(image, np.where(np.arange(120)[:, None] % 17 == 3, mask, 0), ignore=0)
    assert model.classes_.tolist() == [3, 7, 200]
    assert "blocks" in model.report_["folds"]
    for learner in LEARNERS:
        assert (model.predict(NEW_IMAGE, learner=learner) == NEW_MASK).mean() > 0.88


@pytest.mark.parametrize("preset", ["default", "paper"])
def test_fit_repeats_on_any_number_of_threads_and_survives_saving(quick, preset, tmp_path):
    first = fit(IMAGES, MASKS, preset=preset)
    first.save(tmp_path / "a")
    fit(iter(IMAGES), np.array(MASKS), preset=preset, threads=9).save(tmp_path / "b")
    assert (tmp_path / "a").read_bytes() == (tmp_path / "b").read_bytes()
    loaded = PixelClassifier.load(tmp_path / "a", device="cpu")
    np.testing.assert_array_equal(loaded.predict_proba(NEW_IMAGE), first.predict_proba(NEW_IMAGE))
    assert loaded.report_ == first.report_ and loaded.preset == preset
    assert (loaded.predict(NEW_IMAGE) == NEW_MASK).mean() > 0.8
    assert loaded._model.stack.blend.any() == (preset == "default")


def test_training_on_a_cuda_backend(learners, cuda):
    model = fit(IMAGES, MASKS, device=cuda)
    assert model.report_["features_device"] == cuda.name
    assert (model.set_params(device="cpu").predict(NEW_IMAGE) == NEW_MASK).mean() > 0.9


@pytest.mark.parametrize("cuda", ["gpu"], indirect=True)
def test_a_model_trained_on_a_gpu_gives_the_same_labels_on_the_cpu(learners, cuda):
    model = fit(*zip(*map(scene, range(3)), strict=True), device=cuda)
    has_cuda = learners[1].build_info()["USE_CUDA"]
    assert model.report_["stack"]["device"] == (cuda.name if has_cuda else "cpu")
    image, mask = scene(9, (300, 400))
    labels = model.predict(image)
    assert (labels == mask).mean() > 0.9
    assert (labels == model.set_params(device="cpu").predict(image)).mean() >= 0.999


def test_lightgbm_trains_on_the_cpu_if_its_gpu_learner_fails(quick, learners, monkeypatch):
    def fragile(*args, sound=base_learners.fit_lightgbm):
        if args[4] != "cpu":
            raise learners[0].basic.LightGBMError("Check failed: (best_split_info.left_count) > (0)")
        return sound(*args)

    expected = fit(IMAGES, MASKS).report_
    monkeypatch.setattr(base_learners, "fit_lightgbm", fragile)
    monkeypatch.setattr(training, "place", lambda *_: Placement(lightgbm="opencl:0:0"))
    assert fit(IMAGES, MASKS).report_ == expected


def test_the_report_is_plain_data_and_names_colours(quick):
    model = PixelClassifier(device="cpu").fit(IMAGES, [mask << 16 for mask in MASKS], colours=True)
    report = model.report_
    assert json.loads(json.dumps(report)) == report and model.colours_
    assert all(
        report[learner]["device"] == "cpu" and min(report[learner]["iou"]) > 0.5 for learner in LEARNERS
    )
    assert "#C80000" in format_report(report) and f"{report['stack']['mean_iou']:.3f}" in format_report(
        report
    )


def test_the_report_does_not_flatter_labels_that_cannot_be_learnt(quick):
    random = np.random.default_rng(0)
    image = random.integers(0, 256, (128, 128), np.uint8)
    mask = np.kron(random.integers(0, 2, (8, 8)), np.ones((16, 16), int))
    mask[random.random(mask.shape) < 0.8] = -1
    model = fit(image, mask)
    assert (model.predict(image) == mask)[mask >= 0].mean() > 0.7
    assert model.report_["stack"]["mean_iou"] < 0.45


def test_a_class_of_two_pixels_in_one_image_is_predicted(learners):
    images, masks = map(list, zip(*(halves(50, 120, np.uint8) for _ in range(3)), strict=True))
    images[1][5, 5:7], masks[1][5, 5:7] = 250, 200
    model = fit(images, masks)
    np.testing.assert_array_equal(model.predict(images[1]), masks[1])
    assert model.report_["stack"]["iou"][2] is None and " -" in format_report(model.report_)


@pytest.mark.parametrize(
    ("left", "right", "dtype"),
    [
        (1000, 1010, np.uint16),
        ((1000,) * 3, (1010,) * 3, np.uint16),
        (1e-40, 2e-40, np.float64),
        (2**30, 2**30 + 1, np.int32),
        (False, True, bool),
        ((0,) * 20, (0,) * 19 + (1,), np.float16),
    ],
)
def test_any_type_range_and_number_of_channels(quick, left, right, dtype):
    image, mask = halves(left, right, dtype)
    np.testing.assert_array_equal(fit(image, mask).predict(image), mask)


@pytest.mark.parametrize("preset", ["default", "paper"])
def test_too_few_labels_for_folds_still_train(quick, preset, tmp_path):
    image, mask = halves(10, 200, np.uint8, (1, 2))
    fit(image, mask, preset=preset).save(tmp_path / "model")
    model = PixelClassifier.load(tmp_path / "model", device="cpu")
    np.testing.assert_array_equal(model.predict(image), mask)
    assert model.report_["stack"]["mean_iou"] is None and "no folds" in format_report(model.report_)


def test_a_constant_image_gives_valid_probabilities(quick):
    image, mask = halves(7, 7, np.uint8)
    np.testing.assert_allclose(fit(image, mask).predict_proba(image), 0.5, atol=0.2)


def test_tuning_takes_the_better_settings(quick, monkeypatch):
    monkeypatch.setitem(presets.GRIDS, "lightgbm", {"num_leaves": (8,), "min_data_in_leaf": (10**6, 10)})
    monkeypatch.setitem(presets.GRIDS, "svm", {"gamma": (100.0, 0.2)})
    monkeypatch.setitem(presets.GRIDS, "xgboost", {"max_depth": (2,)})
    report = fit(IMAGES, MASKS, tune=True).report_
    assert (
        report["lightgbm"]["settings"]["min_data_in_leaf"] == 10 and report["svm"]["settings"]["gamma"] == 0.2
    )
    assert "Tuned stack" in format_report(report)


def test_scikit_learn_conventions(model):
    unfitted = clone(PixelClassifier([0, 9], preset="paper"))
    assert repr(unfitted) == "PixelClassifier(ignore=[0, 9], preset='paper')" and is_classifier(unfitted)
    assert not hasattr(clone(model), "classes_")
    with pytest.raises(ValueError, match="'depth'"):
        unfitted.set_params(depth=3)


@pytest.mark.parametrize(
    "options", [{"preset": "best"}, {"ignore": "0"}, {"random_state": -1}, {"tune": "yes"}, {"device": "tpu"}]
)
def test_bad_parameters_are_named(options):
    with pytest.raises((ValueError, TypeError), match=f"^{next(iter(options))} is"):
        fit(IMAGES, MASKS, **options)
