import json

import numpy as np
import pytest
import tifffile
from PIL import Image
from skimage.data import astronaut
from skimage.segmentation import felzenszwalb

from gpuseg import read_labels
from gpuseg.files.grid import Grid
from gpuseg.files.legend import Legend
from gpuseg.files.writers import write_labels
from tests.mask_files import BLOCKS, geo_file, grey_file, palette_file, read_all, rgb_file, to_rgb

COLOURS = np.array([0x3C1098, 0x8429F6, 0x9B9B9B, 0x6EC1E4])
VOC = {0: 0x000000, 1: 0x800000, 2: 0x008000, 255: 0xE0E0C0}
VOC_INDICES = np.array([0, 1, 2, 255])[BLOCKS]
VOC_LEGEND = Legend((0, 0x008000, 0x800000), True, codes={0: 0, 0x800000: 1, 0x008000: 2})
RED, BLUE = (255, 0, 0, 255), (0, 0, 255, 255)
DISC = np.hypot(*np.mgrid[-60:60, -60:60]) < 45


@pytest.fixture
def mixed(tmp_path):
    """One picture as RGB, and as two palette files whose indices differ."""
    return [
        rgb_file(tmp_path / "a.png", COLOURS[BLOCKS]),
        palette_file(tmp_path / "b.png", BLOCKS, COLOURS),
        palette_file(tmp_path / "c.png", 3 - BLOCKS, COLOURS[::-1]),
    ]


@pytest.mark.parametrize("text", ["#9B9B9B", "#9b9b9b", "0x9B9B9B", "9b9b9b", " 155", str(0x9B9B9B)])
def test_classes_are_colours_whatever_the_index(mixed, text):
    masks, arrays = read_all(mixed, [text])
    assert masks.legend == Legend((0x3C1098, 0x6EC1E4, 0x8429F6), True) and not masks.notes
    assert all((array == np.where(BLOCKS == 2, -1, COLOURS[BLOCKS])).all() for array in arrays)


def test_an_index_with_two_meanings_cannot_be_ignored(mixed):
    with pytest.raises(ValueError, match=r"--ignore 0 is ambiguous.*'#3C1098'"):
        read_all(mixed, ["0"])


def test_a_mask_that_happens_to_be_grey_stays_a_colour_mask(tmp_path, mixed):
    grey = np.full_like(BLOCKS, 0x9B)
    extra = [
        rgb_file(tmp_path / "d.png", grey.astype(int) * 0x010101),
        grey_file(tmp_path / "e.png", grey),
        palette_file(tmp_path / "f.png", grey * 0, [0x9B9B9B]),
    ]
    masks, arrays = read_all(mixed + extra)
    assert masks.legend.classes == tuple(sorted(COLOURS))
    assert all((array == 0x9B9B9B).all() for array in arrays[3:])


def test_a_number_is_a_palette_index_in_every_form_of_the_mask(tmp_path):
    packed = np.array([*VOC.values()])[BLOCKS]
    paths = [
        palette_file(tmp_path / "a.png", VOC_INDICES, VOC),
        rgb_file(tmp_path / "b.png", packed),
        grey_file(tmp_path / "c.png", VOC_INDICES),
    ]
    masks, arrays = read_all(paths, ["255"])
    assert masks.legend == VOC_LEGEND
    assert all((array == np.where(BLOCKS == 3, -1, packed)).all() for array in arrays)


def test_indices_that_share_a_colour_are_separate_classes(tmp_path):
    path = palette_file(tmp_path / "a.png", VOC_INDICES, VOC | {2: 0x800000})
    masks, (array,) = read_all([path], ["255"])
    assert masks.legend == Legend((0, 1, 2), palette={0: 0, 1: 0x800000, 2: 0x800000})
    assert "indices 1 and 2 share the colour #800000" in masks.notes[-1]
    np.testing.assert_array_equal(array, np.where(BLOCKS == 3, -1, VOC_INDICES))
    with pytest.raises(ValueError, match="their classes would merge"):
        read_all([path, rgb_file(tmp_path / "b.png", COLOURS[BLOCKS])])


def test_ignoring_an_index_spares_another_of_its_colour(tmp_path):
    masks, (array,) = read_all([palette_file(tmp_path / "a.png", VOC_INDICES, VOC | {255: 0})], ["255"])
    assert masks.legend == VOC_LEGEND
    np.testing.assert_array_equal(array == -1, BLOCKS == 3)


