"""The default features of a plane: the multiscale ones that earn their cost, with medians, lines and chroma."""

import functools
import itertools
import re
from collections.abc import Sequence

import numpy as np

from gpuseg.backends import Array, Backend
from gpuseg.backends.primitives.multiscale import Layer, slopes, smooth
from gpuseg.backends.primitives.neighbourhoods import lines, medians
from gpuseg.features.multiscale import SIGMA_1, multiscale
from gpuseg.features.planes import mix_bands
from gpuseg.features.sets import Feature, FeatureSet, Stage
from gpuseg.features.spectra import MOST_PLAIN_CHANNELS, spectra

_MEDIAN_STEPS = (1, 2, 4)  # Each median is taken of the one before.
_DARK = np.float32(0.05)  # Colour is amplified no further below this brightness.
_LINES = ("darkest line less all", "brightest line less all", "darkest line")
_HUES = ("red less blue", "green less brightness", "red less green")
_LEFT_OUT = re.compile(
    r"""
    sigma.2,.mean.over.16
    | (sigma.4 | ridges,.sigma.1 | valleys,.sigma.1),.mean.over.32
    | (gradient | ridges),.sigma.4,.mean.over.8
    | smaller.curvature,.sigma.16
    | curvature.of.(red | green).*sigma.16
    """,
    re.VERBOSE,
)
"""The multiscale features that the learners used least."""


def structure(n_channels: int) -> FeatureSet:
    """Images of many channels get the features of their spectra, and these of their brightness alone."""
    if n_channels > MOST_PLAIN_CHANNELS:
        return spectra(structure(1), n_channels)
    base = multiscale(n_channels)
    n_detail = [feature.level > 0 for feature in base.features].index(True)
    is_kept = [not _LEFT_OUT.search(feature.name) for feature in base.features]
    features = list(itertools.compress(base.features, is_kept))
    return base._replace(
        specification={"name": "multiscale-2"},
        features=(*features, *_name(n_channels)),
        detail=functools.partial(_some, base.detail, is_kept[:n_detail]),
        context=functools.partial(_context, functools.partial(_some, base.context, is_kept[n_detail:])),
    )


def _some(stage: Stage, is_kept: Sequence[bool], backend: Backend, channels: Array) -> list[Layer]:
    """The layers of a stage, cut into their runs of features that are kept."""
    flags = iter(is_kept)
    kept = []
    for layer in stage(backend, channels):
        start = 0
        for keep, run in itertools.groupby(itertools.islice(flags, len(layer.planes))):
            stop = start + len(list(run))
            if keep:
                kept.append(layer._replace(planes=layer.planes[start:stop]))
            start = stop
    return kept


def _context(base: Stage, backend: Backend, channels: Array) -> list[Layer]:
    planes = mix_bands(backend, channels)
    layers = []
    median = planes[:1]
    for step in _MEDIAN_STEPS:
        median = medians(backend, median, step)
        layers.append(Layer(median))

    halved = smooth(backend, planes if len(channels) == 3 else planes[:1], SIGMA_1, 2)
    gradient = smooth(backend, slopes(backend, halved[0])[0], SIGMA_1, 2)
    layers += [
        Layer(lines(backend, halved[0], 3), 1),
        Layer(lines(backend, smooth(backend, halved[0], SIGMA_1, 2), 5)[:2], 2),
        Layer(lines(backend, gradient, 5), 2),
    ]
    if len(channels) == 3:
        layers.append(Layer(_hues(backend, halved), 1))
    return base(backend, channels) + layers


def _hues(backend: Backend, planes: Array) -> Array:
    """Colour as a share of the brightness, which light and shade leave alone."""
    brightness, red_less_blue, green = planes
    red_less_green = np.float32(0.5) * red_less_blue - np.float32(1.5) * green
    return backend.xp.stack([red_less_blue, green, red_less_green]) / (abs(brightness) + _DARK)


def _name(n_channels: int) -> list[Feature]:
    widths = 1 + 4 * np.cumsum(_MEDIAN_STEPS)
    groups = [
        (0, [f"median over {width}" for width in widths]),
        (1, [f"{line} of 14" for line in _LINES]),
        (2, [f"{line} of 44" for line in _LINES[:2]]),
        (2, [f"gradient, {line} of 44" for line in _LINES]),
        (1, [f"{hue}, by brightness" for hue in _HUES if n_channels == 3]),
    ]
    return [Feature(name, level) for level, names in groups for name in names]
