import os
import unicodedata

import pytest

from gpuseg.files.finding import find_files, walk_folders
from gpuseg.files.note import make_note
from gpuseg.files.pairing import pair_files
from gpuseg.files.side_notes import replacing_with_note
from gpuseg.files.writers import write_labels
from tests.mask_files import BLOCKS


def touch(folder, *names):
    for name in names:
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).touch()
    return folder


def names(pairing):
    return [(image.name, mask.name) for image, mask in pairing.pairs]


def test_finding_passes_over_clutter_and_loops(tmp_path):
    touch(tmp_path, "b.JPG", "a é.png", "sub/c.tif", "out/d.png")
    touch(tmp_path, "Thumbs.db", ".DS_Store", "._b.JPG", "png", "notes.txt", "__MACOSX/e.png", ".git/f.png")
    (tmp_path / "sub" / "up").symlink_to(tmp_path)
    (tmp_path / "broken.png").symlink_to("nowhere")
    os.mkfifo(tmp_path / "pipe.png")
    found = [str(path.relative_to(tmp_path)) for path in find_files(tmp_path, skip=[tmp_path / "out"])]
    assert found == ["a é.png", "b.JPG", "broken.png", "sub/c.tif"]


def test_a_folder_that_cannot_be_listed_is_reported(tmp_path):
    errors = []
    walk = walk_folders(touch(tmp_path, "a.png", "gone/b.png", "kept/c.png"), onerror=errors.append)
    next(walk)
    (tmp_path / "gone").rename(tmp_path / ".moved")
    assert [listed for _, listed in walk] == [["c.png"]] and len(errors) == 1


@pytest.mark.parametrize(
    ("image", "mask"),
    [
        ("a.JPG", "a.png"),
        ("a.JPG", "a_mask.png"),
        ("a.jpg", "A-Labels.PNG"),
        ("a.jpg", "a.jpg.png"),
        ("a.ome.tif", "a.tif"),
        ("image_01.tif", "mask_01.tif"),
        ("image_01.tif", "image_01_gt.png"),
        ("v1.2 x.jpg", "v1.2 x.mat"),
        ("café 1.jpg", unicodedata.normalize("NFD", "café 1.png")),
        ("val/a.png", "a.mat"),
        ("cell 1.tif", "cell 1_Simple Segmentation.tiff"),
        ("cell 1.tif", "cell 1_Simple Segmentation Stage 2.npy"),
        ("a.tif", "a.tif.labeling"),
        ("a.ome.tif", "a.ome.tif-labels.png"),
        ("a.ome.tif", "a.geojson"),
        ("a.tif", "a - Labels.tif"),
        ("a.tif", "a_cp_masks.png"),
    ],
)
def test_names_that_pair(tmp_path, image, mask):
    pairing = pair_files(touch(tmp_path / "i", image, "lone.jpg"), touch(tmp_path / "m", mask, "spare.png"))
    assert pairing == (
        [(tmp_path / "i" / image, tmp_path / "m" / mask)],
        [tmp_path / "i/lone.jpg"],
        [tmp_path / "m/spare.png"],
    )


def test_the_closest_name_wins(tmp_path):
    images = touch(tmp_path / "i", "a.jpg", "a_mask.jpg", "b.jpg", "b.png", "x/c.jpg", "y/c.jpg")
    masks = touch(tmp_path / "m", "a.png", "a_mask.png", "b.jpg.png", "b.png.png", "x/c.png", "y/c.png")
    pairing = pair_files(images, masks)
    assert names(pairing)[:4] == [
        ("a.jpg", "a.png"),
        ("a_mask.jpg", "a_mask.png"),
        ("b.jpg", "b.jpg.png"),
        ("b.png", "b.png.png"),
    ]
    assert [(image.parent.name, mask.parent.name) for image, mask in pairing.pairs[4:]] == [
        ("x", "x"),
        ("y", "y"),
    ]


def test_files_of_different_subfolders_do_not_pair(tmp_path):
    images = touch(tmp_path / "i", "x/1.jpg", "x/2.jpg", "y/1.jpg")
    masks = touch(tmp_path / "m", "x/1.png", "y/1.png", "y/2.png")
    assert pair_files(images, masks)[1:] == ([images / "x/2.jpg"], [masks / "y/2.png"])


@pytest.mark.parametrize(
    ("images", "masks"), [(["a.jpg"], ["a.png", "a.tif"]), (["a.jpg", "a.tif"], ["a.png"])]
)
def test_a_name_that_fits_two_files_is_refused(tmp_path, images, masks):
    with pytest.raises(ValueError, match="cannot tell how"):
        pair_files(touch(tmp_path / "i", *images), touch(tmp_path / "m", *masks))


