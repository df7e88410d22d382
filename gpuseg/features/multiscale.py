"""The default features of a plane: values, slopes, curvatures and textures, from sigma 0.6 to about 30."""

import math
from collections.abc import Sequence

import numpy as np

from gpuseg.backends import Array, Backend
from gpuseg.backends.primitives.multiscale import Layer, coherence, energies, extremes, probe, slopes, smooth
from gpuseg.features.planes import HALVING, MAX_BANDS, band_names, channel_names, enlarge, mix_bands
from gpuseg.features.sets import Feature, FeatureSet
from gpuseg.ops.gaussian import gaussian_taps


def _gaussian(sigma: float, radius: int) -> tuple[float, ...]:
    return tuple(gaussian_taps(sigma, radius).round(7).tolist())


_SIGMA_HALF = _gaussian(0.6, 2)
SIGMA_1 = _gaussian(1, 3)
SIGMA_2 = _gaussian(2, 5)
DOUBLING = _gaussian(math.sqrt(3), 5)
"""Takes sigma from one pixel to two."""
_FAINT = 0.004  # Contrast below this share of the range is not amplified.

# The planes of the texture pyramid. Energies are a direction (two planes), then three strengths.
_FINE_ENERGIES = slice(0, 5)
_FINE_DIRECTION = slice(0, 2)
_FINE_STRENGTHS_AND_NOISE = slice(2, 6)
_MEDIUM_ENERGIES = slice(6, 11)
_MEDIUM_DIRECTION = slice(6, 8)
_MEDIUM_STRENGTHS = slice(8, 11)
_MEDIUM_GRADIENT = slice(8, 9)
_MEDIUM_CURVATURES = slice(9, 11)
_COARSE_STRENGTHS_AND_BANDS = slice(11, None)

_SLOPES = ("gradient", "larger curvature", "smaller curvature")
_STRENGTHS = ("gradient", "valleys", "ridges")
_EXTREMES = ("drop", "rise")
_PROBES = ("darker side", "brighter side", "change along the line")


def multiscale(n_channels: int) -> FeatureSet:
    features = (*_name_detail(n_channels), *_name_context(band_names(n_channels)))
    return FeatureSet({"name": "multiscale-1"}, features, _detail, margin=6, context=_context, halo=160)


def _detail(backend: Backend, channels: Array) -> list[Layer]:
    planes = mix_bands(backend, channels)
    finest = smooth(backend, planes[:1], _SIGMA_HALF, 1)
    fine = smooth(backend, planes, SIGMA_1, 1)
    medium = smooth(backend, planes, SIGMA_2, 1)
    stacks = [planes, finest, fine, medium]
    if len(channels) > MAX_BANDS:
        stacks += [channels, smooth(backend, channels, SIGMA_2, 1)]
    stacks += [slopes(backend, finest[0])[:3], slopes(backend, fine[0])[:3], slopes(backend, medium[0])]
    stacks += [extremes(backend, finest[0], 1), extremes(backend, fine[0], 3)]
    return [Layer(stack) for stack in stacks]


def _name_detail(n_channels: int) -> list[Feature]:
    planes = ["brightness", *band_names(n_channels)]
    values = [*planes, *_at(["brightness"], 0.6), *_at(planes, 1), *_at(planes, 2)]
    if n_channels > MAX_BANDS:
        values += [*channel_names(n_channels), *_at(channel_names(n_channels), 2)]
    others = [*_at(_SLOPES, 0.6), *_at(_SLOPES, 1), *_at([*_SLOPES, "slope along x", "slope along y"], 2)]
    others += [f"{extreme} within {radius}" for radius in (1, 3) for extreme in _EXTREMES]
    return [Feature(name, is_intensity=True) for name in values] + [Feature(name) for name in others]


