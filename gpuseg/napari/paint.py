"""The widget that trains a classifier while its scribbles are painted."""

import shlex
import threading
import time
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Any

import numpy as np
from magicgui.widgets import CheckBox, Container, Label, LineEdit, PushButton
from napari.viewer import Viewer
from platformdirs import user_data_path
from qtpy.QtCore import Qt, QTimer
from qtpy.QtWidgets import QFileDialog, QSizePolicy

import gpuseg
from gpuseg.napari.classes import ClassList
from gpuseg.napari.layers import ImageChooser, Window
from gpuseg.napari.sheets import Painting, Sheet
from gpuseg.napari.work import in_background, notify

_PAUSE_MILLISECONDS = 150  # Strokes that follow each other this closely make one round.
_MODELS = "gpuseg models (*.gpuseg)"
_MASKS = "Masks (*.tif *.tiff *.png)"


class PaintWidget(Container):
    def __init__(self, viewer: Viewer) -> None:
        self._viewer = viewer
        self._paintings: dict[tuple, Painting] = {}
        self._live: Any = None
        self._latest: Any = None
        """The newest round. What an older one still gives is dropped."""
        self._classifier_in_use = threading.Lock()
        self._backups = ThreadPoolExecutor(1)  # One thread, so that an older copy never replaces a newer.
        self._backup_folder = user_data_path("gpuseg") / "scribbles" / time.strftime("%Y-%m-%d-%H%M%S")
        self._pause = QTimer()
        self._pause.setSingleShot(True)
        self._pause.setInterval(_PAUSE_MILLISECONDS)

        self.chooser = ImageChooser(viewer)
        self.in_3d = CheckBox(text="Use 3-D features", tooltip="For volumes; otherwise plane by plane")
        self.paint_button = self._button("Paint here", self.paint_here)
        self.classes = ClassList()
        self.live_switch = CheckBox(text="Live", value=True, tooltip="Train again after each stroke")
        self.update_button = self._button("Update", self.start_round)
        self.show_uncertainty = CheckBox(text="Show where to paint next")
        self.save_scribbles_button = self._file_button("Save scribbles", _MASKS, ".tif", self.save_scribbles)
        self.load_scribbles_button = self._file_button("Load scribbles", _MASKS, None, self.load_scribbles)
        self.save_model_button = self._file_button("Save model", _MODELS, ".gpuseg", self.save_model)
        self.load_model_button = self._file_button("Load model", _MODELS, None, self.load_model)
        self.status = Label(value="Choose a colour, and paint a few strokes of each class.")
        self.status.native.setWordWrap(True)
        self.status.native.setSizePolicy(QSizePolicy.Policy.Ignored, QSizePolicy.Policy.Preferred)
        self.status.min_height = 50
        self.status.native.setTextFormat(Qt.TextFormat.PlainText)
        self.command = LineEdit(tooltip="Applies the saved model to a folder", visible=False)
        self.command.native.setReadOnly(True)
        rows = [
            self.chooser,
            _row(self.in_3d, self.paint_button),
            self.classes,
            _row(self.live_switch, self.update_button),
            self.show_uncertainty,
            _row(self.save_scribbles_button, self.load_scribbles_button),
            _row(self.save_model_button, self.load_model_button),
            self.status,
            self.command,
        ]
        super().__init__(widgets=rows, labels=False)

        self._pause.timeout.connect(_notifying(self._after_strokes))
        self.classes.chosen.connect(_notifying(self.paint_here))
        self.in_3d.changed.connect(self._forget_features)
        self.live_switch.changed.connect(lambda is_on: is_on and _notifying(self.start_round)())
        self.show_uncertainty.changed.connect(self._toggle_uncertainty)

    def paint_here(self, value: int | None = None) -> None:
        """Hand the user the brush, on the part of the chosen image that is in view."""
        strokes = self._sheet().strokes
        self._viewer.layers.selection.active = strokes
        strokes.mode = "paint"
        if value is not None:
            strokes.selected_label = value

    def start_round(self) -> None:
        """Train on all strokes, and label what is in view, then the rest of its sheet."""
        sheet = self._sheet()
        prepare = self._preparation()
        visible = self._painting().picture.visible(self._viewer)
        if not self._has_two_classes():
            self.status.value = "Paint at least two classes."
            return

        def one_round() -> Iterator[tuple[Window, np.ndarray, np.ndarray]]:
            with self._classifier_in_use:
                if self._latest is not one_round:
                    return
                live = prepare()
                live.learn()
                tiles = live.sweep(sheet.window, first=visible)
            yield from tiles

        def show(result: tuple[Window, np.ndarray, np.ndarray]) -> None:
            if self._latest is one_round:
                sheet.show(*result)

        def done(_: None) -> None:
            if self._latest is one_round:
                self.status.value = "Up to date. Correct what is wrong, or save the model."

        self._latest = one_round
        self._live.cancel()
        self.status.value = "Learning from the strokes."
        in_background("Learning from the strokes", one_round, yielded=show, returned=done)

    def save_scribbles(self, path: Path) -> None:
        painting = self._painting()
        painting.collect()
        painting.scribbles.save(path, self.classes.names)
        self.status.value = f"Saved {path.name}. `gpuseg train` takes it as a mask."

    def load_scribbles(self, path: Path) -> None:
        """Add the strokes of a file to those that are there."""
        scribbles, names = gpuseg.Scribbles.load(path)
        painting = self._painting()
        painting.add(scribbles)
        self.classes.include(dict.fromkeys(painting.scribbles.classes, "") | names)
        self.paint_here()
        self.start_round()

    def save_model(self, path: Path) -> None:
        """Train the whole stack on the strokes of every image."""
        prepare = self._preparation()
        names = self.classes.names

        def train() -> None:
            with self._classifier_in_use:
                prepare().finish(class_names=names).save(path)

        self.status.value = "Training the whole stack."
        in_background("Training the whole stack", train, returned=lambda _: self._show_command(path, "Saved"))

    def load_model(self, path: Path) -> None:
        """Show a model's labels in a layer of their own."""
        sheet = self._sheet()
        picture = self._painting().picture
        model = gpuseg.PixelClassifier.load(path)

        def show(labels: np.ndarray) -> None:
            self._viewer.add_labels(labels, name=path.stem, opacity=0.35, **picture.placement(sheet.window))
            self._show_command(path, "Loaded")

        def predict() -> np.ndarray:
            return model.predict(np.asarray(picture.pixels[sheet.window]), channel_axis=-1)

        in_background("Applying the model", predict, returned=show)

    def _painting(self) -> Painting:
        if self.chooser.key not in self._paintings:
            self._paintings[self.chooser.key] = Painting(
                self._viewer, self.chooser.picture(), self._pause.start
            )
        return self._paintings[self.chooser.key]

    def _sheet(self) -> Sheet:
        sheet = self._painting().sheet_in_view()
        self._toggle_uncertainty()
        return sheet

    def _after_strokes(self) -> None:
        if self._collect() and self.live_switch.value:
            self.start_round()

    def _collect(self) -> bool:
        """Take the strokes from the layers, and keep a copy on disk; whether any have changed."""
        changed = False
        for number, painting in enumerate(self._paintings.values(), 1):
            if painting.collect():
                changed = True
                self.classes.include(dict.fromkeys(painting.scribbles.classes, ""))
                self._backups.submit(self._back_up, painting.scribbles.copy(), number, self.classes.names)
        return changed

    def _back_up(self, scribbles: "gpuseg.Scribbles", number: int, names: dict[int, str]) -> None:
        try:
            self._backup_folder.mkdir(parents=True, exist_ok=True)
            scribbles.save(self._backup_folder / f"image-{number}.tif", names)
        except OSError as error:
            notify(OSError(f"the strokes cannot be backed up ({error}); save them yourself"))

    def _has_two_classes(self) -> bool:
        return len({value for own in self._paintings.values() for value in own.scribbles.classes}) > 1

    def _preparation(self) -> Callable[[], Any]:
        """A call, for any thread, that gives the classifier every image and its strokes as they are now."""
        current = self._painting()
        self._collect()
        others = [own for own in self._paintings.values() if own is not current and own.scribbles.classes]
        work = [(own.picture, own.scribbles.copy()) for own in (*others, current)]
        if self._live is None:
            picture = work[0][0]
            ndim = 3 if self.in_3d.value else 2
            self._live = gpuseg.LiveClassifier(
                picture.pixels, ndim=ndim, spacing=picture.spacing, channel_axis=-1
            )
        live = self._live

        def prepare() -> Any:
            for picture, scribbles in work:
                live.open(picture.pixels, scribbles, spacing=picture.spacing, channel_axis=-1)
            return live

        return prepare

    def _forget_features(self) -> None:
        self._live = None

    def _toggle_uncertainty(self) -> None:
        for painting in self._paintings.values():
            for sheet in painting.sheets:
                sheet.uncertainty.visible = self.show_uncertainty.value

    def _show_command(self, model: Path, verb: str) -> None:
        image = self._painting().picture.layer
        source = image.metadata.get("path") or image.source.path
        folder = str(Path(source).absolute().parent) if source else "FOLDER"
        options = image.metadata.get("options", [])
        self.command.value = shlex.join(
            ["gpuseg", "predict", str(model.absolute()), folder, "-o", "labels", *options]
        )
        self.command.native.setCursorPosition(0)
        self.command.visible = True
        self.status.value = f"{verb} {model.name}. This command applies it to a folder:"

    def _button(self, text: str, action: Callable[[], None]) -> PushButton:
        button = PushButton(text=text)
        button.clicked.connect(lambda: _notifying(action)())
        return button

    def _file_button(
        self, text: str, kinds: str, suffix: str | None, action: Callable[[Path], None]
    ) -> PushButton:
        """A button that asks for a file to open or, with a ``suffix``, to write."""

        def ask() -> None:
            dialog = QFileDialog(self.native, text, "", kinds)
            if suffix is None:
                dialog.setFileMode(QFileDialog.FileMode.ExistingFile)
            else:
                dialog.setAcceptMode(QFileDialog.AcceptMode.AcceptSave)
                dialog.setDefaultSuffix(suffix)
            if dialog.exec():
                action(Path(dialog.selectedFiles()[0]))

        return self._button(text, ask)


def _notifying(action: Callable[..., None]) -> Callable[..., None]:
    """``action``, with bad input shown as a notification."""

    def guarded(*arguments: Any) -> None:
        try:
            action(*arguments)
        except (ValueError, TypeError, OSError, MemoryError) as error:
            notify(error)

    return guarded


def _row(*widgets: Any) -> Container:
    row = Container(widgets=widgets, layout="horizontal", labels=False)
    row.margins = (0, 0, 0, 0)
    return row
