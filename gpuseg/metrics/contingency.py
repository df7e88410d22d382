"""The sparse table of overlaps between two label maps, from which every label score follows."""

from collections.abc import Callable, Iterable
from typing import Any, NamedTuple, TypeAlias

import numpy as np

from gpuseg.backends import Array, Backend, Device, resolve
from gpuseg.ops.arguments import as_array, ignored_values

Ignore: TypeAlias = int | Iterable[int] | None

_PIECE = {"cpu": 1 << 18, "cuda": 1 << 26}  # Pixels counted at once; on the CPU a piece stays in the cache.
_SMALL_TABLE = 1 << 15  # Below this many cells, one copy to the host is cheaper than a score's launches.
_SHORT_RUN = 5  # Runs that are shorter on average cost more to find than they save.
_FEW_CELLS = 4096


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


def map_pieces(backend: Backend, function: Callable[[Any], Any], pieces: Iterable[Any]) -> list[Any]:
    """``function`` of each piece; on a GPU in turn, since other threads lack the caller's stream."""
    return backend.map(function, pieces) if backend.kind == "cpu" else [function(piece) for piece in pieces]


def encode(xp: Any, ids: Array) -> tuple[Array, int, Callable[[Array], Array]]:
    """Codes for ``ids``, a bound on them that is in proportion to ``ids``, and the way back to the ids."""
    low, high = int(ids.min()), int(ids.max())
    if high - low > 2 * ids.size + 1024:
        values, codes = xp.unique(ids, return_inverse=True)
        return codes, len(values), values.astype(np.int64).take
    if 0 <= low <= 1:
        return ids, high + 1, lambda codes: codes
    return xp.subtract(ids, np.int64(low), dtype=np.int64), high - low + 1, lambda codes: codes + low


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

    def count(start: int) -> tuple[Array, Array, Array]:
        return _cells(xp, *_runs(xp, first[start : start + step], second[start : start + step]))

    parts = map_pieces(backend, count, range(0, first.size, step))
    cells = parts[0] if len(parts) == 1 else _cells(xp, *map(xp.concatenate, zip(*parts, strict=True)))
    return Table(np, *map(backend.to_host, cells)) if len(cells[0]) < _SMALL_TABLE else Table(xp, *cells)


def _runs(xp: Any, first: Array, second: Array) -> tuple[Array, Array, Array | None]:
    """One weighted entry for each run of pixels on which both maps are constant, unless runs are short."""
    edges = _edges(xp, first)
    if int(xp.count_nonzero(edges)) > first.size // _SHORT_RUN:
        return first, second, None
    edges[1:-1] |= second[1:] != second[:-1]
    (bounds,) = edges.nonzero()
    starts = bounds[:-1]
    return first.take(starts), second.take(starts), (bounds[1:] - starts).astype(np.float64)


def _edges(xp: Any, values: Array) -> Array:
    """True where a run of equal values starts, and once more after the last."""
    edges = xp.ones(values.size + 1, bool)
    xp.not_equal(values[1:], values[:-1], out=edges[1:-1])
    return edges


def _cells(xp: Any, first: Array, second: Array, weights: Array | None) -> tuple[Array, Array, Array]:
    """The distinct pairs of ids, and the total weight of each."""
    (rows, height, first_ids), (columns, width, second_ids) = encode(xp, first), encode(xp, second)
    key_type = np.int32 if height * width < 1 << 31 else np.int64
    keys = xp.multiply(rows, key_type(width), dtype=key_type)
    keys += columns
    # Without weights, CuPy's bincount keeps a table for each block of threads, and overflows on a large one.
    room = 8 * keys.size if xp is np or weights is not None else 0
    if height * width <= room + _FEW_CELLS:
        totals = xp.bincount(keys, weights)
        (keys,) = (totals > 0).nonzero()
        counts = totals.take(keys)
    else:
        if weights is None:
            keys.sort()
        else:
            keys, weights = _sort_together(keys, weights, height * width)
        (bounds,) = _edges(xp, keys).nonzero()
        running = bounds if weights is None else xp.concatenate([xp.zeros(1), weights.cumsum()]).take(bounds)
        keys, counts = keys.take(bounds[:-1]).astype(np.int64, copy=False), running[1:] - running[:-1]
    rows = keys // width
    return first_ids(rows), second_ids(keys - rows * width), counts.astype(np.float64, copy=False)


def _sort_together(keys: Array, weights: Array, key_bound: int) -> tuple[Array, Array]:
    """Both in the order of ``keys``. Sorting them as one integer is several times quicker than ``argsort``."""
    bits = int(weights.max()).bit_length()
    if key_bound << bits >= 1 << 63:
        order = keys.argsort()
        return keys.take(order), weights.take(order)
    both = keys.astype(np.int64, copy=False) << bits
    both |= weights.astype(np.int64)
    both.sort()
    return both >> bits, both & ((1 << bits) - 1)
