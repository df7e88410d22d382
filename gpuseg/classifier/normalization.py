"""Scaling each image by itself, and finding out whether that is better than one scale for all."""

import contextlib
import itertools
import math
from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from gpuseg.backends import Backend, resolve
from gpuseg.classifier.forms import Conversion, ScaleError, excerpts_of, extend_form, find_channels
from gpuseg.classifier.glimpse import is_padding, labelled_pixels, profiled_channels, spread_pixels
from gpuseg.classifier.inputs import Example
from gpuseg.core.source import Source

_PIXELS = 1 << 15
_ROWS = 128
_STEPS = 1 << 13
_FAINT = 1.5
_NOISE_ALONE = 2  # White noise has a contrast of 0.9.
DEVIATIONS = 6  # So many standard deviations fill the range from 0 to 1.
_EDGE_STEP = 5.5  # The 99th percentile of the steps over their median, which is 3.8 in noise.
_LOPSIDED = 3  # One end over the other. Noise and shading stay below it.
_MOST_IMAGES = 12
_MOST_BYTES = 512 << 20
_UNLIKE = 1.5  # Images whose scales differ by less are never scaled by themselves.
_FAR_APART = 2
_WORTHWHILE = 0.05  # In accuracy.
_BINS = 24


class OwnScale(NamedTuple):
    conversion: Conversion
    contrast: float
    """The standard deviation of the values over the mean step from one pixel to the next."""
    ends: np.ndarray
    """(2, C): the standard deviations from the mean to the dark and the bright end; NaN in a plain channel."""


