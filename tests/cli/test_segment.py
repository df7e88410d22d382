from pathlib import Path

import numpy as np
import pytest
import skimage.data
import tifffile
from PIL import Image

import gpuseg
from gpuseg.cli import main
from tests.runs.fakes import contents, totals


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
        (["--regions", "5000"], "n_regions is 5000"),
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
