import os
import shutil
import subprocess
import sys
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import pytest
import tifffile
from PIL import Image, PngImagePlugin

import gpuseg
from gpuseg.core.atomic import temporary_prefix
from gpuseg.files.embedding import TIFF_TAG
from gpuseg.runs import Progress
from tests.runs.fakes import Bands, contents, expected, picture, pictures, record_lines, run_bands, totals


@pytest.fixture
def folders(tmp_path):
    pictures(tmp_path / "in", 3)
    return tmp_path / "in", tmp_path / "out"


def test_only_the_rest_is_done(folders):
    run_bands(*folders, save="overlay")
    whole = contents(folders[1])
    (folders[1] / "000.png").unlink()
    (folders[1] / "overlay" / "001.png").unlink()
    untouched = (folders[1] / "002.png").stat().st_ino
    summary = run_bands(*folders, save="overlay")
    assert totals(summary) == (2, 1, 0)
    assert contents(folders[1]) == whole
    assert (folders[1] / "002.png").stat().st_ino == untouched
    lines = record_lines(summary.record)[3:]
    assert {Path(line["input"]).name: line["status"] for line in lines} == {
        "000.png": "done",
        "001.png": "done",
        "002.png": "skipped",
    }
    assert all(line["seconds"] > 0 and line["outputs"] for line in lines if line["status"] == "done")


def test_a_changed_input_is_noticed_though_it_has_the_same_size_and_date(tmp_path):
    path = tmp_path / "in" / "a.bmp"
    picture(path, 1)
    status = path.stat()
    run_bands(path.parent, tmp_path / "out")
    time.sleep(0.02)  # File times advance in ticks.
    image = picture(path, 2)
    os.utime(path, ns=(status.st_atime_ns, status.st_mtime_ns))
    assert path.stat().st_size == status.st_size
    assert totals(run_bands(path.parent, tmp_path / "out")) == (1, 0, 0)
    np.testing.assert_array_equal(gpuseg.read_labels(tmp_path / "out" / "a.png"), expected(image))


def test_copied_folders_are_still_up_to_date(folders, tmp_path):
    run_bands(*folders)
    copies = [shutil.copytree(folder, tmp_path / "copy" / folder.name) for folder in folders]
    assert totals(run_bands(*copies)) == (0, 3, 0)


def test_other_settings_or_another_version_make_everything_again(folders, tmp_path, monkeypatch):
    run_bands(*folders, save="overlay")
    assert totals(run_bands(*folders, Bands(step=32))) == (3, 0, 0)
    run_bands(folders[0], tmp_path / "fresh", Bands(step=32), save="overlay")
    assert contents(folders[1]) == contents(tmp_path / "fresh")  # The overlays too, though not asked for.
    monkeypatch.setattr(gpuseg, "__version__", "99.0")
    assert totals(run_bands(*folders, Bands(step=32))) == (3, 0, 0)


def test_an_output_that_was_cut_short_is_made_again(folders):
    run_bands(*folders)
    whole = contents(folders[1])
    (folders[1] / "001.png").write_bytes(whole["001.png"][:-20])
    assert totals(run_bands(*folders)) == (1, 2, 0)
    assert contents(folders[1]) == whole


def test_foreign_files_are_never_replaced(folders):
    picture(folders[1] / "000.png", 9)
    (folders[1] / "overlay").mkdir()
    (folders[1] / "overlay" / "001.png").write_text("mine")
    before = contents(folders[1])
    summary = run_bands(*folders, save="overlay")
    assert totals(summary) == (1, 0, 2)
    assert all("was not written by gpuseg" in outcome.error for outcome in summary.failures)
    assert before.items() <= contents(folders[1]).items()


@pytest.mark.parametrize(("folder", "cause"), [(0, "changed while"), (1, "not written by gpuseg")])
def test_a_file_that_is_written_during_the_work_is_noticed(folders, folder, cause):
    class Meddling(Bands):
        def maps(self, image, names):
            (folders[folder] / "000.png").write_text("mine")
            return super().maps(image, names)

    summary = run_bands(folders[0] / "000.png", folders[1], Meddling())
    assert cause in summary.failures[0].error
    assert contents(folders[1]) == ({"000.png": b"mine"} if folder else {})


def test_a_failure_keeps_the_earlier_output_and_says_so(folders):
    run_bands(*folders)
    before = contents(folders[1])
    (folders[0] / "001.png").write_text("damaged")
    assert "001.png is from an earlier run" in run_bands(*folders).failures[0].error
    assert contents(folders[1]) == before


def test_only_own_and_abandoned_temporaries_are_swept(folders):
    run_bands(*folders, save="overlay")
    own, extra, live, old = (
        folders[1] / below / f"{temporary_prefix(name)}-{'0' * 16}.part"
        for below, name in [("", "000.png"), ("overlay", "001.png"), ("", "x.png"), ("", "y.png")]
    )
    for path in (own, extra, live, old):
        path.write_text("partial")
    os.utime(old, (0, 0))
    run_bands(*folders)
    assert list(folders[1].rglob("*.part")) == [live]


