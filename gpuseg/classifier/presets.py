"""The settings of the two presets, and the grids that tuning searches."""

from typing import Any, NamedTuple

from gpuseg.features.sets import Specification

Settings = dict[str, dict[str, Any]]


class Preset(NamedTuple):
    features: Specification
    blends: bool
    """Whether XGBoost goes on from a blend of the base scores, or starts from nothing."""
    smoothing: float
    settings: Settings


_LIGHTGBM = {
    "rounds": 70,
    "learning_rate": 0.18,
    "num_leaves": 24,
    "max_depth": 7,
    "feature_fraction": 0.25,
    "lambda_l2": 10.0,
    "min_data_in_leaf": 20,
}
_SVM = {"C": 3.0, "gamma": 0.3, "vectors": 256, "features": 80}

PRESETS = {
    "default": Preset(
        {"name": "multiscale-1"},
        True,
        0.125,
        {
            "lightgbm": _LIGHTGBM,
            "svm": _SVM,
            "xgboost": {"rounds": 16, "eta": 0.1, "max_depth": 3, "lambda": 100.0},
        },
    ),
    "paper": Preset(
        {"name": "paper-1"},
        False,
        0.0,
        {
            "lightgbm": {**_LIGHTGBM, "feature_fraction": 1.0},
            "svm": _SVM,
            "xgboost": {"rounds": 32, "eta": 0.3, "max_depth": 3, "lambda": 1.0},
        },
    ),
}

GRIDS: dict[str, dict[str, tuple]] = {
    "lightgbm": {"learning_rate": (0.09, 0.18, 0.3), "num_leaves": (12, 24, 48)},
    "svm": {"C": (0.3, 3.0, 30.0), "gamma": (0.1, 0.3, 1.0)},
    "xgboost": {"eta": (0.03, 0.1, 0.3), "max_depth": (2, 3, 5)},
}
