"""The layers on which one image is painted, and on which its labels appear."""

import math
from collections.abc import Callable
from typing import Any

import numpy as np

import gpuseg
from gpuseg.napari.layers import Picture, Window

# napari paints only on a layer that it can hold in memory, so a larger image is painted a patch at a time.
_MOST_PIXELS = 1 << 26
_PATCHES = {2: (4096, 4096), 3: (64, 512, 512), 4: (1, 64, 512, 512)}


class Sheet:
    """The layers of one window of an image."""

    def __init__(self, viewer: Any, picture: Picture, window: Window, strokes: np.ndarray) -> None:
        self.window = window
        name = picture.layer.name
        self.uncertainty = viewer.add_image(
            np.zeros(strokes.shape, np.uint8),
            name=f"{name} uncertainty",
            rgb=False,
            colormap="magenta",
            contrast_limits=(0, 255),
            blending="additive",
            visible=False,
            **picture.placement(window),
        )
        self.classes = viewer.add_labels(
            np.zeros_like(strokes), name=f"{name} classes", opacity=0.35, **picture.placement(window)
        )
        self.classes.editable = False
        self.strokes = viewer.add_labels(
            strokes, name=f"{name} scribbles", opacity=1, **picture.placement(window)
        )
        self.strokes.brush_size = 4

    @property
    def layers(self) -> tuple[Any, ...]:
        return self.uncertainty, self.classes, self.strokes

    def show(self, window: Window, labels: np.ndarray, uncertainty: np.ndarray) -> None:
        """Put in the results for a window of the image, which lies in this sheet."""
        corners = (own.start for own in self.window)
        place = tuple(
            slice(span.start - at, span.stop - at) for span, at in zip(window, corners, strict=True)
        )
        self.classes.data[place] = labels.clip(0)
        self.uncertainty.data[place] = 255 * uncertainty
        self.classes.refresh()
        self.uncertainty.refresh()


class Painting:
    """The strokes on one image. They outlive its layers."""

    def __init__(self, viewer: Any, picture: Picture, on_stroke: Callable[[], None]) -> None:
        self.picture = picture
        self.scribbles = gpuseg.Scribbles(picture.shape)
        self.sheets: list[Sheet] = []
        self._viewer = viewer
        self._on_stroke = on_stroke

    def sheet_in_view(self) -> Sheet:
        """The sheet at the centre of the view. Its layers are added, or put back, if the viewer lacks them."""
        window = self._patch_around(self.picture.visible(self._viewer))
        sheet = next((sheet for sheet in self.sheets if sheet.window == window), None)
        if sheet is None:
            sheet = Sheet(self._viewer, self.picture, window, self.scribbles[window])
            # `paint` ends a stroke. Undoing one only redraws the layer, as a move to another plane does.
            for event in (sheet.strokes.events.paint, sheet.strokes.events.set_data):
                event.connect(lambda _: self._on_stroke())
            self.sheets.append(sheet)
        for layer in sheet.layers:
            if layer not in self._viewer.layers:
                self._viewer.add_layer(layer)
        return sheet

    def collect(self) -> bool:
        """Take the strokes from the layers; whether they have changed."""
        before = self.scribbles.copy()
        for sheet in self.sheets:
            self.scribbles[sheet.window] = sheet.strokes.data
        return self.scribbles != before

    def add(self, other: "gpuseg.Scribbles") -> None:
        """Lay other strokes under those that are there."""
        self.collect()
        self.scribbles = other | self.scribbles
        for sheet in self.sheets:
            sheet.strokes.data = self.scribbles[sheet.window]

    def _patch_around(self, view: Window) -> Window:
        shape = self.picture.shape
        sides = shape if math.prod(shape) <= _MOST_PIXELS else _PATCHES[len(shape)]
        patch = []
        for span, side, length in zip(view, sides, shape, strict=True):
            start = (span.start + span.stop) // 2 // side * side
            patch.append(slice(start, min(start + side, length)))
        return tuple(patch)
