"""Labels as polygons with their measurements, along the edges of the pixels, by GDAL's tracing."""

import importlib.util
import itertools
import json
import math
import shutil
import tempfile
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from gpuseg.backends import Array, Backend, on_gpu
from gpuseg.core.box import Box
from gpuseg.files.errors import PathLike
from gpuseg.files.grid import Grid
from gpuseg.files.images import OpenImage
from gpuseg.files.note import make_note
from gpuseg.files.side_notes import replacing_with_note
from gpuseg.files.tables import Table, Tabulator, Write, class_columns, section_columns, sections_of
from gpuseg.files.units import Units

_SHIFT = 1  # rasterio warns of a raster whose transform is the identity.
_STAGING = {"driver": "GTiff", "tiled": True, "interleave": "band", "compress": "deflate", "zlevel": 1}
_UNKNOWN_PLANE = 'LOCAL_CS["Undefined Cartesian SRS"]'
_NO_MEASUREMENTS = ("frame", "plane", "label", "class", "name", "crs")


class Features(NamedTuple):
    """Those of one plane. Each has one or more polygons, which are an outer ring and any holes."""

    points: np.ndarray
    """(n_points, 2): x and y in pixels from the corner of the image."""
    rings: np.ndarray
    polygons: np.ndarray
    features: np.ndarray
    """Where each ring starts among the points, each polygon among the rings, and each feature among the polygons.

    Each has one more entry for the end.
    """
    table: Table


def polygon_suffix(image: OpenImage | Grid) -> str:
    place = (image if isinstance(image, Grid) else image.grid).georeference
    return ".gpkg" if place and place.transform else ".geojson"


@contextmanager
def polygon_sink(
    path: PathLike,
    image: OpenImage,
    kind: str,
    backend: Backend,
    *,
    names: Mapping[int, str] | None = None,
    ndim: int = 2,
    stamp: str = "",
    fields: Mapping[str, Any] | None = None,
    grid: Grid | None = None,
    downsample: float = 1,
) -> Iterator[Write]:
    """As ``table_sink``, for a GeoPackage or for GeoJSON. A region or an object is one feature, and so is each patch
    of a class.

    GeoJSON is in pixels, times the ``downsample`` of the image's level in its pyramid.
    """
    import rasterio
    from rasterio.windows import Window

    grid = grid or image.grid
    is_map = Path(path).suffix.lower() == ".gpkg"
    if min(ndim, len(grid.shape)) > 2:
        raise ValueError(
            "polygons are flat, and these labels are of a volume; save a table, or work plane by plane"
        )
    if is_map and not all(map(importlib.util.find_spec, ("pyogrio", "shapely"))):
        raise ValueError(
            "a GeoPackage needs pyogrio and shapely; install them with pip install 'gpuseg[geo]'"
        )
    tabulator = None if kind == "classes" else Tabulator(backend, grid, image, kind)
    *stack, height, width = grid.shape
    bands = {index: band for band, index in enumerate(np.ndindex(*stack), 1)}
    layout = {"height": height, "width": width, "count": len(bands), "dtype": "int32", "bigtiff": "if_safer"}
    with tempfile.TemporaryDirectory(prefix="gpuseg-") as folder:
        staged = Path(folder, "labels.tif")
        shift = rasterio.Affine.translation(_SHIFT, _SHIFT)
        with rasterio.open(staged, "w", transform=shift, **layout, **_STAGING) as raster:

            def write(box: Box, labels: Array) -> None:
                if tabulator:
                    tabulator.add(box, labels)
                values = labels.get() if on_gpu(labels) else labels
                for index, place, part in sections_of(box, 2):
                    raster.write(values[place], bands[index], window=Window.from_slices(*part.slices))

            yield write

        tables = tabulator.tables() if tabulator else {}
        with rasterio.open(staged) as raster:
            planes = [
                _trace(rasterio.band(raster, band), tables.get(index), grid, index, names or {})
                for index, band in bands.items()
            ]
        with replacing_with_note(path, make_note("polygons", stamp, fields or {})) as temporary:
            if is_map:
                shutil.move(_write_geopackage(Path(folder, f"{kind}.gpkg"), planes, grid), temporary)
            else:
                _write_geojson(temporary, planes, downsample)


