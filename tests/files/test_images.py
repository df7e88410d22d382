import io
import struct
import subprocess
import sys
import zlib

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from PIL import Image, ImageFile, ImageOps

from gpuseg import read_image, read_labels
from gpuseg.core.box import Box
from gpuseg.files.grid import Reading
from gpuseg.files.images import open_image

RGB = np.random.default_rng(0).integers(0, 256, (21, 34, 3), np.uint8)
GREY = RGB[:, :, 0]


def png_bytes(array, colour_type, size=None):
    """A 16-bit PNG, made by hand from the specification."""

    def chunk(kind, data):
        return struct.pack(">I", len(data)) + kind + data + struct.pack(">I", zlib.crc32(kind + data))

    rows = b"".join(b"\0" + row.astype(">u2").tobytes() for row in array)
    header = struct.pack(">IIBBBBB", *(size or array.shape[1::-1]), 16, colour_type, 0, 0, 0)
    return (
        b"\x89PNG\r\n\x1a\n"
        + chunk(b"IHDR", header)
        + chunk(b"IDAT", zlib.compress(rows))
        + chunk(b"IEND", b"")
    )


def saved(path, picture, **options):
    (Image.fromarray(picture) if isinstance(picture, np.ndarray) else picture).save(path, **options)
    return path


def check(path, expected):
    image = read_image(path)
    np.testing.assert_array_equal(image, expected, strict=True)
    assert image.flags.writeable and image.flags.c_contiguous
    with open_image(path) as opened:
        window = opened.read(Box((3, 5), (17, 11)))
        assert (opened.shape, opened.n_channels, opened.dtype) == (
            expected.shape[:2],
            window.shape[2],
            expected.dtype,
        )
        np.testing.assert_array_equal(window, np.atleast_3d(expected)[3:17, 5:11], strict=True)


@pytest.mark.parametrize("name", ["a.png", "a.bmp", "a.ppm", "a.tif", "a.webp"])
def test_lossless_formats(tmp_path, name):
    check(saved(tmp_path / name, RGB, lossless=True), RGB)


@pytest.mark.parametrize("name", ["a.png", "a.bmp", "a.pgm", "a.gif"])
def test_grey_has_no_channel_axis(tmp_path, name):
    check(saved(tmp_path / name, GREY), GREY)


def test_a_large_picture_is_put_together_from_bands(tmp_path):
    large = np.tile(RGB, (30, 20, 1))
    check(saved(tmp_path / "a.bmp", large), large)


def test_the_content_decides_and_not_the_name(tmp_path):
    check(saved(tmp_path / "a.jpg", RGB, format="PNG"), RGB)


@pytest.mark.parametrize(("colour_type", "channels"), [(0, 1), (2, 3), (4, 2), (6, 4)])
def test_16_bit_png_keeps_every_bit(tmp_path, colour_type, channels):
    if colour_type:
        pytest.importorskip("imagecodecs")
    array = np.where(GREY > 127, 1000, 1010).astype(np.uint16)[:, :, None].repeat(channels, axis=2)
    if channels in (2, 4):
        array[:, :, -1] = 65535
    (tmp_path / "a.png").write_bytes(png_bytes(array, colour_type))
    check(tmp_path / "a.png", array[:, :, :3] if channels > 2 else array[:, :, 0])


@pytest.mark.parametrize("orientation", range(10))
@pytest.mark.parametrize("name", ["a.jpg", "a.png", "a.webp"])
def test_exif_orientation_is_followed(tmp_path, name, orientation):
    exif = Image.Exif()
    exif[274] = orientation
    with Image.open(saved(tmp_path / name, RGB, exif=exif)) as picture:
        check(tmp_path / name, np.array(ImageOps.exif_transpose(picture)))


def test_damaged_exif_is_passed_over(tmp_path):
    assert read_image(saved(tmp_path / "a.jpg", RGB, exif=b"Exif\0\0nonsense")).shape == RGB.shape


def test_a_phone_photograph_with_a_second_picture_is_its_first(tmp_path):
    extra = [Image.fromarray(RGB[:8, :8])]
    path = saved(tmp_path / "a.jpg", RGB, format="MPO", save_all=True, append_images=extra)
    assert read_image(path).shape == RGB.shape


@pytest.mark.parametrize("name", ["a.png", "a.tif"])
@pytest.mark.parametrize("alpha", [255, 100, 0])
@pytest.mark.parametrize("colour", [RGB, GREY], ids=["rgb", "grey"])
def test_constant_alpha_changes_nothing(tmp_path, name, alpha, colour):
    check(saved(tmp_path / name, np.dstack([colour, np.full_like(GREY, alpha)])), colour)


