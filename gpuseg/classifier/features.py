"""The feature sets. Saved models name theirs, so a released set never changes: a new one gets a new name.

A set has two stages. ``context`` sees a window with a wide halo, and keeps what it finds at low resolution.
``detail`` sees a small block with a narrow margin, and runs just before the block is classified.
"""

import math
from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from gpuseg.backends import Array, Backend
from gpuseg.backends.primitives.multiscale import Source, coherence, energies, extremes, probe, slopes, smooth
from gpuseg.classifier.planes import HALVING, MAX_BANDS, count_bands, enlarge, mix_bands
from gpuseg.ops.gaussian import gaussian_taps

ALIGNMENT = 32
"""Windows start at multiples of this, so that their coarse grids are those of the whole image."""


class Field(NamedTuple):
    """Features as (n, B, h, w) planes, halved ``level`` times."""

    planes: Array
    level: int
    is_intensity: bool = False
    """A sharp value, on which a class may have an exact threshold."""


class FeatureSet(NamedTuple):
    """Both stages take the scaled channels, (C, B, H, W). The features are the detail, then the context."""

    name: str
    count: Callable[[int], int]
    detail: Callable[[Backend, Array], list[Field]]
    margin: int
    context: Callable[[Backend, Array], list[Field]]
    halo: int


def _gaussian(sigma: float, radius: int) -> tuple[float, ...]:
    return tuple(gaussian_taps(sigma, radius).round(7).tolist())


_SIGMA_HALF, _SIGMA_1, _SIGMA_2 = _gaussian(0.6, 2), _gaussian(1, 3), _gaussian(2, 5)
_DOUBLING = _gaussian(math.sqrt(3), 5)  # Takes sigma from one pixel to two.
_FAINT = 0.004  # Contrast below this share of the range is not amplified.


def _multiscale_detail(backend: Backend, channels: Array) -> list[Field]:
    planes = mix_bands(backend, channels)
    finest = smooth(backend, planes[:1], _SIGMA_HALF, 1)
    fine = smooth(backend, planes, _SIGMA_1, 1)
    medium = smooth(backend, planes, _SIGMA_2, 1)
    intensities = [planes, finest, fine, medium]
    stacks = [slopes(backend, finest[0])[:3], slopes(backend, fine[0])[:3], slopes(backend, medium[0])]
    stacks += [extremes(backend, finest[0], 1), extremes(backend, fine[0], 3)]
    if len(channels) > MAX_BANDS:
        intensities += [channels, smooth(backend, channels, _SIGMA_2, 1)]
    return [Field(stack, 0, True) for stack in intensities] + [Field(stack, 0) for stack in stacks]


def _multiscale_context(backend: Backend, channels: Array) -> list[Field]:
    xp = backend.xp
    planes = mix_bands(backend, channels)
    # At each level, `sharp` has a sigma of one of its pixels and `soft` of two: from 2 and 4 up to 8 and 16.
    sharp = {1: smooth(backend, planes, _SIGMA_2, 2)}
    soft = {}
    fields = []
    for level in (1, 2, 3):
        soft[level] = smooth(backend, sharp[level], _DOUBLING, 1)
        sharp[level + 1] = xp.ascontiguousarray(soft[level][..., ::2, ::2])
        fields += [Field(soft[level], level), Field(_merged(slopes(backend, soft[level])[:3]), level)]
    widest = smooth(backend, sharp[4], HALVING, 1)
    fields += [Field(widest, 4), Field(extremes(backend, sharp[1][0], 4), 1)]
    if len(planes) > 1:
        fields.append(Field(_merged(slopes(backend, sharp[1][1:])[:3]), 1))

    texture = _texture_pyramid(backend, planes[:1], sharp[1], soft[1])
    fine, medium, coarse = slice(0, 6), slice(6, 11), slice(11, None)
    for level, group in ((1, fine), (3, fine), (5, fine), (2, medium), (4, medium)):
        fields.append(Field(texture[level][group][2:], level))
    fields += [Field(texture[3][coarse], 3), Field(texture[5][coarse], 5), Field(texture[3][:2], 3)]
    for level, group in ((1, fine), (3, fine), (4, fine), (2, medium)):
        fields.append(Field(coherence(backend, texture[level][group], _FAINT), level))

    # Darker or brighter than the surroundings, which a change of exposure leaves alone.
    around = enlarge(backend, [Source(widest[:1], 3), Source(texture[5][8:9], 4)], sharp[1].shape[1:])
    relative, contrast = sharp[1][:1] - around[0], around[1] + np.float32(_FAINT)
    fields += [Field(relative, 1), Field(relative / contrast, 1), Field(texture[1][9:11] / contrast, 1)]

    # Both sides of a line or an edge, and whether it goes on.
    doubled = smooth(backend, texture[1][6:8], _DOUBLING, 1)
    fields += [Field(probe(backend, sharp[1][0], doubled, distance), 1) for distance in (1.5, 3.0)]
    doubled = smooth(backend, texture[2][6:8], _DOUBLING, 1)
    fields.append(Field(probe(backend, sharp[2][0], doubled, 3.0), 2))
    return fields


def _texture_pyramid(backend: Backend, brightness: Array, sharp: Array, soft: Array) -> dict[int, Array]:
    """Means at levels 1 to 5 of the energies at sigma 1, noise, those at 2 and 4, and band contrast."""
    xp = backend.xp
    fine = smooth(backend, brightness, _SIGMA_1, 1)
    noise = brightness - fine
    layers = [
        smooth(backend, energies(backend, fine[0]), HALVING, 2),
        smooth(backend, xp.abs(noise, out=noise), HALVING, 2),
        energies(backend, sharp[0]),
        energies(backend, soft[0])[2:],
        xp.abs(sharp[1:] - soft[1:]),
    ]
    pyramid = {1: xp.concatenate(layers)}
    for level in (2, 3, 4, 5):
        pyramid[level] = smooth(backend, pyramid[level - 1], HALVING, 2)
    return pyramid


def _merged(stacks: Array) -> Array:
    return stacks.reshape(-1, *stacks.shape[-3:])


def _multiscale_count(n_channels: int) -> int:
    return 77 + 21 * count_bands(n_channels) + (2 * n_channels if n_channels > MAX_BANDS else 0)


_FREQUENCIES = (0.1, 0.2, 0.3, 0.4)
_THETAS = tuple(k * math.pi / 6 for k in range(6))
_HYSTERESIS_REACH = 16


def _paper_count(n_channels: int) -> int:
    return n_channels + len(_FREQUENCIES) * len(_THETAS) + 2


def _paper_detail(backend: Backend, channels: Array) -> list[Field]:
    return [Field(channels, 0, True)]


def _paper_context(backend: Backend, channels: Array) -> list[Field]:
    from gpuseg.backends.primitives.roberts import roberts
    from gpuseg.ops.canny import local_edges
    from gpuseg.ops.gabor import bank_magnitudes

    grey = mix_bands(backend, channels)[0]
    edges = local_edges(backend, grey, 1.0, 0.1, 0.2, _HYSTERESIS_REACH).astype(np.float32)
    stacks = (
        bank_magnitudes(backend, grey, _FREQUENCIES, _THETAS),
        edges[None],
        roberts(backend, grey)[None],
    )
    return [Field(stack, 0) for stack in stacks]


MULTISCALE = FeatureSet("multiscale-1", _multiscale_count, _multiscale_detail, 6, _multiscale_context, 160)
PAPER = FeatureSet("paper-1", _paper_count, _paper_detail, 0, _paper_context, 32)
FEATURE_SETS = {features.name: features for features in (MULTISCALE, PAPER)}
