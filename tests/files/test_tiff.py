import tracemalloc

import numpy as np
import pytest
import tifffile
from PIL import Image, ImageOps

from gpuseg import read_image
from gpuseg.core.box import Box
from gpuseg.files.images import open_image

DATA = np.random.default_rng(0).integers(1, 4000, (2, 3, 5, 37, 50), np.uint16)  # TZCYX
PLANE = DATA[0, 0, 0]
RGB = np.moveaxis(DATA[0, 0, :3], 0, -1)
GEOTAGS = [(33550, 12, 3, (30.0, 30.0, 0.0)), (33922, 12, 6, (0.0, 0.0, 0.0, 5e5, 4e6, 0.0))]
LAYOUTS = [
    {},
    {"byteorder": ">"},
    {"bigtiff": True, "compression": "zlib", "rowsperstrip": 5},
    {"tile": (16, 32)},
    {"tile": (16, 16), "compression": "zlib", "byteorder": ">"},
]


@pytest.fixture
def path(tmp_path):
    return tmp_path / "a.tif"


def check(path, expected, plane_axes=""):
    np.testing.assert_array_equal(read_image(path), expected, strict=True)
    with open_image(path) as image:
        assert image.axes == plane_axes + "YX"
        for box in image.bounds.grid((2,) * len(plane_axes) + (19, 23)):
            np.testing.assert_array_equal(
                image.read(box), expected.reshape(*image.shape, -1)[box.slices], strict=True
            )


@pytest.mark.parametrize("layout", LAYOUTS)
def test_layouts(path, layout):
    tifffile.imwrite(path, RGB, photometric="rgb", **layout)
    check(path, RGB)
    tifffile.imwrite(path, DATA[0, 0], photometric="minisblack", planarconfig="separate", **layout)
    check(path, np.moveaxis(DATA[0, 0], 0, -1))


@pytest.mark.parametrize("compression", ["lzw", "zstd", "packbits", "jpeg"])
def test_other_compressions(path, compression):
    pytest.importorskip("imagecodecs")
    tifffile.imwrite(path, RGB.astype(np.uint8), tile=(16, 16), compression=compression)
    check(path, tifffile.imread(path))


@pytest.mark.parametrize("flavour", [{"imagej": True}, {"ome": True}, {}])
@pytest.mark.parametrize("compression", [None, "zlib"])
def test_channels_are_channels_and_the_rest_are_planes(path, flavour, compression):
    for axes, array in (("CYX", DATA[0, 0]), ("ZYX", DATA[0, :, 0]), ("TZCYX", DATA)):
        options = {"photometric": "minisblack", "compression": compression, **flavour}
        tifffile.imwrite(path, array, metadata={"axes": axes}, **options)
        expected = np.moveaxis(array, axes.index("C"), -1) if "C" in axes else array
        check(path, expected, axes.replace("C", "")[:-2])


def test_channels_in_front_of_planes(path):
    tifffile.imwrite(path, DATA[0], ome=True, metadata={"axes": "CZYX"}, compression="zlib")
    check(path, np.moveaxis(DATA[0], 0, -1), "Z")


@pytest.mark.parametrize("compression", [None, "zlib"])
def test_channels_last_without_axes(path, compression):
    array = np.moveaxis(DATA[0, 0], 0, -1)
    tifffile.imwrite(path, array, compression=compression)
    check(path, array)


def test_a_volume_in_deep_tiles(path):
    tifffile.imwrite(
        path, DATA[0, 0], photometric="minisblack", tile=(2, 16, 16), volumetric=True, metadata=None
    )
    check(path, DATA[0, 0], "Z")


def test_pages_appended_one_by_one_are_a_stack_and_thumbnails_are_passed_over(path):
    with tifffile.TiffWriter(path) as tiff:
        for page in (PLANE[:7, :9], *DATA[0, 0]):
            tiff.write(page)
    check(path, DATA[0, 0], "Z")


def test_unrelated_pages_are_not_dropped_in_silence(path):
    with tifffile.TiffWriter(path) as tiff:
        tiff.write(PLANE)
        tiff.write(PLANE[:30])
    with pytest.raises(ValueError, match="separate images"):
        read_image(path)


