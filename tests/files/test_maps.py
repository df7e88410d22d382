import subprocess
import sys

import numpy as np
import pytest
import tifffile
from PIL import Image

from gpuseg import read_image
from gpuseg.core.box import Box
from gpuseg.files.grid import Reading
from gpuseg.files.images import open_image
from gpuseg.files.writers import output_suffix, write_labels

rasterio = pytest.importorskip("rasterio")
pytestmark = pytest.mark.filterwarnings("ignore::rasterio.errors.NotGeoreferencedWarning")

BANDS = np.random.default_rng(0).integers(1, 255, (6, 40, 56), np.uint8)
VALID = np.add(*np.indices((40, 56))) > 30
PLACE = {"crs": "EPSG:32633", "transform": rasterio.Affine(10, 2, 5e5, 2, -10, 4e6)}


def write_map(path, bands, valid=None, kinds=None, driver="GTiff", place=PLACE, **options):
    count, height, width = bands.shape
    with rasterio.open(
        path, "w", driver, width, height, count, dtype=bands.dtype, **place, **options
    ) as file:
        if kinds:
            file.colorinterp = [rasterio.enums.ColorInterp[kind] for kind in kinds]
        file.write(bands)
        if valid is not None:
            file.write_mask(valid)
    return path


def check(path, bands, valid=None, **options):
    """The pixels by window, and that a GIS lays the labels on the input."""
    expected = np.moveaxis(bands, 0, -1)
    if valid is not None:
        expected = np.where(valid[..., None], expected, np.float32(np.nan))
    output = path.parent / "out" / f"labels{output_suffix('labels', path)}"
    with open_image(path, **options) as image:
        for box in image.bounds.grid((25, 30)):
            np.testing.assert_array_equal(image.read(box), expected[box.slices], strict=True)
        write_labels(output, ~np.isnan(expected[..., 0]), image.grid)
    with rasterio.open(path) as source, rasterio.open(output) as labels:
        assert labels.transform.almost_equals(source.transform) and labels.crs == source.crs
        assert (labels.dataset_mask().astype(bool) == (True if valid is None else valid)).all()
    return image


@pytest.mark.parametrize(
    ("name", "options"),
    [
        ("a.tif", {"driver": "COG", "compress": "lerc"}),
        ("a.tif", {"interleave": "band", "tiled": True, "blockxsize": 16, "blockysize": 16}),
        ("a.jp2", {"driver": "JP2OpenJPEG", "reversible": "YES", "quality": 100}),
        ("a.dat", {"driver": "ENVI", "interleave": "bil"}),
        ("a.img", {"driver": "HFA"}),
        ("a.png", {"driver": "PNG"}),
    ],
)
def test_formats(tmp_path, name, options):
    place = PLACE | {"transform": rasterio.Affine(10, 0, 5e5, 0, -20, 4e6)}
    image = check(write_map(tmp_path / name, BANDS[:3], place=place, **options), BANDS[:3])
    assert (image.spacing, image.grid.unit) == ((20, 10), "m")
    assert set(image.files) == {str(file) for file in tmp_path.iterdir() if file.is_file()}


@pytest.mark.parametrize("name", ["a.tif", "a.jp2", "a.dat"])
def test_a_truncated_map_is_refused(tmp_path, name):
    driver = {"a.tif": "GTiff", "a.jp2": "JP2OpenJPEG", "a.dat": "ENVI"}[name]
    path = write_map(tmp_path / name, BANDS[:3], driver=driver)
    path.write_bytes(path.read_bytes()[:-300])
    with pytest.raises(ValueError, match=f"{name}: the file is"):
        read_image(path)


@pytest.mark.parametrize("internal", [True, False])
@pytest.mark.parametrize("place", [PLACE, {}])
def test_a_mask_is_no_data(tmp_path, internal, place):
    with rasterio.Env(GDAL_TIFF_INTERNAL_MASK=internal):
        path = write_map(tmp_path / "a.tif", BANDS[:3], VALID, place=place)
    assert len(check(path, BANDS[:3], VALID).files) == 2 - internal


