"""Naming the way in which masks miss their images: turned, shifted, or paired with another."""

import itertools
import math
from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from gpuseg.classifier.glimpse import is_labelled
from gpuseg.classifier.inputs import Example, read_on_host

MOST_THUMBNAILS = 6
_MOST_VALUES = 1 << 25
_PIXELS = 1 << 16
_MOST_CLASSES = 8
_LEVELS = 32
_PURE = 0.8


class Thumbnail(NamedTuple):
    brightness: np.ndarray
    labels: np.ndarray
    """From 0 up, with 0 where there is none."""
    step: int
    subscript: str


def make_thumbnail(example: Example, ignore: tuple[int, ...] | None) -> Thumbnail | None:
    """Of an image or a volume whose mask is dense. None if it is too large to be read for this."""
    image = example.image
    if image.ndim > 3 or image.bounds.size * image.n_channels > _MOST_VALUES:
        return None
    step = math.ceil((image.bounds.size / _PIXELS) ** (1 / image.ndim))
    # From the middle of each step, so that a flipped thumbnail is that of the flipped image.
    some = tuple(slice((length - 1) % step // 2, None, step) for length in image.shape)
    mask = read_on_host(example.mask, image.bounds)[some][..., 0]
    labelled = is_labelled(mask, ignore)
    classes, sizes = np.unique(mask[labelled], return_counts=True)
    if len(classes) < 2:
        return None
    labels = np.zeros(mask.shape, np.uint8)
    for index, value in enumerate(classes[np.argsort(-sizes)[:_MOST_CLASSES]]):
        labels[mask == value] = index + 1
    with np.errstate(all="ignore"):
        brightness = read_on_host(image, image.bounds)[some].mean(axis=-1, dtype=np.float64)
    known = np.isfinite(brightness)
    brightness[~known] = np.median(brightness[known]) if known.any() else 0
    return Thumbnail(brightness, labels, step, example.subscript)


def explain_misplacement(thumbnails: list[Thumbnail]) -> str | None:
    """The cause and the remedy, if most masks follow the brightness far better in some other way."""
    causes = []
    for own in thumbnails:
        if _purity(own) > _PURE:
            continue
        others = (
            (_fit(other.brightness, own.labels), f"belong to images{other.subscript}; check their order")
            for other in thumbnails
            if other is not own and other.labels.shape == own.labels.shape
        )
        best, cause = max([*_turns(own), _shift(own), *others], key=lambda trial: round(trial[0], 2))
        as_given = _fit(own.brightness, own.labels)
        if best > max(as_given + 0.15, 0.4) and 1 - best < 0.6 * (1 - as_given):
            causes.append(f"{'masks' + own.subscript if own.subscript else 'the mask'} seems to {cause}")
    return causes[0] if causes and 2 * len(causes) >= len(thumbnails) else None


def _fit(brightness: np.ndarray, labels: np.ndarray) -> float:
    """The share of the variance of the brightness that the labels explain."""
    deviations = brightness - brightness.mean()
    sums = np.bincount(labels.ravel(), deviations.ravel())
    explained = (sums**2 / np.maximum(np.bincount(labels.ravel()), 1)).sum()
    return float(explained / (np.square(deviations).sum() or 1))


def _purity(own: Thumbnail) -> float:
    """The share of the labels' Gini impurity that the brightness removes.

    A class between a darker and a brighter ground explains little variance, and yet lies where it should.
    """
    edges = np.quantile(own.brightness, np.arange(1, _LEVELS) / _LEVELS)
    counts = np.zeros((_LEVELS, _MOST_CLASSES + 1))
    np.add.at(counts, (np.searchsorted(edges, own.brightness), own.labels), 1)
    total = counts.sum()
    before = total - np.square(counts.sum(axis=0)).sum() / total
    after = total - (np.square(counts).sum(axis=1) / np.maximum(counts.sum(axis=1), 1)).sum()
    return float(1 - after / before)


def _turns(own: Thumbnail) -> Iterator[tuple[float, str]]:
    axes = tuple(range(own.labels.ndim))
    for order in itertools.permutations(axes):
        turned = own.labels.transpose(order)
        if turned.shape != own.labels.shape:
            continue
        for count in range(order == axes, len(axes) + 1):
            for flipped in itertools.combinations(axes, count):
                fault = "flipped" if order == axes else "rotated" if flipped else "transposed"
                remedy = "mask" if order == axes else f"mask.transpose{order}"
                remedy = f"np.flip({remedy}, {flipped})" if flipped else remedy
                yield _fit(own.brightness, np.flip(turned, flipped)), f"be {fault}; {remedy} fits its image"


def _shift(own: Thumbnail) -> tuple[float, str]:
    """:func:`_fit` for every shift at once, with the image wrapping around."""
    from scipy import fft

    deviations = own.brightness - own.brightness.mean()
    spectrum = fft.rfftn(deviations)
    explained = np.zeros(deviations.shape)
    for label in np.unique(own.labels):
        inside = own.labels == label
        explained += fft.irfftn(spectrum * fft.rfftn(inside).conj(), inside.shape) ** 2 / inside.sum()
    shape = np.array(explained.shape)
    best = (np.unravel_index(explained.argmax(), explained.shape) + shape // 2) % shape - shape // 2
    distance = tuple((-best * own.step).tolist())
    fit = explained.max() / (np.square(deviations).sum() or 1)
    return float(fit), f"be shifted by about {distance} pixels; align it with its image"
