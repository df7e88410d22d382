"""What a preset of ``segment`` provides."""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, ClassVar

from gpuseg.backends import Array, Backend
from gpuseg.consensus.canvas import Canvas, Shape
from gpuseg.consensus.connect import renumber
from gpuseg.consensus.result import Hierarchy
from gpuseg.ops.planes import as_samples


@dataclass(frozen=True)
class Preset(ABC):
    """A way to segment images at a working resolution, with the user's wishes."""

    n_regions: int | None
    min_size: int | None
    needs_image_again: ClassVar[bool] = True
    """Whether a result's later answers are drawn along the image's edges, so that it must keep the image."""

    def as_samples(self, backend: Backend, images: Array) -> Array:
        """(B, H, W, C) images of any type as uint8, uint16 or float32, with NaN for no data."""
        return as_samples(backend, images)

    @abstractmethod
    def working_shape(self, shape: Shape) -> Shape:
        """The size at which an image of ``shape`` is segmented."""

    @abstractmethod
    def bytes_per_pixel(self, n_channels: int) -> int:
        """The device memory that ``run`` needs at its peak, for each working pixel."""

    @abstractmethod
    def prepare(self, backend: Backend, samples: Array, shape: Shape) -> Array:
        """(B, H, W, C) images from ``as_samples`` -> (B, C, h, w) float32 planes, NaN for no data."""

    @abstractmethod
    def run(self, backend: Backend, planes: Array, shapes: Sequence[Shape]) -> tuple[Array, Sequence[Any]]:
        """Segment prepared planes of images whose own sizes are ``shapes``.

        Smaller images are padded with NaN on the right and below, which must not change their answer. Returns
        (B, h, w) int32 ids from 0, with -1 for no data, and states that live on the GPU only if the results do.
        """

    def finish(
        self, canvas: Canvas, working: Array, states: Sequence[Any]
    ) -> Sequence[tuple[Array, int, Hierarchy]]:
        """From what ``run`` gave for the images on ``canvas``: the labels of each, their number and its hierarchy."""
        labels, counts = renumber(canvas.backend, canvas.enlarged(working))
        return list(zip(canvas.backend.deliver_each(labels), counts, states, strict=True))