def own_scale(
    source: Source, conversion: Conversion, least_contrast: float = 0.0, *, with_ends: bool = True
) -> OwnScale:
    """``conversion``, and then each channel brought to a mean of 1/2 and a standard deviation of 1/6.

    Padding and the outer percent of the values have no say. An image with far less than the ``least_contrast``
    of training is stretched less, or the noise of an empty field would come to look like things. Finding the
    ends costs two percentiles for each channel, so without ``with_ends`` all count as plain.
    """
    host = resolve("cpu", 1)
    pieces = excerpts_of(source)
    pixels = conversion.apply(host, spread_pixels(pieces, _PIXELS)).astype(np.float64)
    no_ends = np.full((2, pixels.shape[1]), np.nan)
    if not len(pixels):
        return OwnScale(conversion._replace(gain=(0.0,), offset=(0.5,)), math.inf, no_ends)
    padding = is_padding(pixels)
    pixels = pixels[~padding] if 0.05 < padding.mean() < 1 else pixels
    limits = np.percentile(pixels, (0.5, 99.5), axis=0)
    pixels = pixels.clip(*limits)
    means = pixels.mean(axis=0)
    deviations = pixels.std(axis=0)

    alike = [piece for piece in pieces if piece.shape == pieces[0].shape]
    rows = [piece.reshape(-1, *piece.shape[-2:]) for piece in alike]
    some = np.concatenate([own[:: len(own) * len(rows) // _ROWS + 1] for own in rows])
    with np.errstate(invalid="ignore"):
        steps = abs(np.diff(conversion.apply(host, some).astype(np.float64), axis=1))
    ends = _ends(abs(limits - means), deviations, steps) if with_ends else no_ends
    steps = steps[np.isfinite(steps) & (steps > 0)]
    contrast = float(deviations.mean() / steps.mean()) if len(steps) and deviations.any() else math.inf

    is_empty = contrast < min(_NOISE_ALONE, least_contrast / _FAINT)
    spans = DEVIATIONS * deviations * (least_contrast / contrast if is_empty else 1)
    spans[spans == 0] = spans.max() or abs(pixels).max() or 1
    offset = 0.5 - means / spans
    scaled = conversion._replace(gain=tuple((1 / spans).tolist()), offset=tuple(offset.tolist()))
    return OwnScale(scaled, contrast, ends)


def _ends(distances: np.ndarray, deviations: np.ndarray, steps: np.ndarray) -> np.ndarray:
    """The (2, C) ``distances`` in standard deviations, or NaN where a channel shows only noise and shading."""
    ends = distances / np.where(deviations > 0, deviations, np.nan)
    has_edges = np.array([_has_edges(own) for own in np.moveaxis(steps, -1, 0)])
    is_lopsided = ends.max(axis=0) > _LOPSIDED * ends.min(axis=0)
    return np.where(has_edges | is_lopsided, ends, np.nan)


def _has_edges(steps: np.ndarray) -> bool:
    """Whether more than noise and shading makes these steps between neighbours."""
    steps = steps[np.isfinite(steps) & (steps > 0)]
    if not len(steps):
        return False
    middle, high = np.percentile(steps[:: len(steps) // _STEPS + 1], (50, 99))
    return bool(high > _EDGE_STEP * middle)


class _Evidence(NamedTuple):
    """The labelled pixels of one image: their values and their steps to the next pixel, on either scale."""

    fixed: np.ndarray
    own: np.ndarray
    values: np.ndarray


def choose_normalization(
    backend: Backend, examples: Iterator[Example], ignore: tuple[int, ...] | None, streamed: bool
) -> tuple[str, Iterator[Example]]:
    """``"fixed"`` or ``"image"``, as the first examples show, and all the examples again.

    Examples that are ``streamed`` may be gone once the next is taken, so those are copied.
    """
    held: list[Example] = []
    n_bytes = 0
    for example in itertools.islice(examples, _MOST_IMAGES):
        size = sum(part.bounds.size * part.n_channels * part.dtype.itemsize for part in example[:2])
        n_bytes += size if streamed else 0
        if n_bytes > _MOST_BYTES or (streamed and 4 * size > _MOST_BYTES):
            held.append(example)
            break
        held.append(
            example._replace(image=example.image.copy(), mask=example.mask.copy()) if streamed else example
        )
    choice = "image" if len(held) > 1 and _own_is_better(_gather(backend, held, ignore)) else "fixed"
    return choice, itertools.chain((held.pop(0) for _ in range(len(held))), examples)


def _gather(backend: Backend, examples: list[Example], ignore: tuple[int, ...] | None) -> list[_Evidence]:
    """Nothing if the images have about one scale."""
    host = resolve("cpu", 1)
    form, _ = extend_form(backend, None, examples[0].image, f"images{examples[0].subscript}")
    fixed = []
    for example in examples:
        name = f"images{example.subscript}"
        conversion = find_channels(backend, form._replace(takes_grey=True), example.image, name)
        if example.image.dtype != form.dtype or form.byte_step == 257:
            with contextlib.suppress(ScaleError):
                conversion = extend_form(backend, form, example.image, name)[1]
        fixed.append(conversion)
    own = [
        own_scale(example.image, conversion, with_ends=False).conversion
        for example, conversion in zip(examples, fixed, strict=True)
    ]
    if _disparity(own) < _UNLIKE:
        return []

    channels = profiled_channels(form.n_channels)
    evidence = []
    for example, *conversions in zip(examples, fixed, own, strict=True):
        labelled = labelled_pixels(example, ignore)
        if len(labelled.values):
            tables = []
            for conversion in conversions:
                pixels, neighbours = (conversion.apply(host, part)[:, channels] for part in labelled[:2])
                tables.append(np.hstack([pixels, abs(neighbours.astype(np.float64) - pixels)]))
            evidence.append(_Evidence(tables[0], tables[1], labelled.values))
    return evidence


def _disparity(scales: list[Conversion]) -> float:
    """The ratio of the widest to the narrowest scale, or its like for how far apart their middles lie."""
    scales = [scale for scale in scales if any(scale.gain)]
    if not scales:
        return 1.0
    spans = 1 / np.array([scale.gain for scale in scales])
    middles = (0.5 - np.array([scale.offset for scale in scales])) * spans
    apart = np.ptp(middles, axis=0) / np.median(spans, axis=0) * DEVIATIONS / 2
    return float(max((spans.max(axis=0) / spans.min(axis=0)).max(), 1 + apart.max()))


def _own_is_better(evidence: list[_Evidence]) -> bool:
    if len(evidence) < 2:
        return False
    fixed, own, values = zip(*evidence, strict=True)
    gain = _held_out_accuracy(own, values) - _held_out_accuracy(fixed, values)
    return gain > (0 if _least_ratio(evidence) > _FAR_APART else _WORTHWHILE)


def _least_ratio(evidence: list[_Evidence]) -> float:
    """Of a class's brightest to its darkest image. Another gain moves every class, and other content does not."""
    levels: dict[int, list[float]] = {}
    for each in evidence:
        for value in np.unique(each.values).tolist():
            levels.setdefault(value, []).append(abs(each.fixed[each.values == value]).mean())
    return min((max(own) / (min(own) or 1) for own in levels.values() if len(own) > 1), default=1)


def _held_out_accuracy(tables: tuple[np.ndarray, ...], values: tuple[np.ndarray, ...]) -> float:
    """The mean recall of naive Bayes on histograms, with each image held out in turn."""
    table = np.concatenate(tables)
    images = np.repeat(np.arange(len(tables)), list(map(len, tables)))
    classes, labels = np.unique(np.concatenate(values), return_inverse=True)
    scores = np.zeros((len(table), len(classes)))
    for column in table.T:
        bins = np.searchsorted(np.quantile(column, np.arange(1, _BINS) / _BINS), column)
        counts = np.zeros((len(tables), _BINS, len(classes)))
        np.add.at(counts, (images, bins, labels), 1)
        others = counts.sum(axis=0) - counts + 0.5
        scores += np.log(others / others.sum(axis=1, keepdims=True))[images, bins]
    return float(np.mean(np.bincount(labels, scores.argmax(axis=1) == labels) / np.bincount(labels)))
