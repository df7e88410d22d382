import contextlib
import io
import shutil

import numpy as np
import pytest
import tifffile
from PIL import Image

import gpuseg
from gpuseg.cli import main
from gpuseg.runs import open_task
from tests.runs.fakes import totals

pytest.importorskip("lightgbm")

COLOURS = np.array([[200, 0, 0], [0, 90, 255]], np.uint8)
PACKED = np.array([0xC80000, 0x005AFF])


def scene(seed, shape=(40, 48)):
    """A noisy grey picture of dark and bright squares, and which is where."""
    random = np.random.default_rng(seed)
    classes = np.kron(random.integers(0, 2, (shape[0] // 8, shape[1] // 8)), np.ones((8, 8), int))
    return (classes * 100 + random.integers(40, 80, shape)).astype(np.uint8), classes


def gpuseg_command(*arguments):
    with contextlib.redirect_stdout(io.StringIO()) as out, contextlib.redirect_stderr(out):
        return main([*map(str, arguments), "--device", "cpu"]), out.getvalue()


@pytest.fixture(scope="module")
def trained(tmp_path_factory):
    """A folder with images, masks and their model, and what training printed."""
    folder = tmp_path_factory.mktemp("training")
    (folder / "images").mkdir()
    (folder / "masks").mkdir()
    Image.fromarray(scene(0)[0]).save(folder / "images/a.PNG")
    Image.fromarray(COLOURS[scene(0)[1]]).save(folder / "masks/a_mask.png")
    images, classes = map(np.stack, zip(scene(1), scene(2), strict=True))
    tifffile.imwrite(folder / "images/z.tif", images, imagej=True, metadata={"axes": "ZYX"})
    tifffile.imwrite(folder / "masks/z.tif", COLOURS[classes], imagej=True, metadata={"axes": "ZYXS"})
    Image.fromarray(scene(3)[0]).save(folder / "images/lone.png")
    status, shown = gpuseg_command(
        "train", folder / "images", folder / "masks", "-o", folder / "new/m.gpuseg"
    )
    assert status == 0, shown
    return folder, shown


def test_train_names_the_device_the_lone_image_and_the_scores(trained):
    for part in ("3 images on cpu", "lone.png has no mask", "IoU", "#C80000"):
        assert part in trained[1]


def test_predict_writes_the_masks_colours_and_names_what_it_cannot_take(trained, tmp_path):
    image, classes = scene(4)
    Image.fromarray(image).save(tmp_path / "good.png")
    Image.fromarray(COLOURS[classes]).save(tmp_path / "colour.png")
    extras = "overlay,probabilities,confidence"
    status, shown = gpuseg_command(
        "predict", trained[0] / "new/m.gpuseg", tmp_path, "-o", tmp_path / "out", "--save", extras
    )
    assert status == 1
    assert "colour.png: image is uint8 RGB" in shown
    assert np.mean(gpuseg.read_labels(tmp_path / "out/good.png") == PACKED[classes]) > 0.98
    with Image.open(tmp_path / "out/good.png") as seen:
        assert np.mean(np.asarray(seen.convert("RGB")) == COLOURS[classes]) > 0.98
    assert tifffile.imread(tmp_path / "out/probabilities/good.tif").size == 2 * image.size


def test_a_huge_tiff_gets_the_labels_of_an_untiled_run(trained, tmp_path, monkeypatch):
    image, path = scene(5, (600, 536))[0], trained[0] / "new/m.gpuseg"
    tifffile.imwrite(tmp_path / "huge.tif", image, tile=(128, 128), compression="zlib")
    monkeypatch.setattr(open_task, "_HUGE_BYTES", 1000)
    summary = gpuseg.runs.predict(
        path, tmp_path, tmp_path / "out", save="overlay,probabilities", device="cpu"
    )
    assert totals(summary) == (1, 0, 0)
    whole = gpuseg.PixelClassifier.load(path, device="cpu").predict(image)
    np.testing.assert_array_equal(gpuseg.read_labels(tmp_path / "out/huge.tif"), whole)


def test_outputs_follow_the_contents_of_the_model(trained, tmp_path):
    folder, model = trained[0], tmp_path / "copy.gpuseg"
    arguments = (folder / "images", tmp_path / "out")
    gpuseg.runs.predict(folder / "new/m.gpuseg", *arguments, device="cpu")
    shutil.copy(folder / "new/m.gpuseg", model)
    assert totals(gpuseg.runs.predict(model, *arguments, device="cpu")) == (0, 3, 0)
    assert gpuseg_command("train", folder / "images/a.PNG", folder / "masks/a_mask.png", "-o", model)[0] == 0
    assert totals(gpuseg.runs.predict(model, *arguments, device="cpu")) == (3, 0, 0)


def test_refusals_name_the_file(trained, tmp_path):
    image, mask = trained[0] / "images/a.PNG", trained[0] / "masks/a_mask.png"
    Image.fromarray(COLOURS[scene(0)[1][:20]]).save(tmp_path / "half.png")
    for arguments, message in [
        (("train", image, mask, "-o", mask), "a_mask.png is not a model"),
        (("train", image, mask, "-o", mask / "m.gpuseg"), "cannot be written"),
        (("train", image, tmp_path / "half.png", "-o", tmp_path / "m"), "half.png has shape (20, 48)"),
        (("predict", image, mask, "-o", tmp_path / "out"), "a.PNG is damaged or is not a gpuseg model"),
    ]:
        status, shown = gpuseg_command(*arguments)
        assert (status, message in shown) == (2, True), shown


def test_no_data_reaches_every_output(trained, tmp_path):
    image = scene(4)[0].astype(np.float32)
    image[:5, :9] = np.nan
    tifffile.imwrite(tmp_path / "a.tif", image)
    out = tmp_path / "out"
    gpuseg.runs.predict(
        trained[0] / "new/m.gpuseg", tmp_path, out, save="confidence,probabilities", device="cpu"
    )
    gpuseg.runs.segment(tmp_path, out, save="boundaries", overwrite=True, device="cpu", preset="paper")
    for kind in ("confidence", "probabilities", "boundaries"):
        scores = np.atleast_3d(tifffile.imread(out / kind / "a.tif"))
        assert (np.isnan(scores) == np.isnan(image)[:, :, None]).all()


@pytest.mark.parametrize("huge_bytes", [1000, 1 << 28])
def test_a_class_is_split_into_objects_with_plain_numbers_and_a_table(
    trained, tmp_path, monkeypatch, huge_bytes
):
    monkeypatch.setattr(open_task, "_HUGE_BYTES", huge_bytes)
    image = scene(6)[0]
    Image.fromarray(image).save(tmp_path / "a.png")
    path = trained[0] / "new/m.gpuseg"
    model = gpuseg.PixelClassifier.load(path, device="cpu")
    value = int(model.classes_[1])
    arguments = ("predict", path, tmp_path / "a.png", "-o", tmp_path / "out", "--split")
    status, shown = gpuseg_command(*arguments, f"#{value:06x}", "--save", "table,overlay")
    objects = gpuseg.split_objects(model.predict(image) == value, device="cpu")
    assert status == 0 and f"{objects.max()} object" in shown
    np.testing.assert_array_equal(Image.open(tmp_path / "out/a.png"), objects)
    assert len((tmp_path / "out/table/a.csv").read_text("utf-8").splitlines()) == 1 + objects.max()
    status, shown = gpuseg_command(*arguments, "cell")
    assert status == 2 and "no class of the model" in shown


def test_a_calibrated_time_lapse_is_labelled_frame_by_frame(trained, tmp_path):
    frames, classes = map(np.stack, zip(scene(4), scene(5), strict=True))
    calibration = {"resolution": (2, 2), "metadata": {"axes": "TYX", "unit": "um"}}
    tifffile.imwrite(tmp_path / "film.tif", frames, imagej=True, **calibration)
    model = trained[0] / "new/m.gpuseg"
    status, shown = gpuseg_command("predict", model, tmp_path / "film.tif", "-o", tmp_path / "out")
    assert status == 0, shown
    assert np.mean(gpuseg.read_labels(tmp_path / "out/film.tif") == PACKED[classes]) > 0.98
