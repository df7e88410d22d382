"""How well the histograms of training, in any proportions, explain the values of an image."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from gpuseg.backends.jit import jit

_KNOTS = 96  # At quantiles, and as many again at even steps.
_STRAY = 1e-3  # The share of pixels that may lie anywhere, so that no bin is impossible.
_EM_STEPS = 40
_SETTLED = 3e-4


class Bins(NamedTuple):
    """Some pixels as a histogram of each channel, in bins that hold about equally many."""

    edges: np.ndarray
    """(C, B - 1), between values. The outer bins have no end, so they also hold what was clipped."""
    shares: np.ndarray
    """(C, B). Where values tie, some bins are empty."""
    quantiles: np.ndarray
    """(C, 3): the 5th, 50th and 95th percentile."""

    @classmethod
    def of(cls, pixels: np.ndarray, n_bins: int) -> "Bins":
        """``pixels`` is (n, C) and finite."""
        values = np.sort(pixels.T.astype(np.float64, order="C"))
        ranks = [len(pixels) // 20, len(pixels) // 2, len(pixels) * 19 // 20]
        edges, shares = _bin(values, n_bins)
        return cls(edges, shares, values[:, ranks])

    def reordered(self, channels: Sequence[int]) -> "Bins":
        return Bins(*(part[list(channels)] for part in self))

    @property
    def top(self) -> float:
        return float(self.quantiles[:, 2].max())

    @property
    def spread(self) -> float:
        return float((self.quantiles[:, 2] - self.quantiles[:, 0]).mean())


class Histograms(NamedTuple):
    """M distributions of each of C channels."""

    knots: np.ndarray
    """(C, N), never falling."""
    below: np.ndarray
    """(C, N, M): the share of each distribution that lies below each knot."""

    @classmethod
    def of(cls, groups: Sequence[np.ndarray]) -> "Histograms":
        """Each group is (n, C)."""
        knots = np.stack([_knots(channel) for channel in np.concatenate(groups).T.astype(np.float64)])
        below = np.empty((*knots.shape, len(groups)))
        for index, group in enumerate(groups):
            for channel, values in enumerate(np.sort(group.T)):
                below[channel, :, index] = np.searchsorted(values, knots[channel]) / len(values)
        return cls(knots, below)

    def misfit(self, bins: Bins, enough: float = 0.0) -> float:
        """Of the values as they stand. The search ends early once it is below ``enough``."""
        ones = np.ones((1, len(self.knots)))
        return float(_misfits(*self, bins.edges, bins.shares, ones, 0 * ones, enough)[0])

    def misfits(self, bins: Bins, gains: np.ndarray, offsets: np.ndarray) -> np.ndarray:
        """For each row of ``gains`` and ``offsets``, the Kullback-Leibler divergence from the best mixture.

        It is that of ``gain * value + offset``, in nats, as a mean over the channels.
        """
        shape = (max(len(gains), len(offsets)), len(self.knots))
        gains, offsets = (np.broadcast_to(part, shape).astype(np.float64, "C") for part in (gains, offsets))
        return _misfits(*self, bins.edges, bins.shares, gains, offsets, 0.0)


def _knots(values: np.ndarray) -> np.ndarray:
    """They lie halfway between values, so that whole numbers are spread evenly around themselves."""
    values = np.sort(values)
    levels = np.unique(values)
    if len(levels) == 1:
        levels = levels + np.array([-1e-3, 0, 1e-3]) * (abs(levels) or 1)
    padded = np.concatenate([[2 * levels[0] - levels[1]], levels, [2 * levels[-1] - levels[-2]]])
    between = (padded[:-1] + padded[1:]) / 2
    quantiles = values[np.linspace(0, len(values) - 1, _KNOTS).astype(int)]
    wanted = np.concatenate([quantiles, np.linspace(quantiles[1], quantiles[-2], _KNOTS)])
    above = np.searchsorted(levels, wanted, "right")
    return between[np.sort(np.concatenate([[0, len(levels) - 1, len(levels)], above]))]


@jit
def _bin(values: np.ndarray, n_bins: int) -> tuple[np.ndarray, np.ndarray]:
    """The edges and shares for sorted ``values``, (C, n). Each edge moves up past any values that tie."""
    n_channels, count = values.shape
    edges = np.empty((n_channels, n_bins - 1))
    shares = np.empty((n_channels, n_bins))
    for channel in range(n_channels):
        own = values[channel]
        start = 0
        edge = -np.inf
        for index in range(n_bins - 1):
            stop = start + max((count - start) // (n_bins - index), 1)
            while stop < count and own[stop] == own[stop - 1]:
                stop += 1
            if stop < count:
                edge = (own[stop - 1] + own[stop]) / 2
            else:
                stop = start
            edges[channel, index] = edge
            shares[channel, index] = (stop - start) / count
            start = stop
        shares[channel, n_bins - 1] = (count - start) / count
    return edges, shares


@jit
def _misfits(
    knots: np.ndarray,
    below: np.ndarray,
    edges: np.ndarray,
    shares: np.ndarray,
    gains: np.ndarray,
    offsets: np.ndarray,
    enough: float,
) -> np.ndarray:
    """The proportions are found by expectation maximisation.

    Two more distributions fill the lowest and the highest bin, for padding and for saturation.
    """
    n_channels, n_knots, n_known = below.shape
    n_bins = shares.shape[1]
    n_parts = n_known + 2
    masses = np.zeros((n_channels, n_bins, n_parts))
    weights = np.empty(n_parts)
    claims = np.empty(n_parts)
    results = np.empty(len(gains))
    for trial in range(len(gains)):
        for channel in range(n_channels):
            own = masses[channel]
            own[0, n_known] = 1
            own[n_bins - 1, n_known + 1] = 1
            for part in range(n_known):
                own[0, part] = 0
            knot = 1
            for index in range(n_bins - 1):
                edge = edges[channel, index] * gains[trial, channel] + offsets[trial, channel]
                while knot < n_knots - 1 and knots[channel, knot] <= edge:
                    knot += 1
                low = knots[channel, knot - 1]
                along = min(max((edge - low) / (knots[channel, knot] - low + 1e-300), 0.0), 1.0)
                for part in range(n_known):
                    share = below[channel, knot - 1, part] * (1 - along) + below[channel, knot, part] * along
                    own[index, part] += share
                    own[index + 1, part] = -share
            for part in range(n_known):
                own[n_bins - 1, part] += 1

        for part in range(n_parts):
            weights[part] = 1 / n_parts
        misfit = np.inf
        for _ in range(_EM_STEPS):
            before = misfit
            misfit = 0.0
            for part in range(n_parts):
                claims[part] = 1e-12
            for channel in range(n_channels):
                for index in range(n_bins):
                    share = shares[channel, index]
                    if share > 0:
                        mass = _STRAY * share
                        for part in range(n_parts):
                            mass += weights[part] * masses[channel, index, part]
                        ratio = share / mass
                        misfit += share * np.log(ratio) / n_channels
                        for part in range(n_parts):
                            claims[part] += ratio * weights[part] * masses[channel, index, part]
            if misfit < enough or before - misfit < _SETTLED:
                break
            total = 0.0
            for part in range(n_parts):
                total += claims[part]
            for part in range(n_parts):
                weights[part] = claims[part] / total
        results[trial] = misfit
    return results
