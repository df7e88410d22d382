"""Maps, polygons and points on the grid of an image."""

import json

import numpy as np
import pytest

from gpuseg.core import census
from gpuseg.core.box import Box
from gpuseg.files import placing
from gpuseg.files.grid import Grid
from gpuseg.files.images import open_image
from gpuseg.files.legend import Legend
from tests.mask_files import BLOCKS, geo_file, geojson_file, read_all, rectangle

warp = pytest.importorskip("rasterio.warp")
LEFT, TOP = 500_000, 4_000_000
UTM = "EPSG:32633"


@pytest.fixture
def grid(tmp_path):
    with open_image(geo_file(tmp_path / "image.tif", BLOCKS)) as image:
        return image.grid


def on_map(rows, columns, **properties):
    """A rectangle over some pixels of ``grid``."""
    left, right = (LEFT + 10 * column for column in columns)
    top, bottom = (TOP - 10 * row for row in rows)
    return rectangle(left, top, right, bottom, **properties)


FEATURES = [
    on_map((4, 6), (5, 8), id=7, label="pond"),
    on_map((2, 12), (3, 40), id=3, label="wood"),
    on_map((20, 22), (0, 2), id=None, label=None),
    {
        "type": "Feature",
        "geometry": {"type": "Point", "coordinates": [LEFT + 155, TOP - 182]},
        "properties": {"id": 7, "label": "pond"},
    },
]
DRAWN = np.full(BLOCKS.shape, -1)
DRAWN[2:12, 3:] = 3
DRAWN[4:6, 5:8] = DRAWN[18, 15] = 7


def test_a_map_on_a_finer_shifted_grid_is_put_in_its_place(tmp_path, grid, monkeypatch):
    monkeypatch.setattr(placing, "_WINDOW_PIXELS", 900)
    finer = BLOCKS[:, 7:].repeat(3, 0).repeat(3, 1)
    _, (classes,) = read_all([geo_file(tmp_path / "a.tif", finer, LEFT + 70, size=10 / 3)], grid=grid)
    np.testing.assert_array_equal(classes, np.where(np.arange(30) < 7, -1, BLOCKS.astype(int)))


def test_a_map_in_another_projection_gives_the_value_under_each_centre(tmp_path, grid):
    values = np.random.default_rng(0).integers(0, 4, (12, 12), np.uint8)
    west, north, size = 14.9995, 36.1452, 4e-4
    path = geo_file(tmp_path / "a.tif", values, west, north, size, crs="EPSG:4326")
    rows, columns = np.indices(BLOCKS.shape).reshape(2, -1) + 0.5
    longitudes, latitudes = np.array(warp.transform(UTM, "EPSG:4326", LEFT + 10 * columns, TOP - 10 * rows))
    expected = values[((north - latitudes) / size).astype(int), ((longitudes - west) / size).astype(int)]
    np.testing.assert_array_equal(read_all([path], grid=grid)[1][0].ravel(), expected)


def test_masks_that_lie_elsewhere_are_refused(tmp_path, grid):
    far = geojson_file(tmp_path / "a.geojson", [on_map((100, 102), (0, 2), id=1)], UTM)
    for path in (far, geo_file(tmp_path / "a.tif", BLOCKS, LEFT + 300)):
        with pytest.raises(ValueError, match=f"{path.name} does not overlap .*image"):
            read_all([path], grid=grid)


@pytest.mark.parametrize("field", ["id", "label"])
@pytest.mark.parametrize("form", ["a.geojson", "degrees.geojson", "a.gpkg", "a.shp"])
def test_features_are_drawn_with_their_numbers_and_names(tmp_path, grid, monkeypatch, form, field):
    monkeypatch.setattr(census, "_BLOCK_PIXELS", 100)
    features = FEATURES[:3] if form == "a.shp" else FEATURES  # A Shapefile has one kind of geometry.
    path = geojson_file(tmp_path / "a.geojson", features, UTM)
    if form == "degrees.geojson":
        moved = [
            one | {"geometry": warp.transform_geom(UTM, "EPSG:4326", one["geometry"])} for one in features
        ]
        path = geojson_file(tmp_path / form, moved)
    elif form != "a.geojson":
        from pyogrio import raw

        meta, _, geometry, columns = raw.read(path)
        path = tmp_path / form
        raw.write(str(path), geometry, columns, meta["fields"], crs=UTM, geometry_type=meta["geometry_type"])
    masks, (classes,) = read_all([path], grid=grid, field=field)
    assert masks.legend == Legend((3, 7), names={3: "wood", 7: "pond"})
    assert np.argwhere(classes != DRAWN).tolist() == ([[18, 15]] if form == "a.shp" else [])


