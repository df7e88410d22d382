"""Launches ``tones.cu``."""

from gpuseg.backends.base import Array
from gpuseg.backends.cuda.backend import CudaBackend
from gpuseg.backends.primitives.tones import KNEE, LIMIT, MIDDLE


def mix_tones(
    backend: CudaBackend,
    pixels: Array,
    ranges: Array,
    weights: Array,
    colours: Array,
    valid: Array,
    start: int,
) -> None:
    arrays = pixels, ranges, weights, colours, valid
    sizes = len(pixels), *weights.shape, len(valid), start
    backend.launch_over("tones.mix_tones", len(pixels), *arrays, *sizes, KNEE, MIDDLE, LIMIT)
