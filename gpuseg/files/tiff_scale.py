"""The size of a pixel, wherever a microscope or a scanner puts it in a TIFF."""

import json
import re
from collections.abc import Callable
from contextlib import suppress
from typing import Any, TypeAlias
from xml.etree import ElementTree

from gpuseg.files.grid import CENTIMETRE, INCH, length_unit

Lengths: TypeAlias = dict[str, tuple[Any, Any]]
"""The size of a pixel and its unit, by axis."""

_IMAGEJ_KEYS = ("unit", "yunit", "zunit", "tunit", "spacing", "finterval", "xorigin", "yorigin", "zorigin")
_MICRONS = {INCH: 25400, CENTIMETRE: 10000}
_LARGEST_MICRONS = 50  # A coarser resolution, such as 300 dpi, says how large to print.
_ZEISS_WIDTH = 1024


def resolution_of(page: Any) -> tuple[float, float, int] | None:
    """Pixels per unit along x and y, and the unit."""
    fractions = [page.tags.valueof(code) for code in (282, 283)]
    if not all(isinstance(pair, tuple) and len(pair) == 2 and min(pair) > 0 for pair in fractions):
        return None
    x, y = (numerator / denominator for numerator, denominator in fractions)
    return x, y, int(page.resolutionunit)


def scale_of(tiff: Any, page: Any, image: int) -> tuple[Lengths, dict[str, Any]]:
    """The size of a pixel of a full-size page, and the fields of its grid."""
    resolution = resolution_of(page)
    if tiff.is_ome:
        stated = _ome_fields(tiff.ome_metadata, image)
        lengths = {
            axis: (float(stated[key]), stated.get(f"{key}Unit", "µm"))
            for axis in "ZYX"
            if (key := f"PhysicalSize{axis}") in stated
        }
        return lengths or _from_tags(resolution), {
            "container": "ome",
            "metadata": stated,
            "resolution": resolution,
        }
    if (described := _imagej_fields(tiff, page, resolution)) is not None:
        stated = {key: value for key, value in described.items() if key in _IMAGEJ_KEYS}
        fields = {"container": "imagej", "metadata": stated, "resolution": resolution}
        return _imagej(stated, resolution), fields
    for read in (read for flag, read in _VENDORS.items() if getattr(page, flag)):
        # A vendor's block may lack the size, or hold it in a form of its own.
        with suppress(KeyError, TypeError, ValueError, IndexError, ElementTree.ParseError):
            return read(tiff, page), {"container": "tiff"}
    return _from_tags(resolution), {"container": "tiff", "resolution": resolution}


def _from_tags(resolution: tuple[float, float, int] | None) -> Lengths:
    if resolution is None or resolution[2] not in _MICRONS:
        return {}
    x, y = (_MICRONS[resolution[2]] / count for count in resolution[:2])
    return _plane(x, y, "µm") if max(x, y) < _LARGEST_MICRONS else {}


def _imagej_fields(
    tiff: Any, page: Any, resolution: tuple[float, float, int] | None
) -> dict[str, Any] | None:
    """Programs often give tifffile ImageJ's keys and a resolution, and forget to ask for ImageJ's format."""
    if tiff.is_imagej or '"unit":' not in (page.shaped_description or ""):
        return tiff.imagej_metadata
    stated = json.loads(page.shaped_description)
    return stated if length_unit(stated.get("unit")) and resolution and resolution[:2] != (1, 1) else None


def _imagej(stated: dict[str, Any], resolution: tuple[float, float, int] | None) -> Lengths:
    if not stated.keys() & {"unit", "spacing"}:
        return _from_tags(resolution)
    x, y, _ = resolution or (1, 1, 0)
    unit = stated.get("unit")
    depth = stated.get("spacing", 1)  # ImageJ leaves out a spacing of 1.
    return {
        "X": (1 / x, unit),
        "Y": (1 / y, stated.get("yunit", unit)),
        "Z": (abs(depth) if isinstance(depth, int | float) else 0, stated.get("zunit", unit)),
    }


