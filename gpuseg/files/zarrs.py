"""OME-Zarr and plain Zarr, in formats 2 and 3."""

import json
import os
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np

from gpuseg.core.box import Box
from gpuseg.files.chunks import ChunkedArray
from gpuseg.files.embedding import sealed
from gpuseg.files.errors import Refusal, bio_library
from gpuseg.files.grid import UNIT_NAMES, length_unit
from gpuseg.files.layout import axes_from_names
from gpuseg.files.samples import Request, Samples
from gpuseg.files.sinks import Meaning, Sink, Target, checksum_of

_METADATA_FILES = ("zarr.json", ".zattrs", ".zarray", ".zgroup")
_AXIS_TYPES = {"T": "time", "C": "channel"}


class ZarrSamples(Samples):
    def __init__(self, request: Request) -> None:
        zarr = bio_library("zarr")
        root = zarr.open(zarr.storage.LocalStore(Path(request.path), read_only=True), mode="r")
        by_name = isinstance(request.reading.series, str) and not request.reading.series.isdecimal()
        images = dict(_images(root, "", with_labels=by_name))
        node = list(images.values())[request.series(list(images))]
        pyramid = _pyramid(node)
        if pyramid is None:
            array = request.level([node])
            names = getattr(node.metadata, "dimension_names", None) or node.attrs.get("_ARRAY_DIMENSIONS")
            axes: list[dict[str, Any]] = [{"name": name} for name in names or ()]
            transforms = []
        else:
            level = request.level(pyramid["datasets"])
            array = node[level["path"]]
            # Early versions give names alone, or have the five axes always.
            axes = [
                {"name": axis} if isinstance(axis, str) else axis for axis in pyramid.get("axes", "tczyx")
            ]
            transforms = level.get("coordinateTransformations", []) + pyramid.get(
                "coordinateTransformations", []
            )
        named = axes_from_names(["c" if axis.get("type") == "channel" else axis["name"] for axis in axes])
        super().__init__(request, array.shape, named, array.dtype, pinned=False, chunks=array.chunks)
        self._array = ChunkedArray(array, self.stored_axes, request.threads)

        metadata: dict[str, Any] = {"zarr_format": array.metadata.zarr_format}
        lengths = {}
        if transforms:
            scale, origin = _scale_and_origin(transforms, array.ndim)
            units = [axis.get("unit") for axis in axes]
            if any(units) or any(size != 1 for size in scale):
                lengths = dict(zip(self.stored_axes, zip(scale, units, strict=True), strict=True))
            metadata["origin"] = dict(zip(self.stored_axes, origin, strict=True))
            interval = lengths.get("T")
            # An axis that was renamed as time still has the unit of a length.
            metadata["interval"] = None if interval and length_unit(interval[1]) else interval
        self.describe(lengths, container="zarr" if pyramid is None else "ome-zarr", metadata=metadata)

    def close(self) -> None:
        self._array.close()

    def _read(self, key: tuple[slice, ...]) -> np.ndarray:
        return self._array[key]


def _pyramid(node: Any) -> dict[str, Any] | None:
    multiscales = node.attrs.get("ome", node.attrs).get("multiscales")
    return multiscales[0] if multiscales else None


def _images(node: Any, name: str, with_labels: bool) -> Iterator[tuple[str, Any]]:
    """The pyramids and the other arrays at and below a node. An image's own labels are found only by name."""
    if hasattr(node, "shape"):
        if len(node.shape) >= 2 or not name:
            yield name, node
        return
    is_image = _pyramid(node) is not None
    if is_image:
        yield name, node
    if not is_image or (with_labels and "labels" in node):
        for key, child in [("labels", node["labels"])] if is_image else sorted(node.members()):
            yield from _images(child, f"{name}/{key}".lstrip("/"), with_labels)


def _scale_and_origin(transforms: list[dict[str, Any]], ndim: int) -> tuple[list[float], list[float]]:
    scale = np.ones(ndim)
    origin = np.zeros(ndim)
    for step in transforms:
        scale *= step.get("scale", 1)
        origin = origin * step.get("scale", 1) + step.get("translation", 0)
    return scale.tolist(), origin.tolist()


