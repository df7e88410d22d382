"""Tables and polygons, from boxes of labels."""

import csv
import json

import numpy as np
import pytest
import tifffile
from hypothesis import given
from hypothesis import strategies as st
from hypothesis.extra.numpy import array_shapes, arrays
from scipy import ndimage
from skimage.measure import regionprops_table

from gpuseg.files.grid import Reading
from gpuseg.files.images import open_image
from gpuseg.files.polygons import polygon_sink, polygon_suffix
from gpuseg.files.stamps import read_kind
from gpuseg.files.tables import table_sink
from tests.files.notes import read_stamp

LABELS = np.zeros((12, 16), np.int32)
LABELS[1:8, 2:9] = 5
LABELS[3:5, 4:6] = 2
LABELS[9:, 10:] = LABELS[0, 15] = 7
LABELS[11, :3] = -1
PIXELS = np.random.default_rng(0).integers(0, 255, LABELS.shape, np.uint8)


def feed(sink, path, image_path, labels, kind, backend, reading=Reading(), **options):  # noqa: B008
    with open_image(image_path, reading) as image, sink(path, image, kind, backend, **options) as write:
        for box in image.bounds.grid(5):
            write(box, labels[box.slices])
    return path


def columns(path):
    with open(path, encoding="utf-8", newline="") as file:
        return {name: cells for name, *cells in zip(*csv.reader(file), strict=True)}


def numbers(cells):
    return np.array(cells, float)


def calibrated(path, pixels=PIXELS, axes="YX"):
    metadata = {"axes": axes, "unit": "um", "spacing": 3}
    tifffile.imwrite(path, pixels, imagej=True, resolution=(2, 2), metadata=metadata)
    return path


def mapped(path, crs, transform, pixels=PIXELS):
    rasterio = pytest.importorskip("rasterio")
    layout = {"height": len(pixels), "width": pixels.shape[1], "count": 1, "dtype": "uint8"}
    with rasterio.open(path, "w", crs=crs, transform=rasterio.Affine(*transform), **layout) as file:
        file.write(pixels, 1)
    return path


def test_objects_are_in_the_units_of_the_file(backend, tmp_path):
    table = columns(
        feed(table_sink, tmp_path / "a.csv", calibrated(tmp_path / "a.tif"), LABELS, "objects", backend)
    )
    names = ("label", "area", "centroid", "bbox", "intensity_std", "axis_major_length", "perimeter")
    expected = regionprops_table(LABELS.clip(0), PIXELS, names, spacing=(0.5, 0.5))
    assert {"area (um^2)", "centroid-0 (um)", "perimeter (um)", "bbox-0"} <= table.keys()
    table = {name.partition(" ")[0]: cells for name, cells in table.items()}
    for name, column in expected.items():
        assert numbers(table[name]) == pytest.approx(column)


def test_a_stack_is_measured_by_plane_or_as_a_volume(cpu, tmp_path):
    image = calibrated(tmp_path / "a.tif", np.stack([PIXELS] * 7), "ZYX")
    labels = np.stack([LABELS] * 7)
    planes = columns(feed(table_sink, tmp_path / "a.csv", image, labels, "regions", cpu))
    assert numbers(planes["plane"]).tolist() == np.repeat(range(7), 3).tolist()
    solids = columns(feed(table_sink, tmp_path / "a.csv", image, labels, "regions", cpu, ndim=3))
    assert numbers(solids["area (um^3)"]) == pytest.approx(21 * numbers(planes["area (um^2)"][:3]))
    with pytest.raises(ValueError, match="polygons are flat"):
        feed(polygon_sink, tmp_path / "a.geojson", image, labels, "regions", cpu, ndim=3)


def test_classes_have_fractions_and_their_names_stay_text(cpu, tmp_path):
    names = {0: "=1+1", 2: " @x", 5: 'a, "b"', 7: "-3"}
    image = calibrated(tmp_path / "a.tif")
    table = columns(feed(table_sink, tmp_path / "a.csv", image, LABELS, "classes", cpu, names=names))
    assert table["name"] == ["'=1+1", "' @x", 'a, "b"', "'-3"]
    assert numbers(table["fraction"]) == pytest.approx(np.array([121, 4, 45, 19]) / 189)


def test_a_map_in_degrees_gives_square_metres(cpu, tmp_path):
    globe = mapped(tmp_path / "a.tif", "EPSG:4326", (22.5, 0, -180, 0, -15, 90))
    labels = np.ones(LABELS.shape, np.int32)
    labels[4:] = 2
    table = columns(feed(table_sink, tmp_path / "a.csv", globe, labels, "objects", cpu))
    assert numbers(table["area (m^2)"]) == pytest.approx(np.array([0.25, 0.75]) * 510.07e12, rel=0.01)
    assert numbers(table["centroid-y (degree)"]) == pytest.approx([60, -30])
    assert table["crs"] == ["EPSG:4326"] * 2


