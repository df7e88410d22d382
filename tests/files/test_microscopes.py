"""Scenes, pyramids and pixel sizes of microscope and slide TIFFs."""

import os
import struct

import numpy as np
import pytest
import tifffile
from PIL import Image

from gpuseg import read_image
from gpuseg.core.box import Box
from gpuseg.files.grid import Reading
from gpuseg.files.images import open_image
from gpuseg.files.legend import Legend
from gpuseg.files.writers import open_writer, write_labels

RGB = np.random.default_rng(0).integers(60, 200, (64, 128, 3), np.uint8)
GREY = RGB[:, :, 0]
APERIO = "Aperio Image Library v12\n128x64 (64x64) RGB|AppMag = 20|MPP = 0.5"
PHILIPS = (
    '<DataObject><DataObject ObjectType="PixelDataRepresentation">'
    '<Attribute Name="DICOM_PIXEL_SPACING">"0.0005" "0.0005"</Attribute></DataObject></DataObject>'
)


@pytest.fixture
def path(tmp_path):
    return tmp_path / "a.tif"


def labels_of(path, **reading):
    with open_image(path, Reading(**reading)) as image:
        write_labels(path.with_name("out.tif"), np.ones(image.shape, int), image.grid)
    return tifffile.TiffFile(path.with_name("out.tif"))


def check_microns(path, size, **reading):
    """In the OME block, for QuPath, and in the plain tags, for Fiji."""
    with labels_of(path, **reading) as tiff:
        pixels = tifffile.xml2dict(tiff.ome_metadata)["OME"]["Image"]["Pixels"]
        in_microns = {"µm": 1, "nm": 1e-3}[pixels["PhysicalSizeXUnit"]]
        assert pixels["PhysicalSizeX"] * in_microns == pytest.approx(size)
        assert tiff.pages.first.get_resolution("micrometer") == pytest.approx((1 / size, 1 / size))


@pytest.mark.parametrize(
    "options",
    [
        {"description": APERIO},
        {"extratags": [(34682, 2, 0, "[Scan]\r\nPixelWidth=5e-07\r\nPixelHeight=5e-07\r\n")]},
        {"extratags": [(34118, 2, 0, "0\r\n0\r\n0\r\n6.25e-08\r\n")]},
        {"description": PHILIPS, "software": "Philips DP v1.0"},
        {"resolution": (20000, 20000), "resolutionunit": "centimeter"},
    ],
    ids=["aperio", "fei", "zeiss", "philips", "tags"],
)
def test_a_vendors_pixel_size_reaches_the_output(path, options):
    tifffile.imwrite(path, GREY, metadata=None, **options)
    check_microns(path, 0.5)


def test_the_data_behind_a_preview_has_its_own_pixel_size(path):
    def write(offset):
        block = struct.pack("<4s6x5h6x32sh", b"SIS0", 0, 0, 1, 0, 100, b"", 1) + struct.pack(
            "<hhI", 1, 1, offset
        )
        with tifffile.TiffWriter(path) as tiff:
            tiff.write(RGB, metadata=None)
            tiff.write(GREY * np.uint16(9), metadata=None, extratags=[(33560, 1, len(block), block)])
        return path.read_bytes()

    path.write_bytes(write(len(write(0))) + struct.pack("<10xhdd8xd2x34s32s", -9, 500, 500, 1, b"", b""))
    with pytest.raises(ValueError, match=r"--series.*0: uint8 \(64, 128, 3\), 1: uint16"):
        read_image(path)
    np.testing.assert_array_equal(read_image(path, series=1), GREY * np.uint16(9), strict=True)
    check_microns(path, 0.5, series=1)


@pytest.mark.parametrize(("unit", "spacing"), [("um", (3, 0.25, 0.25)), ("counts", None)])
def test_imagejs_keys_count_in_a_plain_tiff_if_they_name_a_length(path, unit, spacing):
    tifffile.imwrite(path, GREY.reshape(2, 64, 64), resolution=(4, 4), metadata={"unit": unit, "spacing": 3})
    with open_image(path) as image:
        assert image.spacing == spacing


