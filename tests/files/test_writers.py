import zlib

import numpy as np
import pytest
import tifffile
from hypothesis import given
from hypothesis import strategies as st
from PIL import Image, PngImagePlugin

from gpuseg import read_image, read_labels
from gpuseg.core.box import Box
from gpuseg.files.grid import Grid, Reading
from gpuseg.files.images import open_image
from gpuseg.files.label_codes import class_code
from gpuseg.files.labels import load_labels
from gpuseg.files.legend import Legend, label_colours
from gpuseg.files.stamps import read_note
from gpuseg.files.writers import open_writer, output_suffix, write_labels, write_picture
from tests.files.notes import read_stamp
from tests.mask_files import BLOCKS, to_rgb

both_formats = pytest.mark.parametrize("name", ["a.png", "a.tif"])
GEOTAGS = [
    (33550, 12, 3, (30.0, 30.0, 0.0)),
    (33922, 12, 6, (0.0, 0.0, 0.0, 5e5, 4e6, 0.0)),
    (34735, 3, 12, (1, 1, 0, 2, 1024, 0, 1, 1, 3072, 0, 1, 32613)),
]


def grid_of(path):
    with open_image(path) as image:
        return image.grid


def add_tiles(writer, array, tile=16):
    for box in Box.whole(array.shape).grid(tile):
        writer.write(box, array[box.slices])


@both_formats
@pytest.mark.parametrize("count", [1, 255, 256, 300, 65_536, 70_000])
def test_regions_round_trip(tmp_path, name, count):
    labels = np.arange(count + 1, dtype=np.int32).repeat(2).reshape(2, -1)
    write_labels(tmp_path / name, labels)
    file = load_labels(tmp_path / name)
    np.testing.assert_array_equal(file.values, labels, strict=True)
    assert file.coding.regions and (file.valid == (labels != 0)).all()


@both_formats
@given(
    st.lists(
        st.integers(-(2**63), 2**63 - 1) | st.integers(-2, 300) | st.integers(0, 2**25),
        min_size=4,
        max_size=4,
    )
)
def test_any_ids_round_trip(tmp_path, name, ids):
    write_labels(tmp_path / name, np.array(ids)[BLOCKS])
    np.testing.assert_array_equal(read_labels(tmp_path / name), np.array(ids)[BLOCKS])


@both_formats
@pytest.mark.parametrize("count", [300, 70_000])
def test_many_negative_and_huge_ids_round_trip(tmp_path, name, count):
    labels = (np.arange(count).reshape(2, -1) - 9) * 10**9
    write_labels(tmp_path / name, labels)
    np.testing.assert_array_equal(read_labels(tmp_path / name), labels)


@both_formats
@pytest.mark.parametrize(
    "legend",
    [
        Legend((3, 7, 200)),
        Legend((0, 254, 255)),
        Legend(tuple(range(256))),
        Legend((1000, 1010, 65535)),
        Legend((0, 0x10101, 100_000)),
        Legend((0, 5, 2**40)),
        Legend((0, 0xFF, 0x9B9B9B), True),
        Legend((0x010101, 0x9B9B9B, 0xFFFFFF), True),
        Legend(tuple(range(0, 3000, 10)), True),
    ],
)
def test_classes_round_trip_with_no_data(tmp_path, name, legend):
    labels = np.array([-1, *legend.classes[-3:]])[BLOCKS]
    write_labels(tmp_path / name, labels, legend=legend)
    file = load_labels(tmp_path / name)
    np.testing.assert_array_equal(file.values, labels)
    assert (file.valid == (labels >= 0)).all() and not file.coding.regions
    assert read_note(tmp_path / name)["nodata"] not in legend.classes or max(legend.classes) > 2**24


@both_formats
def test_other_programs_see_the_values_in_colour_or_the_colours(tmp_path, name):
    values, colours = np.array([0, 3, 7, 200]), np.array([0, 0xFF, 0x3C1098, 0x9B9B9B])
    write_labels(tmp_path / name, values[BLOCKS], legend=Legend.of(values))
    with Image.open(tmp_path / name) as picture:
        np.testing.assert_array_equal(picture, values[BLOCKS])
        np.testing.assert_array_equal(picture.convert("RGB"), to_rgb(label_colours()[values][BLOCKS]))
    write_labels(tmp_path / name, colours[BLOCKS], legend=Legend.of(colours))
    with Image.open(tmp_path / name) as picture:
        np.testing.assert_array_equal(picture.convert("RGB"), to_rgb(colours[BLOCKS]))


