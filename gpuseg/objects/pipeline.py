"""From a height map to numbered objects, in two passes.

The first pass cuts each tile into basins. Once no later tile can touch a cluster of them, its objects are chosen.
The second pass looks those up. So an object of any size is whole, and tiles change nothing.
"""

import math
from collections.abc import Callable, Iterable, Iterator
from typing import Any, NamedTuple, Protocol

import numpy as np

from gpuseg.backends import Array, Backend
from gpuseg.backends.primitives.regions import look_up
from gpuseg.core.box import Box, PerAxis
from gpuseg.execute.tiles import Halo, Tile, run_tiles
from gpuseg.objects.assembly import Assembler, Clusters
from gpuseg.objects.fragments import Pieces, find_pieces
from gpuseg.objects.graph import Graph
from gpuseg.objects.spool import Spool

NO_DATA = -1
_FIRST_PIECE = 2  # Between the passes, 0 is no data and 1 the background.
_MOST_PIECES = 2**31 - 1 - _FIRST_PIECE
_BYTES_PER_PIXEL = 64
_SMALLEST_VOLUME_TILE = 160**3  # In a smaller one, most of the work would go into the halo.


class Method(Protocol):
    """A way to find the objects of planes or of volumes."""

    @property
    def spacing(self) -> tuple[float, ...]:
        """The shape of a pixel. Its length is the number of axes that an object has."""

    def values(self, backend: Backend, index: tuple[int, ...], box: Box) -> tuple[Array, Array | None]:
        """The values for :func:`find_pieces` in a box of one plane or volume, and where it has no data."""

    def choose(self, backend: Backend, graph: Graph, bounds: Box) -> Array:
        """For each fragment, the lowest fragment of its object, or -1. Those that do not touch have no say in it."""


