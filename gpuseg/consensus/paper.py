"""The ensemble of Wattuya and Jiang (2008)."""

import math
from collections.abc import Sequence

import numpy as np

from gpuseg.backends import Array, Backend
from gpuseg.backends.primitives.resample import shrink
from gpuseg.consensus.canvas import Shape, scaled_shape
from gpuseg.consensus.extremes import extremes_of_data
from gpuseg.consensus.fusion import Fused, Rules, fuse_batch
from gpuseg.consensus.preset import Preset
from gpuseg.ops.felzenszwalb import segment_grid

SIGMAS = (0.4, 0.5, 0.6, 0.7, 0.8, 0.9)
SCALES = (150, 300, 500, 700)
MIN_SIZE = 1500
PIXELS = 481 * 321
LARGEST = 400_000  # The grid was chosen for PIXELS; images above this are shrunk to that size.


class PaperPreset(Preset):
    def working_shape(self, shape: Shape) -> Shape:
        return shape if math.prod(shape) <= LARGEST else scaled_shape(shape, PIXELS)

    def bytes_per_pixel(self, n_channels: int) -> int:
        return len(SIGMAS) * (8 * n_channels + 64 + 44 * len(SCALES))

    def prepare(self, backend: Backend, samples: Array, shape: Shape) -> Array:
        return in_byte_range(backend, samples, shape)

    def run(self, backend: Backend, planes: Array, shapes: Sequence[Shape]) -> tuple[Array, list[Fused]]:
        shrinkage = np.array([math.prod(self.working_shape(shape)) / math.prod(shape) for shape in shapes])
        min_sizes = MIN_SIZE if self.min_size is None else np.ceil(self.min_size * shrinkage)
        maps, n_labels = segment_grid(backend, planes, SIGMAS, SCALES, min_sizes)
        rules = Rules(np.ones(maps.shape[1], np.uint16))
        return fuse_batch(backend, maps, backend.to_host(n_labels), rules, self.n_regions)


def in_byte_range(backend: Backend, samples: Array, shape: Shape) -> Array:
    """Planes with values in 0..255, which the paper's k assumes.

    Values already in that range stay, those in 0..1 are multiplied by 255, and any others are stretched to it.
    """
    planes = shrink(backend, samples, *shape)
    if samples.dtype == np.uint8:
        return planes
    rows = planes.reshape(len(planes), -1, shape[1])
    low, high = extremes_of_data(backend, rows)
    stretched = ((low < 0) | (high > 255)) & (low < high)
    gains = np.where(stretched, 255 / np.where(stretched, high - low, 1), np.where(abs(high) <= 1, 255, 1))
    rows -= backend.to_device(np.where(stretched, low, 0), np.float32)[:, None, None]
    rows *= backend.to_device(gains, np.float32)[:, None, None]
    return planes
