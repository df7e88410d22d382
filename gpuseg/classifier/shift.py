"""Finding the gain, the offset or the order of channels by which an image differs from the training images.

An image is shifted if the histograms of training explain it worse than they explained any held-out training
image, and explain it well once a shift is undone. An image that no shift explains shows something else, and is
not judged. How far held-out images and small parts of them seemed shifted sets the limits.
"""

import itertools
from collections.abc import Callable, Iterator
from typing import NamedTuple

import numpy as np

from gpuseg.classifier.glimpse import MOST_CHANNELS, profiled_channels, spread_pixels
from gpuseg.classifier.histograms import Bins, Histograms

QUICK = (1024, 16)
CLOSE = (8192, 32)
"""The pixels and the bins of a first look, and of the search."""
FEWEST_PIXELS = 200
_OCTAVES = 3
_ANCHORS = 24
_REFINEMENTS = 24
_FAR_BETTER = 8
_CROP = 4  # Up to this many times the pixels of a part, an image may still be like a window.
_CHANCE = 0.06


class Shift(NamedTuple):
    """``gain * pixels[..., order] + offset`` undoes it."""

    misfit: float
    """What is left then."""
    gain: np.ndarray
    """One for all the channels, or one for each."""
    offset: float = 0.0
    order: tuple[int, ...] | None = None

    @property
    def stretches(self) -> bool:
        """With both a gain and an offset, the noise of one plain surface can be made to look like anything."""
        return bool(self.offset and (self.gain != 1).any())

    def __str__(self) -> str:
        if self.order:
            return f"its channels in another order (theirs are its {[channel + 1 for channel in self.order]})"
        gains = ", ".join(f"{1 / gain:.3g}" for gain in self.gain)
        parts = [f"{gains} times their gain"] if (self.gain != 1).any() else []
        parts += [f"an offset of {-self.offset / self.gain[0]:.3g}"] if self.offset else []
        return " and ".join(parts)


class Limits(NamedTuple):
    """What an image must exceed to count as shifted."""

    whole: float
    """A misfit, in nats."""
    mended: float
    """What may be left of it once a shift is undone."""
    part: float
    """The misfit for an image of fewer ``pixels``, or of less ``spread``, than these: it may show one surface alone."""
    pixels: float
    spread: float
    distance: float
    """How far the shift moves the values."""
    top: float
    """An image whose bright end is below this is far darker than any in training."""