@pytest.mark.parametrize("count", [1, 3, 5])
@pytest.mark.parametrize("valid", [VALID, VALID & False])
def test_alpha_is_no_data(tmp_path, count, valid):
    bands = np.concatenate([BANDS[:count], [valid * np.uint8(255)]])
    check(write_map(tmp_path / "a.tif", bands, kinds=["gray"] * count + ["alpha"]), BANDS[:count], valid)


def test_a_model_says_whether_a_fourth_band_is_alpha(tmp_path):
    water = np.concatenate([BANDS[:3], [VALID * np.uint8(255)]])  # Infrared that looks like alpha.
    check(write_map(tmp_path / "water.tif", water), water[:3], VALID)
    check(tmp_path / "water.tif", water, n_channels=4)
    check(tmp_path / "water.tif", water[[3, 0]], reading=Reading(bands=(4, 1)))
    check(write_map(tmp_path / "land.tif", BANDS[:4]), BANDS[:4])
    check(tmp_path / "land.tif", BANDS[:3], n_channels=3)


def test_infrared_is_no_alpha_though_most_of_the_scene_is_collar(tmp_path):
    bands = BANDS[:4] * ~VALID
    bands[:, 0, 0] = 255
    check(write_map(tmp_path / "a.tif", bands), bands)


@pytest.mark.parametrize(("dtype", "nodata"), [("i2", -9999), ("u2", 0), ("f4", np.nan)])
def test_bands_with_no_data_anywhere_are_left_out(tmp_path, dtype, nodata):
    cube = np.where(VALID, BANDS.astype(dtype), nodata)
    cube[[1, 4]] = nodata
    image = check(write_map(tmp_path / "a.tif", cube, nodata=nodata), BANDS[[0, 2, 3, 5]], VALID)
    assert (image.bands, image.left_out) == ((1, 3, 4, 6), (2, 5))


@pytest.mark.parametrize(("name", "world"), [("a.tif", "a.tfw"), ("a.PNG", "a.PGW"), ("a.png", "a.wld")])
def test_a_world_file_places_a_plain_picture(tmp_path, name, world):
    Image.fromarray(BANDS[0]).save(tmp_path / name)
    (tmp_path / world).write_text("0.2\n0\n0\n-0.2\n500000.1\n3999999.9\n")
    assert check(tmp_path / name, BANDS[:1]).grid.georeference.transform[2] == 500000


def test_a_sidecar_of_statistics_changes_nothing(tmp_path):
    exif = Image.Exif()
    exif[274] = 6
    Image.fromarray(BANDS[0]).save(tmp_path / "a.jpg", exif=exif)
    expected = read_image(tmp_path / "a.jpg")
    (tmp_path / "a.jpg.aux.xml").write_text("<PAMDataset></PAMDataset>")
    np.testing.assert_array_equal(read_image(tmp_path / "a.jpg"), expected)
    assert output_suffix("labels", tmp_path / "a.jpg") == ".png"


def test_a_vrt_names_all_that_it_is_made_of(tmp_path):
    from rasterio.shutil import copy

    copy(write_map(tmp_path / "a.tif", BANDS[:2]), tmp_path / "a.vrt", driver="VRT")
    assert check(tmp_path / "a.vrt", BANDS[:2]).files == (str(tmp_path / "a.vrt"), str(tmp_path / "a.tif"))
    (tmp_path / "a.tif").unlink()
    with pytest.raises(ValueError, match=r"a\.vrt: .*a\.tif"):
        read_image(tmp_path / "a.vrt")


def test_an_overview_is_a_level_in_its_own_place(tmp_path):
    with rasterio.open(write_map(tmp_path / "a.tif", BANDS[:1]), "r+") as file:
        file.build_overviews([2])
    with open_image(tmp_path / "a.tif", Reading(level=1)) as image:
        assert image.shape == (20, 28) and image.grid.georeference.transform == (20, 4, 5e5, 4, -20, 4e6)


