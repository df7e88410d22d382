from pathlib import Path

import numpy as np
import pytest
from PIL import Image

import gpuseg
from gpuseg.cli import main
from gpuseg.files.grid import Reading
from gpuseg.files.legend import Legend
from gpuseg.files.stamps import read_note
from gpuseg.files.writers import write_labels, write_picture
from gpuseg.runs.fusing import Members
from tests.files.test_tables import mapped
from tests.mask_files import palette_file

TRUTH = np.repeat([[1, 2, 3]], 10, axis=1).repeat(20, axis=0)


@pytest.fixture(autouse=True)
def maps(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    Path("maps").mkdir()
    Image.fromarray((TRUTH * 50).astype(np.uint8)).save("maps/a.png")
    np.save("maps/b.npy", -TRUTH * 10**6)


def fuse(*arguments):
    return main(["fuse", *arguments, "--device", "cpu"])


def test_members_that_agree_have_data_where_half_of_them_have():
    holed = np.where(np.arange(20)[:, None] < 18, TRUTH, 0)
    write_labels("maps/c.png", holed)
    for options, expected in (([], TRUTH), (["--weights", "1,2,3"], TRUTH), (["--weights", "1,1,3"], holed)):
        assert fuse("maps", "-o", "maps/fused.png", *options) == 0
        np.testing.assert_array_equal(gpuseg.read_labels("maps/fused.png"), expected)


@pytest.mark.parametrize("count", [2, 3, 4, 5])
@pytest.mark.parametrize("classes", [False, True])
def test_a_background_of_no_data_erodes_nothing(count, classes):
    rasterio = pytest.importorskip("rasterio")
    random = np.random.default_rng(0)
    squares = np.kron([[1, 2], [3, 4]], np.pad(np.ones((12, 12), int), 5))
    members = np.array([np.roll(squares, random.integers(-2, 3, 2), (0, 1)) for _ in range(count)])
    members[0][members[0] == 4] = 0
    Path("gis").mkdir()
    for at, member in enumerate(members):
        numbers = np.array([0, *(range(1, 5) if classes else 1 + random.permutation(4))], np.uint8)
        path = mapped(f"gis/{at}.tif", "EPSG:32617", (10, 0, 5e5, 0, -10, 4e6), numbers[member])
        with rasterio.open(path, "r+") as file:
            file.nodata = 0
    assert fuse("gis", "-o", "f.tif", *["--classes"] * classes) == 0
    fused = gpuseg.read_labels("f.tif").clip(0)
    expected = members.max(axis=0) * (2 * np.count_nonzero(members, axis=0) >= count)
    np.testing.assert_array_equal(fused > 0, expected > 0)
    assert len(set(zip(fused.flat, expected.flat, strict=True))) == len(np.unique(fused)) == 5
    assert not classes or np.array_equal(fused, expected)


def test_objects_are_kept_where_one_of_two_members_has_no_data():
    objects = np.pad(TRUTH, 5)
    write_labels("objects/a.tif", np.where(np.arange(40) < 20, objects, -1), objects=True)
    write_labels("objects/b.tif", objects, objects=True)
    assert fuse("objects", "-o", "f.tif") == 0
    np.testing.assert_array_equal(gpuseg.read_labels("f.tif"), objects)


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (
            ["maps/a.png", "small.npy", "-o", "f.png"],
            "small.npy has shape (2, 2) but maps/a.png has (20, 30)",
        ),
        (["maps/a.png", "maps/b.npy", "-o", "maps/a.png"], "maps/a.png is an input"),
        (["maps/b.npy", "-o", "maps/a.png"], "maps/a.png was not written by gpuseg"),
        (["maps/a.png", "absent.png", "-o", "f.png"], "absent.png: No such file"),
        (["maps", "-o", "f.jpg"], "name a .png or .tif"),
    ],
)
def test_refusals(arguments, message, capsys):
    np.save("small.npy", np.eye(2))
    assert fuse(*arguments) == 2
    assert message in capsys.readouterr().err


def test_the_extras_of_a_run_are_no_members(capsys):
    write_picture("maps/overlay/a.png", np.zeros((*TRUTH.shape, 3), np.uint8))
    assert fuse("maps", "-o", "fused.png") == 0 and "2 maps" in capsys.readouterr().err
    assert fuse("maps/a.png", "maps/overlay/a.png", "-o", "other.png") == 2
    assert "overlay output, not labels" in capsys.readouterr().err