def test_in_grey_masks_numbers_and_colours_are_grey_values(tmp_path):
    greys = np.array([255, 0, 7, 155])
    paths = [
        grey_file(tmp_path / "a.png", greys[BLOCKS]),
        palette_file(tmp_path / "b.png", BLOCKS, greys * 0x010101),
    ]
    masks, arrays = read_all(paths, ["0", "#9B9B9B", "99", "#FF0000", "none"])
    assert (masks.legend.classes, masks.legend.colours) == ((7, 255), False)
    assert masks.notes == ["no mask holds the ignored value 99", "no mask holds the ignored value #FF0000"]
    assert all((array == np.array([255, -1, 7, -1])[BLOCKS]).all() for array in arrays)


@pytest.mark.parametrize("white", [1, 255])
def test_one_bit_masks_take_their_white_from_the_others(tmp_path, white):
    masks, (one, other) = read_all(
        [grey_file(tmp_path / "a.png", DISC), grey_file(tmp_path / "b.png", DISC * white)]
    )
    assert masks.legend.classes == (0, white) and (one == other).all()


def test_numbers_and_unrelated_colours_do_not_mix(tmp_path):
    with pytest.raises(ValueError, match=r"a\.png holds numbers but .*b\.png holds colours"):
        read_all([grey_file(tmp_path / "a.png", BLOCKS), rgb_file(tmp_path / "b.png", COLOURS[BLOCKS])])


def test_thin_scribbles_are_no_blends(tmp_path):
    scribbles = np.zeros((200, 200), np.uint8)
    for value in range(1, 13):  # Thin diagonal lines, which must not pass for blends either.
        scribbles[np.arange(50), np.arange(50) + 10 * value] = value
    scribbles[-1] = 255
    paths = [grey_file(tmp_path / "a.png", scribbles)]
    assert read_all(paths, ["0"])[0].legend.classes == (*range(1, 13), 255)
    assert read_all(paths, ["none"])[0].legend.classes == (*range(13), 255)


@pytest.mark.parametrize("mask", [DISC * np.uint8(255), to_rgb(COLOURS[DISC * 1])], ids=["grey", "rgb"])
@pytest.mark.parametrize("harm", ["box", "bilinear", "lanczos", 50, 75, 95])
def test_blended_masks_are_named_as_such(tmp_path, mask, harm):
    picture = Image.fromarray(mask)
    if isinstance(harm, int):
        picture.save(tmp_path / "a.jpg", quality=harm)
        picture = Image.open(tmp_path / "a.jpg")
    else:
        picture = picture.resize((60, 60), Image.Resampling[harm.upper()])
    picture.save(tmp_path / "a.png")
    with pytest.raises(ValueError, match=r"a\.png: .* resized, anti-aliased or saved as JPEG"):
        read_all([tmp_path / "a.png"])


def test_a_few_slivers_are_not_blends(tmp_path):
    labels = DISC * np.uint8(20)
    rows = np.arange(40, 50)
    labels[rows, DISC[rows].argmax(axis=1)] = np.arange(1, 11)
    assert len(read_all([grey_file(tmp_path / "a.png", labels)])[0].legend.classes) == 12


def test_many_real_regions_are_not_blends(tmp_path):
    rng = np.random.default_rng(0)
    regions = felzenszwalb(astronaut()[::4, ::4], 10, min_size=5)
    for labels in (
        regions,
        rng.integers(0, 300, (80, 80)),
        rng.integers(0, 9, (80, 80)),
        np.arange(900).reshape(30, 30),
    ):
        np.save(tmp_path / "a.npy", labels)
        assert len(read_all([tmp_path / "a.npy"])[0].legend.classes) == len(np.unique(labels))


@pytest.mark.parametrize("text", ["red", "1,2", "#12345", "", "1.5"])
def test_bad_ignore_values(text):
    with pytest.raises(ValueError, match="--ignore is"):
        read_all([], [text])


def layer(*strokes, canvas=(0, 0, 0, 0)):
    """An RGBA layer with one thin stroke of each colour."""
    pixels = np.full((80, 80, 4), canvas, np.uint8)
    for row, stroke in enumerate(strokes, 1):
        pixels[10 * row : 10 * row + 2, 5:60] = stroke
    return Image.fromarray(pixels)