@both_formats
@pytest.mark.parametrize("ids", [(0, 1, 2, 255), (0, -1, 1, 2), (0, 1, 300, 65535), (0, -1, 300, 65534)])
def test_objects_are_plain_numbers_on_a_background_that_has_data(tmp_path, name, ids):
    labels = np.array(ids)[BLOCKS]
    write_labels(tmp_path / name, labels, objects=True)
    np.testing.assert_array_equal(read_labels(tmp_path / name), labels)
    with Image.open(tmp_path / name) as picture:
        assert picture.mode != "P" and (np.array(picture) == labels)[labels >= 0].all()
    if name == "a.tif":
        assert (np.isnan(read_image(tmp_path / name)) == (labels < 0)).all()


def test_the_label_colours_are_distinct_and_never_change():
    assert len(set(label_colours())) == 256
    assert zlib.crc32(label_colours().astype("<i4").tobytes()) == 251634957


@pytest.mark.parametrize(
    "edit", [lambda p: p.convert("RGB"), lambda p: p.convert("RGBA"), lambda p: p.convert("RGB").quantize(4)]
)
def test_labels_survive_an_editor_that_keeps_the_note(tmp_path, edit):
    write_labels(tmp_path / "a.png", BLOCKS + 5)
    with Image.open(tmp_path / "a.png") as picture:
        text = PngImagePlugin.PngInfo()
        text.add_text("gpuseg", picture.text["gpuseg"])
        edit(picture).save(tmp_path / "b.png", pnginfo=text)
    np.testing.assert_array_equal(read_labels(tmp_path / "b.png"), BLOCKS + 5)


@both_formats
def test_tiles_give_the_same_file_as_a_whole_plane_even_if_ids_widen(tmp_path, name):
    labels = np.arange(40 * 50).reshape(40, 50) // 3
    with open_writer("labels", tmp_path / "new" / name, Grid((40, 50))) as writer:
        add_tiles(writer, labels)
    np.testing.assert_array_equal(read_labels(tmp_path / "new" / name), labels)


@pytest.mark.parametrize("flavour", [{"imagej": True}, {"ome": True}, {}])
@pytest.mark.parametrize("legend", [None, Legend((1, 2, 3, 0xFF0000), True)])
@pytest.mark.parametrize("tile", [None, 16])
def test_a_stack_keeps_its_shape_and_axes(tmp_path, flavour, legend, tile, monkeypatch):
    if tile:
        monkeypatch.setattr("gpuseg.files.tiff_sink._TILE", tile)
        monkeypatch.setattr("gpuseg.files.tiff_sink._STRIPED_PIXELS", 0)
    tifffile.imwrite(
        tmp_path / "in.tif", np.zeros((2, 3, 2, 24, 30), "u1"), metadata={"axes": "TZCYX"}, **flavour
    )
    labels = np.random.default_rng(0).integers(1, 4, (2, 3, 24, 30))
    with open_writer("labels", tmp_path / "a.tif", grid_of(tmp_path / "in.tif"), legend) as writer:
        add_tiles(writer, labels, (1, 2, 20, 9))
    np.testing.assert_array_equal(read_labels(tmp_path / "a.tif"), labels)
    with tifffile.TiffFile(tmp_path / "a.tif") as tiff:
        assert tiff.series[0].axes == ("TZYXS" if legend else "TZYX") and tiff.pages.first.is_tiled == bool(
            tile
        )
        assert (tiff.is_imagej, tiff.is_ome) == ("imagej" in flavour, "ome" in flavour)


