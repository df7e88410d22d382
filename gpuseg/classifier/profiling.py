"""Learning, from the training images, how far their intensities differ among themselves."""

from typing import NamedTuple

import numpy as np

from gpuseg.classifier.forms import Conversion, excerpts_of
from gpuseg.classifier.glimpse import in_model_units, labelled_pixels, spread_pixels
from gpuseg.classifier.histograms import Bins, Histograms
from gpuseg.classifier.inputs import Example
from gpuseg.classifier.shift import CLOSE, FEWEST_PIXELS, QUICK, Limits, Profile, simplest

_MOST_IMAGES = 128
_MOST_CLASSES = 16
_TYPICAL_IMAGES = 12
_TYPICAL_WINDOWS = 8
_N_FOLDS = 4
_N_WINDOWS = 72
_WINDOW_SIDES = (32, 64, 128)
_MOST_SEARCHES = 6
_MARGIN = 1.5
_LEAST_LIMIT = 0.04
_LEAST_DISTANCE = 0.015
_LEAST_PART_LIMIT = 0.6
_UNSEEN = 0.08  # Added to that for a single training image, and less for more.
_SMALL_PIXELS = 256 * 256


class _Seen(NamedTuple):
    """The pixels kept of one image, each part as (n, C)."""

    whole: np.ndarray
    windows: list[np.ndarray]
    """Every other one is kept out of the histograms, to test them."""
    labelled: np.ndarray
    values: np.ndarray
    n_pixels: int


class Profiler:
    """Sees the training images one by one, and keeps a little of an even selection of them."""

    def __init__(self) -> None:
        self._seen: list[_Seen] = []
        self._n_offered = 0
        self._stride = 1

    def offer(self, example: Example, conversion: Conversion, ignore: tuple[int, ...] | None) -> None:
        self._n_offered += 1
        if (self._n_offered - 1) % self._stride:
            return
        labelled = labelled_pixels(example, ignore)
        known, *pieces = in_model_units([labelled.pixels, *excerpts_of(example.image)], conversion)
        windows = _windows(pieces, max(_N_WINDOWS // self._n_offered, 2 * len(_WINDOW_SIDES)))
        whole = spread_pixels(pieces, CLOSE[0])
        self._seen.append(_Seen(whole, windows, known, labelled.values, example.image.bounds.size))
        if len(self._seen) > _MOST_IMAGES:
            self._seen = self._seen[::2]
            self._stride *= 2

    def finish(self) -> Profile | None:
        """None if the images are all but blank."""
        seen = [each for each in self._seen if len(each.whole) >= FEWEST_PIXELS]
        if not seen:
            return None
        bins = [Bins.of(each.whole, CLOSE[1]) for each in seen]
        usual = Bins.of(np.concatenate([each.whole[:: len(seen)] for each in seen]), 2).quantiles
        histograms = _histograms(seen)
        floor = _LEAST_LIMIT + _UNSEEN / len(seen)

        # Each image is judged by the histograms of others, if there are any.
        judges = [histograms]
        if len(seen) > 1:
            n_folds = min(len(seen), _N_FOLDS)
            rests = ([i for i in range(len(seen)) if i % n_folds != fold] for fold in range(n_folds))
            judges = [_histograms([seen[i] for i in rest]) for rest in rests]
        judges = [judges[index % len(judges)] for index in range(len(seen))]
        misfits = np.array([judge[0].misfit(each) for judge, each in zip(judges, bins, strict=True)])
        whole = max(floor, _MARGIN * misfits.max())
        darkest = min(each.top for each in bins)
        limits = Limits(
            whole=whole,
            mended=max(_LEAST_LIMIT + _UNSEEN / 8, _MARGIN * misfits.max()),
            part=max(whole, _LEAST_PART_LIMIT),
            pixels=min(_SMALL_PIXELS, min(each.n_pixels for each in seen) / 2),
            spread=min(each.spread for each in bins) / 2,
            distance=_LEAST_DISTANCE,
            top=darkest - abs(darkest) * 2 / 3,
        )
        profiles = [Profile(*judge, limits, usual) for judge in judges]
        unlike = [index for index in np.argsort(-misfits)[:_MOST_SEARCHES] if misfits[index] > _LEAST_LIMIT]
        distances = [_distance(profiles[index], bins[index], misfits[index]) for index in unlike]
        windows = [
            (profile, Bins.of(window, QUICK[1]))
            for profile, each in zip(profiles, seen, strict=True)
            for window in each.windows[1::2]
        ]
        limits = limits._replace(
            part=_MARGIN * _worst_window(windows, limits.part / _MARGIN),
            distance=max([_LEAST_DISTANCE, *(2 * distance for distance in distances)]),
        )
        return Profile(*histograms, limits, usual)


def _distance(profile: Profile, bins: Bins, misfit: float) -> float:
    """How far a training image seems shifted from the others."""
    shift = simplest([shift for shift in profile.shifts(bins) if not shift.order])
    return profile.distance(shift, bins) if shift.misfit < misfit / 2 else 0.0


def _worst_window(windows: list[tuple[Profile, Bins]], least: float) -> float:
    """The highest misfit, from ``least`` up, of a window that a shift would mend."""
    misfits = np.array([profile.with_windows.misfit(bins) for profile, bins in windows])
    for rank, index in enumerate(np.argsort(-misfits)):
        profile, bins = windows[index]
        if misfits[index] <= least:
            break
        if rank == _MOST_SEARCHES or any(
            profile.mends(each, misfits[index]) for each in profile.shifts(bins)
        ):
            return float(misfits[index])
    return least


def _histograms(seen: list[_Seen]) -> tuple[Histograms, Histograms]:
    """Those of the classes and of the most unlike images, without and with the most unlike windows."""
    pixels = np.concatenate([each.labelled for each in seen])
    values = np.concatenate([each.values for each in seen])
    classes, sizes = np.unique(values, return_counts=True)
    groups = [pixels[values == value] for value in classes[np.argsort(-sizes, kind="stable")[:_MOST_CLASSES]]]
    groups = [group[:: len(group) // CLOSE[0] + 1] for group in groups]
    groups += _most_unlike([each.whole for each in seen], _TYPICAL_IMAGES)
    windows = _most_unlike([window for each in seen for window in each.windows[::2]], _TYPICAL_WINDOWS)
    return Histograms.of(groups), Histograms.of(groups + windows)


def _most_unlike(groups: list[np.ndarray], count: int) -> list[np.ndarray]:
    """Each next one is the farthest from those before it."""
    points = np.array([Bins.of(group[:: len(group) // 256 + 1], 2).quantiles.ravel() for group in groups])
    distances = np.full(len(groups), np.inf)
    chosen = []
    for _ in range(min(len(groups), count)):
        farthest = int(distances.argmax())
        chosen.append(groups[farthest])
        distances = np.minimum(distances, abs(points - points[farthest]).sum(axis=1))
        distances[farthest] = -1
    return chosen


def _windows(pieces: list[np.ndarray], count: int) -> list[np.ndarray]:
    """The pixels of small squares, which often show one class alone."""
    random = np.random.default_rng(count)
    windows = []
    for index in range(count):
        piece = pieces[random.integers(len(pieces))]
        plane = piece[tuple(random.integers(length) for length in piece.shape[:-3])]
        side = _WINDOW_SIDES[index % len(_WINDOW_SIDES)]
        top, left = (random.integers(max(length - side, 0) + 1) for length in plane.shape[:2])
        windows.append(spread_pixels([plane[top : top + side, left : left + side]], QUICK[0]))
    return [window for window in windows if len(window) >= FEWEST_PIXELS]
