import numpy as np
import pytest
from PIL import Image
from skimage.data import astronaut
from skimage.segmentation import felzenszwalb

from gpuseg.files.legend import Legend
from gpuseg.files.masks import MaskSet
from tests.mask_files import BLOCKS, grey_file, palette_file, rgb_file, to_rgb

COLOURS = np.array([0x3C1098, 0x8429F6, 0x9B9B9B, 0x6EC1E4])
VOC = {0: 0x000000, 1: 0x800000, 2: 0x008000, 255: 0xE0E0C0}
VOC_INDICES = np.array([0, 1, 2, 255])[BLOCKS]
RED, BLUE = (255, 0, 0, 255), (0, 0, 255, 255)
DISC = np.hypot(*np.mgrid[-60:60, -60:60]) < 45


def read_all(paths, ignore=None):
    masks = MaskSet(paths, ignore, threads=2)
    return masks, [masks.read(path) for path in paths]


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
        MaskSet(mixed, ["0"])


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
    assert masks.legend == Legend((0, 0x008000, 0x800000), True)
    assert all((array == np.where(BLOCKS == 3, -1, packed)).all() for array in arrays)


def test_indices_that_share_a_colour_are_separate_classes(tmp_path):
    path = palette_file(tmp_path / "a.png", VOC_INDICES, VOC | {2: 0x800000})
    masks, (array,) = read_all([path], ["255"])
    assert masks.legend == Legend((0, 1, 2), False)
    assert "indices 1 and 2 share the colour #800000" in masks.notes[-1]
    np.testing.assert_array_equal(array, np.where(BLOCKS == 3, -1, VOC_INDICES))
    with pytest.raises(ValueError, match="their classes would merge"):
        MaskSet([path, rgb_file(tmp_path / "b.png", COLOURS[BLOCKS])])


def test_ignoring_an_index_spares_another_of_its_colour(tmp_path):
    masks, (array,) = read_all([palette_file(tmp_path / "a.png", VOC_INDICES, VOC | {255: 0})], ["255"])
    assert masks.legend == Legend((0, 0x008000, 0x800000), True)
    np.testing.assert_array_equal(array == -1, BLOCKS == 3)


def test_in_grey_masks_numbers_and_colours_are_grey_values(tmp_path):
    greys = np.array([255, 0, 7, 155])
    paths = [
        grey_file(tmp_path / "a.png", greys[BLOCKS]),
        palette_file(tmp_path / "b.png", BLOCKS, greys * 0x010101),
    ]
    masks, arrays = read_all(paths, ["0", "#9B9B9B", "99", "#FF0000", "none"])
    assert masks.legend == Legend((7, 255), False)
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
        MaskSet([grey_file(tmp_path / "a.png", BLOCKS), rgb_file(tmp_path / "b.png", COLOURS[BLOCKS])])


def test_scribbles_need_ignore_to_be_stated(tmp_path):
    scribbles = np.zeros((200, 200), np.uint8)
    for value in range(1, 13):  # Thin diagonal lines, which must not pass for blends either.
        scribbles[np.arange(50), np.arange(50) + 10 * value] = value
    scribbles[-1] = 255
    paths = [grey_file(tmp_path / "a.png", scribbles)]
    with pytest.raises(ValueError, match=r"--ignore 0 .* --ignore none"):
        MaskSet(paths)
    assert MaskSet(paths, ["0"]).legend.classes == (*range(1, 13), 255)
    assert MaskSet(paths, ["none"]).legend.classes == (*range(13), 255)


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
    with pytest.raises(ValueError, match=r"a\.png: .* anti-aliasing, smooth resizing or JPEG"):
        MaskSet([tmp_path / "a.png"])


def test_a_few_slivers_are_not_blends(tmp_path):
    labels = DISC * np.uint8(20)
    rows = np.arange(40, 50)
    labels[rows, DISC[rows].argmax(axis=1)] = np.arange(1, 11)
    assert len(MaskSet([grey_file(tmp_path / "a.png", labels)]).legend.classes) == 12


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
        assert len(MaskSet([tmp_path / "a.npy"]).legend.classes) == len(np.unique(labels))


@pytest.mark.parametrize("text", ["red", "1,2", "#12345", "", "1.5"])
def test_bad_ignore_values(text):
    with pytest.raises(ValueError, match="--ignore is"):
        MaskSet([], [text])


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
    with pytest.raises(ValueError, match="anti-aliasing"):
        MaskSet([tmp_path / "a.png"])


@pytest.mark.parametrize(
    ("pictures", "canvas"),
    [
        ([layer(RED).convert("RGB"), layer(BLUE).convert("RGB")], "0"),
        ([layer(RED, BLUE, canvas=255)], "'#FFFFFF'"),
        ([layer(RED, BLUE, canvas=(9, 8, 7, 0)).quantize()], "'#[0-9A-F]{6}'"),
    ],
    ids=["one class in each file", "white", "transparent palette entry"],
)
def test_scribbles_on_any_bare_canvas_need_ignore(tmp_path, pictures, canvas):
    for number, picture in enumerate(pictures):
        picture.save(tmp_path / f"{number}.png")
    paths = sorted(tmp_path.iterdir())
    with pytest.raises(ValueError, match=f"pass --ignore {canvas} if") as refusal:
        MaskSet(paths)
    remedy = str(refusal.value).split("--ignore ")[1].split()[0].strip("'")
    assert MaskSet(paths, [remedy]).legend.classes == (0x0000FF, 0xFF0000)


def test_indices_that_share_a_colour_stay_apart_across_files(tmp_path):
    paths = [palette_file(tmp_path / f"{i}.png", DISC * i, VOC | {2: 0x800000}) for i in (1, 2)]
    masks, arrays = read_all(paths)
    assert masks.legend == Legend((0, 1, 2), False) and "share the colour" in masks.notes[-1]
    np.testing.assert_array_equal(arrays, [DISC * 1, DISC * 2])
