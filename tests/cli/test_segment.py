import shutil
from pathlib import Path

import numpy as np
import pytest
import skimage.data
import tifffile
from PIL import Image

import gpuseg
from gpuseg.cli import main
from tests.runs.fakes import contents, record_lines, totals


@pytest.fixture
def photos(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    Path("in").mkdir()
    for name, image in zip(
        "abc", (skimage.data.chelsea(), skimage.data.coffee(), skimage.data.camera()), strict=True
    ):
        Image.fromarray(image[::8, ::8]).save(f"in/{name}.jpg")


def segment(*options):
    return main(["segment", "in", "-o", "out", "--device", "cpu", *options])


def test_three_files_the_middle_one_truncated(photos, capsys):
    Path("in/b.jpg").write_bytes(Path("in/b.jpg").read_bytes()[:900])
    assert segment() == 1
    assert set(contents(Path("out"))) == {"a.png", "c.png"}
    device, failure = capsys.readouterr().err.splitlines()
    assert device.startswith("3 inputs on cpu")
    assert failure.startswith("failed: in/b.jpg: ")


def test_files_hold_what_python_gives_and_follow_the_settings(photos, capsys):
    image = gpuseg.read_image("in/a.jpg")
    assert segment("--save", "overlay,confidence", "--save", "boundaries") == 0
    np.testing.assert_array_equal(gpuseg.read_labels("out/a.png"), gpuseg.segment(image, device="cpu").labels)
    assert {path.name for path in Path("out").iterdir() if path.is_dir()} == {
        "overlay",
        "confidence",
        "boundaries",
    }
    assert gpuseg.read_image("out/overlay/a.png").shape == image.shape
    assert (segment(), segment("--regions", "3", "--preset", "paper", "--min-size", "20")) == (0, 0)
    result = gpuseg.segment(image, n_regions=3, preset="paper", min_size=20, device="cpu")
    np.testing.assert_array_equal(gpuseg.read_labels("out/a.png"), result.labels)
    assert [line[:20] for line in capsys.readouterr().out.splitlines()] == [
        "3 done, 0 up to date",
        "0 done, 3 up to date",
        "3 done, 0 up to date",
    ]


def test_a_stack_with_no_data_on_every_backend(backend, tmp_path):
    stack = np.stack([skimage.data.camera()[::16, ::16], skimage.data.moon()[::16, ::16]]).astype(np.float32)
    stack[:, :5, :5] = np.nan
    tifffile.imwrite(tmp_path / "z.tif", stack, imagej=True, metadata={"axes": "ZYX"})
    assert totals(gpuseg.runs.segment(tmp_path, tmp_path / "out", preset="paper", device=backend)) == (
        1,
        0,
        0,
    )
    labels = gpuseg.read_labels(tmp_path / "out" / "z.tif")
    np.testing.assert_array_equal(labels == 0, np.isnan(stack))
    np.testing.assert_array_equal(labels[1], gpuseg.segment(stack[1], preset="paper", device=backend).labels)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        (["--regions", "5000", "--preset", "paper"], "is 5000"),
        (["--ndim", "3", "--save", "polygons"], "save holds 'polygons'"),
        (["--save", "probabilities"], "save holds 'probabilities'"),
        (["--device", "cuda:99"], "device"),
        (["-o", "in/a.jpg"], "not a folder"),
    ],
)
def test_what_is_wrong_for_every_file_is_one_line(photos, capsys, options, message):
    assert segment(*options) == 2
    (line,) = capsys.readouterr().err.splitlines()
    assert message in line
    assert not Path("out").exists()


