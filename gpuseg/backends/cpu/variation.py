"""The CPU twin of ``variation.cu``."""

import numpy as np

from gpuseg.backends.base import Backend
from gpuseg.backends.jit import inline, jit
from gpuseg.backends.primitives.variation import STEPS_PER_UNIT

_F = np.float32


def mean_and_spread(backend: Backend, values: np.ndarray, unit: float) -> np.ndarray:
    out = np.empty((2, len(values)), _F)
    _moments(values.reshape(len(values), -1), _F(STEPS_PER_UNIT / unit), unit / STEPS_PER_UNIT, out)
    return out


def gradient_and_ripple(backend: Backend, planes: np.ndarray) -> np.ndarray:
    out = np.empty((2, len(planes), 1, *planes.shape[2:]), _F)
    height, width = planes.shape[-2:]
    volumes = planes.reshape(*planes.shape[:2], -1, height, width)
    gradients, ripples = out.reshape(2, len(planes), -1, height, width)
    for volume, gradient, ripple in zip(volumes, gradients, ripples, strict=True):
        _vary(volume, gradient, ripple)
    return out


@jit
def _moments(values: np.ndarray, gain: float, step: float, out: np.ndarray) -> None:
    for i in range(len(values)):
        row = values[i]
        count = total = squares = 0
        for p in range(len(row)):
            steps = _F(0) if np.isnan(row[p]) else np.rint(row[p] * gain)
            count += not np.isnan(row[p])
            total += int(steps)
            squares += int(steps * steps)
        mean = total / max(count, 1)
        out[0, i], out[1, i] = mean * step, np.sqrt(max(squares / max(count, 1) - mean * mean, 0)) * step


@inline
def _slope_and_ripple(before: _F, centre: _F, after: _F) -> tuple:
    rise, next_rise = centre - before, after - centre
    rise, next_rise = _F(0) if np.isnan(rise) else rise, _F(0) if np.isnan(next_rise) else next_rise
    return rise + next_rise, max(min(rise, -next_rise), min(-rise, next_rise), _F(0))


@jit
def _vary(planes: np.ndarray, gradient: np.ndarray, ripple: np.ndarray) -> None:
    n_planes, depth, height, width = planes.shape
    padded = np.full(width + 2, np.nan, _F)
    for line in range(depth * height):
        z, y = divmod(line, height)
        slopes, ripples = gradient[z, y], ripple[z, y]
        for x in range(width):
            slopes[x] = ripples[x] = _F(0) * planes[0, z, y, x]
        for c in range(n_planes):
            row = planes[c, z, y]
            above, below = planes[c, z, max(y - 1, 0)], planes[c, z, min(y + 1, height - 1)]
            weight = _F(4 if c else 1)
            for x in range(width):
                padded[x + 1] = row[x]
            for x in range(width):
                across, ripple_across = _slope_and_ripple(padded[x], row[x], padded[x + 2])
                down, ripple_down = _slope_and_ripple(above[x], row[x], below[x])
                slopes[x] += weight * (across * across + down * down)
                ripples[x] += weight * (ripple_across * ripple_across + ripple_down * ripple_down)
            if depth > 1:
                before, behind = planes[c, max(z - 1, 0), y], planes[c, min(z + 1, depth - 1), y]
                for x in range(width):
                    through, ripple_through = _slope_and_ripple(before[x], row[x], behind[x])
                    slopes[x] += weight * (through * through)
                    ripples[x] += weight * (ripple_through * ripple_through)
        for x in range(width):
            slopes[x] = _F(0.5) * np.sqrt(slopes[x])
            ripples[x] = np.sqrt(ripples[x])
