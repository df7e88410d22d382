"""Training LightGBM and XGBoost, and turning their trees into plain arrays."""

import json
from typing import Any

import numpy as np

from gpuseg.backends.forest import Forest
from gpuseg.classifier.placement import lightgbm_options


def fit_lightgbm(
    features: np.ndarray, labels: np.ndarray, n_classes: int, settings: dict[str, Any], where: str
) -> Any:
    import lightgbm

    objective = (
        {"objective": "multiclass", "num_class": n_classes} if n_classes > 2 else {"objective": "binary"}
    )
    options = {"verbosity": -1, "use_missing": False, **objective, **settings, **lightgbm_options(where)}
    rounds = options.pop("rounds")
    return lightgbm.train(options, lightgbm.Dataset(features, labels), rounds, keep_training_booster=True)


def fit_xgboost(
    features: np.ndarray, labels: np.ndarray, margins: np.ndarray, settings: dict[str, Any], where: str
) -> Any:
    """A booster that goes on from ``margins``, (n, n_classes)."""
    import xgboost

    options = {"objective": "multi:softprob", "num_class": margins.shape[1], "device": where, **settings}
    rounds = options.pop("rounds")
    # One thread: the order of XGBoost's sums, and so its trees, would depend on their number.
    data = xgboost.DMatrix(features, labels, base_margin=margins, nthread=1)
    return xgboost.train({"verbosity": 0, "nthread": 1, **options}, data, rounds)


def export_lightgbm(booster: Any) -> Forest:
    """The trees of a numerical model, for finite inputs. A binary model scores class 1 against 0."""
    trees = []
    for text in booster.model_to_string().partition("end of trees")[0].split("\nTree=")[1:]:
        lines = dict(line.split("=", 1) for line in text.splitlines() if "=" in line)
        feature, exact, left, right, leaves = (
            np.array(lines[key].split(), np.float64)
            for key in ("split_feature", "threshold", "left_child", "right_child", "leaf_value")
        )
        # LightGBM compares doubles, so a float32 threshold must be rounded down. Leaf i is named ~i.
        with np.errstate(over="ignore"):
            threshold = exact.astype(np.float32)
        threshold = np.where(threshold > exact, np.nextafter(threshold, np.float32(-np.inf)), threshold)
        left, right = (np.where(child < 0, len(feature) - 1 - child, child) for child in (left, right))
        splits = [np.append(array, np.full(len(leaves), -1)) for array in (feature, threshold, left, right)]
        trees.append((*splits, np.append(np.zeros(len(feature)), leaves)))
    per_round = booster.num_model_per_iteration()
    classes = np.arange(len(trees)) % per_round + (per_round == 1)
    return _join(trees, classes, max(per_round, 2))


def export_xgboost(booster: Any) -> Forest:
    """The trees of a multi-class model without its base score, which a base margin replaces."""
    learner = json.loads(booster.save_raw("json"))["learner"]
    model = learner["gradient_booster"]["model"]
    trees = []
    for tree in model["trees"]:
        # A leaf keeps its value as its condition. XGBoost goes left only strictly below it.
        conditions = np.array(tree["split_conditions"], np.float32)
        threshold = np.nextafter(conditions, np.float32(-np.inf))
        trees.append(
            (tree["split_indices"], threshold, tree["left_children"], tree["right_children"], conditions)
        )
    return _join(trees, np.array(model["tree_info"]), int(learner["learner_model_param"]["num_class"]))


def no_trees(n_classes: int) -> Forest:
    return Forest._make([*[np.zeros(0, np.int32)] * 7, np.zeros(n_classes, np.float32)])


def _join(trees: list[tuple], classes: np.ndarray, n_classes: int) -> Forest:
    """One forest from (feature, threshold, left, right, value) arrays that are numbered tree by tree."""
    sizes = [len(tree[0]) for tree in trees]
    roots = np.cumsum([0, *sizes[:-1]])
    feature, threshold, left, right, value = map(np.concatenate, zip(*trees, strict=True))
    splits, shift = left >= 0, np.repeat(roots, sizes)
    return Forest(
        np.where(splits, feature, 0).astype(np.int32),
        np.where(splits, threshold, 0).astype(np.float32),
        np.where(splits, left + shift, -1).astype(np.int32),
        np.where(splits, right + shift, -1).astype(np.int32),
        np.where(splits, 0, value).astype(np.float32),
        roots.astype(np.int32),
        classes.astype(np.int32),
        np.zeros(n_classes, np.float32),
    )