@pytest.mark.parametrize("flavour", [{"imagej": True}, {"ome": True}])
@pytest.mark.parametrize("legend", [Legend((1, 2, 3)), Legend((1, 2, 3), True)])
def test_no_data_survives_in_microscopy_formats(tmp_path, flavour, legend):
    tifffile.imwrite(tmp_path / "in.tif", BLOCKS, **flavour)
    labels = np.array([-1, 1, 2, 3])[BLOCKS]
    write_labels(tmp_path / "a.tif", labels, grid_of(tmp_path / "in.tif"), legend)
    np.testing.assert_array_equal(read_labels(tmp_path / "a.tif"), labels)


OUTPUTS = {
    "labels": BLOCKS,
    "overlay": to_rgb(BLOCKS),
    "confidence": BLOCKS / np.float32(3),
    "probabilities": np.eye(4, dtype=np.float32)[BLOCKS],
}


def output_from(tmp_path, kind, legend=None, **options):
    tifffile.imwrite(tmp_path / "in.tif", BLOCKS, **options)
    legend = Legend((0, 1, 2, 3)) if kind == "probabilities" else legend
    with open_writer(kind, tmp_path / "a.tif", grid_of(tmp_path / "in.tif"), legend) as writer:
        writer.write(Box.whole(BLOCKS.shape), OUTPUTS[kind])
    read = read_labels if kind == "labels" else read_image
    np.testing.assert_array_equal(read(tmp_path / "a.tif"), OUTPUTS[kind])
    return tifffile.TiffFile(tmp_path / "a.tif")


@pytest.mark.parametrize("kind", OUTPUTS)
def test_georeferencing_is_carried(tmp_path, kind):
    rasterio = pytest.importorskip("rasterio")
    with output_from(tmp_path, kind, extratags=GEOTAGS), rasterio.open(tmp_path / "a.tif") as written:
        assert (written.crs.to_epsg(), written.transform[:6]) == (32613, (30, 0, 5e5, 0, -30, 4e6))


@pytest.mark.parametrize(
    ("legend", "nodata"), [(None, "0"), (Legend((0, 1, 2, 3, 255)), "254"), (Legend((0, 1, 2, 3), True), "4")]
)
def test_gis_programs_are_told_the_no_data_value(tmp_path, legend, nodata):
    pytest.importorskip("rasterio")
    with output_from(tmp_path, "labels", legend, extratags=GEOTAGS) as tiff:
        assert tiff.pages.first.tags[42113].value == nodata


@pytest.mark.parametrize("kind", OUTPUTS)
def test_pixel_size_is_carried(tmp_path, kind):
    size = {"PhysicalSizeX": 0.25, "PhysicalSizeXUnit": "µm", "PhysicalSizeY": 0.5}
    with output_from(tmp_path, kind, ome=True, metadata=size) as tiff:
        assert size.items() <= tifffile.xml2dict(tiff.ome_metadata)["OME"]["Image"]["Pixels"].items()
    scale = {"unit": "micron", "spacing": 3.5}
    with output_from(tmp_path, kind, imagej=True, resolution=(4, 2.5), metadata=scale) as tiff:
        assert scale.items() <= tiff.imagej_metadata.items()
        assert tiff.pages.first.resolution == (4, 2.5)


def test_a_png_keeps_its_resolution(tmp_path):
    Image.fromarray(BLOCKS).save(tmp_path / "in.jpg", dpi=(300, 150))
    write_labels(tmp_path / "a.png", BLOCKS, grid_of(tmp_path / "in.jpg"))
    with Image.open(tmp_path / "a.png") as picture:
        # PNG counts whole pixels per metre.
        assert picture.info["dpi"] == pytest.approx((300, 150), abs=0.02)


def test_fractions_in_a_png_have_16_bits(tmp_path):
    with open_writer("boundaries", tmp_path / "a.png", Grid((1, 4))) as writer:
        writer.write(Box.whole((1, 4)), np.array([[0, 0.25, 1, np.nan]], np.float32))
    assert read_image(tmp_path / "a.png").tolist() == [[0, 16384, 65535, 0]]


@both_formats
def test_stamps_tell_our_files_from_others(tmp_path, name):
    path = tmp_path / name
    assert read_stamp(path) is None
    write_picture(path, to_rgb(BLOCKS), stamp='é "\0\n')
    assert read_stamp(path) == 'é "\0\n'
    path.write_bytes(path.read_bytes()[:-3])
    assert read_stamp(path) == ""
    Image.fromarray(BLOCKS).save(path)
    assert read_stamp(path) is None


