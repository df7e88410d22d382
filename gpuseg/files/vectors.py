"""Polygons, lines and points as a mask: GeoPackage, Shapefile and GeoJSON, QuPath's too."""

import functools
import json
import math
import re
from collections.abc import Mapping
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from gpuseg.core.box import Box
from gpuseg.files.errors import Refusal, blaming
from gpuseg.files.grid import Grid
from gpuseg.files.label_source import Coding, LabelSource, from_planes
from gpuseg.files.placing import NoOverlap, crs_of, transform_of

VECTOR_SUFFIXES = frozenset({".geojson", ".gpkg", ".shp"})
_NO_PROJECTION = r'^\w+\["Undefined'  # How a GeoPackage says that it has none.
_WIDEST_SCENE = 60  # In degrees. The bounds of a wider image may wrap round the earth.
_QUPATH_CLASS = "classification"
_QUPATH_FIELDS = {"objectType", "object_type"}
_QUPATH_DETECTIONS = {"detection", "cell", "tile"}
_QUPATH_FRAME = "Region*"  # QuPath's class for a frame round the area of interest.


class Layer(NamedTuple):
    """The features of a file."""

    shapes: np.ndarray
    fields: dict[str, list[Any]]
    crs: str | None
    planes: list[tuple[int, int]] | None = None
    """The T and Z of each feature, if they come from QuPath, and so are in pixels."""
    colours: Mapping[str, int] = {}
    may_be_degrees: bool = False
    """GeoJSON that names no projection ought to be in longitude and latitude."""


def is_vector(path: Path) -> bool:
    return path.suffix.lower() in VECTOR_SUFFIXES | {".json"}


def is_in_pixels(path: Path) -> bool:
    """Whether the features are known to lie on one image, and not on a map."""
    return _read_layer(path, path.stat().st_mtime_ns).planes is not None


@functools.lru_cache(maxsize=1)  # One file may serve a whole folder of images.
def _read_layer(path: Path, modified: int) -> Layer:
    try:
        import pyogrio  # noqa: F401
        import shapely  # noqa: F401
    except ImportError:
        raise ValueError(f"{path}: polygons need the extra geo; pip install 'gpuseg[geo]'") from None
    with blaming(path):
        return _read_geojson(path) if path.suffix.lower().endswith("json") else _read_with_gdal(path)


def open_vectors(
    path: Path,
    grid: Grid,
    field: str | None = None,
    *,
    objects: bool = False,
    outside: int = -1,
    downsample: float = 1.0,
) -> LabelSource:
    """The features drawn on ``grid``, smaller ones on top, with the class that ``field`` gives them.

    With ``objects`` each has an id of its own. A polygon takes the pixels whose centres it holds.
    ``downsample`` is the size of a pixel for features that are in the pixels of the full-size image.
    """
    layer = _read_layer(path, path.stat().st_mtime_ns)
    import shapely
    from rasterio import Affine
    from rasterio.features import rasterize

    with blaming(path):
        values, coding = _object_ids(layer) if objects else _classes(layer, field, lowest=outside + 1)
        drawn = (values >= 0) & ~shapely.is_missing(layer.shapes) & ~shapely.is_empty(layer.shapes)
        planes = _plane_numbers(layer, grid)[drawn]
        shapes = _in_pixels(layer, grid, downsample)[drawn]
    values = values[drawn]
    areas = shapely.area(shapes)
    specks = (areas > 0) & (areas < 1)  # They may hold the centre of no pixel.
    shapes[specks] = shapely.point_on_surface(shapes[specks])
    tree = shapely.STRtree(shapes)
    if len(shapes) and not len(tree.query(shapely.box(0, 0, grid.shape[-1], grid.shape[-2]))):
        raise NoOverlap

    def draw(plane: int, box: Box) -> np.ndarray:
        near = np.sort(tree.query(shapely.box(*box.start[::-1], *box.stop[::-1])))
        near = near[planes[near] == plane]
        if not len(near):
            return np.broadcast_to(np.int32(outside), box.shape)
        near = near[np.argsort(-areas[near], kind="stable")]
        features = zip(shapes[near], values[near].tolist(), strict=True)
        canvas = np.full(box.shape, outside, np.int32)
        return rasterize(features, out=canvas, transform=Affine.translation(*box.start[::-1]))

    return LabelSource(grid, from_planes(grid.shape, draw), coding)


