import tracemalloc
from collections import Counter
from contextlib import closing

import numpy as np
import pytest
import tifffile

from gpuseg.core.masks import MaskChecker
from gpuseg.files.grid import Reading
from gpuseg.runs.examples import Examples
from gpuseg.runs.inputs import find_inputs
from tests.mask_files import BLOCKS, geo_file, geojson_file, grey_file, rectangle

VOLUME = np.stack([BLOCKS + 1 + plane % 2 for plane in range(11)])


def read(images, masks, reading=Reading(), **options):  # noqa: B008
    """The arrays of the images and of the masks, and what was said."""
    said = []
    with closing(Examples(images, masks, reading, say=said.append, **options)) as examples:
        arrays = (
            [one.read(one.bounds)[..., 0] for one in side] for side in (examples.images, examples.masks)
        )
        return *arrays, "\n".join(said)


def slices(folder, prefix, planes=range(11)):
    for plane in planes:
        grey_file(folder / f"{prefix}{plane}.png", VOLUME[plane])
    return folder


def stack(path):
    path.parent.mkdir(exist_ok=True)
    tifffile.imwrite(path, VOLUME, imagej=True, metadata={"axes": "ZYX"})
    return path


def test_a_folder_of_slices_is_one_volume_of_which_some_have_masks(tmp_path):
    (image,), (mask,), said = read(slices(tmp_path / "i", "z"), slices(tmp_path / "m", "z", [2, 10]), ndim=3)
    np.testing.assert_array_equal(image, VOLUME)
    np.testing.assert_array_equal(mask[[2, 10]], VOLUME[[2, 10]])
    assert (np.delete(mask, [2, 10], axis=0) == -1).all() and not said


def test_slices_and_stacks_pair_with_each_other(tmp_path):
    images, masks = slices(tmp_path / "i", "z"), slices(tmp_path / "m", "drawn")
    one = stack(tmp_path / "one.tif")
    for name in ("a", "b"):
        slices(tmp_path / "many" / name, "z")
        stack(tmp_path / "stacks" / f"{name}_mask.tif")
    for sides in ((images, masks), (images, one), (one, masks), (tmp_path / "many", tmp_path / "stacks")):
        found_images, found_masks, said = read(*sides, ndim=3)
        assert len(found_images) == (2 if sides[0].name == "many" else 1) and not said
        assert all((array == VOLUME).all() for array in found_images + found_masks)
    with pytest.raises(ValueError, match="holds 2 slices"):
        read(one, slices(tmp_path / "few", "drawn", [0, 1]), ndim=3)


def test_one_file_of_polygons_serves_the_images_that_it_overlaps(tmp_path):
    for tile in range(3):
        geo_file(tmp_path / "i" / f"{tile}.tif", BLOCKS, left=300 * tile, top=240)
    features = [rectangle(280, 0, 330, 10, kind=4), rectangle(0, 0, 10, 10, kind=5)]
    _, masks, said = read(tmp_path / "i", geojson_file(tmp_path / "fields.geojson", features, "EPSG:32633"))
    assert [np.flatnonzero(mask[-1] == 4).tolist() for mask in masks] == [[28, 29], [0, 1, 2]]
    assert "does not overlap 1 of the images" in said


def test_masks_follow_the_axes_and_the_level_of_their_images(tmp_path):
    cube = np.random.default_rng(0).integers(0, 3, (6, 6, 6), np.uint8)
    np.save(tmp_path / "a.npy", cube)
    (image,), (mask,), _ = read(tmp_path / "a.npy", tmp_path / "a.npy", Reading(axes="XYZ"))
    np.testing.assert_array_equal([image, mask], [cube.T] * 2)
    with tifffile.TiffWriter(tmp_path / "a.ome.tif") as tiff:
        tiff.write(BLOCKS, subifds=1)
        tiff.write(BLOCKS[::2, ::2], subfiletype=1)
    polygons = geojson_file(tmp_path / "a.geojson", [rectangle(4, 2, 8, 4, classification="Tumor")])
    _, (mask,), _ = read(tmp_path / "a.ome.tif", polygons, Reading(level=1))
    assert np.argwhere(mask == 1).tolist() == [[1, 2], [1, 3]]


