import numpy as np
import pytest
import tifffile
from PIL import Image

import gpuseg
from gpuseg.cli import main
from tests.mask_files import geo_file, geojson_file, grey_file, palette_file, rectangle, rgb_file

pytest.importorskip("lightgbm")


def scene(seed, shape=(40, 48)):
    """A noisy grey picture of dark and bright squares, and which is where."""
    random = np.random.default_rng(seed)
    classes = np.kron(random.integers(0, 2, (shape[0] // 8, shape[1] // 8)), np.ones((8, 8), np.uint8))
    return (classes * 100 + random.integers(40, 80, shape)).astype(np.uint8), classes.astype(np.uint8)


IMAGE, CLASSES = scene(0)


@pytest.fixture
def command(tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)

    def run(line, status=0):
        found = main([*line.split(), "--device", "cpu", "--threads", "1"])
        shown = "".join(capsys.readouterr())
        assert found == status, shown
        return shown

    return run


def test_predictions_have_the_indices_and_colours_of_the_masks(tmp_path, command):
    grey_file(tmp_path / "i/a.png", IMAGE)
    grey_file(tmp_path / "i/lone.png", IMAGE)
    mask = palette_file(tmp_path / "m/a_mask.png", np.array([82, 11])[CLASSES], {11: 0x466EA0, 82: 0xAA6E28})
    shown = command("train i m -o new/m.gpuseg")
    assert all(part in shown for part in ("1 image on cpu", "lone.png has no mask", "IoU", "#466EA0"))
    command("predict new/m.gpuseg i/a.png -o out")
    with Image.open("out/a.png") as said, Image.open(mask) as true:
        assert np.mean(np.asarray(said) == np.asarray(true)) > 0.98
        assert np.mean(np.asarray(said.convert("RGB")) == np.asarray(true.convert("RGB"))) > 0.98


def test_polygons_give_a_model_its_classes_and_their_names(tmp_path, command):
    geo_file(tmp_path / "a.tif", IMAGE, left=0, top=400)
    features = [
        rectangle(
            10 * x, 400 - 10 * y, 10 * x + 80, 360 - 10 * y, cover=["wood", "sand"][CLASSES[y, x]], plot=x
        )
        for y in range(0, 40, 8)
        for x in range(0, 48, 8)
    ]
    geojson_file(tmp_path / "plots.geojson", features, "EPSG:32633")
    command("train a.tif plots.geojson --field cover -o m.gpuseg")
    model = gpuseg.PixelClassifier.load("m.gpuseg", device="cpu")
    assert model.class_names_ == {1: "sand", 2: "wood"}
    assert np.mean(model.predict(IMAGE) == 2 - CLASSES) > 0.95


def test_a_z_stack_is_learnt_by_planes_or_as_a_volume(command):
    images, masks = np.stack([IMAGE] * 6), np.zeros((6, 40, 48), np.uint8)
    masks[[1, 4]] = CLASSES + 1
    for name, stack in (("a.tif", np.stack([images, images * 0], axis=1)), ("b.tif", masks[:, None])):
        tifffile.imwrite(name, stack, imagej=True, metadata={"axes": "ZCYX"})
    shown = command("train a.tif b.tif --ignore 0 --bands 1 -o m.gpuseg")
    assert "6 images" in shown and "--ndim 3" in shown
    shown = command("train a.tif b.tif --ignore 0 --bands 1 --ndim 3 --spacing 3,1,1 -o m.gpuseg")
    assert "1 volume" in shown and "--ndim 3" not in shown
    model = gpuseg.PixelClassifier.load("m.gpuseg", device="cpu")
    assert (model.ndim, model.spacing_, model.bands_) == (3, (3, 1, 1), (1,))


def test_scribbles_on_white_and_masks_without_labels_need_their_options(tmp_path, command):
    for seed in range(6):
        image, classes = scene(seed)
        grey_file(tmp_path / f"i/{seed}.png", image)
        strokes = np.where(np.arange(40)[:, None] % 7 == seed, np.array([0xFF0000, 0xFF])[classes], 0xFFFFFF)
        rgb_file(tmp_path / f"strokes/{seed}.png", strokes)
        grey_file(tmp_path / f"dense/{seed}.png", classes * (seed % 2))
    assert "--ignore" in command("train i strokes -o m.gpuseg", status=2)
    assert "--empty" in command("train i dense -o m.gpuseg", status=2)
    assert "useful features" in command("train i dense -o m.gpuseg --empty unlabelled --normalize image")
    model = gpuseg.PixelClassifier.load("m.gpuseg", device="cpu")
    assert model.normalize_ == "image" and np.mean(model.predict(image) == classes) > 0.95


def test_masks_that_number_objects_need_the_option(tmp_path, command):
    ids = np.kron(np.arange(1, 26).reshape(5, 5), np.hypot(*np.mgrid[-7:8, -7:8]) < 5)
    image = np.random.default_rng(0).integers(30, 70, ids.shape) + 120 * (ids > 0)
    grey_file(tmp_path / "a.png", image)
    grey_file(tmp_path / "b.png", ids)
    assert "--objects" in command("train a.png b.png -o m.gpuseg", status=2)
    assert "--tune" in command("train a.png b.png -o m.gpuseg --objects --tune", status=2)
    command("train a.png b.png -o m.gpuseg --objects")
    found = gpuseg.ObjectSegmenter.load("m.gpuseg", device="cpu").predict(image.astype(np.uint8))
    assert gpuseg.metrics.matching(found, ids).f1 == 1


def test_only_a_model_is_replaced_unasked_and_an_input_never(tmp_path, command):
    grey_file(tmp_path / "a.png", IMAGE)
    grey_file(tmp_path / "b.png", CLASSES)
    (tmp_path / "notes").write_text("mine")
    assert "--overwrite" in command("train a.png b.png -o notes", status=2)
    assert "b.png is not a model" in command("train a.png b.png -o b.png --overwrite", status=2)
    assert "cannot be written" in command("train a.png b.png -o b.png/m.gpuseg", status=2)
    assert (tmp_path / "notes").read_text() == "mine"
    command("train a.png b.png -o notes --overwrite")
    assert gpuseg.PixelClassifier.load("notes").classes_.tolist() == [0, 1]


def test_what_fit_refuses_is_named_by_its_file(tmp_path, command):
    grey_file(tmp_path / "i/a.png", IMAGE)
    tifffile.imwrite("i/b.tif", np.dstack([IMAGE] * 5), planarconfig="contig", photometric="minisblack")
    for name in "ab":
        rgb_file(tmp_path / f"m/{name}.png", CLASSES.astype(int) * 0xFF0000)
    assert "b.tif is" in command("train i m -o m.gpuseg", status=2)