def test_ignore_takes_a_name_and_none_makes_a_class_of_the_rest(tmp_path, grid):
    paths = [geojson_file(tmp_path / "a.geojson", FEATURES, UTM)]
    masks, (classes,) = read_all(paths, ["pond", "none"], grid=grid, field="label")
    assert masks.legend.classes == (0, 3)
    np.testing.assert_array_equal(classes, np.select([DRAWN == 7, DRAWN == 3], [-1, 3], 0))


@pytest.mark.parametrize(("field", "message"), [(None, "not clear which"), ("kind", "no field 'kind'")])
def test_the_fields_are_named_if_the_class_is_in_doubt(tmp_path, grid, field, message):
    with pytest.raises(ValueError, match=f"{message}.*--field.*id, label"):
        read_all([geojson_file(tmp_path / "a.geojson", FEATURES, UTM)], grid=grid, field=field)


def test_map_coordinates_need_an_image_with_a_place(tmp_path):
    with pytest.raises(ValueError, match="no transform"):
        read_all([geojson_file(tmp_path / "a.geojson", FEATURES, UTM)], grid=Grid((9, 9)), field="id")


def test_qupath_files_are_in_pixels_and_keep_planes_names_and_colours(tmp_path):
    tumour = rectangle(
        1, 0, 3, 2, objectType="annotation", classification={"name": "Tumor", "color": [200, 0, 0]}
    )
    tumour["geometry"]["plane"] = {"c": -1, "z": 1, "t": 0}
    stroma = rectangle(0, 2, 1, 3, classification={"name": "Stroma", "colorRGB": -6895466})
    frame = rectangle(0, 0, 4, 3, classification={"name": "Region*"})
    paths = [geojson_file(tmp_path / "a.geojson", [tumour]), tmp_path / "b.geojson"]
    paths[1].write_text(json.dumps([stroma, frame, rectangle(0, 0, 1, 1, objectType="annotation")]))
    masks, arrays = read_all(paths, grid=Grid((2, 3, 4), "ZYX"))
    assert masks.legend == Legend((1, 2), palette={1: 0x96C896, 2: 0xC80000}, names={1: "Stroma", 2: "Tumor"})
    expected = np.full((2, 2, 3, 4), -1)
    expected[0, 1, :2, 1:3] = 2
    expected[1, 0, 2, 0] = 1
    np.testing.assert_array_equal(arrays, expected)


def test_each_polygon_is_an_object(tmp_path):
    path = geojson_file(tmp_path / "a.geojson", [rectangle(0, 0, 2, 1), rectangle(2, 0, 3, 1)])
    assert read_all([path], grid=Grid((1, 4)), objects=True)[1][0].tolist() == [[1, 1, 2, 0]]


def test_a_polygon_smaller_than_a_pixel_labels_that_pixel(tmp_path):
    path = geojson_file(tmp_path / "a.geojson", [rectangle(2.1, 0.1, 2.3, 0.3, kind=5)])
    assert read_all([path], grid=Grid((1, 4)))[1][0].tolist() == [[-1, -1, 5, -1]]


def test_a_field_called_classification_does_not_make_a_qupath_file(tmp_path, grid):
    feature = on_map((0, 24), (0, 30), classification="wood")
    feature["geometry"] = warp.transform_geom(UTM, "EPSG:4326", feature["geometry"])
    assert (read_all([geojson_file(tmp_path / "a.geojson", [feature])], grid=grid)[1][0] == 1).all()


@pytest.mark.parametrize("orientation", [[[0, -1], [1, 1], [2, 1]], [[2, 1], [0, -1], [1, -1]]])
def test_the_mask_of_a_scan_may_be_stored_in_another_orientation(tmp_path, orientation):
    nibabel = pytest.importorskip("nibabel")
    voxels = np.random.default_rng(0).integers(0, 3, (5, 6, 7), np.uint8)
    scan = nibabel.Nifti1Image(voxels, nibabel.affines.from_matvec(np.diag([1, 2, 3]), [10, -4, 7]))
    nibabel.save(scan, tmp_path / "scan.nii")
    nibabel.save(scan.as_reoriented(np.array(orientation)), tmp_path / "mask.nii")
    with open_image(tmp_path / "scan.nii") as image:
        masks, (classes,) = read_all([tmp_path / "mask.nii"], grid=image.grid)
    np.testing.assert_array_equal(classes, voxels.T)
    box = Box((1, 0, 2), (3, 5, 5))
    with masks.open(masks.pairs[0]) as labels:
        np.testing.assert_array_equal(labels.read(box)[..., 0], voxels.T[box.slices])


@pytest.mark.parametrize("shape", [(5, 6, 1), (5, 6, 7, 2), (5, 6, 1, 2)])
def test_the_mask_of_one_slice_or_of_a_time_lapse_is_turned_too(tmp_path, shape):
    nibabel = pytest.importorskip("nibabel")
    voxels = np.random.default_rng(0).integers(0, 3, shape, np.uint8)
    scan = nibabel.Nifti1Image(voxels, nibabel.affines.from_matvec(np.diag([1, 2, 3]), [10, -4, 7]))
    nibabel.save(scan, tmp_path / "scan.nii")
    nibabel.save(scan.as_reoriented(np.array([[0, -1], [1, -1], [2, 1]])), tmp_path / "mask.nii")
    with open_image(tmp_path / "scan.nii") as image:
        _, (classes,) = read_all([tmp_path / "mask.nii"], grid=image.grid)
    np.testing.assert_array_equal(classes.squeeze(), voxels.T.squeeze())


