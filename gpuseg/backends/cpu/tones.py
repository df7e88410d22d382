"""The CPU twin of ``tones.cu``."""

import numpy as np

from gpuseg.backends.base import Backend
from gpuseg.backends.jit import jit
from gpuseg.backends.primitives.tones import KNEE, LIMIT, MIDDLE

_F = np.float32
_RUN = 128  # Pixels that go through each band together, as vectors.


def mix_tones(
    backend: Backend,
    pixels: np.ndarray,
    ranges: np.ndarray,
    weights: np.ndarray,
    colours: np.ndarray,
    valid: np.ndarray,
    start: int,
) -> None:
    _mix(pixels, ranges, weights, colours, valid[start:], start, np.array([KNEE, MIDDLE, LIMIT], _F))


@jit
def _mix(
    pixels: np.ndarray,
    ranges: np.ndarray,
    weights: np.ndarray,
    colours: np.ndarray,
    valid: np.ndarray,
    start: int,
    constants: np.ndarray,
) -> None:
    knee, middle, limit = constants[0], constants[1], constants[2]
    values, tones, sums = np.empty(_RUN), np.empty(_RUN, _F), np.empty((len(weights), _RUN), _F)
    for first in range(0, len(pixels), _RUN):
        run, finite = pixels[first : first + _RUN], valid[first : first + _RUN]
        sums[:] = 0
        finite[: len(run)] = True
        for band in range(pixels.shape[1]):
            offset, gain = ranges[0, band], ranges[1, band]
            for j in range(len(run)):
                values[j] = run[j, band]
            for j in range(len(run)):
                finite[j] &= abs(values[j]) < np.inf
                x = _F((values[j] - offset) * gain)
                x = min(x, _F(1e8)) if x > _F(-1e4) else _F(-1e4)
                tones[j] = np.sqrt(max(x, _F(0)) + knee) + min(x, _F(0)) - middle
            for colour in range(len(weights)):
                weight, row = weights[colour, band], sums[colour]
                for j in range(len(run)):
                    row[j] += weight * tones[j]
        for colour in range(len(weights)):
            row, out = sums[colour], colours[colour, start + first :]
            for j in range(len(run)):
                out[j] = np.int16(np.rint(min(max(row[j], -limit), limit)))
