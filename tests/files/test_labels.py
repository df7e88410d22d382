import numpy as np
import pytest
import tifffile
from PIL import Image
from scipy.io import savemat

from gpuseg import read_labels
from gpuseg.files.labels import load_labels
from tests.mask_files import BLOCKS, palette_file, rgb_file, save_mat

COLOURS = np.array([0x3C1098, 0x8429F6, 0x9B9B9B, 0x000000])


@pytest.mark.parametrize("name", ["a.png", "a.tif", "a.bmp", "a.gif"])
def test_palette_and_rgb_masks_are_packed_colours(tmp_path, name):
    np.testing.assert_array_equal(
        read_labels(palette_file(tmp_path / name, BLOCKS, COLOURS)), COLOURS[BLOCKS]
    )
    np.testing.assert_array_equal(read_labels(rgb_file(tmp_path / name, COLOURS[BLOCKS])), COLOURS[BLOCKS])


def test_grey_colours_are_grey_values(tmp_path):
    greys = np.array([255, 0, 3, 90], np.int32)
    palette_file(tmp_path / "a.png", BLOCKS, [*greys * 0x010101, 0xFF0000])
    for path in (tmp_path / "a.png", rgb_file(tmp_path / "b.png", greys[BLOCKS] * 0x010101)):
        np.testing.assert_array_equal(read_labels(path), greys[BLOCKS], strict=True)


def test_indices_that_share_a_colour_stay_apart(tmp_path):
    path = palette_file(tmp_path / "a.png", BLOCKS, [0, 0xFF0000, 0xFF0000, 0xFF])
    with pytest.warns(UserWarning, match="indices 1 and 2 share the colour #FF0000"):
        np.testing.assert_array_equal(read_labels(path), BLOCKS)


@pytest.mark.parametrize(
    "values", [BLOCKS > 1, BLOCKS.astype("u2") * 1010, BLOCKS - np.int64(2**40), BLOCKS * 2.0]
)
def test_numbers_are_kept(tmp_path, values):
    tifffile.imwrite(tmp_path / "a.tif", values)
    np.save(tmp_path / "a.npy", values)
    for name in ("a.tif", "a.npy"):
        labels = read_labels(tmp_path / name)
        assert labels.dtype.kind == "i" and (labels == values).all()


def test_an_imagej_mask_is_its_values_whatever_its_lookup_table(tmp_path):
    table = np.random.default_rng(0).integers(0, 65536, (3, 256), np.uint16)
    tifffile.imwrite(tmp_path / "a.tif", BLOCKS, imagej=True, colormap=table)
    np.testing.assert_array_equal(read_labels(tmp_path / "a.tif"), BLOCKS)


def test_no_data_and_transparency_are_unlabelled(tmp_path):
    tifffile.imwrite(tmp_path / "a.tif", BLOCKS, extratags=[(42113, 2, 0, "3")])
    np.save(tmp_path / "a.npy", np.where(BLOCKS == 3, np.nan, BLOCKS))
    Image.fromarray(np.dstack([BLOCKS * (BLOCKS != 3), (BLOCKS != 3) * np.uint8(120)])).save(
        tmp_path / "a.png"
    )
    for name in ("a.tif", "a.npy", "a.png"):
        file = load_labels(tmp_path / name)
        np.testing.assert_array_equal(file.values, np.where(BLOCKS == 3, -1, BLOCKS.astype(int)))
        np.testing.assert_array_equal(file.valid, BLOCKS != 3)


def test_a_mask_follows_its_exif_orientation(tmp_path):
    exif = Image.Exif()
    exif[274] = 6
    Image.fromarray(BLOCKS).save(tmp_path / "a.png", exif=exif)
    np.testing.assert_array_equal(read_labels(tmp_path / "a.png"), np.rot90(BLOCKS, -1))


@pytest.mark.parametrize(("name", "cause"), [("a.jpg", "JPEG"), ("a.webp", "lossy WebP")])
def test_lossy_masks_are_refused(tmp_path, name, cause):
    Image.fromarray(BLOCKS * 80).save(tmp_path / name)
    with pytest.raises(ValueError, match=f"{name}: the mask was saved as {cause}"):
        read_labels(tmp_path / name)


@pytest.mark.parametrize("order", "CF")
def test_an_array_of_maps_is_a_stack(tmp_path, order):
    np.save(tmp_path / "a.npy", np.array([BLOCKS, BLOCKS * 7], order=order))
    np.testing.assert_array_equal(read_labels(tmp_path / "a.npy"), [BLOCKS, BLOCKS * 7])


def test_lossless_webp_is_fine(tmp_path):
    Image.fromarray(BLOCKS).save(tmp_path / "a.webp", lossless=True)
    np.testing.assert_array_equal(read_labels(tmp_path / "a.webp"), BLOCKS)


@pytest.mark.parametrize(
    ("array", "cause"), [(BLOCKS / 2, "fractions such as 0.5"), (np.ones((4, 4, 2)), "2 channels")]
)
def test_arrays_that_are_no_masks_are_refused(tmp_path, array, cause):
    np.save(tmp_path / "a.npy", array)
    with pytest.raises(ValueError, match=cause):
        read_labels(tmp_path / "a.npy")


@pytest.mark.parametrize("variable", ["groundTruth", "segs"])
@pytest.mark.parametrize("count", [1, 3])
def test_bsds_files(tmp_path, variable, count):
    maps = np.stack([BLOCKS + shift for shift in range(count)])
    np.testing.assert_array_equal(read_labels(save_mat(tmp_path / "a.mat", variable, maps)), maps)


def test_other_mat_files_are_refused(tmp_path):
    savemat(tmp_path / "a.mat", {"ucm2": BLOCKS})
    with pytest.raises(ValueError, match="holds ucm2; a BSDS file"):
        read_labels(tmp_path / "a.mat")