def _read_with_gdal(path: Path) -> Layer:
    import pyogrio
    import shapely

    layers = [name for name, geometry in pyogrio.list_layers(path) if geometry]
    if len(layers) != 1:
        raise Refusal(f"the file has the layers {layers}; export the one with the classes to its own file")
    meta, _, geometries, columns = pyogrio.raw.read(path, layer=layers[0], force_2d=True)
    fields = {name: column.tolist() for name, column in zip(meta["fields"], columns, strict=True)}
    crs = None if re.search(_NO_PROJECTION, meta["crs"] or "") else meta["crs"]
    return Layer(shapely.from_wkb(geometries), fields, crs)


def _read_geojson(path: Path) -> Layer:
    """GDAL would refuse QuPath's bare lists of features, and drop their planes."""
    from shapely.geometry import shape

    content = json.loads(path.read_bytes())
    if isinstance(content, list):
        content = {"features": content}
    features = [feature for feature in content.get("features", [content]) if feature["geometry"]]
    properties = [feature.get("properties") or {} for feature in features]
    names = dict.fromkeys(name for row in properties for name in row)
    fields = {name: [row.get(name) for row in properties] for name in names}
    shapes = np.array([shape(feature["geometry"]) for feature in features], object)
    has_classes = any(isinstance(entry, dict) for entry in fields.get(_QUPATH_CLASS, ()))
    if content.get("crs") or not (has_classes or _QUPATH_FIELDS & fields.keys()):
        crs = content["crs"]["properties"]["name"] if content.get("crs") else None
        return Layer(shapes, fields, crs, may_be_degrees=crs is None)
    classes = [_qupath_class(row.get(_QUPATH_CLASS)) for row in properties]
    fields[_QUPATH_CLASS] = [name for name, _ in classes]
    places = [feature["geometry"].get("plane", {}) for feature in features]
    planes = [(place.get("t", 0), place.get("z", 0)) for place in places]
    return Layer(shapes, fields, None, planes, {name: c for name, c in classes if name and c is not None})


def _qupath_class(entry: Any) -> tuple[str | None, int | None]:
    """The name and the packed colour of a classification, in the forms of QuPath's several versions."""
    if not isinstance(entry, dict):
        return entry, None
    name = entry.get("name") or ": ".join(entry.get("names", ()))
    if "color" in entry:
        return name, int.from_bytes(bytes(entry["color"][:3]))
    return name, entry["colorRGB"] & 0xFFFFFF if "colorRGB" in entry else None


def _object_ids(layer: Layer) -> tuple[np.ndarray, Coding]:
    ids = np.arange(1, len(layer.shapes) + 1)
    ids[[name == _QUPATH_FRAME for name in layer.fields.get(_QUPATH_CLASS, ())]] = -1
    ids[_parents(layer)] = -1
    return ids, Coding()


def _parents(layer: Layer) -> list[int]:
    """QuPath's annotations in which cells were detected. It exports them along with the cells."""
    import shapely

    kinds = next((layer.fields[name] for name in sorted(_QUPATH_FIELDS) if name in layer.fields), None)
    if layer.planes is None or kinds is None:
        return []
    is_detected = np.array([kind in _QUPATH_DETECTIONS for kind in kinds], bool)
    centres = shapely.STRtree(shapely.centroid(_only(layer.shapes, is_detected)))
    pairs = centres.query(_only(layer.shapes, ~is_detected), "contains")
    return [outer for outer, inner in pairs.T.tolist() if layer.planes[outer] == layer.planes[inner]]


def _classes(layer: Layer, field: str | None, lowest: int) -> tuple[np.ndarray, Coding]:
    """The class of each feature, or -1 if it has none.

    Another field may give numbers names, or give names numbers if none of those is below ``lowest``.
    """
    if not len(layer.shapes):
        return np.empty(0, int), Coding("names")
    if field is None and layer.planes is not None:
        field = _QUPATH_CLASS
    elif field is None and len(layer.fields) == 1:
        (field,) = layer.fields
    if field not in layer.fields:
        problem = f"there is no field {field!r}" if field else "it is not clear which field holds the class"
        raise Refusal(f"{problem}; pass --field with one of the file's: {', '.join(layer.fields) or 'none'}")
    columns = {name: [_cell(cell) for cell in cells] for name, cells in layer.fields.items()}
    column = columns[field]
    if odd := [cell for cell in column if isinstance(cell, float)]:
        raise Refusal(f"the field {field!r} holds {odd[0]:g}; pass a --field of whole numbers or of names")
    kinds = {type(cell) for cell in column if cell is not None}
    if kinds == {int}:
        values = np.array([-1 if cell is None else cell for cell in column])
        return values, Coding("numbers", names=_partners(column, columns, str))
    column = [None if cell is None else str(cell) for cell in column]
    numbers = _partners(column, columns, int)
    if not numbers or min(numbers.values()) < lowest:
        numbers = {name: number for number, name in enumerate(sorted(set(column) - {None}), 1)}
    names = {number: name for name, number in numbers.items()}
    palette = {number: layer.colours[name] for number, name in names.items() if name in layer.colours}
    return np.array([numbers.get(name, -1) for name in column]), Coding("names", palette, names)


