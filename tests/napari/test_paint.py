import shlex
from pathlib import Path

import numpy as np
import pytest
import tifffile

import gpuseg
from gpuseg.cli import main
from tests.live.test_classifier import scene

PATIENCE = 180_000  # Milliseconds; the first round compiles.


def open_widget(viewer, name="Paint"):
    return viewer.window.add_plugin_dock_widget("gpuseg", name)[1]


def settle(qtbot, widget, word="Up to date"):
    qtbot.waitUntil(lambda: widget.status.value.startswith(word), timeout=PATIENCE)


def draw(layer, scribbles):
    """Strokes as napari's own tools make them, with a step in the history for each class."""
    for value in np.unique(scribbles[scribbles > 0]):
        layer.data_setitem(np.nonzero(scribbles == value), value)


@pytest.fixture
def errors(viewer, monkeypatch):
    shown = []
    monkeypatch.setattr("gpuseg.napari.work.show_error", shown.append)
    return shown


def test_from_the_command_to_a_model_that_runs_on_a_folder(viewer, qtbot, monkeypatch, errors):
    from qtpy.QtCore import QPoint, Qt
    from qtpy.QtWidgets import QWidget

    image = np.random.default_rng(0).normal(70, 12, (100, 120)).astype(np.uint8)
    image[:, 60:] += 80
    Path("my scans").mkdir()
    tifffile.imwrite("my scans/a.tif", image, imagej=True, resolution=(2, 2), metadata={"unit": "um"})
    monkeypatch.setattr("napari.Viewer", lambda **_: viewer)
    monkeypatch.setattr("napari.run", lambda: None)
    assert main(["paint", "my scans/a.tif"]) == 0
    widget = viewer.window.dock_widgets["Paint (gpuseg)"]
    assert viewer.layers["a.tif scribbles"].scale.tolist() == [0.5, 0.5]

    window = widget.native.window()
    qtbot.waitExposed(window)
    qtbot.wait(500)  # The docks find their sizes.
    [canvas] = (child for child in window.findChildren(QWidget) if hasattr(child, "paintGL"))
    viewer.reset_view()
    centre = canvas.rect().center()
    reach = min(canvas.width(), canvas.height()) // 5
    for value, side in ((1, -1), (2, 1)):
        qtbot.mouseClick(widget.classes.swatches[value].native, Qt.MouseButton.LeftButton)
        qtbot.mousePress(canvas, Qt.MouseButton.LeftButton, pos=centre + QPoint(side * reach, -reach))
        for step in (-reach // 2, 0, reach):
            qtbot.wait(30)
            qtbot.mouseMove(canvas, centre + QPoint(side * reach, step))
        qtbot.mouseRelease(canvas, Qt.MouseButton.LeftButton, pos=centre + QPoint(side * reach, reach))
    settle(qtbot, widget)
    truth = np.broadcast_to(1 + (np.arange(120) >= 60), image.shape)
    assert (viewer.layers["a.tif classes"].data == truth).mean() > 0.9

    qtbot.keyClicks(widget.classes.fields[2].native, "grain")
    widget.save_model(Path("it's; a model.gpuseg"))
    settle(qtbot, widget, "Saved")
    assert gpuseg.PixelClassifier.load("it's; a model.gpuseg").class_names_ == {2: "grain"}
    assert main(shlex.split(widget.command.value)[1:]) == 0
    assert (gpuseg.read_labels("labels/a.tif") == truth).mean() > 0.9
    widget.load_model(Path("it's; a model.gpuseg"))
    settle(qtbot, widget, "Loaded")
    np.testing.assert_array_equal(viewer.layers[-1].data, gpuseg.read_labels("labels/a.tif"))
    assert errors == []


def test_strokes_survive_a_failure_and_the_loss_of_their_layer(viewer, qtbot, monkeypatch, errors, tmp_path):
    def fail(self):
        raise MemoryError("no room")

    image, _, scribbles = scene()
    viewer.add_image(image, name="a")
    widget = open_widget(viewer)
    widget.paint_here()
    monkeypatch.setattr(gpuseg.LiveClassifier, "learn", fail)
    draw(viewer.layers["a scribbles"], scribbles)
    qtbot.waitUntil(lambda: errors == ["gpuseg: no room"], timeout=PATIENCE)
    viewer.layers.remove("a scribbles")
    widget.paint_here()
    np.testing.assert_array_equal(viewer.layers["a scribbles"].data, scribbles)
    qtbot.waitUntil(lambda: any(tmp_path.rglob("image-1.tif")), timeout=PATIENCE)
    np.testing.assert_array_equal(tifffile.imread(next(tmp_path.rglob("image-1.tif"))), scribbles)


def test_saved_scribbles_train_and_load_under_new_strokes(viewer, qtbot, errors):
    image, _, scribbles = scene()
    tifffile.imwrite("a.tif", image)
    viewer.add_image(image, name="a")
    widget = open_widget(viewer)
    widget.live_switch.value = False
    widget.paint_here()
    layer = viewer.layers["a scribbles"]
    draw(layer, scribbles)
    widget.classes.fields[1].value = "pore"
    widget.save_scribbles(Path("mask.tif"))
    assert main(["train", "a.tif", "mask.tif", "-o", "m.gpuseg"]) == 0
    assert gpuseg.PixelClassifier.load("m.gpuseg").class_names_ == {1: "pore"}
    assert not viewer.layers["a classes"].data.any()

    layer.undo()
    layer.undo()
    layer.data[:2] = scribbles[:2] = 3
    widget.load_scribbles(Path("mask.tif"))
    settle(qtbot, widget)
    np.testing.assert_array_equal(layer.data, scribbles)
    assert list(widget.classes.fields) == [1, 2, 3] and errors == []


@pytest.mark.parametrize("form", ["volume", "3-D features", "channels first", "split channels", "multiscale"])
def test_kinds_of_layers(viewer, qtbot, errors, form):
    is_volume = form in ("volume", "3-D features")
    image, truth, scribbles = scene((10, 40, 50) if is_volume else (90, 120))
    if is_volume:
        viewer.add_image(image, name="a", scale=(2, 1, 1))
    elif form == "multiscale":
        viewer.add_image([image, image[::2, ::2]], name="a")
    elif form == "channels first":
        viewer.add_image(np.stack([image[::-1], image]), name="a")
    else:
        viewer.add_image(np.stack([image[::-1], image]), name=["a", "b"], channel_axis=0)
    widget = open_widget(viewer)
    widget.chooser.images.value = list(viewer.layers)
    widget.chooser.channels_first.value = form == "channels first"
    widget.in_3d.value = form == "3-D features"
    widget.show_uncertainty.value = True
    widget.paint_here()
    draw(viewer.layers["a scribbles"], scribbles)
    settle(qtbot, widget)
    assert (viewer.layers["a classes"].data == truth).mean() > 0.9
    assert viewer.layers["a uncertainty"].visible and viewer.layers["a uncertainty"].data.any()
    assert errors == []


def test_a_large_image_is_painted_a_patch_at_a_time(viewer, qtbot, monkeypatch, errors):
    monkeypatch.setattr("gpuseg.napari.sheets._MOST_PIXELS", 0)
    monkeypatch.setattr("gpuseg.napari.sheets._PATCHES", {2: (40, 50)})
    image, truth, scribbles = scene()
    viewer.add_image(image, name="a", scale=(2, 2), translate=(10, 0))
    widget = open_widget(viewer)
    widget.paint_here()
    layer = viewer.layers["a scribbles"]
    assert layer.translate.tolist() == [90, 100]
    draw(layer, scribbles[40:80, 50:100])
    settle(qtbot, widget)
    assert (viewer.layers["a classes"].data == truth[40:80, 50:100]).mean() > 0.85
    widget.save_scribbles(Path("mask.tif"))
    saved = tifffile.imread("mask.tif")
    np.testing.assert_array_equal(saved[40:80, 50:100], layer.data)
    assert saved.sum() == layer.data.sum() and errors == []


def test_regions_with_a_slider_over_their_cuts(viewer, qtbot):
    image, _, _ = scene()
    viewer.add_image(image, name="a")
    widget = open_widget(viewer, "Regions")
    widget.button.native.click()
    qtbot.waitUntil(lambda: "a regions" in viewer.layers, timeout=PATIENCE)
    result = gpuseg.segment(image)
    np.testing.assert_array_equal(viewer.layers["a regions"].data, result.labels)
    widget.cut.value = 2
    qtbot.waitUntil(lambda: np.array_equal(viewer.layers["a regions"].data, result.cut(2)), timeout=PATIENCE)


def test_the_walker_grows_strokes(viewer, qtbot, errors):
    image, _, scribbles = scene()
    viewer.add_image(image, name="a")
    widget = open_widget(viewer, "Random walker")
    widget.button.native.click()
    assert errors == ["gpuseg: there is no Labels layer for the strokes; add one"]
    viewer.add_labels(scribbles)
    widget.button.native.click()
    qtbot.waitUntil(lambda: "a walker" in viewer.layers, timeout=PATIENCE)
    np.testing.assert_array_equal(viewer.layers["a walker"].data, gpuseg.random_walker(image, scribbles))


def test_objects_carry_their_measurements(viewer, qtbot):
    classes = np.zeros((40, 60), np.uint8)
    classes[5:15, 5:15] = classes[20:34, 30:44] = 1
    viewer.add_image(classes * 9, name="a", scale=(0.5, 0.5))
    viewer.add_labels(classes, scale=(0.5, 0.5))
    open_widget(viewer, "Objects").button.native.click()
    qtbot.waitUntil(lambda: "a objects" in viewer.layers, timeout=PATIENCE)
    features = viewer.layers["a objects"].features
    assert features["area"].tolist() == [25, 49] and features["intensity_mean"].tolist() == [9, 9]
