"""Training LightGBM and XGBoost, and turning their trees into plain arrays."""

import json
import re
from collections.abc import Callable
from typing import Any

import numpy as np

from gpuseg.backends.forest import Forest
from gpuseg.classifier.placement import lightgbm_options


def fit_lightgbm(
    features: np.ndarray,
    labels: np.ndarray,
    n_classes: int,
    settings: dict[str, Any],
    where: str,
    check: Callable[[], None] = lambda: None,
) -> Any:
    """``check`` is called before each round, and may raise to end the training."""
    import lightgbm

    objective = (
        {"objective": "multiclass", "num_class": n_classes} if n_classes > 2 else {"objective": "binary"}
    )
    options = {"verbosity": -1, "use_missing": False, **objective, **settings, **lightgbm_options(where)}
    rounds = options.pop("rounds")
    booster = lightgbm.Booster(options, lightgbm.Dataset(features, labels, params=options))
    for _ in range(rounds):
        check()
        booster.update()
    return booster


def fit_xgboost(
    features: np.ndarray,
    labels: np.ndarray,
    margins: np.ndarray,
    settings: dict[str, Any],
    where: str,
    check: Callable[[], None] = lambda: None,
) -> Any:
    """A booster that goes on from ``margins``, (n, n_classes)."""
    import xgboost

    options = {"objective": "multi:softprob", "num_class": margins.shape[1], "device": where, **settings}
    rounds = options.pop("rounds")
    # One thread: the order of XGBoost's sums, and so its trees, would depend on their number.
    with xgboost.config_context(verbosity=0):
        data = xgboost.DMatrix(features, labels, base_margin=margins, nthread=1)
        booster = xgboost.Booster({"nthread": 1, **options}, [data])
        for index in range(rounds):
            check()
            booster.update(data, index)
    return booster


def export_lightgbm(booster: Any) -> Forest:
    """The trees of a numerical model, for finite inputs. A binary model scores class 1 against 0."""
    text = booster.model_to_string().partition("end of trees")[0]

    def numbers(key: str) -> np.ndarray:
        return np.array(" ".join(re.findall(f"\n{key}=(.*)", text)).split(), np.float64)

    # Each tree lists its splits and then its leaves, and names leaf i as the child ~i.
    n_splits = numbers("num_leaves").astype(np.int64) - 1
    splits = np.repeat(np.tile([True, False], len(n_splits)), np.add.outer(n_splits, [0, 1]).ravel())
    feature, threshold, left, right, value = np.full((5, len(splits)), -1.0)
    feature[splits], value[~splits] = numbers("split_feature"), numbers("leaf_value")
    for children, child in ((left, numbers("left_child")), (right, numbers("right_child"))):
        children[splits] = np.where(child < 0, np.repeat(n_splits, n_splits) - 1 - child, child)
    # LightGBM compares doubles, so a float32 threshold must be rounded down.
    exact = numbers("threshold")
    with np.errstate(over="ignore"):
        nearest = exact.astype(np.float32)
    threshold[splits] = np.where(nearest > exact, _just_below(nearest), nearest)
    per_round = booster.num_model_per_iteration()
    classes = np.arange(len(n_splits)) % per_round + (per_round == 1)
    return _forest((feature, threshold, left, right, value), 2 * n_splits + 1, classes, max(per_round, 2))


def export_xgboost(booster: Any) -> Forest:
    """The trees of a multi-class model without its base score, which a base margin replaces."""
    learner = json.loads(booster.save_raw("json"))["learner"]
    model = learner["gradient_booster"]["model"]
    feature, conditions, left, right = (
        np.concatenate([tree[key] for tree in model["trees"]])
        for key in ("split_indices", "split_conditions", "left_children", "right_children")
    )
    # A leaf keeps its value as its condition. XGBoost goes left only strictly below it.
    nodes = (feature, _just_below(conditions.astype(np.float32)), left, right, conditions)
    sizes = np.array([len(tree["left_children"]) for tree in model["trees"]])
    return _forest(
        nodes, sizes, np.array(model["tree_info"]), int(learner["learner_model_param"]["num_class"])
    )


def no_trees(n_classes: int) -> Forest:
    return Forest._make([*[np.zeros(0, np.int32)] * 7, np.zeros(n_classes, np.float32)])


def _just_below(values: np.ndarray) -> np.ndarray:
    return np.nextafter(values, np.float32(-np.inf))


def _forest(nodes: tuple[np.ndarray, ...], sizes: np.ndarray, classes: np.ndarray, n_classes: int) -> Forest:
    """From the features, thresholds, children and values of trees that each number their nodes from 0."""
    feature, threshold, left, right, value = nodes
    roots = np.cumsum(sizes) - sizes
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