def test_an_ome_set_is_read_whole_and_a_file_taken_out_of_it_alone(path):
    xml = (
        '<?xml version="1.0"?><OME xmlns="http://www.openmicroscopy.org/Schemas/OME/2016-06" '
        'UUID="urn:uuid:1"><Image ID="Image:0">'
        '<Pixels ID="Pixels:0" DimensionOrder="XYZCT" Type="uint16" SizeX="50" SizeY="37" '
        'SizeZ="2" SizeC="1" SizeT="1" PhysicalSizeX="0.5"><Channel ID="Channel:0" SamplesPerPixel="1"/>'
        '<TiffData FirstZ="0" PlaneCount="1"><UUID FileName="a.tif">urn:uuid:1</UUID></TiffData>'
        '<TiffData FirstZ="1" PlaneCount="1"><UUID FileName="b.tif">urn:uuid:2</UUID></TiffData>'
        "</Pixels></Image></OME>"
    )
    tifffile.imwrite(path, PLANE, description=xml, metadata=None)
    check(path, PLANE)
    other = xml.replace('UUID="urn:uuid:1"', 'UUID="urn:uuid:2"')
    tifffile.imwrite(path.with_name("b.tif"), PLANE + 1, description=other, metadata=None)
    for member in (path, path.with_name("b.tif")):
        check(member, np.stack([PLANE, PLANE + 1]), "Z")
        with open_image(member) as image:
            assert sorted(image.files) == [str(path), str(path.with_name("b.tif"))]
    path.write_bytes(path.read_bytes().replace(b'SizeZ="2"', b'SizeZ="3"'))
    with pytest.raises(ValueError, match="files of its OME set are missing"):
        read_image(path)


