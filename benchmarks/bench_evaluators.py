"""The tree and RBF evaluators against the predictors of LightGBM, XGBoost and scikit-learn.

The models are trained here on generated features, in about the shape that the classifier gives them. Each
tool gets its preferred layout, on its own device. Without LightGBM, random trees stand in for its own.
"""

import json
from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np
from sklearn.svm import SVR

from benchmarks.harness import Suite
from gpuseg.backends import Backend, resolve
from gpuseg.backends.primitives.svm import RbfMachine, prepare_rbf, rbf_scores
from gpuseg.backends.primitives.trees import forest_scores, prepare_forest
from gpuseg.classifier.boosters import export_lightgbm, export_xgboost
from tests.forests import random_forest

N_FEATURES = 64
N_CLASSES = 5
N_ROUNDS = 100
N_VECTORS = 256
DEPTH = 6
N_LEAVES = 31


def run(suite: Suite) -> None:
    rng = np.random.default_rng(0)
    points = rng.standard_normal((suite.size(1 << (20 if suite.on_gpu else 16), 300), N_FEATURES), np.float32)
    samples = points[:5000]
    labels = np.tanh(samples @ rng.normal(size=(N_FEATURES, N_CLASSES)) / 8).argmax(axis=1)
    time_lightgbm(suite, points, samples, labels)
    time_xgboost(suite, points, samples, labels)
    time_svm(suite, points, rng)


def time_lightgbm(suite: Suite, points: np.ndarray, samples: np.ndarray, labels: np.ndarray) -> None:
    task = f"{N_ROUNDS * N_CLASSES} trees of {N_LEAVES} leaves"
    lightgbm = suite.peer("lightgbm")
    if lightgbm is None:
        forest = random_forest(
            np.random.default_rng(0), N_ROUNDS * N_CLASSES, N_LEAVES, N_FEATURES, N_CLASSES, DEPTH
        )
        time_gpuseg(suite, task, prepare_forest, forest_scores, forest, points)
        return
    options = {"objective": "multiclass", "num_class": N_CLASSES, "num_leaves": N_LEAVES, "max_depth": DEPTH}
    options |= {"max_bin": 63, "num_threads": suite.threads, "verbosity": -1}
    booster = lightgbm.train(options, lightgbm.Dataset(samples, labels), N_ROUNDS)
    predict = partial(booster.predict, raw_score=True, num_threads=suite.threads)
    time_gpuseg(suite, task, prepare_forest, forest_scores, export_lightgbm(booster), points, predict)
    if not suite.on_gpu:
        time_tool(suite, task, "LightGBM", partial(predict, points), len(points))


def time_xgboost(suite: Suite, points: np.ndarray, samples: np.ndarray, labels: np.ndarray) -> None:
    task = f"{N_ROUNDS * N_CLASSES} trees of depth {DEPTH}"
    xgboost = suite.peer("xgboost")
    if xgboost is None:
        return
    options = {"objective": "multi:softprob", "num_class": N_CLASSES, "max_depth": DEPTH, "max_bin": 64}
    options |= {"eta": 0.1, "base_score": 0, "nthread": suite.threads, "device": resolve(suite.device).name}
    booster = xgboost.train(options, xgboost.DMatrix(samples, labels), N_ROUNDS)
    predict = partial(booster.inplace_predict, predict_type="margin")
    time_gpuseg(suite, task, prepare_forest, forest_scores, export_xgboost(booster), points, predict)
    where = json.loads(booster.save_config())["learner"]["generic_param"][
        "device"
    ]  # It may have fallen back.
    placed = resolve(where).to_device(points)
    time_tool(
        suite,
        task,
        "XGBoost cpu" if suite.on_gpu and where == "cpu" else "XGBoost",
        partial(predict, placed),
        len(points),
    )


def time_svm(suite: Suite, points: np.ndarray, rng: np.random.Generator) -> None:
    """scikit-learn makes one score a pixel, and gpuseg one for each class."""
    task = f"RBF sum, {N_VECTORS} vectors of {N_FEATURES} features"
    svr = SVR(gamma=1 / N_FEATURES, epsilon=0).fit(points[:N_VECTORS], rng.normal(size=N_VECTORS))
    weights, bias = svr.dual_coef_.T.repeat(N_CLASSES, axis=1), svr.intercept_.repeat(N_CLASSES)
    machine = RbfMachine(
        svr.support_vectors_, weights, bias, svr.gamma, np.zeros(N_FEATURES), np.ones(N_FEATURES)
    )
    time_gpuseg(suite, task, prepare_rbf, rbf_scores, machine, points, lambda x: svr.predict(x)[:, None])
    if not suite.on_gpu:
        shares = np.array_split(points, suite.threads)
        time_tool(
            suite,
            task,
            "scikit-learn",
            partial(resolve("cpu", suite.threads).map, svr.predict, shares),
            len(points),
        )


def time_gpuseg(
    suite: Suite,
    task: str,
    prepare: Callable[..., Any],
    evaluate: Callable[..., None],
    model: Any,
    points: np.ndarray,
    reference: Callable[[np.ndarray], np.ndarray] | None = None,
) -> None:
    def bind(backend: Backend) -> tuple[Callable[[], None], np.ndarray]:
        out = backend.xp.empty((N_CLASSES, len(points)), np.float32)
        call = partial(evaluate, backend, prepare(backend, model), backend.to_device(points.T), out)
        call()
        return call, backend.to_host(out)

    call, scores = bind(resolve(suite.device, suite.threads))
    if reference is not None:
        check(scores.T[:4096], reference(points[:4096]))
    if suite.on_gpu:
        on_cpu, expected = bind(resolve("cpu", suite.threads))
        check(scores, expected)
        time_tool(suite, task, "gpuseg cpu", on_cpu, len(points))
    time_tool(suite, task, "gpuseg", call, len(points))


def time_tool(suite: Suite, task: str, tool: str, call: Callable[[], Any], n_pixels: int) -> None:
    suite.time(task, f"{n_pixels:,} pixels", tool, call, pixels=n_pixels)


def check(scores: np.ndarray, expected: np.ndarray) -> None:
    if not np.abs(scores - expected).max() <= 1e-5:
        raise AssertionError(f"the scores differ by {np.abs(scores - expected).max():.2g}")