@pytest.mark.parametrize("name", ["a.png", "a.tif"])
def test_transparency_is_shown_over_white(tmp_path, name):
    alpha = np.full_like(GREY, 255)
    alpha[:5], alpha[5] = 0, 90
    picture = Image.fromarray(np.dstack([RGB, alpha]))
    shown = Image.alpha_composite(Image.new("RGBA", picture.size, "white"), picture).convert("RGB")
    check(saved(tmp_path / name, picture), np.array(shown))
    with open_image(tmp_path / name) as opened:  # Alpha is constant in this window, but not in the file.
        assert (opened.read(Box.whole((4, 4))) == 255).all()


@pytest.mark.parametrize("name", ["a.jpg", "a.tif"])
def test_cmyk_becomes_rgb(tmp_path, name):
    inks = Image.frombytes("CMYK", GREY.shape[::-1], np.dstack([RGB, GREY[::-1]]).tobytes())
    with Image.open(saved(tmp_path / name, inks)) as picture:
        np.testing.assert_allclose(read_image(tmp_path / name), np.array(picture.convert("RGB")), atol=1)


@pytest.mark.parametrize("name", ["a.png", "a.tif", "a.bmp", "a.pbm"])
def test_one_bit_is_black_and_white(tmp_path, name):
    check(saved(tmp_path / name, GREY > 99), (GREY > 99) * np.uint8(255))


@pytest.mark.parametrize("name", ["a.png", "a.tif", "a.bmp", "a.gif"])
def test_a_palette_picture_is_its_colours(tmp_path, name):
    picture = Image.fromarray(RGB).quantize(20)
    check(saved(tmp_path / name, picture), np.array(picture.convert("RGB")))


def test_a_transparent_palette_entry_is_white(tmp_path):
    picture = Image.fromarray(RGB).quantize(20)
    expected = np.array(picture.convert("RGB"))
    expected[np.array(picture) == 3] = 255
    check(saved(tmp_path / "a.png", picture, transparency=3), expected)


@pytest.mark.parametrize("array", [RGB, np.asfortranarray(RGB), GREY.astype(">f4"), GREY.astype(np.int64)])
def test_npy(tmp_path, array):
    np.save(tmp_path / "a.npy", array)
    check(tmp_path / "a.npy", array.astype(array.dtype.newbyteorder("=")))


@given(st.permutations("TZCYX"), st.data())
def test_any_order_of_axes_gives_the_same_boxes(tmp_path, axes, data):
    array = np.arange(2 * 3 * 4 * 5 * 6).reshape(2, 3, 4, 5, 6)
    np.save(tmp_path / "a.npy", array.transpose(["TZYXC".index(axis) for axis in axes]))
    spans = [sorted(data.draw(st.sets(st.integers(0, n), min_size=2, max_size=2))) for n in array.shape[:4]]
    box = Box(*zip(*spans, strict=True))
    with open_image(tmp_path / "a.npy", Reading(axes="".join(axes))) as opened:
        assert opened.axes == "TZYX"
        np.testing.assert_array_equal(opened.read(box), array[box.slices], strict=True)


@pytest.mark.parametrize(("needed", "shape"), [(1, (20, 30, 40)), (20, (30, 40)), (40, (20, 30))])
def test_a_model_settles_the_axes_of_an_array(tmp_path, needed, shape):
    np.save(tmp_path / "a.npy", np.ones((20, 30, 40)))
    with open_image(tmp_path / "a.npy", n_channels=needed) as opened:
        assert (opened.shape, opened.n_channels) == (shape, needed)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"axes": "ZYX"}, "do not fit .*--axes"),
        ({"axes": "CYX"}, "do not fit .*--axes"),
        ({"axes": "YY"}, "axes is 'YY'"),
        ({"series": 1}, "no series 1.*--series"),
        ({"level": 1}, "no level 1.*--level"),
        ({"bands": [4]}, "no band 4.*from 1 to 3"),
        ({"bands": "0-2"}, "counted from 1"),
        ({"bands": "3-1"}, "counted from 1"),
        ({"nodata": "none"}, "pass a number"),
    ],
)
def test_options_that_do_not_fit_are_refused(tmp_path, options, message):
    with pytest.raises(ValueError, match=message):
        read_image(saved(tmp_path / "a.png", RGB), **options)


def test_bands_and_no_data_can_be_given(tmp_path):
    path = saved(tmp_path / "a.png", RGB)
    np.testing.assert_array_equal(read_image(path, bands="3,1-2"), RGB[:, :, [2, 0, 1]], strict=True)
    expected = np.where(GREY[0, 0] == GREY, np.float32(np.nan), GREY)
    np.testing.assert_array_equal(read_image(path, bands=[1], nodata=GREY[0, 0]), expected, strict=True)


@pytest.mark.parametrize(
    ("array", "cause"),
    [
        (np.array([[{}]]), "type object"),
        (np.zeros((2, 2), complex), "type complex"),
        (np.zeros(5), r"shape \(5,\)"),
        (np.zeros((3, 64, 64)), "--axes"),
        (np.zeros((13, 64, 64)), "--axes"),
        (np.zeros((0, 5)), "empty"),
        (np.zeros((2, 2, 1100)), "--axes"),
    ],
)
def test_arrays_that_are_no_images_are_refused(tmp_path, array, cause):
    np.save(tmp_path / "a.npy", array)
    with pytest.raises(ValueError, match=rf"a\.npy: .*{cause}"):
        read_image(tmp_path / "a.npy")