def test_control_points_and_a_camera_model_reach_the_labels(tmp_path):
    points = [rasterio.control.GroundControlPoint(row, row % 7, 10 + row / 9, 50.5, 3) for row in (0, 9, 30)]
    scales = {
        f"{name}_{part}": 2.0
        for name in ("height", "lat", "long", "line", "samp")
        for part in ("off", "scale")
    }
    terms = {f"{name}_{part}_coeff": [0.5] * 20 for name in ("line", "samp") for part in ("num", "den")}
    place = {"crs": "EPSG:4326", "gcps": points, "rpcs": rasterio.rpc.RPC(**scales, **terms)}
    check(write_map(tmp_path / "a.tif", BANDS[:1], place=place), BANDS[:1])
    with rasterio.open(tmp_path / "a.tif") as source, rasterio.open(tmp_path / "out/labels.tif") as labels:
        assert [point.asdict() for point in labels.gcps[0]] == [point.asdict() for point in source.gcps[0]]
        assert labels.gcps[1] == source.gcps[1] and labels.rpcs.to_dict() == source.rpcs.to_dict()


def test_a_crs_that_geotiff_cannot_name_goes_into_a_sidecar_and_leaves_with_it(tmp_path):
    place = PLACE | {"crs": "+proj=healpix +R=6371000"}
    check(write_map(tmp_path / "a.tif", BANDS[:1], place=place), BANDS[:1])
    check(write_map(tmp_path / "b.tif", BANDS[:1]), BANDS[:1])
    assert [path.name for path in (tmp_path / "out").iterdir()] == ["labels.tif"]


def test_maps_are_slices_only_if_they_lie_in_one_place(tmp_path):
    for day in (1, 2):
        write_map(tmp_path / f"day{day}.tif", BANDS[day, None], VALID)
    np.testing.assert_array_equal(read_image(tmp_path), np.where(VALID, BANDS[1:3], np.nan))
    write_map(tmp_path / "day3.tif", BANDS[:1], VALID, place=PLACE | {"crs": "EPSG:32634"})
    with pytest.raises(ValueError, match=r"day3\.tif: .*another place"):
        read_image(tmp_path)


def test_the_pages_of_a_placed_stack_are_all_read(tmp_path):
    tifffile.imwrite(tmp_path / "a.tif", BANDS, photometric="minisblack", metadata=None)
    (tmp_path / "a.tfw").write_text("2\n0\n0\n-2\n1\n-1\n")
    with open_image(tmp_path / "a.tif") as image:
        np.testing.assert_array_equal(image.read(image.bounds)[..., 0], BANDS)
        assert image.grid.georeference.transform == (2, 0, 0, 0, -2, 0)


def test_bands_can_be_planes(tmp_path):
    with open_image(write_map(tmp_path / "a.tif", BANDS, VALID), Reading(axes="TYX")) as image:
        window = image.read(Box((2, 0, 0), (4, 40, 56)))
    np.testing.assert_array_equal(window[..., 0], np.where(VALID, BANDS[2:4], np.nan))


def test_reading_goes_on_after_the_cache_is_emptied(tmp_path, monkeypatch):
    monkeypatch.setattr("gpuseg.files.gdal.CACHE_BYTES", 1)
    check(write_map(tmp_path / "a.tif", BANDS[:3], VALID), BANDS[:3], VALID)


def test_a_plain_tiff_does_not_import_rasterio(tmp_path):
    tifffile.imwrite(tmp_path / "a.tif", BANDS[0])
    script = "import sys, gpuseg; gpuseg.read_image(sys.argv[1]); sys.exit('rasterio' in sys.modules)"
    subprocess.run([sys.executable, "-c", script, tmp_path / "a.tif"], check=True)


@pytest.mark.parametrize("dtype", [np.uint8, np.uint16])
def test_white_is_zero_in_a_map_too(tmp_path, dtype):
    band = BANDS[:1].astype(dtype)
    path = write_map(tmp_path / "scan.tif", band, photometric="MINISWHITE")
    np.testing.assert_array_equal(read_image(path), ~band[0], strict=True)