class Profile(NamedTuple):
    """What a model knows of the intensities of its training images."""

    histograms: Histograms
    """Of the classes and of whole images."""
    with_windows: Histograms
    """The same, and those of small windows."""
    limits: Limits
    usual: np.ndarray
    """(C, 3): the 5th, 50th and 95th percentile."""

    def to_arrays(self) -> dict[str, np.ndarray]:
        return {
            **self.histograms._asdict(),
            "window_knots": self.with_windows.knots,
            "window_below": self.with_windows.below,
            "limits": np.array(self.limits),
            "usual": self.usual,
        }

    @staticmethod
    def is_in(arrays: dict[str, np.ndarray]) -> bool:
        return "limits" in arrays

    @classmethod
    def from_arrays(cls, arrays: dict[str, np.ndarray]) -> "Profile":
        return cls(
            Histograms(arrays["knots"], arrays["below"]),
            Histograms(arrays["window_knots"], arrays["window_below"]),
            Limits(*arrays["limits"].tolist()),
            arrays["usual"],
        )

    def check(self, n_channels: int) -> None:
        """Raise ValueError unless the arrays fit each other and a model of ``n_channels``."""
        n_kept = len(profiled_channels(n_channels))
        for knots, below in (self.histograms, self.with_windows):
            shapes_fit = (
                knots.ndim == 2 and below.shape[:-1] == knots.shape and self.usual.shape == (n_kept, 3)
            )
            if not (shapes_fit and len(knots) == n_kept and knots.shape[1] > 1):
                raise ValueError("its histograms have the wrong shapes")

    def explains(self, pieces: list[np.ndarray]) -> bool:
        """A quick look at (..., C) pieces of an image, which settles it for most."""
        pixels = spread_pixels(pieces, QUICK[0])
        if len(pixels) < FEWEST_PIXELS:
            return False
        bins = Bins.of(pixels, QUICK[1])
        enough = self.limits.whole * 0.6  # Fewer bins show less.
        return bins.top >= self.limits.top and self.histograms.misfit(bins, enough) < enough

    def find_shift(self, bins: Bins, n_pixels: int) -> Shift | None:
        """The simplest shift that explains an image of ``n_pixels``, if the limits show that it is shifted."""
        limits = self.limits
        misfit = self.histograms.misfit(bins)
        as_part = self.with_windows.misfit(bins)
        if bins.top < limits.top and n_pixels >= limits.pixels:
            # Shadows or dark water may explain it, but no training image was nearly so dark all over.
            gain = next(self.shifts(bins))
            if gain.misfit < min(as_part, limits.mended) and gain.gain[0] > 2:
                return simplest(list(self.shifts(bins)))
        if misfit <= limits.whole:
            return None
        may_be_part = bins.spread < limits.spread or n_pixels < _CROP * limits.pixels
        is_like_a_window = n_pixels < limits.pixels or (may_be_part and as_part < _CHANCE)
        if is_like_a_window and as_part <= limits.part:
            return None  # No shift would count, so the search is spared.

        def counts(shift: Shift) -> bool:
            if bins.spread * max(shift.gain.mean(), 1) < limits.spread:
                return False  # One plain surface looks like any other.
            is_plain = bins.spread * (1 if shift.stretches else shift.gain.mean()) < limits.spread
            if is_plain or n_pixels < limits.pixels:
                return self.mends(shift, as_part) and as_part > limits.part
            if may_be_part and as_part < 2 * shift.misfit + _CHANCE:
                return False
            return self.mends(shift, misfit)

        shifts = list(self.shifts(bins))
        best = simplest(shifts)
        is_covered = not best.order and self.distance(best, bins) <= limits.distance
        return best if any(map(counts, shifts)) and not is_covered else None

    def distance(self, shift: Shift, bins: Bins) -> float:
        """The mean move of the values, in units of their usual spread. A gain and its inverse go equally far."""
        gain = shift.gain[:, None]
        moves = abs(bins.quantiles * (gain - 1) + shift.offset) * np.maximum(gain, 1)
        return float(moves.mean() / (np.ptp(self.usual, axis=1).mean() or 1))

    def mends(self, shift: Shift, misfit: float) -> bool:
        """A plain gain has too little freedom to explain so much by chance, so it may leave more."""
        is_gain = len(shift.gain) == 1 and not shift.offset
        return shift.misfit < min(misfit / 2, max(self.limits.mended, misfit / _FAR_BETTER * is_gain))

    def shifts(self, bins: Bins) -> Iterator[Shift]:
        """The best shift of each kind, from the simplest on."""
        one = np.ones(1)
        n_channels = len(bins.edges)
        low, middle, high = bins.quantiles.mean(axis=0)
        anchors = self._anchors()
        step = np.ptp(self.usual.mean(axis=0)) / _ANCHORS or 1.0

        def search(trials: np.ndarray, steps: list[float], undo: Callable) -> tuple[float, np.ndarray]:
            return _minimise(lambda points: self.histograms.misfits(bins, *undo(points)), trials, steps)

        ratio = (abs(self.usual).max() or 1) / (abs(bins.quantiles).max() or 1)
        powers = np.log2(ratio) + np.linspace(-_OCTAVES, _OCTAVES, 24 * _OCTAVES + 1)[:, None]
        misfit, power = search(powers, [1 / 24], lambda points: (2**points, np.zeros((1, 1))))
        yield Shift(misfit, 2**power)

        targets = np.interp(np.arange(0, len(anchors) - 1, 0.25), np.arange(len(anchors)), anchors)
        misfit, offset = search(targets[:, None] - middle, [step / 2], lambda points: (one[None], points))
        yield Shift(misfit, one, float(offset[0]))

        if n_channels in (2, 3, 4):
            orders = list(itertools.permutations(range(n_channels)))[1:]
            misfits = [self.histograms.misfit(bins.reordered(order)) for order in orders]
            yield Shift(min(misfits), one, order=orders[np.argmin(misfits)])

        def through(ends: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
            """The lines that take the image's low and high percentile to ``ends``."""
            gains = np.maximum(ends[:, 1:] - ends[:, :1], step / 8) / (high - low)
            return gains, ends[:, :1] - gains * low

        if high > low:
            misfit, ends = search(np.array(list(itertools.combinations(anchors, 2))), [step, step], through)
            gain, offset = through(ends[None])
            yield Shift(misfit, gain[0], float(offset[0, 0]))

        if 1 < n_channels < MOST_CHANNELS:
            each = np.log2((abs(self.usual).max(axis=1) + 1e-30) / (abs(bins.quantiles).max(axis=1) + 1e-30))
            trials = np.vstack([each + powers - np.log2(ratio), np.repeat(power, n_channels)])
            misfit, power = search(trials, [1 / 8] * n_channels, lambda points: (2**points, np.zeros((1, 1))))
            yield Shift(misfit, 2**power)

    def _anchors(self) -> np.ndarray:
        """Rising values that cover those of training, closer together where they were common."""
        return np.quantile(self.histograms.knots.mean(axis=0)[1:-1], np.linspace(0, 1, _ANCHORS))


def simplest(shifts: list[Shift]) -> Shift:
    """The first that leaves about as little as any."""
    least = max(min(shift.misfit for shift in shifts), 0)
    return next(shift for shift in shifts if shift.misfit <= 1.5 * least + 0.004)


def _minimise(
    function: Callable[[np.ndarray], np.ndarray], trials: np.ndarray, steps: list[float]
) -> tuple[float, np.ndarray]:
    """The least value and its point, by a pattern search from the best of ``trials``."""
    axes = np.vstack([np.eye(len(steps)), np.ones(len(steps))]) * steps
    moves = np.vstack([np.zeros(len(steps)), axes, -axes])
    point = trials[function(trials).argmin()]
    scale = 1.0
    for _ in range(_REFINEMENTS):
        values = function(point + scale * moves)
        best = values.argmin()
        point = point + scale * moves[best]
        scale *= 1 if best else 0.5
        if scale < 1 / 32:
            break
    return float(values[best]), point