def bricks(shape, side=8, seed=0):
    """Cubes or squares of random brightness."""
    values = np.random.default_rng(seed).integers(0, 255, [length // side for length in shape], np.uint8)
    return np.kron(values, np.ones((side,) * len(shape), np.uint8))


def test_a_huge_scene_goes_to_fine_regions_a_table_and_polygons(tmp_path, monkeypatch, capsys):
    rasterio = pytest.importorskip("rasterio")
    pyogrio = pytest.importorskip("pyogrio")
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr("gpuseg.runs.open_task._HUGE_BYTES", 1000)
    image = bricks((96, 128))
    place = {"crs": "EPSG:32633", "transform": rasterio.Affine(10, 0, 500_000, 0, -10, 4_000_000)}
    Path("in").mkdir()
    with rasterio.open("in/a.tif", "w", height=96, width=128, count=1, dtype="uint8", **place) as file:
        file.write(image, 1)
    options = ("--size", "200", "--save", "table,polygons,overlay")
    assert segment(*options) == 0
    result = gpuseg.segment(image, size=200, device="cpu")
    np.testing.assert_array_equal(gpuseg.read_labels("out/a.tif"), result.labels)
    assert f"{result.n_regions} regions" in capsys.readouterr().out
    assert record_lines("out/gpuseg-record.jsonl")[0]["regions"] == result.n_regions
    assert len(Path("out/table/a.csv").read_text("utf-8").splitlines()) == 1 + result.n_regions
    assert pyogrio.read_info("out/polygons/a.gpkg")["features"] == result.n_regions
    assert segment(*options) == 0 and "1 up to date" in capsys.readouterr().out


def test_in_3d_a_folder_of_slices_is_one_volume_and_a_folder_of_stacks_is_several(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    volume = bricks((16, 24, 32))
    Path("in/scan 0.5um").mkdir(parents=True)
    for z, plane in enumerate(volume):
        Image.fromarray(plane).save(f"in/scan 0.5um/slice{z}.png")
    for name in "ab":
        tifffile.imwrite(f"in/{name}.tif", volume, imagej=True, metadata={"axes": "ZYX"})
    options = ("--ndim", "3", "--size", "600", "--spacing", "2,1,1")
    assert segment(*options) == 0
    expected = gpuseg.segment(volume, size=600, spacing=(2, 1, 1), channel_axis=None, device="cpu").labels
    assert set(contents(Path("out"))) == {"a.tif", "b.tif", "scan 0.5um.tif"}
    for name in contents(Path("out")):
        np.testing.assert_array_equal(gpuseg.read_labels(f"out/{name}"), expected)
    Image.fromarray(volume[0]).save("in/scan 0.5um/slice16.png")
    summary = gpuseg.runs.segment("in", "out", ndim=3, size=600, spacing=(2, 1, 1), device="cpu")
    assert totals(summary) == (1, 2, 0)


def test_a_zarr_is_one_input_and_resumes_after_a_copy(tmp_path, monkeypatch):
    zarr = pytest.importorskip("zarr")
    monkeypatch.chdir(tmp_path)
    zarr.create_array("first/a.zarr", data=bricks((32, 48)), chunks=(16, 16))
    assert totals(gpuseg.runs.segment("first/a.zarr", "out", device="cpu")) == (1, 0, 0)
    shutil.copytree("first", "in")
    assert totals(gpuseg.runs.segment("in", "out", device="cpu")) == (0, 1, 0)
    zarr.open_array("in/a.zarr", mode="r+")[:16] = 7
    assert gpuseg.runs.segment("in", "out", device="cpu").n_replaced == 1
    assert sorted(path.name for path in Path("out").iterdir()) == ["a.zarr", "gpuseg-record.jsonl"]


def test_empty_bands_and_a_result_without_labels_are_reported(tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    Path("in").mkdir()
    np.save("in/bands.npy", np.dstack([bricks((16, 16)), np.full((16, 16), np.nan)]))
    np.save("in/void.npy", np.full((16, 16), np.nan))
    assert segment() == 0
    shown = capsys.readouterr().err
    assert "bands.npy: bands with no data anywhere were left out: 2" in shown
    assert "void.npy: no pixel has data" in shown
