import json

import numpy as np
import pytest
import tifffile
from sklearn.metrics import jaccard_score, rand_score

from gpuseg import metrics
from gpuseg.cli import main
from gpuseg.files.legend import Legend
from gpuseg.files.writers import write_labels, write_picture
from tests.mask_files import (
    BLOCKS,
    geo_file,
    geojson_file,
    grey_file,
    palette_file,
    rectangle,
    rgb_file,
    save_mat,
    to_rgb,
)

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
    assert list(report["classes"]) == ["#3C1098", "#6EC1E4", "#8429F6"]
    assert ["no class to 72 of" in note for note in report["notes"]] == [True]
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
    assert evaluate(status=2) == "" and "transposed" in evaluate.err


def test_a_stack_is_scored_plane_by_plane_and_no_data_is_wrong(said, true, evaluate):
    true.mkdir()
    tifffile.imwrite(true / "a.tif", np.stack([BLOCKS, SHIFTED]))
    labels = np.stack([BLOCKS, SHIFTED]).astype(int)
    labels[1, :6] = -1
    write_labels(said / "a.tif", labels, legend=Legend((0, 1, 2, 3)))
    assert [(row["plane"], row["accuracy"]) for row in evaluate("--json")["images"]] == [(0, 1), (1, 0.75)]
    assert "no class to 180 of the 1,440" in evaluate.err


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


@pytest.mark.parametrize("step", [3, 12])
@pytest.mark.parametrize("canvas", [0, 255])
def test_scribbles_are_not_taken_for_a_dense_truth(said, true, evaluate, step, canvas):
    grey_file(said / "a.png", BLOCKS + 1)
    grey_file(true / "a.png", np.where(np.arange(24)[:, None] % step == 1, BLOCKS + 1, canvas))
    evaluate(status=2)
    assert f"--ignore {canvas} if" in evaluate.err
    assert evaluate("--json", "--ignore", str(canvas))["mean_iou"] == 1
    assert evaluate("--json", "--ignore", "none")["mean_iou"] < 0.5


def test_scribbles_are_no_truth_for_regions(said, true, evaluate):
    write_labels(said / "a.png", BLOCKS + 1)
    grey_file(true / "a.png", np.where(np.arange(24)[:, None] % 6 == 1, BLOCKS + 1, 0))
    evaluate(status=2)
    assert evaluate("--json", "--ignore", "0")["covering"] == 1


def test_a_wide_true_background_needs_no_option(said, true, evaluate):
    for folder, labels in ((said, SHIFTED), (true, BLOCKS)):
        grey_file(folder / "a.png", np.pad(labels, 50))
    assert "0" in evaluate("--json")["classes"]


def test_planes_that_nobody_labelled_are_not_taken_for_a_background(said, true, evaluate):
    for name, labelled in (("a", True), ("b", False)):
        grey_file(said / f"{name}.png", BLOCKS > 1)
        grey_file(true / f"{name}.png", (BLOCKS > 1) & labelled)
    evaluate(status=2)
    assert "--empty unlabelled" in evaluate.err
    assert evaluate("--json", "--empty", "unlabelled")["mean_iou"] == 1
    assert evaluate("--json", "--empty", "background")["accuracy"] == 0.75
    grey_file(said / "b.png", BLOCKS > 9)
    assert evaluate("--json")["n_images"] == 2


