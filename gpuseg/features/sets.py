"""What a set of features is. Saved models name theirs, so a released set never changes."""

from collections.abc import Callable
from typing import Any, NamedTuple, TypeAlias

from gpuseg.backends import Array, Backend
from gpuseg.backends.primitives.multiscale import Layer

ALIGNMENT = 32
"""Windows start at multiples of this, so that their coarse grids are those of the whole image."""

Specification: TypeAlias = dict[str, Any]
"""The ``"name"`` of a set and its options, as JSON values."""

Stage: TypeAlias = Callable[[Backend, Array], list[Layer]]
"""From the scaled channels of some planes, (C, B, H, W), to features of each plane."""


class Feature(NamedTuple):
    name: str
    level: int = 0
    """How often its grid was halved."""
    is_intensity: bool = False
    """A sharp value, on which a class may have an exact threshold."""


class FeatureSet(NamedTuple):
    """Features for images of a given number of channels."""

    specification: Specification
    features: tuple[Feature, ...]
    """Those of ``detail``, then those of ``context``, then any that look across planes."""
    detail: Stage
    """Sees a small block with a narrow ``margin``, just before the block is classified."""
    margin: int
    context: Stage
    """Sees a tile with a wide ``halo``, and keeps what it finds at low resolution."""
    halo: int
    density: tuple[float, ...] | None = None
    """In a set that looks across planes: the planes, rows and columns in the length of one pixel."""

    @property
    def names(self) -> list[str]:
        return [feature.name for feature in self.features]
