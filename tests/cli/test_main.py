import os
import signal
import subprocess
import sys
from pathlib import Path

import pytest

import gpuseg
from gpuseg.cli import main
from gpuseg.cli.console import printable


def test_help_imports_no_array_library():
    command = [sys.executable, "-X", "importtime", "-m", "gpuseg", "--help"]
    done = subprocess.run(command, cwd=Path(__file__).parents[2], capture_output=True, text=True, check=True)
    for name in ("segment", "fuse", "train", "predict", "evaluate", "demo", "doctor"):
        assert f"    {name} " in done.stdout
    assert "numpy" not in done.stderr


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ([], "COMMAND"),
        (["segment", "in"], "--output"),
        (["segment", "in", "-o", "out", "--threads", "0"], "'0' is not a whole number from 1 up"),
        (["segment", "in", "-o", "out", "--shard", "3"], "'3' is not of the form I/N"),
    ],
)
def test_wrong_usage_has_status_2(arguments, message, capsys):
    with pytest.raises(SystemExit, match="2"):
        main(arguments)
    assert message in capsys.readouterr().err


@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGTERM])
def test_signals_stop_a_command_without_a_traceback(number, monkeypatch, capsys):
    monkeypatch.setattr(gpuseg.runs, "segment", lambda **options: os.kill(os.getpid(), number))
    previous = signal.signal(signal.SIGINT, signal.default_int_handler)  # Background jobs ignore it.
    try:
        assert main(["segment", "in", "-o", "out"]) == 128 + number
    finally:
        signal.signal(signal.SIGINT, previous)
    assert capsys.readouterr().err == "gpuseg: interrupted\n"


def test_file_names_cannot_command_the_terminal():
    assert printable("café\x1b[2J\n\udce9.png") == r"café\x1b[2J\n\udce9.png"


def test_doctor_says_where_each_stage_runs(capsys):
    assert main(["doctor", "--device", "cpu"]) == 0
    shown = capsys.readouterr().out
    for part in (f"gpuseg {gpuseg.__version__}", "numba", "choice of K: cpu", "XGBoost", "cuda", "--workers"):
        assert part in shown


@pytest.mark.parametrize("threads", ["1", "2"])
def test_demo_writes_its_pictures_and_keeps_other_files(threads, tmp_path, monkeypatch, capsys):
    pytest.importorskip("lightgbm")
    monkeypatch.chdir(tmp_path)
    assert main(["demo", "--device", "cpu", "--threads", threads]) == 0
    assert len(capsys.readouterr().out.splitlines()) == 5
    pictures = {path.name: gpuseg.read_image(path) for path in Path("gpuseg-demo").iterdir()}
    assert set(pictures) == {"image.png", "regions.png", "fused.png", "scribbles.png", "classes.png"}
    assert len({picture.tobytes() for picture in pictures.values()}) == 5
    Path("gpuseg-demo/classes.png").write_text("mine")
    assert main(["demo", "--device", "cpu"]) == 2
    assert "classes.png was not written by gpuseg" in capsys.readouterr().err
