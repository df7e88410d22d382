import numpy as np
import pytest
import tifffile
from PIL import Image

from gpuseg.cli import main
from gpuseg.files.writers import write_labels
from tests.files.test_tables import calibrated, columns, mapped, numbers
from tests.objects.scenes import balls, photograph

TRUTH = balls((40, 50), 6, 4)
AREAS = np.bincount(TRUTH.ravel())[1:]


@pytest.fixture
def folders(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    for name in ("images", "labels"):
        (tmp_path / name).mkdir()
    for name in ("=a", "b"):
        Image.fromarray(TRUTH.astype(np.uint16)).save(f"labels/{name}_mask.png")
    calibrated("images/=a.tif", photograph(TRUTH))
    metadata = {"unit": "nm"}
    tifffile.imwrite(
        "images/b.tif", photograph(TRUTH), imagej=True, resolution=(0.01, 0.01), metadata=metadata
    )
    return tmp_path


def test_a_folder_becomes_one_table_in_one_unit(folders, capsys):
    assert main(["measure", "labels", "images", "-o", "all.csv"]) == 0
    table = columns("all.csv")
    assert table["file"] == ["'=a_mask.png"] * 4 + ["b_mask.png"] * 4
    assert numbers(table["area (um^2)"]) == pytest.approx([*AREAS * 0.25, *AREAS * 0.01])
    assert float(table["intensity_mean"][0]) == pytest.approx(photograph(TRUTH)[TRUTH == 1].mean())
    assert "8 rows for the objects of 2 files" in capsys.readouterr().out


def test_a_stated_spacing_and_kind(folders):
    assert (
        main(["measure", "labels", "-o", "all.csv", "--spacing", "2,3", "--unit", "mm", "--kind", "classes"])
        == 0
    )
    assert numbers(columns("all.csv")["area (mm^2)"])[1:5] == pytest.approx(6 * AREAS)


def test_a_binary_mask_is_classes_and_our_own_files_say_what_they_are(folders):
    Image.fromarray(TRUTH > 0).save("binary.png")
    assert main(["measure", "binary.png", "-o", "a.csv"]) == 0
    assert float(columns("a.csv")["fraction"][1]) == pytest.approx((TRUTH > 0).mean())
    write_labels("one.png", np.minimum(TRUTH, 1), objects=True)
    assert main(["measure", "one.png", "-o", "b.csv"]) == 0
    assert numbers(columns("b.csv")["area"]).tolist() == [AREAS.sum()]


def test_the_same_few_values_in_every_file_are_classes(folders):
    Image.fromarray(TRUTH.astype(np.uint8)).save("labels/c.png")
    assert main(["measure", "labels", "-o", "a.csv"]) == 0
    assert columns("a.csv")["class"] == list("01234") * 3


def test_a_label_volume_has_solids(folders):
    calibrated("volume.tif", np.stack([TRUTH.astype(np.uint16)] * 5), "ZYX")
    assert main(["measure", "volume.tif", "-o", "a.csv"]) == 0
    assert numbers(columns("a.csv")["area (um^3)"]) == pytest.approx(AREAS * 5 * 0.75)


def test_bad_files_are_named_and_the_rest_measured(folders, capsys):
    (folders / "labels/b_mask.png").write_bytes(b"nothing")
    Image.fromarray(TRUTH.astype(np.uint8)).save("labels/lone.png")
    assert main(["measure", "labels", "images", "-o", "all.csv"]) == 1
    assert len(columns("all.csv")["file"]) == 4
    errors = capsys.readouterr().err
    assert "b_mask.png" in errors and "lone.png: there is no image" in errors


def test_only_its_own_table_is_replaced(folders):
    (folders / "mine.csv").write_text("kept")
    assert main(["measure", "labels", "-o", "mine.csv", "--overwrite"]) == 2
    assert (folders / "mine.csv").read_text() == "kept"
    assert [main(["measure", "labels", "-o", "a.csv"]) for _ in range(2)] == [0, 0]
    assert main(["measure", "labels/b_mask.png", "-o", "a.csv"]) == 2
    assert main(["measure", "labels/b_mask.png", "-o", "a.csv", "--overwrite"]) == 0


def test_labels_meet_their_image_on_the_map(folders, capsys):
    labels = TRUTH.astype(np.uint8)
    mapped("image.tif", "EPSG:32617", (10, 0, 5e5, 0, -10, 4e6), 10 * labels)
    mapped("south_up.tif", "EPSG:32617", (10, 0, 5e5, 0, 10, 4e6 - 400), labels[::-1])
    mapped("far.tif", "EPSG:32617", (10, 0, 6e5, 0, -10, 4e6), labels)
    assert main(["measure", "south_up.tif", "image.tif", "-o", "a.csv"]) == 0
    assert numbers(columns("a.csv")["intensity_mean"]).tolist() == [10, 20, 30, 40]
    assert numbers(columns("a.csv")["area (m^2)"]) == pytest.approx(100 * AREAS)
    assert main(["measure", "far.tif", "image.tif", "-o", "b.csv"]) == 2
    assert "does not overlap" in capsys.readouterr().err


@pytest.mark.parametrize("turn", [[[0, -1], [1, -1], [2, 1]], [[1, -1], [0, 1], [2, 1]]])
def test_labels_meet_their_scan_in_any_orientation(folders, turn):
    nibabel = pytest.importorskip("nibabel")
    labels = np.stack([TRUTH.astype(np.uint8)] * 5).T
    affine = np.diag([1.0, 2, 3, 1])
    nibabel.save(nibabel.Nifti1Image(10 * labels, affine), "scan.nii")
    nibabel.save(nibabel.Nifti1Image(labels, affine).as_reoriented(turn), "turned.nii")
    assert main(["measure", "turned.nii", "scan.nii", "-o", "a.csv"]) == 0
    assert numbers(columns("a.csv")["intensity_mean"]).tolist() == [10, 20, 30, 40]


def test_a_volume_needs_three_sizes(folders, capsys):
    calibrated("volume.tif", np.stack([TRUTH.astype(np.uint16)] * 5), "ZYX")
    assert main(["measure", "volume.tif", "-o", "a.csv", "--spacing", "2,2"]) == 2
    assert "pass Z,Y,X" in capsys.readouterr().err
    assert main(["measure", "volume.tif", "-o", "a.csv", "--spacing", "2,2", "--ndim", "2"]) == 0


@pytest.mark.parametrize(
    ("shape", "heading"), [("rings", "label"), ("fibres", "label"), ("patches", "class")]
)
def test_rings_and_fibres_are_objects(folders, shape, heading):
    y, x = np.indices((80, 80))
    labels = {
        "rings": (abs(np.hypot(y % 20 - 10, x % 20 - 10) - 6) < 2) * (1 + y // 20 * 4 + x // 20),
        "fibres": ((x + y) % 5 == 0) * (x + y),
        "patches": np.random.default_rng(0).integers(0, 12, (16, 16))[y // 5, x // 5],
    }[shape]
    np.save("a.npy", labels)
    assert main(["measure", "a.npy", "-o", "a.csv"]) == 0
    assert heading in columns("a.csv")


@pytest.mark.parametrize("name", ["a.png", "a.bmp"])
def test_images_beside_their_labels_are_not_measured_as_labels(name, tmp_path):
    Image.fromarray(np.uint8(40 * TRUTH)).save(tmp_path / name)
    assert main(["segment", str(tmp_path), "-o", str(tmp_path), "--regions", "3"]) == 0
    assert main(["measure", str(tmp_path), "-o", str(tmp_path / "all.csv")]) == 0
    assert len(columns(tmp_path / "all.csv")["file"]) == 3


def test_a_folder_of_slices_is_the_image_of_its_volume(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    volume = np.random.default_rng(0).integers(255, size=(4, 20, 24), dtype=np.uint8)
    (tmp_path / "in/a").mkdir(parents=True)
    for index, plane in enumerate(volume):
        tifffile.imwrite(f"in/a/z{index}.tif", plane)
    assert main(["segment", "in", "-o", "out", "--ndim", "3", "--size", "400"]) == 0
    assert main(["measure", "out", "in", "-o", "all.csv"]) == 0
    labels = tifffile.imread("out/a.tif")
    means = [volume[labels == label].mean() for label in np.unique(labels)]
    assert numbers(columns("all.csv")["intensity_mean"]) == pytest.approx(means)