@pytest.mark.parametrize(
    ("image", "mask"), [("a.png", "a_mask.png"), ("a.jpg", "a.png"), ("a.tif", "a.tif.labeling")]
)
def test_images_and_masks_in_one_folder(tmp_path, image, mask):
    assert names(pair_files(touch(tmp_path, image, mask), tmp_path)) == [(image, mask)]


def test_masks_in_a_subfolder_are_no_images(tmp_path):
    pairing = pair_files(touch(tmp_path, "a.png", "masks/a.png"), tmp_path / "masks")
    assert pairing == ([(tmp_path / "a.png", tmp_path / "masks/a.png")], [], [])


def test_single_files(tmp_path):
    touch(tmp_path, "x.jpg", "y.png", "m/x.png", "m/z.png")
    assert names(pair_files(tmp_path / "x.jpg", tmp_path / "y.png")) == [("x.jpg", "y.png")]
    assert pair_files(tmp_path / "x.jpg", tmp_path / "m") == (
        [(tmp_path / "x.jpg", tmp_path / "m/x.png")],
        [],
        [],
    )
    with pytest.raises(ValueError, match="nowhere: there is no such"):
        pair_files(tmp_path, tmp_path / "nowhere")


def test_labels_that_a_run_left_among_images_and_masks_are_only_predictions(tmp_path):
    images, masks = touch(tmp_path / "in", "a.jpg", "b.png", "c.tif"), tmp_path / "masks"
    touch(masks, "a.png", "b.png", "c.png")
    for path in (images / "a.png", images / "b.png.png", images / "c.tif.tif", masks / "c.tif"):
        write_labels(path, BLOCKS)
    for predictions, firsts in ((False, "a.jpg b.png c.tif"), (True, "a.png b.png.png c.tif.tif")):
        pairing = pair_files(images, masks, predictions=predictions)
        assert names(pairing) == list(zip(firsts.split(), ["a.png", "b.png", "c.png"], strict=True))
        assert pairing.lone_images == pairing.lone_masks == []


def test_an_image_is_never_its_own_mask(tmp_path):
    folder = touch(tmp_path, "images/a.png", "masks/a.png")
    assert pair_files(folder, folder).pairs == []
    assert len(pair_files(folder, folder, predictions=True).pairs) == 2


def test_a_mask_comes_before_the_polygons_that_it_was_drawn_from(tmp_path):
    pairing = pair_files(touch(tmp_path / "i", "a.tif"), touch(tmp_path / "m", "a.png", "a.geojson"))
    assert names(pairing) == [("a.tif", "a.png")]


def test_lengthened_names_pair_with_inputs_that_have_two_suffixes(tmp_path):
    inputs = ["a.nii.gz", "a.ome.zarr", "a.png"]
    outputs = ["a.nii.gz.nii.gz", "a.ome.zarr.ome.zarr", "a.png.png"]
    pairing = pair_files(touch(tmp_path / "in", *inputs), touch(tmp_path / "out", *outputs))
    assert names(pairing) == list(zip(inputs, outputs, strict=True))


def test_saved_polygons_are_no_masks_beside_their_labels(tmp_path):
    for folder in ("new", "old"):
        write_labels(tmp_path / folder / "a.png", BLOCKS)
    (tmp_path / "old" / "polygons").mkdir()
    with replacing_with_note(tmp_path / "old/polygons/a.geojson", make_note("polygons", "", {})) as file:
        file.write_text("{}")
    for folder in ("new", "old"):
        pairing = pair_files(tmp_path / folder, tmp_path / "old", predictions=True)
        assert (names(pairing), pairing.lone_masks) == ([("a.png", "a.png")], [])
    asked_for = pair_files(tmp_path / "new", tmp_path / "old" / "polygons", predictions=True)
    assert names(asked_for) == [("a.png", "a.geojson")]


def test_labels_that_were_written_among_their_images_pair_with_them(tmp_path):
    touch(tmp_path, "a.png", "b.bmp")
    for name in ("a.png.png", "b.png"):
        write_labels(tmp_path / name, BLOCKS)
    assert names(pair_files(tmp_path, tmp_path)) == [("a.png", "a.png.png"), ("b.bmp", "b.png")]


def test_an_output_is_scored_in_place_of_its_forerunner(tmp_path):
    touch(tmp_path, "truth/a.png", "out/notes.txt")
    write_labels(tmp_path / "out/a.png", BLOCKS)
    write_labels(tmp_path / "out/a.tif", BLOCKS, fields={"origin": "0"})
    pairing = pair_files(tmp_path / "out", tmp_path / "truth", predictions=True)
    assert (names(pairing), pairing.lone_images) == ([("a.tif", "a.png")], [])