class Objects(NamedTuple):
    """The objects of an image, numbered from 1. In a stack the numbers run on from plane to plane."""

    backend: Backend
    pieces: Any
    numbers: Array
    """The object of each value in ``pieces``."""
    n_objects: int

    def read(self, box: Box) -> Array:
        """int32, delivered."""
        backend = self.backend
        with backend.active():
            pieces = backend.to_device(self.pieces[box.slices])
            return backend.deliver(look_up(backend, self.numbers, pieces, NO_DATA))

    def boxes(self, chunks: PerAxis) -> Iterator[tuple[Box, Array]]:
        return ((box, self.read(box)) for box in Box.whole(self.pieces.shape).grid(chunks))

    def whole(self, out: Any = None) -> Array:
        """In a new array, or in ``out``, which is written in whole chunks."""
        shape = self.pieces.shape
        if out is None and not isinstance(self.pieces, Spool):
            return self.read(Box.whole(shape))
        out = np.empty(shape, np.int32) if out is None else out
        chunks = getattr(out, "chunks", None) or (1,) * len(shape)
        sides = (1,) * (len(shape) - 2) + (self.backend.grain.tile_side,) * 2
        steps = [max(side // chunk, 1) * chunk for side, chunk in zip(sides, chunks, strict=True)]
        dtype = np.dtype(getattr(out, "dtype", np.int32))
        _require_room(dtype, self.n_objects)
        for box, labels in self.boxes(steps):
            if dtype.kind == "u":
                with self.backend.active():
                    _require_room(dtype, int(labels.min()))
            self.backend.write(out, box.slices, labels)
        return out


def find_objects(
    backend: Backend, method: Method, shape: tuple[int, ...], tile: int | None = None
) -> Objects:
    """Run ``method`` on each plane or volume of an image of ``shape``."""
    ndim = len(method.spacing)
    bounds = Box.whole(shape[-ndim:])
    # Between the passes, only a GPU keeps results on a GPU.
    between = backend if backend.grain.has_own_memory else backend.for_inputs()
    with backend.active():
        pieces = scratch_array(between, shape, np.int32)
        numbers = [backend.to_device(np.array([NO_DATA, 0], np.int32))]
        n_objects = 0
        n_pieces = 0
        for index in np.ndindex(shape[:-ndim]):
            assembler = Assembler(backend, bounds)
            chosen = []
            for core, marks, found in _survey(between, method, index, bounds, tile):
                if n_pieces + len(found.ends) > _MOST_PIECES:
                    raise ValueError(
                        f"the image has over {_MOST_PIECES:,} fragments of objects; pass it in parts"
                    )
                if n_pieces:
                    marks += (marks >= _FIRST_PIECE) * np.int32(n_pieces)
                place = in_section(core, index)
                pieces[place.slices] = marks.reshape(place.shape)
                n_pieces += len(found.ends)
                if clusters := assembler.add(core, found):
                    chosen.append(_choose(backend, method, clusters, bounds))
            table, count = _number(backend.xp, chosen, assembler.n_pieces, n_objects)
            numbers.append(table)
            n_objects += count
        return Objects(backend, pieces, backend.xp.concatenate(numbers), n_objects)


def _survey(
    backend: Backend, method: Method, index: tuple[int, ...], bounds: Box, tile: int | None
) -> Iterator[tuple[Box, Array, Pieces]]:
    """Each tile, its pixels marked by their piece and delivered, and its pieces on the device."""

    def work(worker: Backend, tile: Tile) -> tuple[Array, Pieces]:
        values, missing = method.values(worker, index, tile.window)
        marks, found = find_pieces(worker, values, tile.core, bounds, method.spacing)
        marks += _FIRST_PIECE
        if missing is not None:
            marks *= ~missing[tile.inner.slices]
        return worker.deliver(marks), _each_array(worker.deliver, found)

    for done, (marks, found) in run_tiles(backend, work, _cores(backend, bounds, tile), Halo(bounds, 1)):
        yield done.core, marks, _each_array(backend.to_device, found)


def scratch_array(backend: Backend, shape: tuple[int, ...], dtype: Any) -> Any:
    """Room for what is delivered between two passes: in memory if it takes a small share, and else on disk."""
    if backend.results_on_gpu:
        return backend.xp.empty(shape, dtype)
    fits = math.prod(shape) <= 16 * backend.grain.tile_side**2
    return np.empty(shape, dtype) if fits else Spool(shape, dtype)


def in_section(box: Box, index: tuple[int, ...]) -> Box:
    """A box of the plane or volume at ``index``, as one of the whole stack."""
    return Box(index + box.start, tuple(at + 1 for at in index) + box.stop)


def _cores(backend: Backend, bounds: Box, tile: int | None) -> Iterable[Box]:
    if tile:
        return bounds.grid(tile)
    size = max(backend.grain.tile_side**2, _SMALLEST_VOLUME_TILE * (bounds.ndim > 2))
    size = min(size, backend.free_bytes() // _BYTES_PER_PIXEL)
    # Short axes are kept whole, and leave more room for the others.
    sides = sorted(bounds.shape)
    longest = max((size / math.prod(sides[:n])) ** (1 / (bounds.ndim - n)) for n in range(bounds.ndim))
    return bounds.split(size, max(round(longest), 1))


def _choose(backend: Backend, method: Method, clusters: Clusters, bounds: Box) -> tuple[Array, Array]:
    """The pieces that belong to objects, and the place of the first peak of each one's object."""
    leaders = method.choose(backend, clusters.graph, bounds).take(clusters.fragments)
    (kept,) = (leaders >= 0).nonzero()
    return clusters.pieces.take(kept), clusters.peaks.take(leaders.take(kept))


def _number(xp: Any, chosen: list[tuple[Array, Array]], n_pieces: int, before: int) -> tuple[Array, int]:
    """The object of each piece, from ``before + 1`` in the order of their places, and how many there are."""
    numbers = xp.zeros(n_pieces, np.int32)
    if not any(len(pieces) for pieces, _ in chosen):
        return numbers, 0
    pieces, places = map(xp.concatenate, zip(*chosen, strict=True))
    distinct, ranks = xp.unique(places, return_inverse=True)
    numbers[pieces] = (ranks + (before + 1)).astype(np.int32)
    return numbers, len(distinct)


def _each_array(function: Callable[[Array], Array], record: Any) -> Any:
    return record._make(
        _each_array(function, field) if isinstance(field, tuple) else function(field) for field in record
    )


def _require_room(dtype: np.dtype, label: int) -> None:
    if np.array(label).astype(dtype) != label or dtype.kind == "b":
        meaning = " for no data" if label == NO_DATA else ""
        raise ValueError(
            f"out is {dtype}, which cannot hold the label {label}{meaning}; pass an array of int32"
        )