@pytest.mark.filterwarnings("always")
def test_a_warning_is_one_line(capsys):
    palette_file(Path("twice.png"), TRUTH, [0, 0xFF0000, 0xFF0000, 0xFF])
    assert fuse("twice.png", "-o", "f.png") == 0
    assert capsys.readouterr().err.startswith("warning: twice.png: palette indices 1 and 2 share")


def test_the_result_of_other_maps_is_replaced_only_when_told(capsys):
    assert fuse("maps", "-o", "f.png") == 0
    assert fuse("maps/a.png", "-o", "f.png") == 2 and "--overwrite" in capsys.readouterr().err
    assert fuse("maps/a.*", "-o", "f.png", "--overwrite") == 0


@pytest.mark.parametrize("ndim", [2, 3])
def test_several_stacks_give_a_stack(ndim):
    stack = np.stack([TRUTH, TRUTH, 4 - TRUTH])
    for name in "abc":
        write_labels(f"stacks/{name}.tif", stack, fields={"ndim": ndim})
    assert fuse("stacks", "-o", "f.tif") == 0
    np.testing.assert_array_equal(gpuseg.read_labels("f.tif"), stack if ndim == 3 else [TRUTH] * 3)


def test_class_outputs_keep_their_values_names_and_colours():
    legend = Legend((0, 11, 42), palette={0: 0, 11: 0x123456, 42: 0xFF0000}, names={42: "forest"})
    classes = np.array([-1, 42, 0, 11])[TRUTH]
    for name, shift in zip("abc", (0, 0, 1), strict=True):
        write_labels(f"classes/{name}.png", np.roll(classes, shift), legend=legend)
    assert fuse("classes", "-o", "f.png") == 0
    assert read_note("f.png")["names"] == read_note("classes/a.png")["names"]
    np.testing.assert_array_equal(gpuseg.read_labels("f.png"), classes)
    np.testing.assert_array_equal(*(Image.open(name).convert("RGB") for name in ("f.png", "classes/a.png")))


def test_scans_that_store_their_voxels_in_another_order_are_fused_in_place(tmp_path):
    nibabel = pytest.importorskip("nibabel")
    classes = (np.indices((8, 10, 6))[0] > 1).astype(np.uint8) + 1
    scan = nibabel.Nifti1Image(classes, np.diag([2.0, 1, 1, 1]))
    turned = scan.as_reoriented([[1, -1], [0, 1], [2, 1]])
    paths = [tmp_path / f"{name}.nii" for name in "abc"]
    for image, path in zip((scan, turned, turned), paths, strict=True):
        nibabel.save(image, path)
    np.testing.assert_array_equal(Members(paths, Reading()).maps, [classes.T] * 3)


@pytest.mark.parametrize("lowest", [0, 5])
def test_no_data_among_classes_stays_no_data(lowest):
    classes = np.array([0, lowest, 7, -1])[TRUTH]
    for name in "abc":
        write_labels(f"classes/{name}.tif", classes, legend=Legend((lowest, 7)))
    assert fuse("classes", "-o", "f.tif") == 0
    np.testing.assert_array_equal(gpuseg.read_labels("f.tif"), classes)


def test_objects_are_fused_by_their_outlines_and_not_by_their_numbers():
    objects = np.pad(TRUTH, 5)
    objects[0] = -1
    for name, numbers in zip("abc", ([1, 2, 3], [2, 3, 1], [3, 1, 2]), strict=True):
        stack = np.array([0, *numbers, -1])[np.stack([objects, objects])]
        write_labels(f"objects/{name}.tif", stack, fields={"ndim": 2}, objects=True)
    assert fuse("objects", "-o", "f.tif") == 0
    assert read_note("f.tif")["objects"]
    np.testing.assert_array_equal(gpuseg.read_labels("f.tif"), [objects, objects + 3 * (objects > 0)])


def test_any_member_may_place_the_result_on_the_map(capsys):
    for zone in (17, 18):
        mapped(f"{zone}.tif", f"EPSG:326{zone}", (10, 0, 5e5, 0, -10, 4e6), TRUTH.astype(np.uint8))
    members = Members([Path("maps/a.png"), Path("17.tif")], Reading())
    assert members.grid.georeference.transform == (10, 0, 5e5, 0, -10, 4e6)
    assert fuse("maps/a.png", "17.tif", "18.tif", "-o", "f.tif") == 2
    assert "another projection" in capsys.readouterr().err
