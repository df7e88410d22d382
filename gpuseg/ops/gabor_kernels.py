"""Gabor kernels as sums of separable terms.

The wave is separable at any angle. So is the envelope if it is round or lies along an axis; any other
envelope is the sum of a few separable ones, which its singular value decomposition finds.
"""

import functools
import math
from typing import NamedTuple

import numpy as np

from gpuseg.backends.primitives.gabor import MAX_RADIUS, Bank, Terms

_NEGLIGIBLE = 1e-11  # Of the envelope's peak.


class Kernel(NamedTuple):
    """The arguments of ``skimage.filters.gabor_kernel`` that shape it."""

    frequency: float
    theta: float
    sigma_x: float
    sigma_y: float
    n_stds: float

    @property
    def radii(self) -> tuple[int, int]:
        """Along y, then x."""
        cosine, sine = abs(math.cos(self.theta)), abs(math.sin(self.theta))
        long, wide = self.n_stds * self.sigma_x, self.n_stds * self.sigma_y
        radii = max(wide * cosine, long * sine, 1), max(long * cosine, wide * sine, 1)
        if not max(radii) <= MAX_RADIUS:
            raise ValueError(
                f"the kernel for frequency {self.frequency:g} reaches {max(radii):,.0f} pixels, and the "
                f"limit is {MAX_RADIUS}; shrink the image and raise the frequency, or pass smaller sigmas"
            )
        return math.ceil(radii[0]), math.ceil(radii[1])

    @property
    def wave(self) -> tuple[float, float]:
        """Radians per pixel along y, then x."""
        speed = 2 * math.pi * self.frequency
        return speed * math.sin(self.theta), speed * math.cos(self.theta)


def bandwidth_sigma(frequency: float, bandwidth: float = 1.0) -> float:
    """The standard deviation that passes ``bandwidth`` octaves around ``frequency``."""
    return 1 / math.pi * math.sqrt(math.log(2) / 2) * (2**bandwidth + 1) / (2**bandwidth - 1) / abs(frequency)


@functools.lru_cache(64)
def kernel_terms(kernel: Kernel) -> Terms:
    return _terms(_factors(kernel))


@functools.lru_cache(16)
def kernel_bank(kernels: tuple[Kernel, ...]) -> Bank:
    """The bank of kernels with round envelopes, in which mirror images share a term."""
    factors: list[tuple[np.ndarray, np.ndarray]] = []
    planes: list[list[int]] = []
    wanted: dict[tuple, int] = {}
    for plane, kernel in enumerate(kernels):
        wave_y, wave_x = (round(speed, 12) for speed in kernel.wave)
        shape = (kernel.radii, kernel.sigma_x, abs(wave_y), abs(wave_x))
        if (shape, wave_y * wave_x) in wanted:
            planes[wanted.pop((shape, wave_y * wave_x))][1] = plane
        else:
            wanted[shape, -wave_y * wave_x] = len(planes)
            planes.append([plane, -1])
            factors += _factors(kernel)
    gains = [along_y.real.sum() * along_x.real.sum() for along_y, along_x in factors]
    return Bank(_terms(factors), np.array(planes, np.int32), np.array(gains))


def _factors(kernel: Kernel) -> list[tuple[np.ndarray, np.ndarray]]:
    """Complex taps along y and x, with even real and odd imaginary parts, whose products sum to it."""
    y, x = (np.arange(-radius, radius + 1) for radius in kernel.radii)
    wave_y, wave_x = np.exp(1j * kernel.wave[0] * y), np.exp(1j * kernel.wave[1] * x)
    wave_y /= 2 * math.pi * kernel.sigma_x * kernel.sigma_y
    if kernel.sigma_x == kernel.sigma_y:
        return [(wave_y * _bell(y / kernel.sigma_x), wave_x * _bell(x / kernel.sigma_x))]
    cosine, sine, y = math.cos(kernel.theta), math.sin(kernel.theta), y[:, None]
    envelope = _bell((x * cosine + y * sine) / kernel.sigma_x) * _bell(
        (y * cosine - x * sine) / kernel.sigma_y
    )
    factors = []
    # The envelope's part that is even along both axes, then the part that is odd along both. Opposite quarter
    # turns of the two waves leave their product alone, and make the real parts of the odd factors even.
    for parity, turn in ((1, 1), (-1, 1j)):
        quadrant = (envelope + parity * envelope[::-1])[len(y) // 2 :, len(x) // 2 :] / 2
        left, weights, right = np.linalg.svd(quadrant, full_matrices=False)
        for i in np.flatnonzero(weights > _NEGLIGIBLE):
            along_y, along_x = (np.r_[parity * half[:0:-1], half] for half in (left[:, i], right[i]))
            factors.append((weights[i] * along_y * wave_y * turn, along_x * wave_x / turn))
    return factors


def _bell(deviations: np.ndarray) -> np.ndarray:
    return np.exp(-0.5 * deviations**2)


def _terms(factors: list[tuple[np.ndarray, np.ndarray]]) -> Terms:
    lengths = np.array([[len(along) for along in pair] for pair in factors], np.int32)
    taps = np.zeros((len(factors), 2, 2, (lengths.max() + 3) // 4 * 4))
    for term, pair in zip(taps, factors, strict=True):
        for axis, along in zip(term, pair, strict=True):
            axis[:, : len(along)] = along.real, along.imag
    taps[np.abs(taps) < 1e-16 * np.abs(taps).max(axis=(2, 3), keepdims=True)] = 0  # No slow subnormals.
    return Terms(taps, lengths // 2)