def test_the_masks_of_a_large_stack_are_never_in_memory(tmp_path):
    for name in ("image.tif", "mask.tif"):
        planes = tifffile.memmap(tmp_path / name, shape=(64, 1024, 1024), dtype="u1", imagej=True)
        planes[40, :24, :30] = BLOCKS
        planes.flush()
    tracemalloc.start()
    try:
        paths = tmp_path / "image.tif", tmp_path / "mask.tif"
        with closing(Examples(*paths, Reading(axes="ZYX"), ignore=["0"])) as examples:
            boxes = [box for box, _ in MaskChecker(()).blocks(examples.masks[0], "mask")]
        peak = tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()
    assert [box.start[0] for box in boxes] == [40] and peak < planes.size / 2


def test_images_and_masks_may_be_data_sets_of_one_file(tmp_path):
    with pytest.importorskip("h5py").File(path := tmp_path / "a.h5", "w") as file:
        file["raw"] = BLOCKS * 50
        file["truth"] = BLOCKS
    (image,), (mask,), _ = read(path, path, Reading(series="raw"), mask_series="truth")
    np.testing.assert_array_equal([image, mask], [BLOCKS * 50, BLOCKS])


def test_a_mask_settles_the_axes_of_an_array(tmp_path):
    cube = np.random.default_rng(0).integers(0, 4, (18, 20, 22), np.uint8)
    np.save(image := tmp_path / "cube.npy", cube)
    for first_channel in (cube, cube[0], cube[:, :, 0]):
        np.save(mask := tmp_path / "mask.npy", first_channel)
        np.testing.assert_array_equal(read(image, mask)[0], [first_channel])
    np.save(mask, cube[:, 0])
    with pytest.raises(ValueError, match="--axes"):
        read(image, mask)


def test_a_fourth_band_that_looks_like_alpha_in_one_image_is_a_band_if_it_is_one_in_another(tmp_path):
    pixels = np.random.default_rng(0).integers(1, 200, (*BLOCKS.shape, 4), np.uint8)
    (tmp_path / "i").mkdir()
    for name in ("a", "b"):
        tifffile.imwrite(tmp_path / "i" / f"{name}.tif", pixels, extrasamples=["unassalpha"])
        grey_file(tmp_path / "m" / f"{name}.png", BLOCKS)
        pixels[..., 3] = 255
    with closing(Examples(tmp_path / "i", tmp_path / "m", Reading())) as examples:
        assert [image.n_channels for image in examples.images] == [4, 4]


def test_a_mask_may_be_a_zarr_inside_its_image(tmp_path):
    zarr = pytest.importorskip("zarr")
    for name, values in (("raw", VOLUME * 9), ("labels/cells", VOLUME)):
        zarr.create_array(tmp_path / "a.zarr", name=name, data=values, dimension_names=list("zyx"))
    (image,), (mask,), _ = read(tmp_path / "a.zarr" / "raw", tmp_path / "a.zarr" / "labels" / "cells")
    np.testing.assert_array_equal([image, mask], [VOLUME * 9, VOLUME])


def test_the_axes_of_a_folder_of_slices_may_be_named(tmp_path):
    folders = slices(tmp_path / "i", "z"), slices(tmp_path / "m", "z")
    (image,), (mask,), _ = read(*folders, Reading("ZYX"), ndim=3)
    np.testing.assert_array_equal([image, mask], [VOLUME, VOLUME])
    assert list(find_inputs(folders[:1], "out", Counter(), Reading("ZYX"))) == [(str(folders[0]), 1)]


def test_the_files_of_a_folder_may_hold_their_own_masks(tmp_path):
    h5py = pytest.importorskip("h5py")
    for name in ("a.h5", "b.h5"):
        with h5py.File(tmp_path / name, "w") as file:
            file["raw"] = VOLUME * 9
            file["label"] = VOLUME
    images, masks, _ = read(tmp_path, tmp_path, Reading(series="raw"), mask_series="label")
    np.testing.assert_array_equal([images, masks], [[VOLUME * 9] * 2, [VOLUME] * 2])


def test_a_mask_that_fits_one_plane_of_a_stack_points_to_channels(tmp_path):
    grey_file(tmp_path / "m.png", BLOCKS)
    with pytest.raises(ValueError, match="pass --axes CYX"):
        read(stack(tmp_path / "a.tif"), tmp_path / "m.png")