def test_a_layer_on_which_nothing_was_painted_is_unlabelled(tmp_path):
    layer(RED, BLUE).save(tmp_path / "a.png")
    layer().save(tmp_path / "b.png")
    masks, (_, empty) = read_all(sorted(tmp_path.iterdir()))
    assert masks.legend.classes == (0x0000FF, 0xFF0000) and (empty == -1).all()
    assert "transparent" in masks.notes[0]


def test_a_faint_stroke_is_labelled_and_a_fringe_is_not(tmp_path):
    picture = layer(RED, (0, 0, 255, 80))
    picture.putpixel((20, 9), (250, 0, 0, 40))
    picture.save(tmp_path / "a.png")
    values, counts = np.unique(read_all([tmp_path / "a.png"])[1][0], return_counts=True)
    assert values.tolist() == [-1, 0x0000FF, 0xFF0000] and counts[1:].tolist() == [110, 110]


def test_strokes_that_blend_into_a_clear_layer_are_named_as_such(tmp_path):
    coverage = np.asarray(Image.fromarray(DISC * np.uint8(255)).resize((60, 60), Image.Resampling.BILINEAR))
    Image.fromarray(np.dstack([coverage, 0 * coverage, 0 * coverage, coverage])).save(tmp_path / "a.png")
    with pytest.raises(ValueError, match="anti-aliased"):
        read_all([tmp_path / "a.png"])


def test_scribbles_on_a_transparent_palette_entry_need_ignore(tmp_path):
    layer(RED, BLUE, canvas=(9, 8, 7, 0)).quantize().save(tmp_path / "a.png")
    paths = [tmp_path / "a.png"]
    with pytest.raises(ValueError, match=r"pass --ignore '#[0-9A-F]{6}' if") as refusal:
        read_all(paths)
    remedy = str(refusal.value).split("--ignore ")[1].split()[0].strip("'")
    assert read_all(paths, [remedy])[0].legend.classes == (0x0000FF, 0xFF0000)


def test_indices_that_share_a_colour_stay_apart_across_files(tmp_path):
    paths = [palette_file(tmp_path / f"{i}.png", DISC * i, VOC | {2: 0x800000}) for i in (1, 2)]
    masks, arrays = read_all(paths)
    assert (
        masks.legend == Legend((0, 1, 2), palette={0: 0, 1: 0x800000, 2: 0x800000})
        and "share the colour" in masks.notes[-1]
    )
    np.testing.assert_array_equal(arrays, [DISC * 1, DISC * 2])


@pytest.mark.parametrize("name", ["out.png", "out.tif"])
@pytest.mark.parametrize(
    "palette",
    [{0: 0, 11: 0x466EA0, 42: 0x1E6432, 255: 0xFFFFFF}, {3: 0xFFFFFF, 2: 0, 1: 0x808080, 0: 0x030303}],
    ids=["colours", "greys"],
)
def test_outputs_have_the_indices_and_colours_of_the_masks(tmp_path, palette, name):
    indices = np.array([*palette])[BLOCKS]
    path = palette_file(tmp_path / "a.png", indices, palette)
    masks, (classes,) = read_all([path])
    classes[0] = -1
    write_labels(tmp_path / name, classes, legend=masks.legend)
    with Image.open(tmp_path / name) as written, Image.open(path) as original:
        np.testing.assert_array_equal(np.asarray(written)[1:], indices[1:])
        np.testing.assert_array_equal(
            np.asarray(written.convert("RGB"))[1:], np.asarray(original.convert("RGB"))[1:]
        )
    np.testing.assert_array_equal(read_labels(tmp_path / name), classes)
    np.testing.assert_array_equal(classes[1:], read_labels(path)[1:])


def test_the_codes_of_a_map_are_its_classes(tmp_path):
    colours = {11: 0x466EA0, 42: 0x1E6432, 82: 0xAA6E28, 90: 0xAA6E28}
    codes = np.array([*colours], np.uint8)[BLOCKS]
    path = geo_file(tmp_path / "a.tif", codes, colours=colours)
    masks, (classes,) = read_all([path], ["#466EA0"])
    del colours[11]
    assert masks.legend == Legend((42, 82, 90), palette=colours)
    np.testing.assert_array_equal(read_labels(path), codes)
    write_labels(tmp_path / "out.tif", classes, masks.pairs[0].grid, masks.legend)
    with pytest.importorskip("rasterio").open(tmp_path / "out.tif") as out:
        np.testing.assert_array_equal(out.read(1, masked=True).filled(11), codes)
        assert {code: out.colormap(1)[code][:3] for code in colours} == {
            c: tuple(to_rgb(colours[c])) for c in colours
        }
    np.testing.assert_array_equal(read_labels(tmp_path / "out.tif"), classes)


