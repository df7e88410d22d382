"""From napari's layers to arrays with their axes and spacing, and back."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import dask.array
import numpy as np
from magicgui.widgets import CheckBox, Container, Select
from napari.layers import Image

Window = tuple[slice, ...]

MADE_HERE = "gpuseg"
"""A key in the metadata of the layers that the plugin adds."""
CHANNELS_FIRST = "channels_first"
"""A key in the metadata of an image whose first axis is known to hold channels."""


class Picture(NamedTuple):
    """One or more image layers as one image."""

    layer: Any
    """The first of them, which gives the name and the place."""
    pixels: Any
    """At full resolution with the channels last, and lazy if a layer is."""

    @property
    def shape(self) -> tuple[int, ...]:
        return self.pixels.shape[:-1]

    @property
    def spacing(self) -> tuple[float, ...]:
        return spacing_of(self.layer, min(len(self.shape), 3))

    def placement(self, window: Window | None = None) -> dict[str, Any]:
        """The keywords that lay another layer on it, or on a window of it."""
        return placement_on(self.layer, len(self.shape), window)

    def visible(self, viewer: Any) -> Window:
        """What the viewer shows of it."""
        layer = self.layer
        factors = layer.downsample_factors[layer.data_level]
        first, last = layer.corner_pixels * factors
        point = np.rint(layer.world_to_data(viewer.dims.point))
        shown = {axis - viewer.dims.ndim for axis in viewer.dims.displayed}
        window = []
        for axis in range(-len(self.shape), 0):
            start, stop = (first[axis], last[axis] + factors[axis]) if axis in shown else (point[axis], 0)
            start = int(np.clip(start, 0, self.shape[axis] - 1))
            window.append(slice(start, int(np.clip(stop, start + 1, self.shape[axis]))))
        return tuple(window)


def picture_of(layers: Sequence[Any], channels_first: bool) -> Picture:
    """Each layer gives one or more channels."""
    if not layers:
        raise ValueError("no image is chosen; open one, and choose it in the list")
    parts = [_channels_last(layer, channels_first) for layer in layers]
    if len({part.shape[:-1] for part in parts}) > 1:
        raise ValueError("the chosen layers differ in shape; choose one image, or the channels of one")
    if len(parts) == 1:
        return Picture(layers[0], parts[0])
    library = np if all(isinstance(part, np.ndarray) for part in parts) else dask.array
    return Picture(layers[0], library.concatenate(parts, axis=-1))


def finest_level(layer: Any) -> Any:
    return layer.data[0] if layer.multiscale else layer.data


def spacing_of(layer: Any, ndim: int) -> tuple[float, ...]:
    return tuple(np.abs(layer.scale[-ndim:]).tolist())


def placement_on(layer: Any, ndim: int, window: Window | None = None) -> dict[str, Any]:
    """The keywords that lay a layer with the last ``ndim`` axes of ``layer`` on it."""
    corner = np.zeros(ndim) if window is None else np.array([span.start for span in window])
    rotate = layer.rotate[-ndim:, -ndim:]
    return {
        "scale": layer.scale[-ndim:],
        "rotate": rotate,
        "translate": layer.translate[-ndim:] + rotate @ (layer.scale[-ndim:] * corner),
        "affine": layer.affine.affine_matrix[-ndim - 1 :, -ndim - 1 :],
        "units": layer.units[-ndim:],
        "metadata": {MADE_HERE: True},
    }


def _channels_last(layer: Any, channels_first: bool) -> Any:
    pixels = finest_level(layer)
    if not isinstance(pixels, np.ndarray):
        pixels = dask.array.asarray(pixels)
    if layer.rgb:
        return pixels[..., :3]
    if channels_first and pixels.ndim > 2:
        return pixels.transpose(*range(1, pixels.ndim), 0)
    return pixels[..., None]


class ImageChooser(Container):
    """Which layers are the image, and whether their first axis holds channels."""

    def __init__(self, viewer: Any) -> None:
        self._viewer = viewer
        self.images = Select(
            label="Image", choices=self._choices, tooltip="Several layers are channels of one image"
        )
        self.images.max_height = 70
        self.channels_first = CheckBox(text="The first axis is channels")
        super().__init__(widgets=[self.images, self.channels_first], labels=False)
        self.margins = (0, 0, 0, 0)
        self.images.changed.connect(self._follow_metadata)
        viewer.layers.events.inserted.connect(self._offer_layers)
        viewer.layers.events.removed.connect(self._offer_layers)
        self._offer_layers()

    @property
    def key(self) -> tuple:
        """Differs from one picture to another, and when a layer gets new data."""
        return (
            *((layer.unique_id, id(layer.data)) for layer in self.images.value),
            self.channels_first.value,
        )

    def picture(self) -> Picture:
        return picture_of(self.images.value, self.channels_first.value)

    def _choices(self, _: Any = None) -> list[tuple[str, Any]]:
        images = (layer for layer in self._viewer.layers if isinstance(layer, Image))
        return [(layer.name, layer) for layer in images if MADE_HERE not in layer.metadata]

    def _offer_layers(self) -> None:
        self.images.reset_choices()
        if not self.images.value and self.images.choices:
            self.images.value = [self.images.choices[0]]

    def _follow_metadata(self) -> None:
        if self.images.value and CHANNELS_FIRST in self.images.value[0].metadata:
            self.channels_first.value = self.images.value[0].metadata[CHANNELS_FIRST]
