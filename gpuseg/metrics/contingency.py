"""The sparse table of overlaps between two label maps, from which every label score follows."""

import numbers
from collections.abc import Callable, Iterable
from typing import Any, NamedTuple, TypeAlias

import numpy as np

from gpuseg.backends import Array, Backend, Device, resolve
from gpuseg.ops.arguments import as_array

Ignore: TypeAlias = int | Iterable[int] | None

_PIECE = {"cpu": 1 << 18, "cuda": 1 << 26}  # Pixels counted at once; on the CPU a piece stays in the cache.
_SMALL_TABLE = 1 << 15  # Below this many cells, one copy to the host is cheaper than a score's launches.


class Table(NamedTuple):
    """Cell ``i`` says that ``counts[i]`` pixels have ``labels[i]`` and ``truth[i]``. No cell is empty."""

    xp: Any
    labels: Array
    truth: Array
    counts: Array
    """float64, in which sums of counts are exact in any order."""

    def where(self, kept: Array) -> "Table":
        return Table(self.xp, self.labels[kept], self.truth[kept], self.counts[kept])


def tabulate(
    labels: Any, truth: Any, mask: Any, ignore: Ignore, device: Device, threads: int | None
) -> tuple[Backend, list[Table]]:
    """Check a score's arguments, and make one table for each of the maps in ``truth``."""
    labels = as_array(labels, "labels")
    if labels.size == 0 or labels.ndim == 0:
        raise ValueError(f"labels has shape {labels.shape}; pass a non-empty label map")
    truths = _each_truth(truth, labels.shape)
    mask = as_mask(mask, labels.shape)
    ignored = ignored_values(ignore)
    backend = resolve(device, threads, labels, *truths)
    with backend.active():
        kept = None if mask is None else backend.to_device(mask).ravel()
        first = _flat_ids(backend, labels, kept, "labels")
        tables = [_table(backend, first, _flat_ids(backend, one, kept, "truth")) for one in truths]
        for value in ignored:
            tables = [table.where(table.truth != value) for table in tables]
    return backend, tables


def as_mask(mask: Any, shape: tuple[int, ...]) -> Array | None:
    """The ``mask=`` of a score as booleans."""
    if mask is None:
        return None
    mask = as_array(mask, "mask")
    if mask.shape != shape:
        raise ValueError(f"mask has shape {mask.shape}; pass True for each pixel to score, in shape {shape}")
    mask = mask.astype(bool, copy=False)
    if not mask.any():
        raise ValueError("mask is False everywhere; pass True for each pixel to score")
    return mask


def ignored_values(ignore: Ignore) -> list[int]:
    values = list(ignore) if isinstance(ignore, Iterable) else [] if ignore is None else [ignore]
    if not all(isinstance(value, numbers.Integral) for value in values):
        raise TypeError(f"ignore is {ignore!r}; pass a whole number or several, with colours as 0xRRGGBB")
    return [int(value) for value in values]


def map_pieces(backend: Backend, function: Callable[[Any], Any], pieces: Iterable[Any]) -> list[Any]:
    """``function`` of each piece; on a GPU in turn, since other threads lack the caller's stream."""
    return backend.map(function, pieces) if backend.kind == "cpu" else [function(piece) for piece in pieces]


def encode(xp: Any, ids: Array) -> tuple[Array, Array]:
    """int64 codes from 0 up, and the id of each. Codes may go unused, but only in proportion to ``ids``."""
    low, high = int(ids.min()), int(ids.max())
    if high - low > 2 * ids.size + 1024:
        values, codes = xp.unique(ids, return_inverse=True)
        return codes, values.astype(np.int64)
    return xp.subtract(ids, low, dtype=np.int64), xp.arange(high - low + 1, dtype=np.int64) + low


def _each_truth(truth: Any, shape: tuple[int, ...]) -> list[Array]:
    if (
        isinstance(truth, list | tuple)
        and truth
        and hasattr(truth[0], "shape")
        and len(truth[0].shape) >= len(shape)
    ):
        maps = [as_array(one, "truth") for one in truth]
    else:
        array = as_array(truth, "truth")
        maps = list(array) if array.shape[1:] == shape and len(array) else [array]
    for one in maps:
        if one.shape != shape:
            raise ValueError(
                f"truth has shape {one.shape} but labels has {shape}; pass one map of that shape, or several"
            )
    return maps


def _flat_ids(backend: Backend, array: Array, kept: Array | None, name: str) -> Array:
    ids = backend.to_device(array).ravel()
    if kept is not None:
        ids = ids[kept]
    if ids.dtype.kind == "f":
        with np.errstate(invalid="ignore"):
            whole = ids.astype(np.int64)
        if not (whole == ids).all():
            raise ValueError(f"{name} holds fractions or NaN; pass whole numbers, and mask= for no data")
        return whole
    return ids.view(np.uint8) if ids.dtype == bool else ids.view(np.int64) if ids.dtype == np.uint64 else ids


def _table(backend: Backend, first: Array, second: Array) -> Table:
    xp, step = backend.xp, _PIECE[backend.kind]
    pieces = [slice(start, start + step) for start in range(0, first.size, step)]

    def count(piece: slice) -> tuple[Array, Array, Array]:
        return _cells(xp, *_runs(xp, first[piece], second[piece]))

    parts = map_pieces(backend, count, pieces)
    cells = parts[0] if len(parts) == 1 else _cells(xp, *map(xp.concatenate, zip(*parts, strict=True)))
    return Table(np, *map(backend.to_host, cells)) if len(cells[0]) < _SMALL_TABLE else Table(xp, *cells)


def _runs(xp: Any, first: Array, second: Array) -> tuple[Array, Array, Array | None]:
    """One weighted entry for each run of pixels on which both maps are constant, unless runs are short."""
    edges = xp.ones(first.size + 1, bool)
    xp.not_equal(first[1:], first[:-1], out=edges[1:-1])
    edges[1:-1] |= second[1:] != second[:-1]
    if int(xp.count_nonzero(edges)) > first.size // 4:
        return first, second, None
    (bounds,) = edges.nonzero()
    starts = bounds[:-1]
    return first[starts], second[starts], (bounds[1:] - starts).astype(np.float64)


def _cells(xp: Any, first: Array, second: Array, weights: Array | None) -> tuple[Array, Array, Array]:
    """The distinct pairs of ids, and the total weight of each."""
    (keys, first_ids), (columns, second_ids) = encode(xp, first), encode(xp, second)
    width = len(second_ids)
    keys *= width
    keys += columns
    if len(first_ids) * width <= 8 * keys.size + 4096:
        totals = xp.bincount(keys, weights)
        (keys,) = (totals > 0).nonzero()
        counts = totals[keys]
    elif weights is None:
        keys, counts = xp.unique(keys, return_counts=True)
    else:
        keys, cell = xp.unique(keys, return_inverse=True)
        counts = xp.bincount(cell, weights)
    rows = keys // width
    return first_ids[rows], second_ids[keys - rows * width], counts.astype(np.float64, copy=False)