@pytest.mark.parametrize("imagej", [False, True])
def test_a_display_palette_leaves_intensities(path, imagej):
    ramp = np.arange(256, dtype=np.uint16) * 257
    tifffile.imwrite(path, PLANE.astype(np.uint8), colormap=[ramp, ramp[::-1], ramp // 2], imagej=imagej)
    check(path, PLANE.astype(np.uint8))


def test_white_is_zero(path):
    tifffile.imwrite(path, PLANE, photometric="miniswhite")
    check(path, 65535 - PLANE)


def test_a_fourth_band_that_is_merely_called_alpha_is_kept(path):
    bands = np.moveaxis(DATA[0, 0, :4], 0, -1)
    tifffile.imwrite(path, bands, photometric="rgb")
    check(path, bands)


@pytest.mark.parametrize("orientation", range(1, 9))
def test_orientation(path, orientation):
    tifffile.imwrite(path, PLANE, tile=(16, 16), extratags=[(274, 3, 1, orientation)])
    picture = Image.fromarray(PLANE)
    picture.getexif()[274] = orientation
    check(path, np.array(ImageOps.exif_transpose(picture)))


@pytest.mark.parametrize(
    ("dtype", "text", "result"),
    [
        ("i2", "-32768", "f4"),
        ("u2", "0", "f4"),
        ("i4", "-9999", "f8"),
        ("f4", "-3.40282346638529e+38", "f4"),
        ("f4", "nan", "f4"),
    ],
)
def test_no_data_is_nan(path, dtype, text, result):
    stored, expected = PLANE.astype(dtype), PLANE.astype(result)
    stored[:9, :20], expected[:9, :20] = float(text), np.nan
    tifffile.imwrite(path, stored, extratags=[(42113, 2, 0, text)])
    check(path, expected)


def test_pure_red_is_data_although_no_data_is_zero(path):
    stored = RGB.copy()
    stored[0, :2] = (9, 0, 0), (0, 0, 0)
    tifffile.imwrite(path, stored, extratags=[(42113, 2, 0, "0")])
    np.testing.assert_array_equal(read_image(path)[0, :2], [(9, 0, 0), (np.nan,) * 3])


def test_the_transparent_part_of_a_map_has_no_data(path):
    pytest.importorskip("rasterio")
    stored, expected = np.dstack([RGB, np.full_like(PLANE, 65535)]), RGB.astype(np.float32)
    stored[:9, :20, 3], expected[:9, :20] = 0, np.nan
    tifffile.imwrite(path, stored, photometric="rgb", extratags=GEOTAGS)
    check(path, expected)


@pytest.mark.parametrize(
    "options",
    [
        {"imagej": True},
        {"imagej": True, "truncate": True},
        {"ome": True},
        {"metadata": None, "compression": "zlib"},
    ],
)
def test_a_truncated_stack_is_not_read_as_a_shorter_one(path, options):
    tifffile.imwrite(path, DATA[0, 0], photometric="minisblack", **options)
    data = path.read_bytes()
    for share in (0.3, 0.6, 0.9):
        path.write_bytes(data[: int(share * len(data))])
        with pytest.raises(ValueError, match=r"a\.tif: the file is"):
            read_image(path)


def test_an_image_over_the_limit_can_only_be_read_in_windows(path):
    tiles = (np.full((1024, 1024), 7, np.uint8) if index == 0 else None for index in range(30 * 30))
    tifffile.imwrite(
        path, tiles, shape=(30_000, 30_000), dtype=np.uint8, tile=(1024, 1024), compression="zlib"
    )
    with pytest.raises(ValueError, match="would be decoded at once"):
        read_image(path)
    with open_image(path) as image:
        assert image.read(Box((0, 1022), (1, 1026))).ravel().tolist() == [7, 7, 0, 0]


@pytest.mark.parametrize(
    "layout", [{}, {"tile": (64, 64), "compression": "zlib"}, {"rowsperstrip": 1, "compression": "zlib"}]
)
def test_windows_need_memory_for_a_band_and_not_for_the_image(path, layout):
    tifffile.imwrite(path, np.ones((2048, 256), np.float64), **layout)
    with open_image(path) as image:
        image.read(Box.whole((1, 1)))
        tracemalloc.start()
        total = sum(image.read(box).sum() for box in image.bounds.grid((64, 128)))
        peak = tracemalloc.get_traced_memory()[1]
        tracemalloc.stop()
    assert total == 2048 * 256 and peak < 1e6


@pytest.mark.parametrize(("dtype", "text"), [(np.float32, "-3.40282e+38"), (np.float64, "-1.79769e+308")])
def test_an_extreme_no_data_value_may_be_rounded(path, dtype, text):
    stored, expected = PLANE.astype(dtype), PLANE.astype(dtype)
    stored[:9], expected[:9] = np.finfo(dtype).min, np.nan
    tifffile.imwrite(path, stored, extratags=[(42113, 2, 0, text)])
    check(path, expected)


def test_an_opaque_fourth_band_is_alpha_even_if_the_file_does_not_say_so(path):
    tifffile.imwrite(path, np.dstack([RGB, np.full_like(PLANE, 65535)]), photometric="rgb", byteorder="<")
    with tifffile.TiffFile(path) as file:
        offset = file.pages[0].tags["ExtraSamples"].offset
    with path.open("r+b") as file:
        file.seek(offset)
        file.write((65000).to_bytes(2, "little"))  # OpenCV writes no such tag.
    check(path, RGB)


@pytest.mark.parametrize("space", ["YCBCR", "CIELAB"])
def test_other_colour_spaces_do_not_pass_for_rgb(path, space):
    tifffile.imwrite(path, RGB.astype(np.uint8), photometric=space)
    with pytest.raises(ValueError, match=f"stored as {space}"):
        read_image(path)


@pytest.mark.parametrize("layout", LAYOUTS)
def test_threads_change_nothing(path, layout, monkeypatch):
    monkeypatch.setattr("gpuseg.files.stored._THREAD_BYTES", 100)
    monkeypatch.setattr("gpuseg.files.tiff_segments._THREAD_BYTES", 100)
    tifffile.imwrite(path, RGB, photometric="rgb", **layout)
    for threads in (1, 3, 50):
        np.testing.assert_array_equal(read_image(path, threads=threads), RGB, strict=True)
