import json

import numpy as np
import pytest
import tifffile
from sklearn.metrics import jaccard_score, rand_score

from gpuseg import metrics
from gpuseg.cli import main
from gpuseg.files.legend import Legend
from gpuseg.files.writers import write_labels, write_picture
from tests.mask_files import BLOCKS, grey_file, palette_file, rgb_file, save_mat, to_rgb

SHIFTED = np.roll(BLOCKS, 3, axis=1)
COLOURS = np.array([0x3C1098, 0x8429F6, 0x9B9B9B, 0x6EC1E4])


@pytest.fixture
def said(tmp_path):
    return tmp_path / "predictions"


@pytest.fixture
def true(tmp_path):
    return tmp_path / "truth"


@pytest.fixture
def evaluate(said, true, capsys):
    def run(*options, status=0):
        assert main(["evaluate", str(said), str(true), "--device", "cpu", *options]) == status
        out, run.err = capsys.readouterr()
        return json.loads(out, parse_constant=pytest.fail) if "--json" in options else out

    return run


def test_classes_are_pooled_over_masks_in_any_form(said, true, evaluate):
    rgb_file(true / "a_mask.png", COLOURS[BLOCKS])
    palette_file(true / "b.png", 3 - BLOCKS[:15], COLOURS[::-1])
    write_labels(said / "a.png", COLOURS[SHIFTED], legend=Legend.of(COLOURS))
    rgb_file(said / "b.tif", COLOURS[BLOCKS[:15]])
    write_picture(said / "overlay" / "a.png", to_rgb(BLOCKS))
    report = evaluate("--json", "--ignore", "#9B9B9B")
    truth, labels = np.vstack([BLOCKS, BLOCKS[:15]]), np.vstack([SHIFTED, BLOCKS[:15]])
    expected = jaccard_score(truth[truth != 2], labels[truth != 2], labels=[0, 3, 1], average=None)
    assert list(report["classes"]) == ["#3C1098", "#6EC1E4", "#8429F6"] and not report["notes"]
    assert [row["iou"] for row in report["classes"].values()] == pytest.approx(expected)
    assert report["mean_iou"] == pytest.approx(expected.mean())
    first, second = report["images"]
    assert first["pri"] == pytest.approx(rand_score(BLOCKS[BLOCKS != 2], SHIFTED[BLOCKS != 2]))
    assert [second[name] for name in ("mean_iou", "cc", "ssim", "uqi", "sam")] == pytest.approx(
        [1, 1, 1, 1, 0]
    )
    table = evaluate("--ignore", "#9B9B9B")
    assert f"{expected.mean():.4f}" in table and "#6EC1E4" in table and "cpu" in evaluate.err


