"""The features of an image with many channels: the shape of its spectrum, at a pixel and around it.

Neighbouring bands are all but equal, and what tells materials apart is how they differ. So the learners get the
steps from each short run of bands to the next.
"""

import functools
from itertools import pairwise

from gpuseg.backends import Array, Backend
from gpuseg.backends.primitives.multiscale import Layer, mix, smooth
from gpuseg.features.multiscale import DOUBLING
from gpuseg.features.planes import HALVING
from gpuseg.features.sets import Feature, FeatureSet, Stage

MOST_PLAIN_CHANNELS = 16
"""More channels than this are taken for a spectrum."""
_MOST_RUNS = 48
_LEVELS = 8  # The runs that also give their own values.


def spectra(grey: FeatureSet, n_channels: int) -> FeatureSet:
    """The steps of the spectrum, around the ``grey`` features of the channels' mean."""
    n_runs = min(n_channels, _MOST_RUNS)
    ends = [run * n_channels // n_runs for run in range(n_runs + 1)]
    runs = [
        f"channel {stop}" if stop == start + 1 else f"channels {start + 1} to {stop}"
        for start, stop in pairwise(ends)
    ]
    steps = [f"step to {run}" for run in runs[1:]]
    features = (
        *(Feature(name) for name in steps),
        *(Feature(f"{name}, sigma 1.5") for name in steps),
        *grey.features,
        *(Feature(f"{name}, sigma 1.5", 1) for name in runs[:: n_runs // _LEVELS]),
        *(Feature(f"{name}, sigma 6", 1) for name in steps),
    )
    return grey._replace(
        features=features,
        detail=functools.partial(_detail, grey.detail, n_runs),
        context=functools.partial(_context, grey.context, n_runs),
    )


def _detail(grey: Stage, n_runs: int, backend: Backend, channels: Array) -> list[Layer]:
    planes = mix(backend, channels, n_runs)
    steps = planes[2:] - planes[1:-1]
    return [Layer(steps), Layer(smooth(backend, steps, HALVING, 1)), *grey(backend, planes[:1])]


def _context(grey: Stage, n_runs: int, backend: Backend, channels: Array) -> list[Layer]:
    planes = mix(backend, channels, n_runs)
    runs = smooth(backend, planes[1:], HALVING, 2)
    steps = runs[1:] - runs[:-1]
    for _ in range(3):
        steps = smooth(backend, steps, DOUBLING, 1)
    levels = backend.xp.ascontiguousarray(runs[:: n_runs // _LEVELS])
    return [*grey(backend, planes[:1]), Layer(levels, 1), Layer(steps, 1)]
