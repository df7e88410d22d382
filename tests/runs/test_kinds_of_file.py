"""The commands crossed with kinds of file, and with the options that say how to read them."""

import numpy as np
import pytest
import tifffile
from scipy.ndimage import gaussian_filter

import gpuseg
from gpuseg.files.grid import Grid
from gpuseg.files.writers import write_labels


def texture(*shape):
    smooth = gaussian_filter(np.random.default_rng(0).normal(size=shape), 2)
    return np.interp(smooth, (smooth.min(), smooth.max()), (0, 255)).astype(np.uint8)


def segment(path, **options):
    summary = gpuseg.runs.segment(path, path.parent / "out", device="cpu", threads=1, **options)
    assert not summary.failures
    return path.parent / "out" / path.name


@pytest.mark.parametrize(
    ("axes", "shape"), [("ZCYX", (2,)), ("TCYX", (2,)), ("ZTYX", (3, 2)), ("CZYX", (3,))]
)
def test_a_stack_of_mrc_volumes_under_other_axes_gives_a_valid_file(tmp_path, axes, shape):
    mrcfile = pytest.importorskip("mrcfile")
    mrcfile.write(tmp_path / "a.mrc", texture(2, 3, 24, 28).astype(np.uint16), voxel_size=(2, 3, 5))
    with mrcfile.open(segment(tmp_path / "a.mrc", axes=axes)) as labels:
        assert labels.data.shape == (*shape, 24, 28)
        assert labels.voxel_size.tolist() == (2, 3, 5)


@pytest.mark.parametrize("options", [{}, {"spacing": (4, 1)}])
def test_planes_keep_the_shape_of_their_pixels_where_the_distance_between_them_is_unknown(tmp_path, options):
    stack = texture(2, 24, 28)
    sizes = {} if options else {"PhysicalSizeY": 4, "PhysicalSizeX": 1}
    tifffile.imwrite(tmp_path / "a.ome.tif", stack, metadata={"axes": "ZYX", **sizes})
    labels = gpuseg.read_labels(segment(tmp_path / "a.ome.tif", size=30, **options))
    expected = [gpuseg.segment(plane, size=30, spacing=(4, 1), device="cpu").labels for plane in stack]
    np.testing.assert_array_equal(labels, expected)


@pytest.mark.parametrize("spacing", [(3, 2, 1), (2, 1)])
def test_a_given_spacing_leaves_an_ome_tiff_one_with_its_time_step(tmp_path, spacing):
    stated = {"axes": "TZYX", "PhysicalSizeY": 0.5, "PhysicalSizeX": 0.5, "TimeIncrement": 7}
    tifffile.imwrite(tmp_path / "a.ome.tif", texture(2, 2, 24, 28), metadata=stated)
    with tifffile.TiffFile(segment(tmp_path / "a.ome.tif", spacing=spacing)) as labels:
        pixels = tifffile.xml2dict(labels.ome_metadata)["OME"]["Image"]["Pixels"]
    assert tuple(pixels[f"PhysicalSize{axis}"] for axis in "ZYX"[-len(spacing) :]) == spacing
    assert pixels["TimeIncrement"] == 7


def test_a_given_spacing_leaves_an_imagej_tiff_one_with_its_time_step(tmp_path):
    stated = {"axes": "TZYX", "unit": "um", "zunit": "nm", "spacing": 500, "finterval": 7}
    tifffile.imwrite(tmp_path / "a.tif", texture(2, 2, 24, 28), imagej=True, metadata=stated)
    with tifffile.TiffFile(segment(tmp_path / "a.tif", spacing=(3, 0.5, 0.25))) as labels:
        assert labels.pages.first.resolution == (4, 2)
        assert labels.imagej_metadata.items() >= {"unit": "micron", "spacing": 3, "finterval": 7}.items()
        assert "zunit" not in labels.imagej_metadata


def test_an_array_whose_channels_a_model_settles_gives_a_png(tmp_path):
    cube = texture(24, 28, 20)
    np.save(tmp_path / "a.npy", cube)
    model = gpuseg.PixelClassifier(device="cpu", threads=1).fit(cube, cube[..., 0] > 128)
    model.save(tmp_path / "a.gpuseg")
    gpuseg.runs.predict(tmp_path / "a.gpuseg", tmp_path / "a.npy", tmp_path / "out", device="cpu", threads=1)
    np.testing.assert_array_equal(gpuseg.read_labels(tmp_path / "out" / "a.png"), model.predict(cube))


def test_planes_of_an_ome_zarr_that_are_renamed_as_times_have_no_length(tmp_path):
    zarr = pytest.importorskip("zarr")
    write_labels(tmp_path / "scan.ome.zarr", texture(2, 24, 28), Grid((2, 24, 28), "ZYX", (2, 1, 1), "µm"))
    labels = zarr.open(segment(tmp_path / "scan.ome.zarr", axes="TYX"), mode="r")
    assert labels.attrs["ome"]["multiscales"][0]["axes"][0] == {"name": "t", "type": "time"}
