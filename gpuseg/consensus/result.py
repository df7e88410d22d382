"""What ``segment`` and ``fuse`` return."""

from collections.abc import Callable
from functools import cached_property
from typing import Protocol

from gpuseg.backends import Array, Backend
from gpuseg.consensus.canvas import Canvas
from gpuseg.core.arguments import whole_number


class Hierarchy(Protocol):
    """What a preset keeps of one image for later questions. Each answer is (1, H, W), drawn on ``canvas``."""

    @property
    def anmi(self) -> float: ...
    @property
    def max_regions(self) -> int: ...
    def cut(self, canvas: Canvas, n_regions: int) -> Array: ...
    def confidence(self, canvas: Canvas) -> Array: ...
    def boundaries(self, canvas: Canvas) -> Array: ...


class Segmentation:
    """The consensus segmentation of one image.

    Its arrays are NumPy's for NumPy input, in which case it holds no device memory, and CuPy's for GPU input.

    Attributes
    ----------
    labels : (H, W) int32 array
        Regions 1..K in order of their first pixel; 0 is no data.
    n_regions : int
        K.
    max_regions : int
        The most regions that :meth:`cut` can give.
    """

    def __init__(
        self,
        labels: Array,
        n_regions: int,
        hierarchy: Hierarchy,
        backend: Backend,
        canvas: Callable[[], Canvas],
    ) -> None:
        self.labels = labels
        self.n_regions = n_regions
        self.max_regions = hierarchy.max_regions
        self._hierarchy = hierarchy
        self._backend = backend
        self._canvas = canvas

    def __repr__(self) -> str:
        return f"Segmentation(shape={self.labels.shape}, n_regions={self.n_regions}, anmi={self.anmi:.3f})"

    @cached_property
    def anmi(self) -> float:
        """The mean normalised mutual information between the result and the members of the ensemble."""
        return self._hierarchy.anmi

    @cached_property
    def confidence(self) -> Array:
        """(H, W) float32 in 0..1: how firmly each pixel belongs to its region.

        In the default preset it is the overlap of that region with the members' regions at the pixel, and
        otherwise the chance that a random walk from the pixel ends in it.
        """
        return self._draw(self._hierarchy.confidence)

    @cached_property
    def boundaries(self) -> Array:
        """(H, W) float32 in 0..1: the ensemble's evidence for a boundary right of or below each pixel."""
        return self._draw(self._hierarchy.boundaries)

    def cut(self, n_regions: int) -> Array:
        """(H, W) int32 labels for another number of regions, from 1 to ``max_regions``. Cuts need not nest."""
        n_regions = whole_number(n_regions, "n_regions", 1, self.max_regions)
        return self._draw(lambda canvas: self._hierarchy.cut(canvas, n_regions))

    def _draw(self, answer: Callable[[Canvas], Array]) -> Array:
        with self._backend.active():
            return self._backend.for_inputs(self.labels).deliver(answer(self._canvas())[0])