@pytest.mark.parametrize("kind", [int, float])
def test_codes_of_ten_digits_are_numbers_if_they_fit_and_else_names(tmp_path, kind):
    def legend_of(code):
        path = geojson_file(tmp_path / f"{code}.geojson", [rectangle(0, 0, 2, 1, crop=kind(code))])
        return read_all([path], grid=Grid((1, 4)))[0].legend

    assert legend_of(1_101_010_100) == Legend((1_101_010_100,))
    assert legend_of(3_301_010_101) == Legend((1,), names={1: "3301010101"})


def test_names_take_codes_that_start_at_zero_unless_that_is_the_space_around(tmp_path):
    features = [rectangle(0, 0, 1, 1, code=0, name="wood"), rectangle(1, 0, 2, 1, code=1, name="pond")]
    paths = [geojson_file(tmp_path / "a.geojson", features)]
    assert read_all(paths, grid=Grid((1, 3)), field="name")[1][0].tolist() == [[0, 1, -1]]
    assert read_all(paths, ["none"], grid=Grid((1, 3)), field="name")[1][0].tolist() == [[2, 1, 0]]


@pytest.mark.parametrize("kind", ["wood", 1])
def test_a_file_whose_features_have_no_class_goes_with_any_other(tmp_path, kind):
    paths = [
        geojson_file(tmp_path / "a.geojson", [rectangle(0, 0, 1, 1, kind=kind)]),
        geojson_file(tmp_path / "b.geojson", [rectangle(0, 0, 1, 1, kind=None)]),
    ]
    _, arrays = read_all(paths, ["none"], grid=Grid((1, 2)))
    np.testing.assert_array_equal(arrays, [[[1, 0]], [[0, 0]]])


def test_an_annotation_that_holds_detections_is_no_object(tmp_path):
    features = [
        rectangle(0, 0, 3, 1, objectType="annotation"),
        rectangle(1, 0, 2, 1, objectType="cell"),
        rectangle(3, 0, 4, 1, objectType="annotation"),
    ]
    path = geojson_file(tmp_path / "a.geojson", features)
    assert read_all([path], grid=Grid((1, 4)), objects=True)[1][0].tolist() == [[0, 2, 0, 3]]


def test_an_undefined_projection_is_none(tmp_path, grid):
    path = geojson_file(tmp_path / "a.geojson", FEATURES, UTM)
    from pyogrio import raw

    meta, _, geometry, columns = raw.read(path)
    path = tmp_path / "a.gpkg"
    undefined = 'LOCAL_CS["Undefined Cartesian SRS"]'
    raw.write(str(path), geometry, columns, meta["fields"], crs=undefined, geometry_type="Unknown")
    np.testing.assert_array_equal(read_all([path], grid=grid, field="id")[1][0], DRAWN)


@pytest.mark.parametrize("far", [(104, 1, 106, -1), (-170, 50, -160, -50)])
def test_features_on_the_far_side_of_the_earth_do_no_harm(tmp_path, grid, far):
    near = [one | {"geometry": warp.transform_geom(UTM, "EPSG:4326", one["geometry"])} for one in FEATURES]
    path = geojson_file(tmp_path / "a.geojson", [*near, rectangle(*far, id=3, label="wood")])
    np.testing.assert_array_equal(read_all([path], grid=grid, field="id")[1][0], DRAWN)


@pytest.mark.parametrize("crs", ["EPSG:3857", "ESRI:54009", "EPSG:6933"])
def test_no_feature_is_far_from_a_map_of_the_world(tmp_path, crs):
    image = geo_file(tmp_path / "image.tif", BLOCKS[:10, :20], -20_037_508, 10_000_000, 2_003_750.8, crs=crs)
    features = [rectangle(west, 30, west + 40, -30, kind=1 + (west > 0)) for west in (-150, 110)]
    with open_image(image) as opened:
        masks, _ = read_all([geojson_file(tmp_path / "a.geojson", features)], grid=opened.grid)
    assert masks.legend.classes == (1, 2)


def test_ignore_takes_a_name_that_is_made_of_digits(tmp_path):
    features = [rectangle(x, 0, x + 1, 1, kind=kind) for x, kind in enumerate(["10", "2", "2a"])]
    path = geojson_file(tmp_path / "a.geojson", features)
    assert read_all([path], ["10"], grid=Grid((1, 3)))[1][0].tolist() == [[-1, 2, 3]]
