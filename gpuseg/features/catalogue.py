"""The feature sets that a model may name."""

from collections.abc import Callable, Sequence

from gpuseg.features.multiscale import multiscale
from gpuseg.features.paper import paper
from gpuseg.features.sets import FeatureSet, Specification
from gpuseg.features.structure import structure
from gpuseg.features.volume import volume


def _volume(n_channels: int, planar: Specification, spacing: Sequence[float]) -> FeatureSet:
    return volume(build_features(planar, n_channels), n_channels, spacing)


FEATURE_SETS: dict[str, Callable[..., FeatureSet]] = {
    "multiscale-1": multiscale,
    "multiscale-2": structure,
    "paper-1": paper,
    "volume-1": _volume,
}
"""Each takes the number of channels, and the options of its specification."""


class UnknownFeaturesError(ValueError):
    """A specification names a set that this release does not have."""


def build_features(specification: Specification, n_channels: int) -> FeatureSet:
    options = dict(specification)
    name = options.pop("name")
    if name not in FEATURE_SETS:
        raise UnknownFeaturesError(name)
    return FEATURE_SETS[name](n_channels, **options)


def features_for(
    planar: Specification, n_channels: int, ndim: int, spacing: Sequence[float] | None
) -> FeatureSet:
    """A set for planes, with the features in 3-D added for volumes. Voxels of unknown size are taken for cubes."""
    return (
        _volume(n_channels, planar, spacing or (1, 1, 1)) if ndim == 3 else build_features(planar, n_channels)
    )
