"""The paper preset: the ensemble of Wattuya and Jiang (2008), and their combination of it."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np

from gpuseg.backends import Array, Backend
from gpuseg.consensus.extremes import extremes_of_data
from gpuseg.consensus.fusion import Fused, Rules, fuse_batch
from gpuseg.consensus.numbering import renumber
from gpuseg.consensus.padding import pad_together, take_apart
from gpuseg.consensus.request import Image, Request
from gpuseg.consensus.resample import Shape, downsample, nearest, scaled_shape, upsample_labels
from gpuseg.consensus.result import Segmentation
from gpuseg.core.box import Box
from gpuseg.ops.felzenszwalb import segment_grid
from gpuseg.ops.planes import as_samples

SIGMAS = (0.4, 0.5, 0.6, 0.7, 0.8, 0.9)
SCALES = (150, 300, 500, 700)
MIN_SIZE = 1500
PIXELS = 481 * 321
LARGEST = 400_000  # The grid was chosen for PIXELS; images above this are shrunk to that size.


def segment_stacks(
    backend: Backend, stacks: Sequence[Sequence[Image]], request: Request
) -> list[Segmentation]:
    """Segment the images of each stack, which have one shape and type."""
    images = [image for stack in stacks for image in stack]

    # 1. Values in 0..255, at the working size.
    samples = [_upload(backend, stack) for stack in stacks]
    planes = [
        in_byte_range(backend, own, working_shape(stack[0].shape, stack[0].spacing, request))
        for own, stack in zip(samples, stacks, strict=True)
    ]

    # 2. A member for each blur and each k.
    min_sizes = np.array([_min_size(image, request) for image in images])
    maps, n_labels = segment_grid(backend, pad_together(backend, planes, np.nan), SIGMAS, SCALES, min_sizes)

    # 3. Their consensus.
    rules = Rules(np.ones(maps.shape[1], np.uint16), solver=request.solver)
    ids, states = fuse_batch(backend, maps, backend.to_host(n_labels), rules, request.n_regions)

    # 4. Back to full resolution.
    labels, counts = [], []
    for own_ids, own_samples in zip(take_apart(backend, ids, planes), samples, strict=True):
        own_labels, own_counts = renumber(backend, upsample_labels(backend, own_ids, own_samples))
        labels += backend.deliver_each(own_labels)
        counts += own_counts
    return [
        Segmentation(own, count, _hierarchy(fused, image, request), backend)
        for own, count, fused, image in zip(labels, counts, states, images, strict=True)
    ]


def working_shape(shape: Shape, spacing: tuple[float, ...] | None, request: Request) -> Shape:
    return shape if math.prod(shape) <= LARGEST else scaled_shape(shape, PIXELS, spacing)


def bytes_per_pixel(n_channels: int) -> int:
    """The device memory that is needed at the peak, for each working pixel."""
    return len(SIGMAS) * (8 * n_channels + 64 + 44 * len(SCALES))


def _upload(backend: Backend, stack: Sequence[Image]) -> Array:
    return as_samples(backend, backend.stack([image.pixels for image in stack]))


def _min_size(image: Image, request: Request) -> int:
    if request.min_size is None:
        return MIN_SIZE
    shrinkage = math.prod(working_shape(image.shape, image.spacing, request)) / math.prod(image.shape)
    return math.ceil(request.min_size * shrinkage)


def in_byte_range(backend: Backend, samples: Array, shape: Shape) -> Array:
    """Planes with values in 0..255, which the paper's k assumes.

    Values already in that range stay, those in 0..1 are multiplied by 255, and any others are stretched to it.
    """
    planes = downsample(backend, samples, shape)
    if samples.dtype == np.uint8:
        return planes
    rows = planes.reshape(len(planes), -1, shape[-1])
    low, high = extremes_of_data(backend, rows)
    stretched = ((low < 0) | (high > 255)) & (low < high)
    gains = np.where(stretched, 255 / np.where(stretched, high - low, 1), np.where(abs(high) <= 1, 255, 1))
    rows -= backend.to_device(np.where(stretched, low, 0), np.float32)[:, None, None]
    rows *= backend.to_device(gains, np.float32)[:, None, None]
    return planes


def _hierarchy(fused: Fused, image: Image, request: Request) -> "Fused | _Upsampled":
    shape = working_shape(image.shape, image.spacing, request)
    atoms = fused.members.atoms[Box.whole(shape).slices]  # Without the batch's padding.
    fused = replace(fused, members=fused.members._replace(atoms=atoms))
    return fused if shape == image.shape else _Upsampled(fused, Image(image.pixels.copy()))


@dataclass(frozen=True)
class _Upsampled:
    """A consensus at the working size, whose answers are drawn along the edges of its image."""

    fused: Fused
    image: Image

    @property
    def max_regions(self) -> int:
        return self.fused.max_regions

    def anmi(self, backend: Backend) -> float:
        return self.fused.score

    def cut(self, backend: Backend, n_regions: int) -> Array:
        ids = self.fused.cut(backend, n_regions)[None] - np.int32(1)
        return renumber(backend, upsample_labels(backend, ids, _upload(backend, [self.image])))[0][0]

    def confidence(self, backend: Backend) -> Array:
        return self._upsampled(backend, self.fused.confidence(backend))

    def boundaries(self, backend: Backend) -> Array:
        return self._upsampled(backend, self.fused.boundaries(backend))

    def _upsampled(self, backend: Backend, values: Array) -> Array:
        xp = backend.xp
        values = nearest(xp, values[None], self.image.shape)[0]
        if self.image.pixels.dtype.kind != "f":
            return values
        return xp.where(xp.isnan(_upload(backend, [self.image])[0, ..., 0]), np.float32(0), values)
