"""What a mask holds, counted a block at a time: its values, and the shapes in which they lie."""

import math
from collections import Counter
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from gpuseg.core.box import Box
from gpuseg.core.source import Source

WHITE = 0xFFFFFF
_BLOCK_PIXELS = 1 << 20
_BLOCK_SIDE = 1 << 14
_CHUNK_BLOCKS = 32  # A chunk that would fill more blocks is read in parts.
_FAINT_STEP = 9


@dataclass
class Census:
    """Counts by value. A *showing* is a value in one plane of one block."""

    pixels: Counter[int] = field(default_factory=Counter)
    on_edge: Counter[int] = field(default_factory=Counter)
    """Pixels next to another value."""
    between: Counter[int] = field(default_factory=Counter)
    """Pixels whose shade lies between those of two opposite neighbours."""
    showings: Counter[int] = field(default_factory=Counter)
    in_one_piece: Counter[int] = field(default_factory=Counter)
    """Showings that are one piece without holes."""
    n_edges: int = 0
    n_faint_edges: int = 0

    def add(self, block: np.ndarray) -> None:
        """Count whole numbers of any shape, plane by plane."""
        for plane in block.reshape(-1, *block.shape[-2:]):
            if (value := sole_value(plane)) is not None:
                self.pixels[value] += plane.size
            else:
                self._add_plane(plane)

    def renamed(self, table: Mapping[int, int], default: int) -> "Census":
        """The same counts under the values that ``table`` gives."""
        census = Census(n_edges=self.n_edges, n_faint_edges=self.n_faint_edges)
        for name in ("pixels", "on_edge", "between", "showings", "in_one_piece"):
            for value, count in getattr(self, name).items():
                getattr(census, name)[table.get(value, default)] += count
        return census

    def _add_plane(self, plane: np.ndarray) -> None:
        found = tally(plane)
        self.pixels.update(found)
        self.showings.update(found.keys())
        beside = np.zeros(plane.shape, bool)
        beside[:, :-1] = plane[:, :-1] != plane[:, 1:]
        below = np.zeros(plane.shape, bool)
        below[:-1] = plane[:-1] != plane[1:]
        self._add_edges(plane, beside, below, are_colours(max(found)))
        # Euler's number: runs along the rows, less the places where a run rests on one in the next row.
        run_ends = beside
        run_ends[:, -1] = True
        rests = ~below[:-1] & (run_ends[:-1] | run_ends[1:])
        n_pieces = Counter(tally(plane[run_ends]))
        n_pieces.subtract(tally(plane[:-1][rests]))
        self.in_one_piece.update(value for value, count in n_pieces.items() if count == 1)

    def _add_edges(self, plane: np.ndarray, beside: np.ndarray, below: np.ndarray, colours: bool) -> None:
        flat = plane.ravel()
        on_edge = np.zeros(plane.size, bool)
        between = np.zeros(plane.size, bool)
        for differs, step in ((beside.ravel(), 1), (below.ravel(), plane.shape[1])):
            first = np.flatnonzero(differs)
            second = first + step
            on_edge[first] = on_edge[second] = True
            rises = _shades(flat[second], colours) - _shades(flat[first], colours)
            self.n_edges += len(first)
            self.n_faint_edges += int(np.count_nonzero(np.abs(rises).max(axis=0) <= _FAINT_STEP))
            thin = differs[second]
            middle = second[thin]
            onward = _shades(flat[middle + step], colours) - _shades(flat[middle], colours)
            between[middle[(np.sign(rises[:, thin]) * np.sign(onward) >= 0).all(axis=0)]] = True
        self.on_edge.update(tally(flat[on_edge]))
        self.between.update(tally(flat[between]))


def are_colours(largest: int) -> bool:
    """Whether values up to ``largest`` seem to be packed 0xRRGGBB colours."""
    return 0xFFFF < largest <= WHITE


def sole_value(block: np.ndarray) -> int | None:
    """The value of a block that has only one. Most of a sparse mask is such, and a broadcast needs no reading."""
    first = int(block.flat[0])
    if not any(stride for stride, length in zip(block.strides, block.shape, strict=True) if length > 1):
        return first
    return first if block.min() == block.max() else None


def tally(values: np.ndarray) -> dict[Any, int]:
    """How often each value occurs. Masks have long runs, so only the start of each is sorted."""
    flat = values.ravel()
    starts = np.flatnonzero(np.concatenate([[True], flat[1:] != flat[:-1]])[: len(flat)])
    heads = flat[starts]
    lengths = np.diff(starts, append=len(flat))
    found = np.unique(heads)
    counts = np.bincount(np.searchsorted(found, heads), lengths).astype(np.int64)
    return dict(zip(found.tolist(), counts.tolist(), strict=True))


def block_boxes(source: Source, size: int | None = None) -> Iterator[Box]:
    """Boxes of about ``size`` pixels that cover a source, and that cut through its chunks only if those are huge."""
    size = size or _BLOCK_PIXELS
    if source.chunks is None or math.prod(source.chunks) > _CHUNK_BLOCKS * size:
        return source.bounds.split(size, _BLOCK_SIDE)
    shape = list(source.chunks)
    for axis in reversed(range(source.ndim)):
        room = max(size // math.prod(shape), 1)
        shape[axis] *= min(room, math.ceil(source.shape[axis] / shape[axis]))
    return source.bounds.grid(shape)


def _shades(values: np.ndarray, colours: bool) -> np.ndarray:
    """(3, n) of red, green and blue, or (1, n) of the values themselves."""
    if colours:
        return np.maximum(values, 0) >> np.array([[16], [8], [0]], np.int32) & 0xFF
    return values[None].astype(np.int64)