def test_regions_against_several_people_have_no_class_scores(said, true, evaluate):
    save_mat(true / "a.mat", "groundTruth", [BLOCKS + 1, BLOCKS // 2 + 1])
    grey_file(said / "a.png", SHIFTED + 1)
    report = evaluate("--json")
    assert (
        report["anmi"] == pytest.approx(metrics.anmi(SHIFTED, [BLOCKS, BLOCKS // 2]))
        and "mean_iou" not in report
    )


def test_a_hierarchy_has_ods_and_ois(said, true, evaluate):
    for name, truth in (("a", BLOCKS), ("b", BLOCKS // 2)):
        save_mat(true / f"{name}.mat", "groundTruth", [truth])
        save_mat(said / f"{name}.mat", "segs", [BLOCKS, BLOCKS // 2])
    report = evaluate("--json")
    assert report["ois"]["covering"] == 1 > report["ods"]["covering"] == report["covering"]
    assert "OIS" in evaluate()


def test_class_scores_need_shared_classes(said, true, evaluate):
    grey_file(true / "a.png", (BLOCKS > 1) * 255)
    grey_file(said / "a.png", (BLOCKS > 1) * 1)
    report = evaluate("--json")
    assert report["covering"] == 1 and "mean_iou" not in report
    assert "predictions hold 0, 1 and the truth holds 0, 255" in evaluate.err
    write_labels(said / "a.png", (BLOCKS > 1) * 255)  # Regions, whose ids only look like the classes.
    assert "mean_iou" not in evaluate("--json")


def test_failures_are_named_and_the_rest_is_scored(said, true, evaluate):
    for name in ("good", "missing", "small", "cut"):
        grey_file(true / f"{name}.png", BLOCKS)
    grey_file(true / "lossy.jpg", BLOCKS)
    for name in ("good", "cut", "lossy", "spare"):
        grey_file(said / f"{name}.png", BLOCKS)
    grey_file(said / "small.png", BLOCKS[1:])
    (said / "cut.png").write_bytes((said / "cut.png").read_bytes()[:50])
    report = evaluate("--json", status=1)
    assert (report["n_images"], report["n_failed"], report["mean_iou"]) == (1, 4, 1)
    assert all(
        name in evaluate.err for name in ("missing.png", "small.png", "cut.png", "lossy.jpg", "spare.png")
    )
    assert "4 failed" in evaluate(status=1)


def test_nothing_to_score_is_status_2(said, true, evaluate):
    grey_file(true / "a.png", BLOCKS)
    grey_file(said / "b.png", BLOCKS)
    assert evaluate(status=2) == "" and "has the name of" in evaluate.err
    grey_file(said / "a.png", BLOCKS.T)
    assert evaluate(status=2) == "" and "its shape is (30, 24)" in evaluate.err


def test_a_stack_is_scored_plane_by_plane_and_no_data_is_wrong(said, true, evaluate):
    true.mkdir()
    tifffile.imwrite(true / "a.tif", np.stack([BLOCKS, SHIFTED]))
    labels = np.stack([BLOCKS, SHIFTED]).astype(int)
    labels[1, :6] = -1
    write_labels(said / "a.tif", labels, legend=Legend((0, 1, 2, 3)))
    assert [(row["plane"], row["accuracy"]) for row in evaluate("--json")["images"]] == [(0, 1), (1, 0.75)]


def test_what_is_predicted_on_ignored_pixels_changes_no_score(said, true, evaluate):
    grey_file(true / "a.png", BLOCKS)
    reports = []
    for filler in (0, 1):
        grey_file(said / "a.png", np.where(BLOCKS == 3, filler, SHIFTED % 3))
        reports.append(evaluate("--json", "--ignore", "3"))
    assert reports[0] == reports[1]


@pytest.mark.parametrize("white", [1, 255])
def test_the_white_of_a_one_bit_truth_is_1_or_255(said, true, evaluate, white):
    grey_file(true / "a.png", BLOCKS > 1)
    grey_file(said / "a.png", (BLOCKS > 1) * white)
    assert evaluate("--json")["mean_iou"] == 1


def test_an_empty_folder_is_named(said, true, evaluate):
    grey_file(true / "a.png", BLOCKS)
    said.mkdir()
    evaluate(status=2)
    assert f"there is no label file in {said}" in evaluate.err


def test_an_index_that_no_truth_holds_spoils_only_its_own_pixels(said, true, evaluate):
    guess = BLOCKS.copy()
    guess[0, :5] = 7
    for name, labels in (("a", BLOCKS), ("b", guess)):
        palette_file(true / f"{name}.png", BLOCKS, COLOURS)
        grey_file(said / f"{name}.png", labels)
    assert evaluate("--json")["accuracy"] == pytest.approx(1 - 5 / (2 * BLOCKS.size))


def test_no_data_in_a_region_map_is_not_scored(said, true, evaluate):
    write_labels(true / "a.png", BLOCKS)
    grey_file(said / "a.png", np.where(BLOCKS == 0, SHIFTED, BLOCKS))
    assert evaluate("--json")["covering"] == 1


def test_predictions_with_different_numbers_of_scales_are_named(said, true, evaluate):
    for name, n_scales in (("a", 2), ("b", 3)):
        save_mat(true / f"{name}.mat", "groundTruth", [BLOCKS])
        save_mat(said / f"{name}.mat", "segs", [BLOCKS] * n_scales)
    evaluate(status=2)
    assert "b.mat hold 2 and 3 scales" in evaluate.err
