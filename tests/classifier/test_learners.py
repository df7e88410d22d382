"""The exported learners against their libraries, and where they are placed."""

import importlib.metadata
import sys
from types import SimpleNamespace

import numpy as np
import pytest
from sklearn.metrics import jaccard_score
from sklearn.metrics.pairwise import rbf_kernel
from sklearn.svm import SVC, LinearSVC

from gpuseg.backends.grain import GPU_GRAIN
from gpuseg.backends.primitives.trees import forest_scores, prepare_forest
from gpuseg.classifier import boosters, calibration, diagnosis, placement, svm
from gpuseg.classifier.base_learners import BaseLearners
from gpuseg.classifier.folds import Fold
from gpuseg.classifier.guest import Stop
from gpuseg.classifier.sampling import Samples
from gpuseg.classifier.stacking import Choices, _Meta


def table(n_classes, n=900):
    """Features with many ties and zeros, and classes that depend on them."""
    random = np.random.default_rng(0)
    features = random.normal(size=(n, 5)).astype(np.float32)
    features[:, 1] = features[:, 1].round()
    radius = np.hypot(features[:, 0], features[:, 1])
    return features, np.digitize(radius, [1.1, 1.8][: n_classes - 1])


def evaluate(backend, forest, features):
    out = backend.xp.empty((len(forest.bias), len(features)), np.float32)
    forest_scores(backend, prepare_forest(backend, forest), backend.to_device(features.T), out)
    return backend.to_host(out).T


def on_thresholds(forest, features):
    """The features, and rows that lie on each threshold and one float above it."""
    thresholds = forest.threshold[(forest.left >= 0) & (abs(forest.threshold) > 1e-30)]
    edges = np.concatenate([thresholds, np.nextafter(thresholds, np.float32(9))])
    return np.concatenate([features, np.repeat(edges[:, None], 5, axis=1)])


@pytest.mark.parametrize(("n_classes", "n_seen"), [(2, 2), (3, 3), (4, 3)])
def test_lightgbm_scores(learners, backend, n_classes, n_seen):
    features, labels = table(n_seen)
    booster = boosters.fit_lightgbm(features, labels, n_classes, {"rounds": 6, "num_threads": 1}, "cpu")
    forest = boosters.export_lightgbm(booster)
    features = on_thresholds(forest, features)
    expected = booster.predict(features, raw_score=True, num_threads=1).reshape(len(features), -1)
    actual = evaluate(backend, forest, features)
    np.testing.assert_allclose(actual[:, -expected.shape[1] :], expected, atol=1e-5)
    assert n_classes > 2 or not actual[:, 0].any()


@pytest.mark.parametrize("n_classes", [2, 3])
def test_xgboost_scores(learners, backend, n_classes):
    features, labels = table(n_classes)
    booster = boosters.fit_xgboost(features, labels, features[:, -n_classes:], {"rounds": 6}, "cpu")
    forest = boosters.export_xgboost(booster)
    features = on_thresholds(forest, features)
    margins = features[:, -n_classes:]
    expected = booster.predict(learners[1].DMatrix(features, base_margin=margins), output_margin=True)
    np.testing.assert_allclose(evaluate(backend, forest, features) + margins, expected, atol=1e-5)


def decide(machine, features):
    kernel = rbf_kernel((features - machine.center) * machine.scale, machine.vectors, machine.gamma)
    return kernel @ machine.weights + machine.bias


@pytest.mark.parametrize("n_classes", [2, 3])
def test_the_reduced_svm_is_as_good_as_the_full_one(n_classes):
    features, labels = table(n_classes, 2000)
    settings = {"gamma": 1.0, "C": 3.0, "vectors": 32, "samples": 1500}
    machine = svm.fit_svm(
        features[:1000], labels[:1000], n_classes, np.array([1, 1, 0, 0, 0]), settings, "cpu"
    )
    full = SVC(C=3.0, gamma=0.5).fit(features[:1000, :2], labels[:1000])
    assert len(machine.vectors) == 32 < len(full.support_) and not machine.scale[2:].any()
    accuracy = (decide(machine, features[1000:]).argmax(axis=1) == labels[1000:]).mean()
    assert accuracy > full.score(features[1000:, :2], labels[1000:]) - 0.015


@pytest.mark.parametrize("n", [900, 9000])
def test_newton_finds_the_optimum_of_the_squared_hinge(n):
    design, noise = np.split(table(2, 2 * n)[0], 2)
    signs = np.sign(design[:, 0] + design[:, 2] + 2 * noise[:, 3])
    expected = LinearSVC(fit_intercept=False, tol=1e-9).fit(design, signs).coef_[0]
    # It stops a step short of the last digits.
    np.testing.assert_allclose(svm._newton(design, signs, np.eye(5) / 2), expected, atol=5e-4)


def test_the_svm_takes_a_class_that_is_too_rare_to_be_among_the_first_samples():
    features, labels = table(2, 3000)[0], np.zeros(3000, int)
    features[2000::200], labels[2000::200] = 5, 1
    machine = svm.fit_svm(
        features, labels, 2, np.ones(5), {"gamma": 0.3, "C": 3.0, "vectors": 32, "samples": 1500}, "cpu"
    )
    np.testing.assert_array_equal(decide(machine, features).argmax(axis=1), labels)