def test_a_file_is_ours_until_it_is_edited_and_a_failure_leaves_the_old_one(cpu, tmp_path):
    image = calibrated(tmp_path / "a.tif")
    for stamp in ("old", "new"):
        path = feed(table_sink, tmp_path / "a.csv", image, LABELS, "objects", cpu, stamp=stamp)
    with pytest.raises(TypeError):
        feed(table_sink, path, image, None, "objects", cpu)
    assert read_stamp(path) == "new"
    path.write_text(path.read_text() + "mine")
    assert (read_kind(path), read_stamp(path)) == ("table", None)


@pytest.mark.parametrize("kind", ["objects", "classes"])
@given(
    arrays(
        np.int32,
        array_shapes(min_dims=2, max_dims=2, max_side=8),
        elements=st.integers(-1, 2),
        fill=st.nothing(),
    )
)
def test_polygons_are_valid_and_cover_just_their_pixels(cpu, tmp_path, kind, labels):
    shapely = pytest.importorskip("shapely")
    pytest.importorskip("rasterio")
    np.save(tmp_path / "a.npy", np.zeros(labels.shape, np.uint8))
    path = feed(polygon_sink, tmp_path / "a.geojson", tmp_path / "a.npy", labels, kind, cpu)
    rows, across = np.indices(labels.shape) + 0.5
    drawn = np.zeros(labels.shape, int)
    features = json.loads(path.read_text())["features"]
    for feature in features:
        shape = shapely.geometry.shape(feature["geometry"])
        properties = feature["properties"]
        inside = shapely.contains_xy(shape, across, rows)
        drawn += inside
        assert shape.is_valid
        assert (labels[inside] == properties["class" if kind == "classes" else "label"]).all()
        assert properties["measurements"]["area"] == shape.area == inside.sum()
        assert properties["measurements"]["centroid-0"] == pytest.approx(shape.centroid.y - 0.5)
        assert properties["measurements"]["centroid-1"] == pytest.approx(shape.centroid.x - 0.5)
    assert np.array_equal(drawn, labels >= (kind == "objects"))
    counts = [ndimage.label(labels == value)[1] for value in range(3)]
    assert len(features) == (sum(counts) if kind == "classes" else np.count_nonzero(counts[1:]))


@pytest.mark.parametrize(("kind", "count"), [("objects", 3), ("classes", 5)])
@pytest.mark.parametrize("crs", ["EPSG:32617", None])
def test_a_geopackage_lies_on_the_map(cpu, tmp_path, kind, count, crs):
    pyogrio = pytest.importorskip("pyogrio.raw")
    shapely = pytest.importorskip("shapely")
    image = mapped(tmp_path / "a.tif", crs, (24, 9, 6e5, 18, -12, 4e6))
    with open_image(image) as opened:
        path = tmp_path / f"a{polygon_suffix(opened)}"
    feed(polygon_sink, path, image, LABELS, kind, cpu, names={5: "water"}, stamp="s")
    meta, _, geometries, values = pyogrio.read(path)
    table = {name.partition(" ")[0]: column for name, column in zip(meta["fields"], values, strict=True)}
    shapes = shapely.from_wkb(geometries)
    assert (len(shapes), read_stamp(path)) == (count, "s")
    assert crs is None or meta["crs"] == crs
    assert shapely.is_valid(shapes).all()
    assert table["area"] == pytest.approx(shapely.area(shapes))
    assert table["centroid-x"] == pytest.approx(shapely.get_x(shapely.centroid(shapes)), abs=1e-6)
    assert table["centroid-y"] == pytest.approx(shapely.get_y(shapely.centroid(shapes)), abs=1e-6)
    assert len(pyogrio.read(feed(polygon_sink, path, image, LABELS * 0 - 1, kind, cpu))[2]) == 0


def test_axes_are_measured_on_a_sheared_map(cpu, tmp_path):
    image = mapped(tmp_path / "a.tif", "EPSG:32617", (10, 8, 6e5, 1, -10, 4e6))
    table = columns(feed(table_sink, tmp_path / "a.csv", image, LABELS, "objects", cpu))
    for row, label in enumerate((2, 5, 7)):
        down, across = np.nonzero(label == LABELS)
        variances = np.linalg.eigvalsh(np.cov(10 * across + 8 * down, across - 10 * down, bias=True))
        lengths = [float(table[f"axis_{name}_length (m)"][row]) for name in ("minor", "major")]
        assert lengths == pytest.approx(4 * np.sqrt(variances))