def test_a_torn_line_of_the_record_is_dropped(folders):
    record = run_bands(*folders).record
    record.write_bytes(record.read_bytes()[:-9])
    run_bands(*folders)
    assert [line["status"] for line in record_lines(record)] == ["done"] * 2 + ["skipped"] * 3


def test_shards_at_once_into_one_folder_equal_one_run(tmp_path):
    pictures(tmp_path / "in", 40)
    run_bands(tmp_path / "in", tmp_path / "whole")
    with ThreadPoolExecutor(3) as pool:
        shards = list(
            pool.map(lambda i: run_bands(tmp_path / "in", tmp_path / "in/out", shard=(i, 3)), range(3))
        )
    assert contents(tmp_path / "in/out") == contents(tmp_path / "whole")
    assert sum(len(record_lines(summary.record)) for summary in shards) == 40


def test_ctrl_c_leaves_whole_files_only(tmp_path):
    class Interrupting(Progress):
        def finish(self, outcome):
            raise KeyboardInterrupt

    pictures(tmp_path / "in", 60)
    run_bands(tmp_path / "in", tmp_path / "whole")
    with pytest.raises(KeyboardInterrupt):
        run_bands(tmp_path / "in", tmp_path / "out", progress=Interrupting())
    assert contents(tmp_path / "out").items() < contents(tmp_path / "whole").items()


def test_ctrl_c_inside_compiled_code_is_not_taken_for_a_bad_file(folders):
    class Compiled(Bands):
        def maps(self, image, names):
            raise SystemError("returned a result with an exception set") from KeyboardInterrupt()

    with pytest.raises(KeyboardInterrupt):
        run_bands(*folders, Compiled())


def test_killed_again_and_again_it_resumes_to_the_same_files(tmp_path):
    pictures(tmp_path / "in", 120)
    run_bands(tmp_path / "in", tmp_path / "whole", save="overlay")
    whole, out = contents(tmp_path / "whole"), tmp_path / "out"
    script = """import sys
from tests.runs.fakes import Bands, run_bands
run_bands(*sys.argv[1:], Bands(pause=0.002), save="overlay")"""
    for n_wanted in (1, 25, 50):
        command = [sys.executable, "-c", script, tmp_path / "in", out]
        with subprocess.Popen(command, cwd=Path(__file__).parents[2]) as process:
            while len(list(out.glob("*.png"))) < n_wanted and process.poll() is None:
                time.sleep(0.001)
            process.kill()
        assert all(whole[name] == data for name, data in contents(out).items() if name.endswith(".png"))
    summary = run_bands(tmp_path / "in", out, save="overlay")
    assert summary.n_skipped >= 50
    assert contents(out) == whole
    assert len({line["input"] for line in record_lines(summary.record)}) == 120


def test_an_output_that_somebody_corrected_is_never_replaced(folders):
    run_bands(*folders)
    path, text = folders[1] / "001.png", PngImagePlugin.PngInfo()
    with Image.open(path) as edited:
        text.add_text("gpuseg", edited.text["gpuseg"])
        edited.paste(1, (0, 0, 5, 5))
        edited.save(path, pnginfo=text)
    corrected = path.read_bytes()
    summary = run_bands(*folders, Bands(step=32))
    assert totals(summary) == (2, 0, 1) and "was edited" in summary.failures[0].error
    assert path.read_bytes() == corrected and (gpuseg.read_labels(path)[:5, :5] == 1).all()


def test_a_corrected_tiff_that_became_smaller_is_not_taken_for_one_cut_short(tmp_path):
    picture(tmp_path / "in" / "a.tif", shape=(60, 80))
    run_bands(tmp_path / "in", tmp_path / "out")
    path = tmp_path / "out" / "a.tif"
    whole = path.read_bytes()
    for length in (len(whole) - 1, len(whole) - 500):
        path.write_bytes(whole[:length])
        assert totals(run_bands(tmp_path / "in", tmp_path / "out")) == (1, 0, 0)
    with tifffile.TiffFile(path) as tiff:
        note = (TIFF_TAG, 2, 0, tiff.pages[0].tags[TIFF_TAG].value)
    tifffile.imwrite(path, np.ones((60, 80), np.uint8), compression="zlib", extratags=[note])
    corrected = path.read_bytes()
    assert len(corrected) < len(whole)
    assert "was edited" in run_bands(tmp_path / "in", tmp_path / "out").failures[0].error
    assert path.read_bytes() == corrected


def test_an_output_that_a_power_cut_left_empty_is_made_again(folders):
    run_bands(*folders)
    whole = contents(folders[1])
    (folders[1] / "001.png").write_bytes(b"")
    assert totals(run_bands(*folders)) == (1, 2, 0)
    assert contents(folders[1]) == whole