def _context(backend: Backend, channels: Array) -> list[Layer]:
    planes = mix_bands(backend, channels)
    # At each level, `sharp` has a sigma of one of its pixels and `soft` of two: from 2 and 4 up to 8 and 16.
    sharp = {1: smooth(backend, planes, SIGMA_2, 2)}
    soft = {}
    layers = []
    for level in (1, 2, 3):
        soft[level] = smooth(backend, sharp[level], DOUBLING, 1)
        sharp[level + 1] = backend.xp.ascontiguousarray(soft[level][..., ::2, ::2])
        layers += [Layer(soft[level], level), Layer(_slopes_of_each(backend, soft[level]), level)]
    widest = smooth(backend, sharp[4], HALVING, 1)
    layers += [Layer(widest, 4), Layer(extremes(backend, sharp[1][0], 4), 1)]
    if len(planes) > 1:
        layers.append(Layer(_slopes_of_each(backend, sharp[1][1:]), 1))

    texture = _texture_pyramid(backend, planes[:1], sharp[1], soft[1])
    layers += [Layer(texture[level][_FINE_STRENGTHS_AND_NOISE], level) for level in (1, 3, 5)]
    layers += [Layer(texture[level][_MEDIUM_STRENGTHS], level) for level in (2, 4)]
    layers += [Layer(texture[level][_COARSE_STRENGTHS_AND_BANDS], level) for level in (3, 5)]
    layers.append(Layer(texture[3][_FINE_DIRECTION], 3))
    layers += [
        Layer(coherence(backend, texture[level][_FINE_ENERGIES], _FAINT), level) for level in (1, 3, 4)
    ]
    layers.append(Layer(coherence(backend, texture[2][_MEDIUM_ENERGIES], _FAINT), 2))

    # Darker or brighter than the surroundings, which a change of exposure leaves alone.
    wide_means = [Layer(widest[:1], 3), Layer(texture[5][_MEDIUM_GRADIENT], 4)]
    brightness_around, gradient_around = enlarge(backend, wide_means, sharp[1].shape[1:])
    relative = sharp[1][:1] - brightness_around
    contrast = gradient_around + np.float32(_FAINT)
    layers += [Layer(relative, 1), Layer(relative / contrast, 1)]
    layers.append(Layer(texture[1][_MEDIUM_CURVATURES] / contrast, 1))

    # Both sides of a line or an edge, and whether it goes on.
    for level, distances in ((1, (1.5, 3.0)), (2, (3.0,))):
        across = smooth(backend, texture[level][_MEDIUM_DIRECTION], DOUBLING, 1)
        layers += [Layer(probe(backend, sharp[level][0], across, distance), level) for distance in distances]
    return layers


def _name_context(bands: list[str]) -> list[Feature]:
    planes = ["brightness", *bands]
    groups = []
    for level in (1, 2, 3):
        groups.append((level, _at([*planes, *_slopes_of(planes)], 2 << level)))
    groups.append((4, _at(planes, 29)))
    groups.append((1, [f"{extreme} within 8" for extreme in _EXTREMES]))
    groups.append((1, _at(_slopes_of(bands), 2)))

    coarse = [*_at(_STRENGTHS, 4), *(f"contrast of {band}" for band in bands)]
    groups += [_means([*_at(_STRENGTHS, 1), "noise"], level) for level in (1, 3, 5)]
    groups += [_means(_at(_STRENGTHS, 2), level) for level in (2, 4)]
    groups += [_means(coarse, level) for level in (3, 5)]
    groups.append(_means(["upright direction", "diagonal direction"], 3))
    groups += [_means(_at(["coherence"], 1), level) for level in (1, 3, 4)]
    groups.append(_means(_at(["coherence"], 2), 2))

    groups.append((1, ["brightness less surroundings", "brightness by local contrast"]))
    groups.append((1, ["valleys by local contrast", "ridges by local contrast"]))
    for level, distance in ((1, 3), (1, 6), (2, 12)):
        groups.append((level, [f"{sample} at {distance}" for sample in _PROBES]))
    return [Feature(name, level) for level, names in groups for name in names]


def _texture_pyramid(backend: Backend, brightness: Array, sharp: Array, soft: Array) -> dict[int, Array]:
    """Means at levels 1 to 5 of the energies at sigma 1, noise, those at 2 and 4, and band contrast."""
    xp = backend.xp
    fine = smooth(backend, brightness, SIGMA_1, 1)
    noise = brightness - fine
    stacks = [
        smooth(backend, energies(backend, fine[0]), HALVING, 2),
        smooth(backend, xp.abs(noise, out=noise), HALVING, 2),
        energies(backend, sharp[0]),
        energies(backend, soft[0])[2:],
        xp.abs(sharp[1:] - soft[1:]),
    ]
    pyramid = {1: xp.concatenate(stacks)}
    for level in (2, 3, 4, 5):
        pyramid[level] = smooth(backend, pyramid[level - 1], HALVING, 2)
    return pyramid


def _slopes_of_each(backend: Backend, planes: Array) -> Array:
    """(n, B, h, w) -> (3 n, B, h, w): the gradients, the larger curvatures, and the smaller ones."""
    return slopes(backend, planes)[:3].reshape(-1, *planes.shape[1:])


def _slopes_of(planes: list[str]) -> list[str]:
    return [
        slope if plane == "brightness" else f"{slope} of {plane}" for slope in _SLOPES for plane in planes
    ]


def _at(names: Sequence[str], sigma: float) -> list[str]:
    return [f"{name}, sigma {sigma}" for name in names]


def _means(names: list[str], level: int) -> tuple[int, list[str]]:
    return level, [f"{name}, mean over {1 << level}" for name in names]
