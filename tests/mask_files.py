"""Masks in the forms that other programs save."""

import json

import numpy as np
import pytest
from PIL import Image
from scipy.io import savemat

from gpuseg.files.labels import open_stored
from gpuseg.files.mask_files import Mask
from gpuseg.files.masks import MaskSet
from gpuseg.files.pairs import Pair

BLOCKS = np.array([[0, 1, 2], [3, 2, 0]], np.uint8).repeat(12, axis=0).repeat(10, axis=1)


def to_rgb(packed):
    return (np.asarray(packed)[..., None] >> np.array([16, 8, 0])).astype(np.uint8)


def grey_file(path, values):
    path.parent.mkdir(parents=True, exist_ok=True)
    Image.fromarray(values if values.dtype == bool else values.astype(np.uint8)).save(path)
    return path


def rgb_file(path, packed):
    return grey_file(path, to_rgb(packed))


def palette_file(path, indices, colours):
    """``colours`` is a list, or a dict by index."""
    entries = colours if isinstance(colours, dict) else dict(enumerate(colours))
    picture = Image.fromarray(indices.astype(np.uint8))
    picture.putpalette(to_rgb([entries.get(index, 0) for index in range(max(entries) + 1)]).tobytes())
    path.parent.mkdir(parents=True, exist_ok=True)
    picture.save(path)
    return path


def save_mat(path, variable, maps):
    cells = np.empty((1, len(maps)), object)
    for index, one in enumerate(np.asarray(maps, np.uint16)):
        cells[0, index] = one if variable == "segs" else {"Segmentation": one, "Boundaries": one == 0}
    path.parent.mkdir(parents=True, exist_ok=True)
    savemat(path, {variable: cells})
    return path


def geo_file(path, values, left=500_000, top=4_000_000, size=10, colours=None, **options):
    """One band with square pixels, by default in UTM zone 33."""
    rasterio = pytest.importorskip("rasterio")
    options = {"crs": "EPSG:32633", "transform": rasterio.Affine(size, 0, left, 0, -size, top)} | options
    path.parent.mkdir(parents=True, exist_ok=True)
    with rasterio.open(path, "w", "GTiff", *values.shape[::-1], 1, dtype=values.dtype, **options) as file:
        if colours:
            file.write_colormap(1, {code: tuple(to_rgb(colour).tolist()) for code, colour in colours.items()})
        file.write(values, 1)
    return path


def rectangle(left, top, right, bottom, **properties):
    """A GeoJSON feature."""
    ring = [[left, top], [right, top], [right, bottom], [left, bottom], [left, top]]
    return {
        "type": "Feature",
        "geometry": {"type": "Polygon", "coordinates": [ring]},
        "properties": properties,
    }


def geojson_file(path, features, crs=None):
    pytest.importorskip("pyogrio")
    pytest.importorskip("rasterio")
    content = {"type": "FeatureCollection", "features": features}
    if crs:
        content["crs"] = {"type": "name", "properties": {"name": crs}}
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text(json.dumps(content))
    return path


def read_all(paths, ignore=None, *, grid=None, field=None, objects=False):
    """The set of some masks, and the classes in each. Without ``grid``, each has its own."""
    grids = [grid or _grid_of(path) for path in paths]
    pairs = [
        Pair(p, g, [Mask(p, p.with_name("image"), g, field=field)]) for p, g in zip(paths, grids, strict=True)
    ]
    masks = MaskSet(pairs, ignore, objects=objects, threads=2)
    arrays = []
    for pair in pairs:
        with masks.open(pair) as labels:
            arrays.append(labels.read(labels.bounds)[..., 0])
    return masks, arrays


def _grid_of(path):
    with open_stored(path) as labels:
        return labels.grid
