import os

import numpy as np
import pytest

from gpuseg import read_labels
from tests.runs.fakes import contents, expected, picture, run_bands, totals


def test_files_folders_and_lists_with_clutter_passed_over(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    images = {
        "a.png": picture("in/a.PNG", 1),
        "deep/café au lait.png": picture("in/deep/café au lait.bmp", 2),
        "lone.tif": picture("other/lone.tif", 3),
        "listed.png": picture("other/listed.png", 4),
    }
    for name in ("Thumbs.db", ".DS_Store", "._a.jpg", "notes.txt", "log.jsonl"):
        (tmp_path / "in" / name).write_text("clutter")
    (tmp_path / "list.txt").write_bytes('\ufeff"other/listed.png" \r\n\r\nin/a.PNG\r\n'.encode())
    summary = run_bands(["in/", "other/lone.tif", "@list.txt", "in/Thumbs.db"], "out")
    assert (totals(summary), summary.passed_over) == ((4, 0, 0), {".txt": 1, ".jsonl": 1})
    assert set(contents(tmp_path / "out")) == set(images)
    for name, image in images.items():
        np.testing.assert_array_equal(read_labels(tmp_path / "out" / name), expected(image))


def test_a_list_in_utf16_is_refused_by_name(tmp_path):
    (tmp_path / "list.txt").write_text("a.png\n", encoding="utf-16")
    with pytest.raises(ValueError, match=r"list\.txt is not UTF-8"):
        run_bands(f"@{tmp_path / 'list.txt'}", tmp_path / "out")


@pytest.mark.parametrize("output", ["in", "in/out", "."])
def test_outputs_overwrite_no_input_and_are_never_taken_for_one(tmp_path, output):
    images = {
        name: picture(tmp_path / "in" / name, seed) for seed, name in enumerate(["a.bmp", "a.png", "b.png"])
    }
    before = contents(tmp_path / "in")
    assert totals(run_bands(tmp_path / "in", tmp_path / output, save="overlay")) == (3, 0, 0)
    assert totals(run_bands(tmp_path / "in", tmp_path / output, save="overlay")) == (0, 3, 0)
    assert totals(run_bands(tmp_path / "in", tmp_path / "second")) == (3, 0, 0)
    assert before.items() <= contents(tmp_path / "in").items()
    for name in ("a.bmp", "a.png"):
        np.testing.assert_array_equal(read_labels(tmp_path / output / f"{name}.png"), expected(images[name]))


def test_outputs_that_a_shell_pattern_picks_up_are_passed_over(tmp_path):
    picture(tmp_path / "a.bmp")
    run_bands(tmp_path.glob("a.*"), tmp_path)
    assert totals(run_bands(tmp_path.glob("a.*"), tmp_path)) == (0, 1, 0)


def test_what_is_missing_or_no_file_fails_by_name(tmp_path):
    picture(tmp_path / "in" / "a.png")
    (tmp_path / "in" / "dangling.png").symlink_to("nowhere")
    (tmp_path / "in" / "loop").symlink_to(tmp_path / "in")
    os.mkfifo(tmp_path / "pipe.png")
    summary = run_bands([tmp_path / "in", tmp_path / "absent", tmp_path / "pipe.png"], tmp_path / "out")
    assert summary.n_done == 1
    assert {os.path.basename(outcome.input): outcome.error for outcome in summary.failures} == {
        "dangling.png": "No such file or directory",
        "absent": "No such file or directory",
        "pipe.png": "it is not an ordinary file",
    }


def test_a_folder_that_cannot_be_listed_fails_by_name(tmp_path, monkeypatch):
    picture(tmp_path / "in" / "a.png")
    picture(tmp_path / "in" / "locked" / "b.png")
    scandir = os.scandir

    def refusing(path):
        if os.fspath(path).endswith("locked"):
            raise PermissionError(13, "Permission denied", os.fspath(path))
        return scandir(path)

    monkeypatch.setattr(os, "scandir", refusing)
    summary = run_bands(tmp_path / "in", tmp_path / "out")
    assert totals(summary) == (1, 0, 1)
    assert (summary.failures[0].input, summary.failures[0].error) == (
        str(tmp_path / "in" / "locked"),
        "Permission denied",
    )


def test_no_image_is_an_error_that_leaves_nothing(tmp_path):
    with pytest.raises(ValueError, match="no image"):
        run_bands(tmp_path, tmp_path / "out")
    assert not (tmp_path / "out").exists()


def test_linked_folders_are_entered_once_and_keep_their_own_names(tmp_path):
    for name in ("in/a", "in/b", "elsewhere"):
        picture(tmp_path / name / "x.png")
    for link, target in [
        ("a/to-b", "in/b"),
        ("b/to-a", "in/a"),
        ("a/up", "."),
        ("c", "elsewhere"),
        ("d", "elsewhere"),
    ]:
        (tmp_path / "in" / link).symlink_to(tmp_path / target)
    run_bands(tmp_path / "in", tmp_path / "out")
    assert set(contents(tmp_path / "out")) == {"a/x.png", "b/x.png", "c/x.png"}


def test_patterns_match_unless_a_file_has_that_very_name(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    for name in ("in/a1.png", "in/deep/a2.png", "in/b[1].png", "in/b1.png"):
        picture(name)
    summary = run_bands(["in/**/a?.png", "in/b[1].png", "in/*.jpg"], "out")
    assert set(contents(tmp_path / "out")) == {"a1.png", "a2.png", "b[1].png"}
    assert summary.failures[0].input.endswith("*.jpg")