def test_the_svm_takes_many_classes():
    labels = np.arange(4000) % 49
    features = np.stack(np.divmod(labels, 7), axis=1) + np.random.default_rng(0).normal(0, 0.1, (4000, 2))
    settings = {"gamma": 8.0, "C": 3.0, "vectors": 98, "samples": 400}
    machine = svm.fit_svm(features.astype(np.float32), labels, 49, np.ones(2), settings, "cpu")
    assert (decide(machine, features).argmax(axis=1) == labels).mean() > 0.99


def test_importing_cuml_leaves_cupy_its_allocator(monkeypatch):
    allocators = ["pool"]
    cuda = SimpleNamespace(get_allocator=lambda: allocators[-1], set_allocator=allocators.append)
    cuml = SimpleNamespace(
        import_module=lambda name: allocators.append("rmm"), util=SimpleNamespace(find_spec=str)
    )
    monkeypatch.setattr(placement, "importlib", cuml)
    assert placement.cuml_problem(SimpleNamespace(xp=SimpleNamespace(cuda=cuda))) is None
    assert allocators == ["pool", "rmm", "pool"]


def test_cuml_is_asked_only_for_binary_fits_with_a_numeric_gamma(monkeypatch):
    calls = []

    def cuml_svc(*, kernel, C, gamma, output_type):
        calls.append((type(gamma), output_type))
        return SVC(kernel=kernel, C=C, gamma=gamma)

    monkeypatch.setitem(sys.modules, "cuml", SimpleNamespace())
    monkeypatch.setitem(sys.modules, "cuml.svm", SimpleNamespace(SVC=cuml_svc))
    features, labels = table(3, 200)
    found = svm.support_indices(features, labels, 0.5, 1.0, "cuda:0")
    assert calls == [(float, "numpy")] * 3
    np.testing.assert_array_equal(found, svm.support_indices(features, labels, 0.5, 1.0, "cpu"))


def test_weighted_iou_matches_scikit_learn():
    labels, predicted = np.random.default_rng(0).integers(0, 3, (2, 200))
    weights = np.array([1.0, 5.0, 0.3])
    expected = jaccard_score(labels, predicted, average=None, sample_weight=weights[labels])
    np.testing.assert_allclose(calibration.class_iou(labels, predicted, weights), expected)


def test_calibration_trusts_the_informed_learner_and_undoes_a_bias():
    random = np.random.default_rng(0)
    scores = random.normal(0, 2, (2, 3, 5000)).astype(np.float32)
    labels = (scores[0] + random.gumbel(size=(3, 5000))).argmax(axis=0)
    assert 0.45 < calibration.fit_sharpness(2 * scores[0], labels, 1.0) < 0.6
    np.testing.assert_allclose(Choices(labels, np.ones(3), False).blend(scores, (0.1, 0.5)), [1, 0], atol=0.2)
    offsets = calibration.fit_offsets(scores[0] + np.array([[1.5], [0], [0]]), labels, np.ones(3), 0.002)
    assert -1.7 < offsets[0] - offsets[1:].mean() < -0.9


@pytest.mark.parametrize("scribbles", [False, True])
def test_xgboost_may_overrule_the_blend_only_with_dense_masks(learners, cpu, scribbles):
    features, labels = table(2, 20_000)
    samples = Samples(features, labels, np.zeros((20_000, 3), int), np.ones(2))
    folds = [Fold(np.arange(1 - k, 20_000, 2), np.arange(k, 20_000, 2)) for k in (0, 1)]
    base = BaseLearners(cpu, placement.Placement(), samples, [], folds, 0, Stop())
    wrong = np.float32([[base.labels, 1 - base.labels]] * 2)
    meta = _Meta(base, Choices(base.labels, np.ones(2), scribbles), wrong, np.full(2, 0.8))
    assert (meta.held_out({"rounds": 16, "eta": 0.1})[1] == 2) == scribbles


def test_placement_tells_the_truth_about_a_missing_gpu(learners, capfd):
    assert placement._lightgbm_log("cuda:99") is None
    assert placement._place_xgboost("cuda:99") != "cuda:99"
    assert "Fatal" not in capfd.readouterr().err


def test_diagnosis_flags_two_xgboosts_and_a_wrong_cuda(learners, cpu, monkeypatch):
    assert not any("Problem" in line for line in diagnosis.diagnose(cpu))
    runtime = SimpleNamespace(driverGetVersion=lambda: 12040)
    gpu = SimpleNamespace(
        grain=GPU_GRAIN, name="cuda:0", xp=SimpleNamespace(cuda=SimpleNamespace(runtime=runtime))
    )
    installed = [SimpleNamespace(name=name) for name in ("xgboost", "xgboost_cpu", "numpy")]
    monkeypatch.setattr(importlib.metadata, "distributions", lambda: installed)
    monkeypatch.setattr(diagnosis, "place", lambda backend: placement.Placement())
    monkeypatch.setattr(learners[1], "build_info", lambda: {"USE_CUDA": True, "CUDA_VERSION": [13, 0]})
    text = "\n".join(diagnosis.diagnose(gpu))
    assert "pip uninstall -y xgboost xgboost-cpu" in text
    assert "built for CUDA 13.0, and the driver has CUDA 12.4" in text and "xgboost-cu12" in text
