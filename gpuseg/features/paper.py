"""The features of Faska et al.: the raw channels, a Gabor bank, Canny and Roberts."""

import math

import numpy as np

from gpuseg.backends import Array, Backend
from gpuseg.backends.primitives.multiscale import Layer
from gpuseg.features.planes import channel_names, mix_bands
from gpuseg.features.sets import Feature, FeatureSet

_FREQUENCIES = (0.1, 0.2, 0.3, 0.4)
_THETAS = tuple(k * math.pi / 6 for k in range(6))
_HYSTERESIS_REACH = 16


def paper(n_channels: int) -> FeatureSet:
    features = [Feature(name, is_intensity=True) for name in channel_names(n_channels)]
    features += [
        Feature(f"Gabor magnitude, frequency {frequency}, {math.degrees(theta):.0f} degrees")
        for frequency in _FREQUENCIES
        for theta in _THETAS
    ]
    features += [Feature("Canny edge"), Feature("Roberts gradient")]
    return FeatureSet({"name": "paper-1"}, tuple(features), _detail, margin=0, context=_context, halo=32)


def _detail(backend: Backend, channels: Array) -> list[Layer]:
    return [Layer(channels)]


def _context(backend: Backend, channels: Array) -> list[Layer]:
    from gpuseg.backends.primitives.roberts import roberts
    from gpuseg.ops.canny import local_edges
    from gpuseg.ops.gabor import bank_magnitudes

    grey = mix_bands(backend, channels)[0]
    edges = local_edges(backend, grey, 1.0, 0.1, 0.2, _HYSTERESIS_REACH).astype(np.float32)
    magnitudes = bank_magnitudes(backend, grey, _FREQUENCIES, _THETAS)
    return [Layer(magnitudes), Layer(edges[None]), Layer(roberts(backend, grey)[None])]
