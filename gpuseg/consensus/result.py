"""What ``segment`` and ``fuse`` return."""

from collections.abc import Callable
from functools import cached_property
from typing import Protocol

from gpuseg.backends import Array, Backend
from gpuseg.core.arguments import whole_number


class Hierarchy(Protocol):
    """What is kept of one image for later questions. Each map that it gives is a new array of ``backend``."""

    @property
    def max_regions(self) -> int: ...
    def anmi(self, backend: Backend) -> float: ...
    def cut(self, backend: Backend, n_regions: int) -> Array: ...
    def confidence(self, backend: Backend) -> Array: ...
    def boundaries(self, backend: Backend) -> Array: ...


class Segmentation:
    """The regions of one image or volume.

    Its arrays have the shape of the image without its channels. They are NumPy's for NumPy input, in which case it
    holds no device memory, and CuPy's for GPU input.

    Attributes
    ----------
    labels : int32 array
        Regions 1..K in order of their first pixel; 0 is no data. From ``fuse(classes=True)``, the classes.
    n_regions : int
        K.
    max_regions : int
        The most regions that :meth:`cut` can give.
    """

    def __init__(self, labels: Array, n_regions: int, hierarchy: Hierarchy, backend: Backend) -> None:
        self.labels = labels
        self.n_regions = n_regions
        self.max_regions = hierarchy.max_regions
        self._hierarchy = hierarchy
        self._backend = backend

    def __repr__(self) -> str:
        return f"Segmentation(shape={self.labels.shape}, n_regions={self.n_regions})"

    @cached_property
    def anmi(self) -> float:
        """The mean normalised mutual information between the result and the members of the ensemble."""
        with self._backend.active():
            return self._hierarchy.anmi(self._backend)

    @cached_property
    def confidence(self) -> Array:
        """float32 in 0..1: how firmly each pixel belongs to its region.

        In the default preset it is the mean Dice overlap of that region with the members' regions at the pixel.
        Otherwise it is the chance that a random walk from the pixel ends in it, or the probability of its class.
        """
        return self._answer(self._hierarchy.confidence)

    @cached_property
    def boundaries(self) -> Array:
        """float32 in 0..1: the evidence for a boundary between each pixel and its next neighbours."""
        return self._answer(self._hierarchy.boundaries)

    def cut(self, n_regions: int) -> Array:
        """int32 labels for another number of regions, from 1 to ``max_regions``. In the default preset they nest."""
        n_regions = whole_number(n_regions, "n_regions", 1, self.max_regions)
        return self._answer(lambda backend: self._hierarchy.cut(backend, n_regions))

    def _answer(self, question: Callable[[Backend], Array]) -> Array:
        backend = self._backend.for_inputs(self.labels)
        with backend.active():
            return backend.deliver(question(backend))
