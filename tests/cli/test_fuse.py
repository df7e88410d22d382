from pathlib import Path

import numpy as np
import pytest
from PIL import Image

import gpuseg
from gpuseg.cli import main
from gpuseg.files.writers import write_labels, write_picture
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


def test_members_that_agree_come_back_with_their_no_data():
    holed = np.where(np.arange(20)[:, None] < 18, TRUTH, 0)
    write_labels("maps/c.png", holed)
    assert (
        fuse("maps", "-o", "maps/fused.png")
        == fuse("maps", "-o", "maps/fused.png", "--weights", "1,2,1")
        == 0
    )
    np.testing.assert_array_equal(gpuseg.read_labels("maps/fused.png"), holed)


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
    assert fuse("maps/a.png", "maps/overlay/a.png", "-o", "fused.png") == 2
    assert "overlay output, not labels" in capsys.readouterr().err


@pytest.mark.filterwarnings("always")
def test_a_warning_is_one_line(capsys):
    palette_file(Path("twice.png"), TRUTH, [0, 0xFF0000, 0xFF0000, 0xFF])
    assert fuse("twice.png", "-o", "f.png") == 0
    assert capsys.readouterr().err.startswith("warning: twice.png: palette indices 1 and 2 share")
