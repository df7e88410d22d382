"""Small widgets: regions with a slider over their cuts, the random walker, and objects with their measurements."""

from collections.abc import Callable
from typing import Any

import numpy as np
from magicgui.widgets import ComboBox, Container, FloatSpinBox, PushButton, Slider, SpinBox
from napari.layers import Labels
from napari.viewer import Viewer

import gpuseg
from gpuseg.napari.layers import ImageChooser, Picture, finest_level, placement_on, spacing_of
from gpuseg.napari.work import in_background, notify


class _Tool(Container):
    """An image, some settings, and a button that starts the work."""

    def __init__(self, viewer: Viewer, text: str, settings: list[Any]) -> None:
        self._viewer = viewer
        self.chooser = ImageChooser(viewer)
        self.chooser.label = "Image"
        self.button = PushButton(text=text)
        super().__init__(widgets=[self.chooser, *settings, self.button])
        self.button.clicked.connect(self._start)
        viewer.layers.events.inserted.connect(self.reset_choices)
        viewer.layers.events.removed.connect(self.reset_choices)

    def plan(self, picture: Picture) -> tuple[Callable[[], Any], Callable[[Any], None]]:
        """The work for another thread, and what shows its result."""
        raise NotImplementedError

    def _start(self) -> None:
        try:
            work, show = self.plan(self.chooser.picture())
        except ValueError as error:
            notify(error)
            return
        in_background(self.button.text, work, returned=show)


def _labels_chooser(viewer: Viewer, label: str) -> ComboBox:
    def choices(_: Any) -> list[tuple[str, Any]]:
        return [(layer.name, layer) for layer in reversed(viewer.layers) if isinstance(layer, Labels)]

    return ComboBox(label=label, choices=choices)


def _chosen(chooser: ComboBox) -> Any:
    if chooser.value is None:
        raise ValueError(f"there is no Labels layer for the {chooser.label.lower()}; add one")
    return chooser.value


class RegionsWidget(_Tool):
    def __init__(self, viewer: Viewer) -> None:
        self.size = SpinBox(label="Mean size", max=10**9, tooltip="In pixels; 0 finds the main parts")
        self.cut = Slider(label="Regions", min=1, max=1, enabled=False)
        super().__init__(viewer, "Segment", [self.size, self.cut])
        self._result: Any = None
        self._layer: Any = None
        self.cut.changed.connect(self._draw_cut)

    def plan(self, picture: Picture) -> tuple[Callable[[], Any], Callable[[Any], None]]:
        size = self.size.value or None
        spacing = picture.spacing if len(picture.shape) == 3 else None

        def show(result: Any) -> None:
            self._result = result
            name = f"{picture.layer.name} regions"
            self._layer = self._viewer.add_labels(result.labels, name=name, **picture.placement())
            with self.cut.changed.blocked():
                self.cut.max = max(result.max_regions, 1)
                self.cut.value = max(result.n_regions, 1)
            self.cut.enabled = True

        return lambda: gpuseg.segment(picture.pixels, size=size, spacing=spacing, channel_axis=-1), show

    def _draw_cut(self, n_regions: int) -> None:
        result = self._result

        def show(labels: np.ndarray) -> None:
            if result is self._result and n_regions == self.cut.value:
                self._layer.data = labels

        in_background("Cutting", lambda: result.cut(n_regions), returned=show)


class WalkerWidget(_Tool):
    def __init__(self, viewer: Viewer) -> None:
        self.strokes = _labels_chooser(viewer, "Strokes")
        self.beta = FloatSpinBox(
            label="Beta", value=130, max=10**5, tooltip="How much an edge stops the walker"
        )
        super().__init__(viewer, "Grow the strokes", [self.strokes, self.beta])

    def plan(self, picture: Picture) -> tuple[Callable[[], Any], Callable[[Any], None]]:
        seeds = np.array(finest_level(_chosen(self.strokes)))
        options: dict[str, Any] = {"beta": self.beta.value, "spacing": picture.spacing, "channel_axis": -1}

        def show(labels: np.ndarray) -> None:
            self._viewer.add_labels(labels, name=f"{picture.layer.name} walker", **picture.placement())

        return lambda: gpuseg.random_walker(np.asarray(picture.pixels), seeds, **options), show


class ObjectsWidget(_Tool):
    def __init__(self, viewer: Viewer) -> None:
        self.classes = _labels_chooser(viewer, "Classes")
        self.value_to_split = SpinBox(label="Class", value=1, max=2**31 - 1)
        super().__init__(viewer, "Split and measure", [self.classes, self.value_to_split])

    def plan(self, picture: Picture) -> tuple[Callable[[], Any], Callable[[Any], None]]:
        layer = _chosen(self.classes)
        value = self.value_to_split.value
        spacing = spacing_of(layer, layer.ndim)

        def work() -> tuple[np.ndarray, dict[str, np.ndarray]]:
            objects = gpuseg.split_objects(np.asarray(finest_level(layer)) == value, spacing=spacing)
            pixels = np.asarray(picture.pixels)
            return objects, gpuseg.measure(
                objects, pixels[..., 0] if pixels.shape[-1] == 1 else pixels, spacing=spacing
            )

        def show(result: tuple[np.ndarray, dict[str, np.ndarray]]) -> None:
            objects, table = result
            features = {"index": table["label"], **table}  # napari finds a label's row by this column.
            name = f"{picture.layer.name} objects"
            self._viewer.add_labels(objects, name=name, features=features, **placement_on(layer, layer.ndim))

        return work, show
