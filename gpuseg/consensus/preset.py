"""What a preset of ``segment`` provides."""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from dataclasses import dataclass
from typing import ClassVar

from gpuseg.backends import Array, Backend
from gpuseg.consensus.canvas import Shape
from gpuseg.consensus.result import Hierarchy


@dataclass(frozen=True)
class Preset(ABC):
    """A way to segment images at a working resolution, with the user's wishes."""

    n_regions: int | None
    min_size: int | None
    connected: ClassVar[bool]
    """Whether regions are connected, and must stay so at full resolution."""

    @abstractmethod
    def working_shape(self, shape: Shape) -> Shape:
        """The size at which an image of ``shape`` is segmented."""

    @abstractmethod
    def bytes_per_pixel(self, n_channels: int) -> int:
        """The device memory that ``run`` needs at its peak, for each working pixel."""

    @abstractmethod
    def prepare(self, backend: Backend, samples: Array, shape: Shape) -> Array:
        """(B, H, W, C) images from ``as_samples`` -> (B, C', h, w) float32 planes, NaN for no data."""

    @abstractmethod
    def run(
        self, backend: Backend, planes: Array, shapes: Sequence[Shape], to_gpu: bool
    ) -> tuple[Array, Sequence[Hierarchy]]:
        """Segment prepared planes of images whose own sizes are ``shapes``.

        Smaller images are padded with NaN on the right and below, which must not change their answer. Returns
        (B, h, w) int32 ids from 0, with -1 for no data, and states that live on the GPU only if ``to_gpu``.
        """
