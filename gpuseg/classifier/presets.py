"""The settings of the two presets, and the grids that tuning searches."""

from typing import Any, NamedTuple

from gpuseg.features.sets import Specification
from gpuseg.features.spectra import MOST_PLAIN_CHANNELS

Settings = dict[str, dict[str, Any]]


class Options(NamedTuple):
    """The arguments of :class:`PixelClassifier` and of its ``fit``, checked."""

    ndim: int
    preset: str
    ignore: tuple[int, ...] | None
    empty: str | None
    normalize: str
    tune: bool
    colours: bool
    seed: int | None


class Preset(NamedTuple):
    features: Specification
    blends: bool
    """Whether XGBoost goes on from a blend of the base scores, or starts from nothing."""
    smoothing: float
    settings: Settings
    svm_shares: tuple[float, ...] = (0.1, 0.2, 0.35, 0.5, 0.65)
    """Those that the blend chooses from."""


_LIGHTGBM = {
    "rounds": 70,
    "learning_rate": 0.18,
    "num_leaves": 24,
    "max_depth": 7,
    "feature_fraction": 0.25,
    "lambda_l2": 10.0,
    "min_data_in_leaf": 20,
    "bins": 63,  # Sharp intensities get four times as many.
    "haste": 1,  # The folds take this many times fewer rounds, with longer steps.
}
_SOME_SAMPLES = 25_000
_FEW_SAMPLES = 8_000
_MANY_CLASSES = 16
_SVM = {"C": 3.0, "gamma": 0.3, "vectors": 256, "samples": 1500, "features": 80}

PRESETS = {
    "default": Preset(
        {"name": "multiscale-2"},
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


def sized(preset: Preset, n_samples: int, n_classes: int, n_channels: int) -> Preset:
    """The preset, less what few samples cannot use and what many classes cannot afford."""
    settings = {learner: dict(own) for learner, own in preset.settings.items()}
    lightgbm, svm, xgboost = (settings[learner] for learner in ("lightgbm", "svm", "xgboost"))
    if n_samples < _SOME_SAMPLES:
        lightgbm["rounds"] = lightgbm["rounds"] * 2 // 3
    if n_samples < _FEW_SAMPLES:
        lightgbm.update(bins=15, haste=2, num_leaves=16)
        svm.update(samples=400, vectors=min(svm["vectors"], max(128, 16 * n_classes)))
    if n_channels > MOST_PLAIN_CHANNELS and preset.blends:
        # In a long spectrum, a little of what sets classes apart lies in each of many features.
        preset = preset._replace(svm_shares=(*preset.svm_shares, 0.8))
        lightgbm.update(extra_trees=True, feature_fraction=0.1)
        svm.update(C=100.0, features=150, vectors=svm["vectors"] * 3 // 2)
    if n_classes > _MANY_CLASSES:
        # Each class has trees of its own, which need to set only that class apart.
        lightgbm.update(bins=15, haste=2, num_leaves=8, rounds=min(lightgbm["rounds"], 40))
    if n_classes >= _MANY_CLASSES and preset.blends:
        xgboost["rounds"] = 0  # Its cost grows with the square of the classes.
    return preset._replace(settings=settings)