def test_a_big_tiff_has_a_stamp_too(tmp_path, monkeypatch):
    monkeypatch.setattr("gpuseg.files.tiff_sink._CLASSIC_TIFF_BYTES", 0)
    write_labels(tmp_path / "a.tif", BLOCKS, stamp="big")
    assert (tmp_path / "a.tif").read_bytes()[2] == 43 and read_stamp(tmp_path / "a.tif") == "big"


@given(st.sampled_from([b"\x89PNG\r\n\x1a\n", b"II*\0", b"MM\0+", b""]), st.binary(max_size=64))
def test_arbitrary_bytes_have_no_stamp(tmp_path, start, rest):
    (tmp_path / "a").write_bytes(start + rest)
    assert read_stamp(tmp_path / "a") is None


@both_formats
def test_a_failed_write_leaves_the_old_file_and_nothing_else(tmp_path, name):
    write_labels(tmp_path / name, BLOCKS)
    with (
        pytest.raises(ValueError, match="fewer pixels"),
        open_writer("labels", tmp_path / name, Grid((24, 30))) as writer,
    ):
        writer.write(Box.whole((16, 16)), BLOCKS[:16, :16])
    with pytest.raises(ValueError, match="holds 3, which is not in legend"):
        write_labels(tmp_path / name, BLOCKS, legend=Legend((0, 1, 2)))
    assert [path.name for path in tmp_path.iterdir()] == [name]
    np.testing.assert_array_equal(read_labels(tmp_path / name), BLOCKS)


def test_formats_that_would_lose_data_are_refused(tmp_path):
    with pytest.raises(ValueError, match="lossless"):
        write_labels(tmp_path / "a.jpg", BLOCKS)
    with pytest.raises(ValueError, match="stack"):
        write_labels(tmp_path / "a.png", np.stack([BLOCKS] * 2))


@pytest.mark.parametrize(
    ("name", "labels", "overlay", "probabilities"),
    [
        ("a.JPG", ".png", ".png", ".tif"),
        ("a.ome.TIFF", ".tif", ".tif", ".tif"),
        ("a.jp2", ".tif", ".tif", ".tif"),
        ("a.nii.gz", ".nii.gz", ".tif", ".nii.gz"),
        ("a.rec", ".mrc", ".tif", ".tif"),
        ("a.hdf5", ".h5", ".h5", ".h5"),
        ("a.ome.zarr/", ".ome.zarr", ".ome.zarr", ".ome.zarr"),
    ],
)
def test_outputs_keep_a_container_that_can_hold_them(name, labels, overlay, probabilities):
    suffixes = [output_suffix(kind, name) for kind in ("labels", "overlay", "probabilities")]
    assert suffixes == [labels, overlay, probabilities]


@pytest.mark.parametrize("name", ["a.png", "a.tif"])
@pytest.mark.parametrize("lowest", [-1, 0])
@pytest.mark.parametrize("highest", [65_534, 65_535, 70_000])
def test_any_number_of_objects_comes_back(tmp_path, name, lowest, highest):
    objects = np.array([[lowest, 0, 1], [257, highest - 1, highest]])
    write_labels(tmp_path / name, objects, objects=True)
    np.testing.assert_array_equal(read_labels(tmp_path / name), objects)


def test_the_labels_of_an_array_are_a_tiff_if_it_is_a_stack(tmp_path):
    np.save(tmp_path / "a.npy", np.zeros((20, 30, 3)))
    assert output_suffix("labels", tmp_path / "a.npy") == ".png"
    assert output_suffix("labels", tmp_path / "a.npy", Reading(axes="ZYX")) == ".tif"


def test_a_note_is_the_same_whichever_thread_first_made_the_colours():
    code = class_code(Legend((1, 2)), is_tiff=False, georeferenced=False)
    label_colours.cache_clear()  # Threads that miss the cache together each get an array of their own.
    assert "palette" not in code.note