def outlines_on(crs, transform, labels, to_crs):
    """Of each label from 1 up, with a vertex at every pixel."""
    shapely = pytest.importorskip("shapely")
    warp = pytest.importorskip("rasterio.warp")
    matrix = np.reshape(transform, (2, 3))

    def moved(points):
        return np.transpose(warp.transform(crs, to_crs, *(points @ matrix[:, :2].T + matrix[:, 2]).T))

    for label in range(1, labels.max() + 1):
        y, x = np.nonzero(labels == label)
        yield shapely.transform(shapely.union_all(shapely.box(x, y, x + 1, y + 1)), moved)


@pytest.mark.parametrize(
    ("crs", "x", "y"),
    [
        ("EPSG:3857", 1e6, 8.4e6),
        ("EPSG:3857+5773", 20037400, 8.4e6),
        ("EPSG:3413", -80, 60),
        ("EPSG:3035", 7e6, 6e6),
        ("ESRI:54008", 6e6, 6e6),
        ("+proj=merc +ellps=intl +towgs84=-87,-98,-121 +units=ft", 1e6, 2e7),
    ],
)
def test_a_map_that_is_not_true_to_scale_is_measured_on_the_ground(cpu, tmp_path, crs, x, y):
    warp = pytest.importorskip("rasterio.warp")
    labels = 1 + (np.random.default_rng(0).random(LABELS.shape) < 0.3).astype(np.int32)
    transform = (10, 2, x, 1, -10, y)
    image = mapped(tmp_path / "a.tif", crs, transform)
    table = columns(feed(table_sink, tmp_path / "a.csv", image, labels, "objects", cpu))
    table = {name.partition(" ")[0]: cells for name, cells in table.items()}
    [longitude], [latitude] = warp.transform(crs, "EPSG:4326", [x], [y])
    local = (
        f"+proj=aeqd +lon_0={longitude} +lat_0={latitude} +datum=WGS84 +units={'ft' if 'ft' in crs else 'm'}"
    )
    areas = [outline.area for outline in outlines_on(crs, transform, labels, local)]
    assert numbers(table["area"]) == pytest.approx(areas, rel=1e-3)
    for row in range(2):
        down, across = np.add(np.nonzero(labels == row + 1), 0.5)
        on_map = x + 10 * across + 2 * down, y + across - 10 * down
        variances = np.linalg.eigvalsh(np.cov(warp.transform(crs, local, *on_map), bias=True))
        lengths = [float(table[f"axis_{name}_length"][row]) for name in ("minor", "major")]
        assert lengths == pytest.approx(4 * np.sqrt(variances), rel=1e-3)
        assert float(table["centroid-y"][row]) == pytest.approx(on_map[1].mean(), abs=1e-3)


def test_large_classes_in_web_mercator_have_their_ground_areas(cpu, tmp_path):
    pyogrio = pytest.importorskip("pyogrio.raw")
    labels = np.ones(LABELS.shape, np.int32)
    labels[8:, 5:] = 2
    transform = (3e5, 0, 0, 0, -3e5, 1e7)
    image = mapped(tmp_path / "a.tif", "EPSG:3857", transform)
    areas = [outline.area for outline in outlines_on("EPSG:3857", transform, labels, "EPSG:6933")]
    table = columns(feed(table_sink, tmp_path / "a.csv", image, labels, "classes", cpu))
    assert numbers(table["area (m^2)"]) == pytest.approx(areas, rel=0.003)
    meta, _, _, values = pyogrio.read(feed(polygon_sink, tmp_path / "a.gpkg", image, labels, "classes", cpu))
    assert values[list(meta["fields"]).index("area (m^2)")] == pytest.approx(areas, rel=0.003)


@pytest.mark.parametrize(
    ("crs", "x", "y"),
    [
        ("EPSG:32617", 2e5, 4e6),
        ("EPSG:2263", 1e6, 2e5),
        ('LOCAL_CS["site",UNIT["metre",1]]', 0, 0),
        ("+proj=ortho +datum=WGS84", 7e6, 7e6),
    ],
)
def test_a_map_that_is_true_to_scale_or_off_the_globe_keeps_its_plane(cpu, tmp_path, crs, x, y):
    image = mapped(tmp_path / "a.tif", crs, (10, 0, x, 0, -10, y))
    table = columns(feed(table_sink, tmp_path / "a.csv", image, LABELS, "objects", cpu))
    [areas] = (cells for name, cells in table.items() if name.startswith("area"))
    assert numbers(areas).tolist() == [400, 4500, 1900]
