"""The commands crossed with kinds of file, and with the options that say how to read them."""

import numpy as np
import pytest
import tifffile
from scipy.ndimage import gaussian_filter

import gpuseg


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
