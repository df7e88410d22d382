"""The feature sets that a model may name."""

from collections.abc import Callable

from gpuseg.features.multiscale import multiscale
from gpuseg.features.paper import paper
from gpuseg.features.sets import FeatureSet, Specification

FEATURE_SETS: dict[str, Callable[..., FeatureSet]] = {"multiscale-1": multiscale, "paper-1": paper}
"""Each takes the number of channels, and the options of its specification."""


class UnknownFeaturesError(ValueError):
    """A specification names a set that this release does not have."""


def build_features(specification: Specification, n_channels: int) -> FeatureSet:
    options = dict(specification)
    name = options.pop("name")
    if name not in FEATURE_SETS:
        raise UnknownFeaturesError(name)
    return FEATURE_SETS[name](n_channels, **options)
