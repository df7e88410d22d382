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


def test_another_data_set_with_the_same_names_replaces_nothing_unless_told(folders, tmp_path):
    run_bands(*folders, save="overlay")
    before = contents(folders[1])
    image = picture(tmp_path / "second" / "001.png", 77)
    summary = run_bands(tmp_path / "second", folders[1])
    assert totals(summary) == (0, 0, 1) and "--overwrite" in summary.failures[0].error
    assert contents(folders[1]) == before
    summary = run_bands(tmp_path / "second", folders[1], overwrite=True)
    assert (summary.n_done, summary.n_replaced) == (1, 1)
    np.testing.assert_array_equal(gpuseg.read_labels(folders[1] / "001.png"), expected(image))
    assert contents(folders[1])["overlay/001.png"] != before["overlay/001.png"]
    assert totals(run_bands(*folders)) == (0, 2, 1)


def test_the_output_of_another_command_is_kept(folders):
    class Other(Bands):
        command = "other"

    run_bands(*folders)
    summary = run_bands(*folders, Other(step=32))
    assert totals(summary) == (0, 0, 3) and "was made by gpuseg bands" in summary.failures[0].error


def test_overwrite_spares_foreign_files(folders):
    picture(folders[1] / "000.png", 9)
    assert totals(run_bands(*folders, overwrite=True)) == (2, 0, 1)


def test_a_data_set_that_was_moved_goes_on_where_it_now_lies(folders, tmp_path):
    run_bands(*folders)
    moved = folders[0].rename(tmp_path / "moved")
    assert totals(run_bands(moved, folders[1])) == (0, 3, 0)
    picture(moved / "000.png", 50)
    summary = run_bands(moved, folders[1])
    assert (totals(summary), summary.n_replaced) == ((1, 2, 0), 1)
    assert run_bands(moved, folders[1], Bands(step=32)).n_replaced == 3


def test_a_rival_run_that_finishes_first_keeps_its_output(folders, tmp_path):
    class Overtaken(Bands):
        def maps(self, image, names):
            run_bands(tmp_path / "second", folders[1])
            return super().maps(image, names)

    image = picture(tmp_path / "second" / "000.png", 77)
    assert "another input" in run_bands(folders[0] / "000.png", folders[1], Overtaken()).failures[0].error
    np.testing.assert_array_equal(gpuseg.read_labels(folders[1] / "000.png"), expected(image))


@pytest.mark.parametrize("shard", [None, (1, 1)])
def test_the_temporaries_of_a_live_run_are_left(folders, shard):
    class Joined(Progress):
        def start(self, summary):
            temporary.write_text("partial")
            assert totals(run_bands(*folders, shard=shard)) == (3, 0, 0)

    temporary = folders[1] / f"{temporary_prefix('000.png')}-{'0' * 16}.part"
    assert totals(run_bands(*folders, progress=Joined())) == (0, 3, 0)
    assert temporary.exists()
    run_bands(*folders)
    assert not temporary.exists()


def test_a_changed_sidecar_is_a_changed_input(tmp_path):
    rasterio = pytest.importorskip("rasterio")
    picture(tmp_path / "in" / "a.tif")
    run_bands(tmp_path / "in", tmp_path / "out")
    for left in (500.5, 7000.5):
        (tmp_path / "in" / "a.tfw").write_text(f"1\n0\n0\n-1\n{left}\n99.5\n")
        assert totals(run_bands(tmp_path / "in", tmp_path / "out")) == (1, 0, 0)
        assert totals(run_bands(tmp_path / "in", tmp_path / "out")) == (0, 1, 0)
        with rasterio.open(tmp_path / "out" / "a.tif") as labels:
            assert labels.transform.c == left - 0.5


class TestOutputsOfRelease2:
    """``data/release-2`` holds an input and what ``gpuseg segment`` 0.2.0 made of it. Its note names no origin."""

    @pytest.fixture(autouse=True)
    def copied(self, tmp_path, monkeypatch):
        shutil.copytree(Path(__file__).parent / "data" / "release-2", tmp_path, dirs_exist_ok=True)
        monkeypatch.chdir(tmp_path)

    def test_they_open_and_are_made_again_from_the_same_input(self):
        old = gpuseg.read_labels("out/a.png")
        assert gpuseg.runs.segment("in", "out", device="cpu").n_replaced == 1
        np.testing.assert_array_equal(gpuseg.read_labels("out/a.png"), old)

    def test_their_digest_leaves_out_the_sidecars(self):
        Path("in/a.png.aux.xml").write_text(
            '<PAMDataset><PAMRasterBand band="1"><NoDataValue>0</NoDataValue></PAMRasterBand></PAMDataset>'
        )
        assert gpuseg.runs.segment("in", "out", device="cpu").n_replaced == 1

    def test_they_are_kept_where_their_origin_cannot_be_told(self):
        picture("in/a.png")
        assert "--overwrite" in gpuseg.runs.segment("in", "out", device="cpu").failures[0].error

    def test_they_are_kept_from_another_command(self):
        assert "was made by gpuseg segment" in run_bands("in", "out").failures[0].error
