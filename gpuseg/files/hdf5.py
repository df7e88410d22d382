"""HDF5, with the axes and the voxel size as ilastik and Fiji state them."""

import json
from collections.abc import Iterator
from typing import Any

import numpy as np

from gpuseg.files.chunks import ChunkedArray
from gpuseg.files.embedding import sealed
from gpuseg.files.errors import bio_library
from gpuseg.files.layout import axes_from_names
from gpuseg.files.samples import Request, Samples
from gpuseg.files.sinks import Meaning, SpooledSink, Target, checksum_of

_TYPE_FLAGS = {"c": 1, "t": 8}  # ilastik's kinds of axis; 2 is space.


class Hdf5Samples(Samples):
    _data: Any

    def __init__(self, request: Request) -> None:
        h5py = bio_library("h5py")
        self._file = h5py.File(request.path, "r")
        try:
            found = _images(self._file)
            name = list(found)[request.series(list(found), list(map(str, found.values())))]
            data = request.level([self._file[name]])
            tags = json.loads(data.attrs.get("axistags", "{}")).get("axes", [])
            names = (
                [tag["key"] for tag in tags]
                or _text(data.attrs.get("axes"))
                or [axis.label for axis in data.dims]
            )
            axes = axes_from_names(names) if len(names) == data.ndim else None
            super().__init__(request, data.shape, axes, data.dtype, pinned=False, chunks=data.chunks)
            self._data = ChunkedArray(data, self.stored_axes, 1) if data.chunks else data
            lengths: dict[str, Any] = {
                axis: (tag.get("resolution"), None) for axis, tag in zip(self.stored_axes, tags, strict=False)
            }
            microns = np.ravel(data.attrs.get("element_size_um", ()))[::-1]
            lengths |= {axis: (size, "µm") for axis, size in zip("XYZ", microns, strict=False)}
            self.describe(lengths, container="hdf5", metadata={"dataset": name})
        except BaseException:
            self.close()
            raise

    def close(self) -> None:
        self._file.close()
        self._data = None

    def _read(self, key: tuple[slice, ...]) -> np.ndarray:
        return self._data[key]


def _images(file: Any) -> dict[str, tuple[int, ...]]:
    """The shape of each data set that could be an image. Rows of settings are not, if there is anything else."""
    shapes = {}

    def visit(name: str, node: Any) -> None:
        if len(getattr(node, "shape", None) or ()) >= 2 and node.dtype.kind in "biuf":
            shapes[name] = node.shape

    file.visititems(visit)
    return {name: shape for name, shape in shapes.items() if sorted(shape)[-2] > 1} or shapes


def _text(value: Any) -> str:
    return value.decode() if isinstance(value, bytes) else value if isinstance(value, str) else ""


class Hdf5Sink(SpooledSink):
    """One data set, named as the input's."""

    def __init__(self, target: Target) -> None:
        self._h5py = bio_library("h5py")
        super().__init__(target, target.chunks, padded=True)

    def finish(self, meaning: Meaning) -> None:
        grid = self.target.grid
        channels = self.target.channels
        with self._h5py.File(self.target.temporary, "w") as file:
            data = file.create_dataset(
                grid.metadata.get("dataset", self.target.kind),
                grid.shape + channels,
                meaning.dtype,
                chunks=self.chunks + channels,
                compression="gzip",
            )
            for start, chunk in self._replay(meaning.dtype, compressed=True):
                data.id.write_direct_chunk(start + (0,) * len(channels), chunk)
            names = grid.axes.lower() + "c" * len(channels)
            sizes = grid.sizes
            tags = [
                {
                    "key": name,
                    "typeFlags": _TYPE_FLAGS.get(name, 2),
                    "resolution": sizes.get(name.upper(), 0),
                    "description": "",
                }
                for name in names
            ]
            data.attrs["axistags"] = json.dumps({"axes": tags})
            for axis, name in zip(data.dims, names, strict=True):
                axis.label = name
            if grid.unit:
                data.attrs["element_size_um"] = grid.spacing_in("µm")
            file.attrs["gpuseg"] = sealed(meaning.note, "crc32", checksum_of(_stored_chunks(file)))


def note_text(path: str) -> str | None:
    with bio_library("h5py").File(path, "r") as file:
        return file.attrs.get("gpuseg")


def checksum(path: str) -> int:
    with bio_library("h5py").File(path, "r") as file:
        return checksum_of(_stored_chunks(file))


def _stored_chunks(file: Any) -> Iterator[bytes]:
    """The names of all that a file holds, and its images as they are stored."""
    names: list[str] = []
    file.visit(names.append)
    yield "\n".join(names).encode()
    for name in _images(file):
        data = file[name]
        for slices in data.iter_chunks():
            yield data.id.read_direct_chunk(tuple(span.start for span in slices))[1]
