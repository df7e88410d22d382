import io

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from hypothesis.extra.numpy import arrays
from PIL import Image
from skimage.measure import euler_number

from gpuseg.core import census
from gpuseg.core.census import Census
from gpuseg.core.masks import MaskChecker
from gpuseg.core.source import as_source

DISC = np.hypot(*np.mgrid[-60:60, -60:60]) < 45


def check(*masks, ignore=None, objects=False):
    checker = MaskChecker(ignore, objects)
    for index, mask in enumerate(masks):
        list(checker.blocks(as_source(mask, None), f"masks[{index}]"))
    checker.finish()
    return checker


def discs(values):
    """A disc of each value on a background of zeros."""
    cells = np.zeros(400, int)
    cells[: len(values)] = values
    return np.kron(cells.reshape(20, 20), np.hypot(*np.mgrid[-5:6, -5:6]) < 4)


@given(arrays(np.int32, st.tuples(st.integers(2, 7), st.integers(2, 7)), elements=st.integers(0, 2)))
def test_pieces_are_counted_as_scikit_image_counts_them(plane):
    counts = Census()
    counts.add(plane)
    assert counts.pixels == dict(zip(*np.unique(plane, return_counts=True), strict=True))
    for value in counts.showings:
        assert counts.in_one_piece[value] == (euler_number(plane == value, connectivity=1) == 1)


@pytest.mark.parametrize("chunks", [None, (2, 4, 4), (1, 1, 11)])
def test_blocks_hold_every_label_and_nothing_that_is_unlabelled(monkeypatch, chunks):
    monkeypatch.setattr(census, "_BLOCK_PIXELS", 40)
    mask = np.random.default_rng(0).choice([0, 3, 7, -5, np.nan], (5, 9, 11))
    mask[2:4] = 0
    source = as_source(mask, None)
    source.chunks = chunks
    labels = np.full(mask.shape, -1)
    checker = MaskChecker((0, 9))
    for box, block in checker.blocks(source, "mask"):
        assert block.dtype == np.int32 and block.size <= 40 and block.max() > 0
        labels[box.slices] = block
    np.testing.assert_array_equal(labels, np.where(mask > 0, mask, -1))
    assert checker.classes() == [3, 7] and checker.finish() == ["no mask holds the ignored value 9"]


@pytest.mark.parametrize("side", [60, 300])
@pytest.mark.parametrize("method", ["BILINEAR", "BICUBIC", "LANCZOS"])
def test_a_resized_mask_is_refused(side, method):
    resized = Image.fromarray(DISC * np.uint8(255)).resize((side, side), Image.Resampling[method])
    with pytest.raises(ValueError, match=r"masks\[0\].* resized"):
        check(np.array(resized))


def test_a_mask_that_was_a_jpeg_is_refused():
    Image.fromarray(DISC * np.uint8(255)).save(file := io.BytesIO(), "JPEG")
    with pytest.raises(ValueError, match="JPEG"):
        check(np.array(Image.open(file)))


@pytest.mark.parametrize(
    ("mask", "message"),
    [(DISC / 2, "fractions such as 0.5"), (DISC * 2**40, "up to 2,147,483,647"), (DISC * 1e30, "int64")],
)
def test_values_that_are_no_classes_are_refused(mask, message):
    with pytest.raises(ValueError, match=message):
        check(mask)


@pytest.mark.parametrize(
    ("counts", "ignore"), [([12], None), ([3, 7, 5], None), ([40], (0,)), ([300], None), ([300], ())]
)
def test_masks_that_number_objects_are_refused_as_classes(counts, ignore):
    masks = [discs(range(1, count + 1)) for count in counts]
    with pytest.raises(ValueError, match="ObjectSegmenter"):
        check(*masks, ignore=ignore)
    check(*masks, ignore=ignore, objects=True)


@pytest.mark.parametrize(
    ("mask", "ignore", "n_classes"),
    [
        (discs([*range(1, 41)] * 2), None, 41),
        (discs(range(1, 6)), None, 6),
        (discs(range(1, 13)), (0,), 12),
        (discs(range(1, 41)), (), 41),
        (np.arange(255).reshape(15, 17).repeat(4, 0).repeat(4, 1), None, 255),
    ],
    ids=["in several pieces", "few", "scribbles", "stated", "no background"],
)
def test_many_classes_are_no_objects(mask, ignore, n_classes):
    assert len(check(mask, ignore=ignore).classes()) == n_classes


def test_one_and_255_are_two_classes_only_if_something_says_so():
    masks = DISC * 1, DISC * 0, DISC * 255
    with pytest.raises(ValueError, match=r"masks\[0\] marks pixels with 1 but masks\[2\] with 255"):
        check(*masks)
    assert check(*masks, ignore=()).classes() == check(*masks, discs([1, 255])).classes() == [0, 1, 255]
    assert check(*masks, ignore=(255,)).classes() == [0, 1]


@pytest.mark.parametrize("canvas", [0, 255, 0xFFFFFF])
def test_the_canvas_is_zero_or_a_white_that_fills_the_masks(canvas):
    strokes = discs([1, 2, 1, 2])
    assert check(np.where(strokes, strokes, canvas)).canvas == canvas
    assert check(strokes + 1).canvas is None


def test_thin_layers_are_classes_if_the_user_says_so():
    layers = np.tile(np.arange(-20, 26).clip(0, 6), (30, 1))
    with pytest.raises(ValueError, match=r"blends.*ignore=\(\)"):
        check(layers)
    assert check(layers, ignore=()).classes() == list(range(7))