@pytest.mark.parametrize("axes", [(0,), (1,), (2,), (0, 1, 2)])
def test_the_labelled_planes_of_a_volume_may_lie_across_any_axes(said, true, evaluate, axes):
    places = np.indices((20, 24, 28))
    volume = ((places // 5).sum(axis=0) % 2).astype(np.uint8)
    is_drawn = (places[list(axes)] == 11).any(axis=0)
    for folder, labels in ((said, volume), (true, volume * is_drawn)):
        folder.mkdir()
        tifffile.imwrite(folder / "a.tif", labels, imagej=True, metadata={"axes": "ZYX"})
    evaluate("--ndim", "3", status=2)
    assert "--empty unlabelled" in evaluate.err
    assert evaluate("--json", "--ndim", "3", "--empty", "unlabelled")["mean_iou"] == 1
    assert evaluate("--json", "--ndim", "3", "--empty", "background")["accuracy"] < 0.6


def test_a_truth_of_both_1_and_255_is_refused(said, true, evaluate):
    for white in (1, 255):
        grey_file(said / f"{white}.png", (BLOCKS > 1) * 255)
        grey_file(true / f"{white}.png", (BLOCKS > 1) * white)
    evaluate(status=2)
    assert "with 1 but" in evaluate.err


def test_objects_are_matched_as_volumes_and_have_no_class_scores(said, true, evaluate):
    ids = np.kron(np.arange(1, 13).reshape(1, 3, 4), np.pad(np.ones((3, 4, 4), np.uint8), 1)).astype(np.uint8)
    for folder, labels in ((said, np.where(ids > 3, 16 - ids, 0)), (true, ids)):
        folder.mkdir()
        tifffile.imwrite(folder / "a.tif", labels, imagej=True, metadata={"axes": "ZYX"})
    assert "mean_iou" not in evaluate("--json") and "--objects" in evaluate.err
    report = evaluate("--json", "--objects")
    assert [report[key] for key in ("n_images", "true_positives", "precision", "recall")] == [1, 9, 1, 0.75]
    assert "27 objects found, 9 missed" in evaluate("--objects", "--ndim", "2")


def test_a_volume_is_scored_as_a_whole_against_its_slices(said, true, evaluate):
    labels = np.stack([BLOCKS, SHIFTED])
    write_labels(said / "volume.tif", labels + 1, fields={"ndim": 3})
    for plane in range(2):
        grey_file(true / f"z{plane}.png", BLOCKS + 1)
    report = evaluate("--json")
    assert report["n_images"] == 1 and evaluate("--json", "--ndim", "2")["n_images"] == 2
    assert report["pri"] == pytest.approx(rand_score(labels.ravel(), np.ravel([BLOCKS, BLOCKS])))


def test_named_polygons_are_matched_with_the_names_in_a_prediction(said, true, evaluate):
    legend = Legend((0, 1, 2, 3), names={0: "wood", 1: "road", 2: "pond", 3: "town"})
    write_labels(said / "a.png", BLOCKS, legend=legend)
    geojson_file(
        true / "a.geojson", [rectangle(0, 0, 12, 5, kind="wood"), rectangle(20, 0, 30, 4, kind="pond")]
    )
    report = evaluate("--json", "--field", "kind")
    assert [(row.get("name"), row["accuracy"]) for row in report["classes"].values()] == [
        ("pond", 1),
        ("wood", 50 / 60),
        (None, None),
    ]


def test_a_truth_on_another_grid_is_put_on_that_of_the_prediction(said, true, evaluate):
    geo_file(said / "a.tif", BLOCKS)
    geo_file(true / "a.tif", BLOCKS[:, 5:], left=500_050)
    report = evaluate("--json")
    assert report["accuracy"] == 1 and sum(row["pixels"] for row in report["classes"].values()) == 24 * 25


def test_a_prediction_in_the_colours_of_a_map_has_its_codes(said, true, evaluate):
    geo_file(true / "a.tif", BLOCKS + 11, colours=dict(enumerate(COLOURS, 11)))
    rgb_file(said / "a.png", COLOURS[BLOCKS])
    report = evaluate("--json")
    assert report["accuracy"] == 1 and list(report["classes"]) == ["11", "12", "13", "14"]


@pytest.mark.parametrize("paint", [0x8429F6, 0xFFFFFF])
def test_a_clear_layer_is_the_background_of_objects_in_colour(said, true, evaluate, paint):
    opacity = np.where(BLOCKS > 0, 255, 0)
    grey_file(true / "a.png", np.dstack([to_rgb(np.where(BLOCKS == 1, paint, COLOURS[BLOCKS])), opacity]))
    found = BLOCKS.copy()
    found[:4, :4] = 9
    grey_file(said / "a.png", found)
    report = evaluate("--json", "--objects")
    assert (report["true_positives"], report["false_positives"]) == (3, 1)


@pytest.mark.parametrize("field", ["kind", "code"])
def test_names_match_whatever_the_codes_and_however_few_the_truth_has(said, true, evaluate, field):
    legend = Legend((0, 1, 2, 3), names={0: "wood", 1: "road", 2: "pond", 3: "town"})
    write_labels(said / "a.png", BLOCKS, legend=legend)
    geojson_file(true / "a.geojson", [rectangle(0, 0, 30, 5, kind="pond", code=7)])
    assert evaluate("--json", "--field", field)["classes"]["7"]["accuracy"] == pytest.approx(1 / 3)
