"""A picture of labels over their image."""

import math
from typing import NamedTuple

import numpy as np

from gpuseg.core.box import Box
from gpuseg.core.source import Source, as_source
from gpuseg.files.legend import Legend, label_colours, translate, unpack

_SAMPLE_SIDE = 512
_BAND_PIXELS = 1 << 20


class Limits(NamedTuple):
    """The intensities that are shown as black and as white."""

    low: float
    high: float


def display_limits(image: Source) -> Limits:
    """The full range for uint8, and else all but the extreme 0.5% at each end of a regular sample of a plane."""
    if image.dtype == np.uint8:
        return Limits(0, 255)
    step_y, step_x = (math.ceil(length / _SAMPLE_SIDE) for length in image.shape[-2:])
    middle = tuple(length // 2 for length in image.shape[:-2])
    plane = Box((*middle, 0, 0), (*(at + 1 for at in middle), *image.shape[-2:]))
    tall = max(1, _BAND_PIXELS // (image.shape[-1] * step_y)) * step_y
    rows = []
    for band in plane.grid((*plane.shape[:-2], tall, image.shape[-1])):
        if tall == step_y:  # Only its first row is wanted.
            band = Box(band.start, (*band.stop[:-2], band.start[-2] + 1, band.stop[-1]))
        pixels = image.read(band).reshape(*band.shape[-2:], -1)
        rows.append(_shown_channels(pixels[::step_y, ::step_x]).astype(np.float64))
    sample = np.concatenate(rows)
    finite = sample[np.isfinite(sample)]
    if not finite.size:
        return Limits(0, 1)
    low, high = np.percentile(finite, (0.5, 99.5))
    return Limits(low, high) if low < high else Limits(finite.min(), finite.max())


def draw_overlay(
    image: np.ndarray,
    labels: np.ndarray,
    legend: Legend | None = None,
    limits: Limits | None = None,
    objects: bool = False,
) -> np.ndarray:
    """``image`` as (H, W, 3) uint8, with each region or class tinted and outlined in its colour.

    The background of ``objects`` stays as it is.
    """
    low, high = limits or display_limits(as_source(image, -1))
    outline = np.zeros(labels.shape, bool)
    for edge, values in ((outline, labels), (outline.T, labels.T)):
        differs = values[1:] != values[:-1]
        edge[1:] |= differs
        edge[:-1] |= differs
    picture = np.empty((*labels.shape, 3), np.uint8)
    step = max(1, _BAND_PIXELS // labels.shape[1])
    for top in range(0, len(labels), step):
        rows = slice(top, top + step)
        shown, colours = _shown_channels(image[rows]), _colours(labels[rows], legend)
        if shown.dtype != np.uint8 or (low, high) != (0, 255):
            scaled = (shown - np.float64(low)) * (255 / (high - low or 1))
            shown = np.fmin(np.fmax(scaled, 0), 255).astype(np.uint8)  # NaN is black.
        picture[rows] = (shown * np.uint16(5) + colours * np.uint16(3)) >> 3
        picture[rows][outline[rows]] = colours[outline[rows]]
        if objects:
            np.copyto(picture[rows], shown, where=labels[rows, :, None] == 0)
    return picture


def _shown_channels(image: np.ndarray) -> np.ndarray:
    """One channel as grey, two as magenta and green, and else the first three as RGB."""
    image = np.atleast_3d(image)
    return image[:, :, [0, 1, 0]] if image.shape[2] == 2 else image[:, :, :3]


def _colours(labels: np.ndarray, legend: Legend | None) -> np.ndarray:
    """(h, w, 3) bytes: the colours of the label file where it has any, and black for no data."""
    if legend is None:
        wrapped = labels if labels.max() < 256 else np.where(labels > 0, (labels - 1) % 255 + 1, 0)
        return unpack(label_colours()).take(wrapped, axis=0, mode="clip")
    classes = np.array(sorted(legend.classes), np.int64)
    places = np.arange(len(classes) + 1)
    colours = map(legend.colour, classes.tolist())
    return unpack(np.array([0, *colours])).take(translate(labels, np.array([-1, *classes]), places), axis=0)