def test_a_resolution_for_printing_is_no_pixel_size(path):
    tifffile.imwrite(path, GREY, resolution=(300, 300))
    with open_image(path) as image, labels_of(path) as labels:
        assert image.spacing is None and labels.pages.first.resolution == (300, 300)


def test_a_slide_has_levels_and_its_side_pictures_are_passed_over(path):
    with tifffile.TiffWriter(path) as tiff:
        tiff.write(RGB, tile=(64, 64), description=APERIO, metadata=None)
        tiff.write(RGB[:50, :70], description="Aperio", metadata=None)
        tiff.write(RGB[::4, ::4], tile=(16, 16), description="Aperio", metadata=None)
        tiff.write(RGB[:, :64], description="Aperio\nlabel", subfiletype=1, metadata=None)
    np.testing.assert_array_equal(read_image(path), RGB)
    np.testing.assert_array_equal(read_image(path, level=1), RGB[::4, ::4])
    np.testing.assert_array_equal(read_image(path, series="Label"), RGB[:, :64])
    check_microns(path, 2, level=1)


def test_aperios_jpeg_2000_holds_ycbcr(path):
    codecs = pytest.importorskip("imagecodecs")
    ycbcr = np.array(Image.fromarray(RGB).convert("YCbCr"))
    tiles = (codecs.jpeg2k_encode(half.copy(), codecformat="j2k", mct=False) for half in np.hsplit(ycbcr, 2))
    options = {"tile": (64, 64), "compression": 33003, "photometric": "rgb", "metadata": None}
    tifffile.imwrite(path, tiles, shape=RGB.shape, dtype=RGB.dtype, description=APERIO, **options)
    np.testing.assert_allclose(read_image(path).astype(int), RGB, atol=4)  # Each conversion rounds.


def test_a_small_second_scene_is_no_thumbnail(path):
    with tifffile.TiffWriter(path, ome=True) as tiff:
        tiff.write(GREY, metadata={"Name": "first", "PhysicalSizeX": 3, "PhysicalSizeY": 3})
        tiff.write(GREY[:10, :20], metadata={"Name": "second", "PhysicalSizeX": 0.5, "PhysicalSizeY": 0.5})
    with pytest.raises(ValueError, match=r"--series.*'second'"):
        read_image(path)
    np.testing.assert_array_equal(read_image(path, series="second"), GREY[:10, :20])
    check_microns(path, 0.5, series=1)


def test_scenes_of_one_shape_are_no_volume(path):
    with tifffile.TiffWriter(path, ome=True) as tiff:
        for band in range(3):
            tiff.write(RGB[:, :, band])
    with open_image(path) as image, labels_of(path) as labels:
        assert "Z" not in image.axes and image.shape == labels.series[0].shape == (3, 64, 128)


def ome_xml(body, uuid):
    namespace = "http://www.openmicroscopy.org/Schemas/OME/2016-06"
    return f'<?xml version="1.0"?><OME xmlns="{namespace}" UUID="urn:uuid:{uuid}">{body}</OME>'


def ome_image(channels):
    """An image with one of the files 0.tif, 1.tif and 2.tif for each channel."""
    planes = "".join(
        f'<TiffData FirstC="{at}" PlaneCount="1"><UUID FileName="{file}.tif">urn:uuid:{file}</UUID></TiffData>'
        for at, file in enumerate(channels)
    )
    sizes = f'SizeX="128" SizeY="64" SizeZ="1" SizeT="1" SizeC="{len(channels)}" PhysicalSizeX="2" PhysicalSizeY="2"'
    return f'<Image><Pixels DimensionOrder="XYCZT" Type="uint8" {sizes}>{planes}</Pixels></Image>'


