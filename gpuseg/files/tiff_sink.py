"""TIFF outputs, with the place and the pixel size where a GIS, Fiji and QuPath look for them."""

import io
from collections.abc import Iterator
from html import escape
from pathlib import Path
from typing import Any

import numpy as np
import tifffile

from gpuseg.core.atomic import replacing
from gpuseg.core.box import Box
from gpuseg.files.embedding import TIFF_TAG, record_size, sealed
from gpuseg.files.grid import CENTIMETRE, Georeference, Grid
from gpuseg.files.legend import unpack
from gpuseg.files.sinks import Meaning, SpooledSink, Target
from gpuseg.files.tiff import GDAL_NODATA, GEOTAGS

_TILE = 512
_STRIPED_PIXELS = 1 << 26  # A larger plane is tiled. Fiji needs Bio-Formats for tiles.
_CLASSIC_TIFF_BYTES = 2**32 - 2**26
_IMAGEJ_UNITS = {None: "pixel", "µm": "micron", "Å": "\\u00C5"}
_LARGEST_RESOLUTION = 2**32 - 1
_SIDECAR_START = b"<PAMDataset><!-- gpuseg -->"


class TiffSink(SpooledSink):
    def __init__(self, target: Target) -> None:
        grid = target.grid
        self._tiled = grid.shape[-2] * grid.shape[-1] > _STRIPED_PIXELS
        tiles = (1,) * (grid.ndim - 2) + (_TILE, _TILE)
        super().__init__(target, tiles if self._tiled else None, padded=self._tiled)
        self._convention = _convention(grid)
        # ImageJ knows no samples but red, green and blue, and has a page for each other channel.
        self._paged_channels = self._convention == "imagej" and target.kind == "probabilities"

    def _pieces(self, chunk: Box, samples: np.ndarray) -> Iterator[tuple[tuple[int, ...], np.ndarray]]:
        if not (self._paged_channels and self.target.channels):
            yield chunk.start, samples
            return
        for channel in range(samples.shape[-1]):
            yield (*chunk.start[:-2], channel, *chunk.start[-2:]), samples[..., channel]

    def finish(self, meaning: Meaning) -> None:
        grid = self.target.grid
        channels = self.target.channels
        if self._paged_channels and channels:
            shape = grid.shape[:-2] + channels + grid.shape[-2:]
            axes = grid.axes[:-2] + "CYX"
        else:
            shape = grid.shape + channels
            axes = grid.axes + "S" * len(channels)
        options = _calibration(grid, self._convention, shape, axes)
        if meaning.palette is not None:
            options |= {"photometric": "palette", "colormap": unpack(meaning.palette).T * np.uint16(257)}
        else:
            is_rgb = channels == (3,) and self.target.kind != "probabilities"
            options["photometric"] = "rgb" if is_rgb else "minisblack"
        if axes.endswith("S"):
            options["planarconfig"] = "contig"
        options |= {"tile": self.chunks[-2:]} if self._tiled else {"rowsperstrip": self.chunks[-2]}
        tags = [
            (TIFF_TAG, 2, 0, sealed(meaning.note, "bytes")),
            *_state_place(grid.georeference, self.target.path),
        ]
        if meaning.nodata is not None:
            tags.append((GDAL_NODATA, 2, 0, str(meaning.nodata)))
        is_big = self._n_bytes(meaning.dtype) + 256 * len(self._places) > _CLASSIC_TIFF_BYTES
        with tifffile.TiffWriter(
            self.target.temporary, bigtiff=is_big, ome=self._convention == "ome"
        ) as tiff:
            tiff.write(
                (data for _, data in self._replay(meaning.dtype, compressed=True)),
                shape=shape,
                dtype=meaning.dtype,
                compression="zlib",
                software="gpuseg",
                extratags=[(*tag, True) for tag in tags],
                **options,
            )
        record_size(self.target.temporary, meaning.note)


def _convention(grid: Grid) -> str:
    """That of the input, or else one that Fiji reads: ``"imagej"``, ``"ome"`` or ``"plain"``."""
    if grid.axes[:-2] not in ("", "Z", "T", "TZ"):
        return "ome" if grid.container == "ome" and grid.ndim <= 4 else "plain"
    if grid.container in ("imagej", "ome"):
        return grid.container
    if grid.spacing is None or grid.georeference:
        return "plain"
    return "ome" if grid.unit and "Z" not in grid.sizes else "imagej"


def _calibration(grid: Grid, convention: str, shape: tuple[int, ...], axes: str) -> dict[str, Any]:
    """tifffile's options for the axes and the pixel size."""
    sizes = grid.sizes
    stated = dict(grid.metadata) if grid.container in ("imagej", "ome") else {}
    resolution = grid.resolution
    options: dict[str, Any]
    if convention == "imagej":
        if grid.container != "imagej" or (sizes and not resolution and "unit" not in stated):
            resolution = (1 / sizes["X"], 1 / sizes["Y"], 1)
            stated |= {"unit": _IMAGEJ_UNITS.get(grid.unit, grid.unit)}
            stated |= {"spacing": sizes["Z"]} if "Z" in sizes else {}
        options = {
            "metadata": None,
            "description": tifffile.imagej_description(shape, axes, **stated).encode(),
        }
    else:
        if grid.unit and not grid.georeference and (grid.container == "ome" or not resolution):
            *_, y, x = grid.spacing_in("cm") or ()
            resolution = (1 / x, 1 / y, CENTIMETRE)
        if convention == "ome":
            # OME calls every kind of plane Z or T.
            if not set(grid.axes) <= set("TZYX"):
                axes = ("T" if grid.ndim == 3 else "TZ") + axes[grid.ndim - 2 :]
            unit = "in" if grid.unit == "inch" else grid.unit
            for axis, size in sizes.items() if unit else ():
                stated |= {f"PhysicalSize{axis}": size, f"PhysicalSize{axis}Unit": unit}
        options = {"metadata": {"axes": axes, **stated}}
    if resolution and all(1 / _LARGEST_RESOLUTION < count < _LARGEST_RESOLUTION for count in resolution[:2]):
        options |= {"resolution": resolution[:2], "resolutionunit": resolution[2]}
    return options


def _state_place(place: Georeference | None, path: Path) -> list[tuple[int, int, int, Any]]:
    """The tags in which GDAL states a place. It cannot write the file itself, which needs a tag for the note.

    A CRS for which GeoTIFF has no keys goes into a sidecar, as GDAL would have it.
    """
    if place is None:
        return []
    from gpuseg.files.gdal import placed_geotiff

    data, holds_crs = placed_geotiff(place)
    sidecar = Path(f"{path}.aux.xml")
    if not holds_crs:
        with replacing(sidecar) as temporary:
            temporary.write_bytes(
                _SIDECAR_START + f"<SRS>{escape(place.crs or '')}</SRS></PAMDataset>".encode()
            )
    elif sidecar.exists() and sidecar.read_bytes().startswith(_SIDECAR_START):
        sidecar.unlink()  # It would put this output where an earlier one was.
    with tifffile.TiffFile(io.BytesIO(data)) as tiff:
        tags = [tag for tag in tiff.pages.first.tags if tag.code in GEOTAGS]
        # As bytes, since other tags hold offsets into a text that tifffile would strip.
        return [
            (
                tag.code,
                int(tag.dtype),
                tag.count,
                data[tag.valueoffset : tag.valueoffset + tag.valuebytecount],
            )
            for tag in tags
        ]