class ZarrSink(Sink):
    """A plain array for a plain input under a plain name, and else an OME-Zarr of one level."""

    takes_several = True

    def __init__(self, target: Target) -> None:
        super().__init__(target)
        zarr = bio_library("zarr")
        grid = target.grid
        self.chunks = target.chunks
        self._is_ome = grid.container != "zarr" or target.path.name.lower().endswith(".ome.zarr")
        self._format = grid.metadata.get("zarr_format", 3)
        self._channel_axis = grid.axes.startswith("T") if self._is_ome else grid.ndim
        self._axes = "".join(self._with_channels(tuple(grid.axes), ("C",)))
        store = zarr.storage.LocalStore(target.temporary.absolute())
        names = list(self._axes.lower())
        options: dict[str, Any] = (
            {"dimension_names": names} if self._format == 3 else {"attributes": {"_ARRAY_DIMENSIONS": names}}
        )
        if self._format == 2 and self._is_ome:
            options["chunk_key_encoding"] = {"name": "v2", "separator": "/"}
        self._root = zarr.create_group(store, zarr_format=self._format) if self._is_ome else None
        self._array = zarr.create_array(
            store,
            name="0" if self._is_ome else None,
            shape=self._with_channels(grid.shape, target.channels),
            chunks=self._with_channels(self.chunks, target.channels),
            dtype=target.dtype,
            fill_value=0,
            zarr_format=self._format,
            **options,
        )

    def put(self, chunk: Box, samples: np.ndarray) -> None:
        dtype = self.target.dtype
        if not np.can_cast(samples.dtype, dtype) and not np.array_equal(samples.astype(dtype), samples):
            raise Refusal(f"the ids do not fit in {dtype}; write them to a .tif file")
        if self.target.channels:
            samples = np.moveaxis(samples, -1, self._channel_axis)
        self._array[self._with_channels(chunk.slices, (slice(None),))] = samples.astype(dtype, copy=False)

    def finish(self, meaning: Meaning) -> None:
        # Zarr makes missing folders again, and reads missing chunks as zeros.
        if not any((self.target.temporary / self._array.path / name).exists() for name in _METADATA_FILES):
            raise Refusal(
                "its temporary folder was deleted while it was being written; run the command again"
            )
        attributes = {
            "gpuseg": json.loads(sealed(meaning.note, "crc32", checksum(str(self.target.temporary))))
        }
        if self._root is None:
            self._array.attrs.update(attributes)
        elif self._format == 3:
            self._root.attrs.update(attributes | {"ome": {"version": "0.5", **self._description({})}})
        else:
            self._root.attrs.update(attributes | self._description({"version": "0.4"}))

    def _with_channels(self, on_grid: tuple[Any, ...], extra: tuple[Any, ...]) -> tuple[Any, ...]:
        at = self._channel_axis
        return on_grid[:at] + extra + on_grid[at:] if self.target.channels else on_grid

    def _description(self, version: dict[str, str]) -> dict[str, Any]:
        grid = self.target.grid
        unit = UNIT_NAMES.get(grid.unit or "")
        lengths = {axis: (size, unit) for axis, size in grid.sizes.items()} | {
            "T": grid.metadata.get("interval")
        }
        axes = []
        scale = []
        for axis in self._axes:
            size, unit = lengths.get(axis) or (1.0, None)
            axes.append(
                {"name": axis.lower(), "type": _AXIS_TYPES.get(axis, "space")}
                | ({"unit": unit} if unit else {})
            )
            scale.append(size)
        transforms = [{"type": "scale", "scale": scale}]
        origin = [grid.metadata.get("origin", {}).get(axis, 0.0) for axis in self._axes]
        if any(origin):
            transforms.append({"type": "translation", "translation": origin})
        level = {"path": "0", "coordinateTransformations": transforms}
        description: dict[str, Any] = {
            "multiscales": [{"name": self.target.kind, "axes": axes, "datasets": [level], **version}]
        }
        return description | ({"image-label": version} if self.target.kind == "labels" else {})


def note_text(path: str) -> str | None:
    for name in ("zarr.json", ".zattrs"):
        if os.path.isfile(file := os.path.join(path, name)):
            stated = json.loads(Path(file).read_bytes())
            return json.dumps((stated["attributes"] if name == "zarr.json" else stated)["gpuseg"])
    return None


def checksum(path: str) -> int:
    """Of the names and contents of the chunks, since viewers paint into them."""

    def blocks() -> Iterator[bytes]:
        for folder, children, names in os.walk(path):
            children.sort()
            for name in sorted(names):
                if name not in _METADATA_FILES and not name.startswith("."):
                    file = Path(folder, name)
                    yield file.relative_to(path).as_posix().encode()
                    yield file.read_bytes()

    return checksum_of(blocks())