def _cell(cell: Any) -> Any:
    """An attribute as an int where it is one that a class can be, and None where it is empty."""
    if isinstance(cell, float):
        if not cell.is_integer():
            return None if math.isnan(cell) else cell
        cell = int(cell)
    if cell is None or (text := str(cell).strip()) in ("", _QUPATH_FRAME):
        return None
    is_number = re.fullmatch(r"-?[0-9]{1,10}", text) and abs(int(text)) < 2**31
    return int(text) if is_number else text


def _partners(column: list[Any], columns: dict[str, list[Any]], kind: type) -> dict[Any, Any]:
    """For each value of ``column``, that of the first field of ``kind`` which goes with it one to one."""
    for other in columns.values():
        pairs = {(ours, theirs) for ours, theirs in zip(column, other, strict=True) if ours is not None}
        partners = dict(pairs)
        if len(pairs) == len(partners) == len(set(partners.values())) and all(
            isinstance(partner, kind) for partner in partners.values()
        ):
            return partners
    return {}


def _plane_numbers(layer: Layer, grid: Grid) -> np.ndarray:
    n_planes = math.prod(grid.shape[:-2])
    if layer.planes is None:
        if n_planes > 1 and len(layer.shapes):
            raise Refusal(f"the image has {n_planes:,} planes, and the features do not say on which they lie")
        return np.zeros(len(layer.shapes), int)
    sizes = dict(zip(grid.axes, grid.shape, strict=True))
    n_times, depth = sizes.get("T", 1), sizes.get("Z", 1)
    if any(t >= n_times or z >= depth for t, z in layer.planes):
        raise Refusal(f"some features lie beyond the image's {n_times} times and {depth} planes")
    return np.array([t * depth + z for t, z in layer.planes], int)


def _in_pixels(layer: Layer, grid: Grid, downsample: float) -> np.ndarray:
    """The shapes in columns and rows of ``grid``."""
    import shapely
    from rasterio.warp import transform as reproject

    to_map = transform_of(grid)
    if to_map is None and layer.crs:
        raise Refusal("the features are in map coordinates, but the image has no transform that places it")
    if to_map is None or layer.planes is not None:
        return shapely.transform(layer.shapes, lambda points: points / downsample)
    crs = layer.crs
    if layer.may_be_degrees and (np.abs(shapely.get_coordinates(layer.shapes)) <= (180, 90)).all():
        crs = "OGC:CRS84"

    def place(points: np.ndarray) -> np.ndarray:
        xs, ys = points.T
        if crs and crs_of(grid) and len(points):
            xs, ys = np.array(reproject(crs, crs_of(grid), xs, ys))
        return np.column_stack(~to_map * (xs, ys))

    is_near = _near(layer.shapes, crs, grid)
    return shapely.transform(_only(layer.shapes, is_near), place)


def _near(shapes: np.ndarray, crs: str | None, grid: Grid) -> np.ndarray:
    """Which features may reach the image. On the far side of the earth, its projection fails or tears them."""
    import shapely
    from rasterio.crs import CRS
    from rasterio.warp import transform as reproject
    from rasterio.warp import transform_bounds

    everything = np.ones(len(shapes), bool)
    if not (crs and crs_of(grid) and CRS.from_user_input(crs).is_geographic):
        return everything
    height, width = grid.shape[-2:]
    # With a margin as wide as the image.
    steps = np.linspace(-1, 2, 8)
    xs, ys = transform_of(grid) * (np.repeat(steps, 8) * width, np.tile(steps, 8) * height)
    try:
        lattice = reproject(crs_of(grid), crs, xs, ys)
        west, south, east, north = transform_bounds(crs_of(grid), crs, min(xs), min(ys), max(xs), max(ys))
    except Exception:  # GDAL's errors have no public class.
        return everything
    if east < west:
        east += 360
    if not np.isfinite(lattice).all() or east - west > _WIDEST_SCENE:
        return everything
    left, bottom, right, top = shapely.bounds(shapes).T
    beside = [(left <= east + turn) & (right >= west + turn) for turn in (-360, 0, 360)]
    return np.any(beside, axis=0) & (bottom <= north) & (top >= south)


def _only(shapes: np.ndarray, wanted: np.ndarray) -> np.ndarray:
    """The shapes in their places, with None for those that are not wanted."""
    kept = shapes.copy()
    kept[~wanted] = None
    return kept