def test_limits_are_checked_before_decoding(tmp_path):
    (tmp_path / "a.png").write_bytes(png_bytes(GREY, 0, size=(100_000, 100_000)))
    with pytest.raises(ValueError, match=r"100,000 x 100,000 pixels, and the limit is 536,870,912"):
        read_image(tmp_path / "a.png")


def test_an_animation_is_refused(tmp_path):
    path = saved(tmp_path / "a.png", RGB, save_all=True, append_images=[Image.fromarray(RGB[::-1])])
    with pytest.raises(ValueError, match="animation"):
        read_image(path)


def encoded(kind):
    buffer = io.BytesIO()
    if kind == "NPY":
        np.save(buffer, RGB)
    else:
        Image.fromarray(RGB).save(buffer, kind)
    return buffer.getvalue()


KINDS = ["PNG", "JPEG", "TIFF", "BMP", "WEBP", "GIF", "PPM", "NPY"]


@pytest.mark.parametrize("kind", KINDS)
@pytest.mark.parametrize("share", [0, 0.01, 0.5, 0.9])
@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize("lenient_host", [False, True])
def test_a_truncated_file_is_named(tmp_path, kind, share, lenient_host, monkeypatch):
    monkeypatch.setattr(ImageFile, "LOAD_TRUNCATED_IMAGES", lenient_host)
    (tmp_path / "whole").write_bytes(encoded(kind))
    assert read_image(tmp_path / "whole").shape == RGB.shape
    data = encoded(kind)
    (tmp_path / "cut").write_bytes(data[: int(share * len(data))])
    with pytest.raises(ValueError, match="cut: the file "):
        read_image(tmp_path / "cut")


@pytest.mark.parametrize("kind", KINDS)
@given(st.integers(0, 200), st.integers(0, 255))
@pytest.mark.filterwarnings("ignore")
def test_a_damaged_header_gives_an_image_or_a_value_error(tmp_path, kind, place, byte):
    data = bytearray(encoded(kind))
    data[place] = byte
    (tmp_path / "odd").write_bytes(data)
    try:
        assert read_image(tmp_path / "odd").ndim in (2, 3)
    except ValueError as error:
        assert str(error).startswith(str(tmp_path / "odd"))


def test_wrong_paths(tmp_path):
    with pytest.raises(FileNotFoundError):
        read_image(tmp_path / "missing.png")
    with pytest.raises(TypeError, match="path is a ndarray"):
        read_image(RGB)


def test_jpeg_in_and_png_out_import_no_heavy_library(tmp_path):
    script = f"""
import sys, gpuseg
from gpuseg.files.writers import write_labels
write_labels({str(tmp_path / "b.png")!r}, gpuseg.read_image({str(saved(tmp_path / "a.jpg", GREY))!r}))
gpuseg.read_labels({str(tmp_path / "b.png")!r})
print(sorted({{"rasterio", "imagecodecs", "tifffile", "scipy", "numba", "skimage"}} & sys.modules.keys()))
"""
    assert subprocess.check_output([sys.executable, "-c", script], text=True).strip() == "[]"


def test_a_16_bit_ppm_is_not_cut_down_to_8_bits(tmp_path):
    wide = RGB * np.uint16(250)
    (tmp_path / "a.ppm").write_bytes(b"P6\n# a comment\n34 21\n65535\n" + wide.astype(">u2").tobytes())
    check(tmp_path / "a.ppm", wide)


@pytest.mark.parametrize("largest", [1, 3, 100, 255, 4095, 65535])
@pytest.mark.parametrize("magic", ["P2", "P5"])
def test_a_pgm_is_stretched_as_a_picture_but_not_as_a_mask(tmp_path, magic, largest):
    stored = np.linspace(0, largest, 300).astype(">u2" if largest > 255 else "u1").reshape(15, 20)
    body = stored.tobytes() if magic == "P5" else " ".join(map(str, stored.flat)).encode()
    (tmp_path / "a.pgm").write_bytes(f"{magic} 20 15 {largest}\n".encode() + body)
    with Image.open(tmp_path / "a.pgm") as picture:
        np.testing.assert_array_equal(read_image(tmp_path / "a.pgm"), np.asarray(picture))
    np.testing.assert_array_equal(read_labels(tmp_path / "a.pgm"), stored)


def test_a_palette_with_several_opacities_lies_over_white(tmp_path):
    picture = Image.fromarray(np.array([[0, 1, 2]], np.uint8))
    picture.putpalette([9, 8, 7, 0, 0, 255, 255, 0, 0])
    picture.save(tmp_path / "a.png", transparency=bytes([0, 51, 255]))
    assert read_image(tmp_path / "a.png").tolist() == [[[255, 255, 255], [204, 204, 255], [255, 0, 0]]]
