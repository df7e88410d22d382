import errno
import os
import tempfile
import threading
from pathlib import Path

import numpy as np
import pytest
import tifffile
from hypothesis import given
from hypothesis import strategies as st

from gpuseg import read_labels
from gpuseg.runs import Progress, jobs, open_task
from tests.runs.fakes import (
    REFUSED,
    TOO_LARGE,
    Bands,
    contents,
    expected,
    picture,
    pictures,
    record_lines,
    run_bands,
    totals,
)

_CAUSES = {REFUSED: "image is refused", TOO_LARGE: "out of memory (on the device)"}


@given(
    st.lists(st.sampled_from([0, 0, 0, REFUSED, TOO_LARGE, "cut"]), min_size=1, max_size=14),
    st.integers(1, 9),
)
def test_exactly_the_bad_files_fail_whatever_the_batches(fates, batch):
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name).resolve()
        paths = [folder / "in" / f"{index}.png" for index in range(len(fates))]
        images = [
            picture(p, i, 0 if f == "cut" else f) for i, (p, f) in enumerate(zip(paths, fates, strict=True))
        ]
        for path in (path for path, fate in zip(paths, fates, strict=True) if fate == "cut"):
            path.write_bytes(path.read_bytes()[:150])
        summary = run_bands(paths, folder / "out", Bands(batch=batch))
        lines = {line["input"]: line for line in record_lines(summary.record)}
        assert totals(summary) == (fates.count(0), 0, len(fates) - fates.count(0))
        assert len(contents(folder / "out")) == fates.count(0)
        for path, image, fate in zip(paths, images, fates, strict=True):
            assert lines[str(path)]["status"] == ("failed" if fate else "done")
            if fate in _CAUSES:
                assert lines[str(path)]["error"] == _CAUSES[fate]
            elif not fate:
                np.testing.assert_array_equal(read_labels(folder / "out" / path.name), expected(image))


def test_stacks_go_plane_by_plane_and_a_bad_plane_leaves_no_output(tmp_path):
    stack = np.random.default_rng(0).integers(0, 250, (5, 7, 12, 20), np.uint8)
    tifffile.imwrite(tmp_path / "good.tif", stack, imagej=True, metadata={"axes": "TZYX"})
    bad = stack.copy()
    bad[4, 2, 0, 0] = REFUSED
    tifffile.imwrite(tmp_path / "bad.tif", bad, imagej=True, metadata={"axes": "TZYX"})
    picture(tmp_path / "last.png")
    assert totals(run_bands(tmp_path, tmp_path / "out", save="overlay", threads=4)) == (2, 0, 1)
    assert set(contents(tmp_path / "out")) == {"good.tif", "last.png", "overlay/good.tif", "overlay/last.png"}
    np.testing.assert_array_equal(read_labels(tmp_path / "out" / "good.tif"), expected(stack))


def test_a_huge_image_goes_from_tiles_to_tiles(tmp_path, monkeypatch):
    class Shares(Progress):
        def advance(self, share):
            shares.append(share)

    class TilesOnly(Bands):
        def maps(self, image, names):
            assert max(image.shape) <= 512
            return super().maps(image, names)

    shares = []
    monkeypatch.setattr(open_task, "_HUGE_BYTES", 100_000)
    image = np.random.default_rng(0).integers(0, 250, (1100, 700), np.uint8)
    tifffile.imwrite(tmp_path / "huge.tif", image, tile=(256, 256))
    image[512, 512] = REFUSED
    tifffile.imwrite(tmp_path / "bad.tif", image, tile=(256, 256))
    picture(tmp_path / "small.png")
    summary = run_bands(tmp_path, tmp_path / "out", TilesOnly(pause=0.02), save="overlay", progress=Shares())
    assert totals(summary) == (2, 0, 1)
    assert set(contents(tmp_path / "out")) == {
        "huge.tif",
        "small.png",
        "overlay/huge.tif",
        "overlay/small.png",
    }
    with tifffile.TiffFile(tmp_path / "out" / "huge.tif") as file:
        np.testing.assert_array_equal(file.asarray(), expected(tifffile.imread(tmp_path / "huge.tif")))
    assert shares
    assert all(0 < share <= 1 for share in shares)


def test_reading_stays_a_bounded_way_ahead_of_writing(tmp_path, monkeypatch):
    class Watching(Progress):
        def finish(self, outcome):
            leads.append(len(opened) - len(leads))

    opened, leads, open_image = [], [], jobs.open_image
    monkeypatch.setattr(
        jobs, "open_image", lambda *given, **how: opened.append(given) or open_image(*given, **how)
    )
    pictures(tmp_path / "in", 100)
    run_bands(tmp_path / "in", tmp_path / "out", threads=1, progress=Watching())
    assert 1 < max(leads) < 25


def test_a_full_disk_stops_the_run_cleanly(tmp_path, monkeypatch):
    def replace(source, target):
        if Path(target).name > "004.png":
            raise OSError(errno.ENOSPC, "No space left on device")
        os.rename(source, target)

    pictures(tmp_path / "in", 60)
    with monkeypatch.context() as patch:
        patch.setattr(os, "replace", replace)
        with pytest.raises(OSError, match=r"No space left on device.*005\.png"):
            run_bands(tmp_path / "in", tmp_path / "out")
    assert sorted(contents(tmp_path / "out")) == [f"00{index}.png" for index in range(5)]
    assert totals(run_bands(tmp_path / "in", tmp_path / "out")) == (55, 5, 0)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"save": ["edges"]}, "save holds 'edges'; pass any of overlay, confidence"),
        ({"shard": (4, 3)}, "I in shard I/3 is 4"),
        ({"shard": "1/3"}, "shard is '1/3'"),
        ({"workers": 0}, "workers is 0"),
        ({"workers": 2, "scheduler": "tcp://127.0.0.1:1"}, "only one of them"),
        ({"device": "gpu"}, "device is 'gpu'"),
    ],
)
def test_wrong_options_are_refused_before_anything_is_written(tmp_path, options, message):
    picture(tmp_path / "a.png")
    with pytest.raises((ValueError, TypeError), match=message):
        run_bands(tmp_path, tmp_path / "out", **options)
    assert not (tmp_path / "out").exists()


def test_one_thread_means_one_thread(tmp_path):
    class Counting(Progress):
        def finish(self, outcome):
            assert set(threading.enumerate()) <= before

    pictures(tmp_path / "in", 9)
    before = set(threading.enumerate())
    assert run_bands(tmp_path / "in", tmp_path / "out", threads=1, progress=Counting()).n_done == 9