def test_maps_that_give_one_colour_different_codes_are_read_by_colour(tmp_path):
    paths = [
        geo_file(tmp_path / "a.tif", BLOCKS, colours=dict(enumerate(COLOURS))),
        geo_file(tmp_path / "b.tif", 3 - BLOCKS, colours=dict(enumerate(COLOURS[::-1]))),
    ]
    np.testing.assert_array_equal(read_all(paths)[1], [COLOURS[BLOCKS]] * 2)


def test_ignore_none_makes_a_class_of_no_data_that_is_stored_as_0(tmp_path):
    paths = [geo_file(tmp_path / "a.tif", DISC.astype(np.float32), nodata=0)]
    masks, _ = read_all(paths)
    assert masks.legend.classes == (1,) and "--ignore none" in masks.notes[0]
    np.testing.assert_array_equal(read_all(paths, ["none"])[1][0], DISC)


def test_labkit_files_are_matched_by_name(tmp_path):
    labeling = {
        "interval": {"n": 2, "min": [0, 0], "max": [2, 1]},
        "labels": {"cell": [[2, 0], [1, 1]], "background": [[0, 1], [1, 1]]},
        "colors": {"cell": "#FF0000", "background": "#0000FF"},
    }
    (tmp_path / "a.tif.labeling").write_text(json.dumps(labeling))
    tifffile.imwrite(tmp_path / "b.tif", np.array([[0, 0, 3], [1, 2, 0]], np.uint8))
    sets = [[], ["background"], ["cell", "background"], ["cell"]]
    (tmp_path / "b.tif.labels").write_text(json.dumps({"labelSets": sets}))
    masks, arrays = read_all([tmp_path / "a.tif.labeling", tmp_path / "b.tif"])
    assert masks.legend == Legend(
        (1, 2), palette={1: 0x0000FF, 2: 0xFF0000}, names={1: "background", 2: "cell"}
    )
    np.testing.assert_array_equal(arrays, [[[-1, -1, 2], [1, -1, -1]]] * 2)


@pytest.mark.parametrize("depth", [3, 4])
def test_planes_that_were_saved_as_colours_are_a_stack_if_the_image_is(tmp_path, depth):
    stack = np.stack([BLOCKS + plane for plane in range(depth)])
    tifffile.imwrite(tmp_path / "a.tif", stack, photometric="rgb", planarconfig="separate")
    np.testing.assert_array_equal(read_all([tmp_path / "a.tif"], grid=Grid(stack.shape, "ZYX"))[1][0], stack)


def test_planes_may_lie_on_other_axes_than_the_images(tmp_path):
    stack = np.stack([BLOCKS + plane for plane in range(6)])
    np.save(tmp_path / "a.npy", stack)
    _, (classes,) = read_all([tmp_path / "a.npy"], grid=Grid((2, 3, *BLOCKS.shape), "TZYX"))
    np.testing.assert_array_equal(classes, stack.reshape(classes.shape))


@pytest.mark.parametrize(
    ("shape", "cause"), [((30, 24), "transposed"), ((48, 60), "resized by 0.5"), ((9, 30), "each pixel")]
)
def test_a_mask_of_another_shape_is_refused_with_the_likely_cause(tmp_path, shape, cause):
    with pytest.raises(ValueError, match=rf"a.png has shape \(24, 30\).*{cause}"):
        read_all([grey_file(tmp_path / "a.png", BLOCKS)], grid=Grid(shape))


def test_objects_are_the_indices_of_a_palette_whose_background_is_white(tmp_path):
    path = palette_file(tmp_path / "a.png", BLOCKS, [0xFFFFFF, 0xFF0000, 0xFF0000, 0])
    np.testing.assert_array_equal(read_all([path], objects=True)[1][0], BLOCKS)


def test_an_unused_black_entry_of_another_palette_is_no_second_index(tmp_path):
    paths = [
        palette_file(tmp_path / "a.png", 3 - BLOCKS, [*VOC.values()][::-1]),
        palette_file(tmp_path / "b.png", VOC_INDICES, VOC),
    ]
    assert all(((array == -1) == (BLOCKS == 0)).all() for array in read_all(paths, ["3"])[1])