@pytest.mark.parametrize("holder", [None, "set.companion.ome", "0.tif"])
def test_an_ome_set_keeps_its_channels_and_its_scenes_stay_in_their_files(tmp_path, holder, monkeypatch):
    scenes = ome_image([0, 1]) + ome_image([2])
    (tmp_path / "set.companion.ome").write_text(ome_xml(scenes, 9))
    for file in range(3):
        body = (
            scenes if holder in (None, f"{file}.tif") else f'<BinaryOnly MetadataFile="{holder}" UUID="x"/>'
        )
        tifffile.imwrite(
            tmp_path / f"{file}.tif", RGB[:, :, file], description=ome_xml(body, file), metadata=None
        )
    monkeypatch.chdir(tmp_path)
    for file, expected in enumerate([RGB[:, :, :2], RGB[:, :, :2], RGB[:, :, 2]]):
        np.testing.assert_array_equal(read_image(f"{file}.tif"), expected)
    with open_image("1.tif") as image:
        assert image.spacing == (2, 2)
        assert sorted(map(os.path.basename, image.files)) == sorted({"0.tif", "1.tif", holder or "0.tif"})


@pytest.mark.parametrize(
    ("n_pages", "axes", "shape"), [(4, "ZYX", (2, 64, 128, 2)), (3, "RYX", (3, 64, 128))]
)
def test_an_acquisition_that_was_broken_off_is_not_filled_with_zeros(path, n_pages, axes, shape):
    sizes = 'SizeX="128" SizeY="64" SizeZ="5" SizeT="1" SizeC="2"'
    pixels = (
        f'<Pixels DimensionOrder="XYCZT" Type="uint8" {sizes}><TiffData PlaneCount="{n_pages}"/></Pixels>'
    )
    pages = np.stack([GREY + page for page in range(n_pages)])
    tifffile.imwrite(
        path,
        pages,
        photometric="minisblack",
        description=ome_xml(f"<Image>{pixels}</Image>", 0),
        metadata=None,
    )
    with open_image(path) as image:
        assert image.axes == axes
    assert read_image(path).shape == shape and read_image(path).sum() == pages.sum()


def test_a_grey_ramp_with_annotation_colours_is_grey(path):
    colours = np.tile(np.arange(256, dtype=np.uint16) * 257, (3, 1))
    colours[:, 9::9] = [[65535], [0], [0]]
    tifffile.imwrite(path, GREY, colormap=colours, metadata=None)
    np.testing.assert_array_equal(read_image(path), GREY, strict=True)
    with open_image(path, n_channels=3) as image:  # For a model that learnt from the colours.
        np.testing.assert_array_equal(image.read(image.bounds), colours.T[GREY] >> 8)


def test_probabilities_are_the_channels_of_a_hyperstack(path):
    scores = np.random.default_rng(0).random((4, 64, 128, 2), np.float32)
    stated = {"axes": "ZYX", "unit": "um", "spacing": 2}
    tifffile.imwrite(path, scores[..., 0], imagej=True, resolution=(4, 4), metadata=stated)
    with open_image(path) as image, open_writer("probabilities", path, image.grid, Legend((0, 1))) as writer:
        assert (image.spacing, image.grid.unit) == ((2, 0.25, 0.25), "µm")
        writer.write(Box.whole(image.shape), scores)
    with tifffile.TiffFile(path) as tiff:
        assert (tiff.series[0].axes, tiff.imagej_metadata["spacing"]) == ("ZCYX", 2)
        np.testing.assert_array_equal(tiff.asarray(), np.moveaxis(scores, -1, 1))


@pytest.mark.parametrize("metadata", [None, {}])
def test_many_loose_pages_are_not_compared_in_pairs(path, metadata, monkeypatch):
    planes = GREY.reshape(-1, 4, 4)
    with tifffile.TiffWriter(path) as tiff:
        for plane in (*planes, planes[0, :1, :1]):
            tiff.write(plane, metadata=metadata)
    monkeypatch.delattr(tifffile.TiffFile, "series")
    np.testing.assert_array_equal(read_image(path), planes)
    np.testing.assert_array_equal(read_image(path, axes="CYX"), np.moveaxis(planes, 0, -1))