def _trace(
    band: Any, table: Table | None, grid: Grid, index: tuple[int, ...], names: Mapping[int, str]
) -> Features:
    """A feature for each row of ``table``, or without one, for each patch."""
    from rasterio.features import shapes

    wanted = None if table is None else set(table["label"].tolist())
    found = [
        (int(value), [np.array(ring, np.int32) - _SHIFT for ring in shape["coordinates"]])
        for shape, value in shapes(band, connectivity=4)
        if (value >= 0 if wanted is None else value in wanted)
    ]
    found.sort(key=lambda polygon: polygon[0])
    values = np.array([value for value, _ in found], np.int64)
    all_rings = [ring for _, rings in found for ring in rings]
    points = np.concatenate([np.empty((0, 2), np.int32), *all_rings])
    rings = np.cumsum([0, *map(len, all_rings)])
    polygons = np.cumsum([0, *(len(own) for _, own in found)])
    if table is not None:
        return Features(
            points, rings, polygons, np.append(np.searchsorted(values, table["label"]), len(found)), table
        )
    n_pixels, centroid, variances = _patch_moments(points, rings, polygons)
    units = Units.of(grid, 2)
    table = section_columns(grid, index, len(found)) | class_columns(values, names)
    area = n_pixels * units.pixel_at(centroid, variances)[1]
    table |= {"num_pixels": n_pixels, units.named("area", 2): area}
    return Features(points, rings, polygons, np.arange(len(found) + 1), table | units.positions(centroid))


def _patch_moments(
    points: np.ndarray, rings: np.ndarray, polygons: np.ndarray
) -> tuple[np.ndarray, list[np.ndarray], list[np.ndarray]]:
    """Each polygon's pixels, centroid and variances, by Green's theorem. Holes run against their outer ring."""
    x, y = points.T.astype(np.int64)
    rise = np.diff(y, append=0)
    rise[rings[1:] - 1] = 0
    starts = rings[polygons[:-1]]
    area = np.add.reduceat(x * rise, starts)
    down = np.add.reduceat(x * rise * (y + rise / 2), starts) / area
    across = np.add.reduceat(x * rise * (x / 2), starts) / area
    down_squared = np.add.reduceat(x * rise * (y * (y + rise) + rise**2 / 3), starts) / area
    across_squared = np.add.reduceat(x * rise * (x**2 / 3), starts) / area
    variances = [down_squared - down**2, across_squared - across**2]
    of_centres = [np.maximum(variance - 1 / 12, 0) for variance in variances]
    return np.abs(area), [down - 0.5, across - 0.5], of_centres


def _write_geopackage(path: Path, planes: Sequence[Features], grid: Grid) -> Path:
    import pyogrio.raw
    import shapely

    assert grid.georeference is not None
    units = Units.of(grid, 2)
    geometries = [
        shapely.from_ragged_array(
            shapely.GeometryType.MULTIPOLYGON,
            np.column_stack(units.on_map(*plane.points.T.astype(np.float64))),
            (plane.rings, plane.polygons, plane.features),
        )
        for plane in planes
    ]
    names = [name for name in planes[0].table if name != "crs"]
    pyogrio.raw.write(
        path,
        shapely.to_wkb(np.concatenate(geometries)),
        [np.concatenate([plane.table[name] for plane in planes]) for name in names],
        names,
        driver="GPKG",
        geometry_type="MultiPolygon",
        crs=grid.georeference.crs or _UNKNOWN_PLANE,
        dataset_options={"VERSION": "1.2"},  # Older GIS programs warn of a later one.
    )
    return path


def _write_geojson(path: Path, planes: Sequence[Features], downsample: float) -> None:
    with open(path, "w", encoding="ascii") as file:
        file.write('{"type":"FeatureCollection","features":[')
        features = itertools.chain.from_iterable(_qupath_features(plane, downsample) for plane in planes)
        for count, feature in enumerate(features):
            file.write(
                ("," if count else "") + "\n" + json.dumps(feature, separators=(",", ":"), allow_nan=False)
            )
        file.write("\n]}\n")


def _qupath_features(plane: Features, downsample: float) -> Iterator[dict[str, Any]]:
    points = plane.points if downsample == 1 else plane.points * downsample

    def rings_of(polygon: int) -> list[Any]:
        ends = plane.rings[plane.polygons[polygon] : plane.polygons[polygon + 1] + 1]
        return [points[start:stop].tolist() for start, stop in itertools.pairwise(ends)]

    rows = zip(*(column.tolist() for column in plane.table.values()), strict=True)
    for cells, span in zip(rows, itertools.pairwise(plane.features), strict=True):
        row = dict(zip(plane.table, cells, strict=True))
        polygons = list(map(rings_of, range(*span)))
        geometry: dict[str, Any] = {"type": "MultiPolygon", "coordinates": polygons}
        if len(polygons) == 1:
            geometry = {"type": "Polygon", "coordinates": polygons[0]}
        if "plane" in row or "frame" in row:
            geometry["plane"] = {"c": -1, "z": row.get("plane", 0), "t": row.get("frame", 0)}
        if "class" in row:
            classification = {"name": row.get("name") or str(row["class"])}
            properties = {"objectType": "annotation", "classification": classification, "class": row["class"]}
        else:
            properties = {"objectType": "detection", "name": str(row["label"]), "label": row["label"]}
        properties["measurements"] = {
            name: value
            for name, value in row.items()
            if name not in _NO_MEASUREMENTS and math.isfinite(value)
        }
        yield {"type": "Feature", "geometry": geometry, "properties": properties}
