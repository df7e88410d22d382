"""Finding objects with a trained model."""

from typing import NamedTuple

import numpy as np

from gpuseg.backends import Array, Backend
from gpuseg.classifier.model import Model
from gpuseg.classifier.predictor import Input, Predictor
from gpuseg.core.box import Box
from gpuseg.core.source import Source
from gpuseg.features.planes import scale_channels
from gpuseg.objects.graph import Graph
from gpuseg.objects.pipeline import in_section
from gpuseg.objects.selection import Judge, select_objects
from gpuseg.objects.shapes import pixel_shape
from gpuseg.objects.zones import Relief, make_maps

_READ_VALUES = 1 << 24
_NEAR_GAIN = 2
_NEAR_OFFSET = 0.25  # Of the range of the training values.


class ByModel(NamedTuple):
    """The method of :func:`find_objects` for one image."""

    predictor: Predictor
    image: Input
    joining: Judge
    keeping: Judge

    @property
    def spacing(self) -> tuple[float, ...]:
        return training_units(self.predictor.request.model, self.image)

    def values(self, backend: Backend, index: tuple[int, ...], box: Box) -> tuple[Array, Array | None]:
        model = self.predictor.request.model
        relief = Relief(model.settings["sigma"], model.settings["depth_limit"])
        window = box.grown(relief.reach(self.spacing), Box.whole(self.image.source.shape[len(index) :]))
        place = in_section(window, index)
        outputs = self.predictor.on_device(backend, self.image, place)
        probabilities = outputs["probabilities"].reshape(*window.shape, -1)
        brightness, missing = read_brightness(backend, model, self.image, place)
        maps = make_maps(
            backend, probabilities, model.classes, brightness.reshape(window.shape), relief, self.spacing
        )
        inner = box.within(window).slices
        return maps[inner], None if missing is None else missing.reshape(window.shape)[inner]

    def choose(self, backend: Backend, graph: Graph, bounds: Box) -> Array:
        return select_objects(backend, graph, bounds, self.spacing, self.joining, self.keeping)


def training_units(model: Model, image: Input) -> tuple[float, ...]:
    """The size of a pixel, in units of the finest side of a training pixel."""
    sizes = pixel_shape(model.spacing, model.ndim)
    return tuple(size * zoom for size, zoom in zip(sizes, image.zoom[-model.ndim :], strict=True))


def admit_if_near(refusing: Predictor, matching: Predictor, source: Source) -> Input:
    """The image as it is, or with a moderate change of gain or offset undone. A larger one is refused.

    Objects are often learnt from a few images, which do not show how much the exposure varies.
    """
    try:
        return refusing.check(source)
    except ValueError:
        if refusing.request.model.normalize == "image":
            raise
        image = matching.check(source)
        form = matching.request.model.form
        gains = image.conversion.gain
        is_near = all(1 / _NEAR_GAIN <= gain <= _NEAR_GAIN for gain in gains) and all(
            abs(offset) <= _NEAR_OFFSET * (form.high - form.low) for offset in image.conversion.offset
        )
        if not (gains and is_near):
            raise
        return image


def read_brightness(backend: Backend, model: Model, image: Input, box: Box) -> tuple[Array, Array | None]:
    """The mean of the channels as the model scales them, and where they have no data, if any may lack it."""
    xp = backend.xp
    brightness = xp.empty(box.shape, np.float32)
    for part in box.split(_READ_VALUES // image.source.n_channels, box.shape):
        pixels = image.conversion.apply(backend, backend.to_device(image.source.read(part)))
        total = xp.zeros(part.shape, np.float32)
        for channel in scale_channels(
            backend, pixels.reshape(-1, *pixels.shape[-3:]), model.extractor.scaling
        ):
            total += channel.reshape(part.shape)
        if pixels.dtype.kind == "f":
            total = xp.where(xp.isfinite(pixels).all(axis=-1), total, np.float32(np.nan))
        brightness[part.within(box).slices] = total / np.float32(pixels.shape[-1])
    if image.source.dtype.kind != "f":
        return brightness, None
    missing = xp.isnan(brightness)
    return xp.where(missing, np.float32(0), brightness), missing