def _ome_fields(xml: str, image: int) -> dict[str, Any]:
    try:
        pixels = ElementTree.fromstring(xml).findall(".//{*}Pixels")[image]
    except (ElementTree.ParseError, IndexError):
        return {}
    return {key: value for key, value in pixels.items() if key.startswith(("PhysicalSize", "TimeIncrement"))}


def _plane(x: float, y: float, unit: str) -> Lengths:
    if min(x, y) <= 0:
        raise ValueError("no size")
    return {"X": (float(f"{x:.12g}"), unit), "Y": (float(f"{y:.12g}"), unit)}


def _aperio(tiff: Any, page: Any) -> Lengths:
    size = float(re.findall(r"\|\s*MPP\s*=\s*([\d.]+)", page.description)[0])
    return _plane(size, size, "µm")


def _fei(tiff: Any, page: Any) -> Lengths:
    scan = tiff.fei_metadata["Scan"]
    return _plane(scan["PixelWidth"] * 1e6, scan["PixelHeight"] * 1e6, "µm")


def _zeiss_sem(tiff: Any, page: Any) -> Lengths:
    """The size in metres at the head of the block is that of a picture 1,024 pixels wide."""
    size = tiff.sem_metadata[""][3] * 1e9 * _ZEISS_WIDTH / page.imagewidth
    return _plane(size, size, "nm")


def _olympus(tiff: Any, page: Any) -> Lengths:
    stated = page.tags["OlympusSIS"].value  # The first page may be a preview without it.
    return _plane(stated["pixelsizex"] * 1e6, stated["pixelsizey"] * 1e6, "µm")


def _philips(tiff: Any, page: Any) -> Lengths:
    """The first representation of the pixels is the full size."""
    path = './/DataObject[@ObjectType="PixelDataRepresentation"]/Attribute[@Name="DICOM_PIXEL_SPACING"]'
    y, x = ElementTree.fromstring(page.description).findtext(path, "").replace('"', "").split()
    return _plane(float(x) * 1e3, float(y) * 1e3, "µm")


def _tvips(tiff: Any, page: Any) -> Lengths:
    x, y = (tiff.tvips_metadata[f"PixelSize{axis}"] for axis in "XY")
    return _plane(x, y, "nm" if x > 1e-4 else "m")  # Older releases of tifffile convert it.


def _lsm(tiff: Any, page: Any) -> Lengths:
    return {axis: (tiff.lsm_metadata[f"VoxelSize{axis}"] * 1e6, "µm") for axis in "ZYX"}


def _metamorph_stack(tiff: Any, page: Any) -> Lengths:
    stated = tiff.stk_metadata
    unit = stated["CalibrationUnits"]
    size = _plane(stated["XCalibration"], stated["YCalibration"] * bool(stated["SpatialCalibration"]), unit)
    return size | {"Z": (abs(float(stated["ZDistance"][0])), "µm")}


def _metaseries(tiff: Any, page: Any) -> Lengths:
    plane = tiff.metaseries_metadata["PlaneInfo"]
    x, y = (plane[f"spatial-calibration-{axis}"] * bool(plane["spatial-calibration-state"]) for axis in "xy")
    return _plane(x, y, plane["spatial-calibration-units"])


def _fluoview(tiff: Any, page: Any) -> Lengths:
    return {name.upper(): (step, unit) for name, _, _, step, unit in tiff.fluoview_metadata["Dimensions"]}


_VENDORS: dict[str, Callable[[Any, Any], Lengths]] = {
    "is_svs": _aperio,
    "is_fei": _fei,
    "is_sem": _zeiss_sem,
    "is_sis": _olympus,
    "is_philips": _philips,
    "is_tvips": _tvips,
    "is_lsm": _lsm,
    "is_stk": _metamorph_stack,
    "is_metaseries": _metaseries,
    "is_fluoview": _fluoview,
}
