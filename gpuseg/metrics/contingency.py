"""The sparse table of overlaps between two label maps, from which every label score follows."""

from collections.abc import Iterable
from typing import Any, NamedTuple, TypeAlias

import numpy as np

from gpuseg.backends import Array, Backend, Device, resolve
from gpuseg.core.arguments import as_array, ignored_values

Ignore: TypeAlias = int | Iterable[int] | None

_SMALL_TABLE = 1 << 15  # Below this many cells, one copy to the host is cheaper than a score's launches.
_SHORT_RUN = 5  # Runs that are shorter on average cost more to find than they save.
_FEW_CELLS = 4096


class Table(NamedTuple):
    """``counts[i]`` pixels have ``label_ids[rows[i]]`` and ``truth_ids[columns[i]]``. No cell is empty."""

    xp: Any
    rows: Array
    columns: Array
    counts: Array
    """float64, in which sums of counts are exact in any order."""
    label_ids: Array
    truth_ids: Array
    """int64. Some may have no cell."""

    def cells(self) -> tuple[Array, Array, Array]:
        """The two ids and the count of each cell."""
        return self.label_ids.take(self.rows), self.truth_ids.take(self.columns), self.counts

    def without(self, truth_id: int) -> "Table":
        (kept,) = (self.truth_ids != truth_id).take(self.columns).nonzero()
        return self._replace(
            rows=self.rows.take(kept), columns=self.columns.take(kept), counts=self.counts.take(kept)
        )

    def on_host(self, backend: Backend) -> "Table":
        return self if self.xp is np else Table(np, *backend.download_all(*self[1:]))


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
            tables = [table.without(value) for table in tables]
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
    xp = backend.xp
    step = 2 * backend.grain.sweep_pixels

    def count(worker: Backend, start: int) -> Table:
        return _count(worker, *_runs(worker, first[start : start + step], second[start : start + step]))

    if first.size <= step:
        table = count(backend, 0)
    else:
        parts = backend.share(lambda *piece: count(*piece).cells(), range(0, first.size, step))
        table = _count(backend, *map(xp.concatenate, zip(*parts, strict=True)))
    return table.on_host(backend) if max(map(len, table[1:])) < _SMALL_TABLE else table


def _runs(backend: Backend, first: Array, second: Array) -> tuple[Array, Array, Array | None]:
    """One weighted entry for each run of pixels on which both maps are constant, unless runs are short."""
    if first.size < backend.grain.few_pixels:
        return first, second, None
    xp = backend.xp
    edges = _edges(xp, first)
    if int(xp.count_nonzero(edges)) > first.size // _SHORT_RUN:
        return first, second, None
    inner = edges[1:-1]
    inner |= second[1:] != second[:-1]
    (bounds,) = edges.nonzero()
    starts = bounds[:-1]
    return first.take(starts), second.take(starts), (bounds[1:] - starts).astype(np.float64)


def _edges(xp: Any, values: Array) -> Array:
    """True where a run of equal values starts, and once more after the last."""
    edges = xp.ones(values.size + 1, bool)
    xp.not_equal(values[1:], values[:-1], out=edges[1:-1])
    return edges


def _count(backend: Backend, first: Array, second: Array, weights: Array | None) -> Table:
    """The distinct pairs of ids, and the total weight of each."""
    xp = backend.xp
    extremes = list(map(int, backend.download_all(first.min(), first.max(), second.min(), second.max())))
    first, first_origin, label_ids = _codes(xp, first, *extremes[:2])
    second, second_origin, truth_ids = _codes(xp, second, *extremes[2:])
    width, n_cells = len(truth_ids), len(label_ids) * len(truth_ids)
    # Unsigned sums wrap around, so the origins can come off last.
    unsigned, signed = (np.uint32, np.int32) if n_cells < 1 << 31 else (np.uint64, np.int64)
    keys = _wrapped(first, unsigned) * unsigned(width)
    keys += _wrapped(second, unsigned)
    if origin := (first_origin * width + second_origin) % (1 << 8 * keys.itemsize):
        keys -= unsigned(origin)
    keys, counts = _totals(xp, keys.view(signed), weights, n_cells)
    rows = keys // width
    return Table(xp, rows, keys - rows * width, counts.astype(np.float64, copy=False), label_ids, truth_ids)


def _wrapped(ids: Array, unsigned: type[np.unsignedinteger]) -> Array:
    return ids.view(unsigned) if ids.itemsize == np.dtype(unsigned).itemsize else ids.astype(unsigned)


def _codes(xp: Any, ids: Array, low: int, high: int) -> tuple[Array, int, Array]:
    """Codes whose range is in proportion to their number, the lowest, and the id of each from there up."""
    if high - low > 2 * ids.size + 1024:
        values, codes = xp.unique(ids, return_inverse=True)
        return codes, 0, values.astype(np.int64)
    codes = xp.arange(high - low + 1, dtype=np.int64)
    return ids, low, codes + low if low else codes


def _totals(xp: Any, keys: Array, weights: Array | None, key_bound: int) -> tuple[Array, Array]:
    """The distinct keys as int64, and the weight of each. ``keys`` is overwritten."""
    # Without weights, CuPy's bincount keeps a table for each block of threads, and overflows on a large one.
    room = 8 * keys.size if xp is np or weights is not None else 0
    if key_bound <= room + _FEW_CELLS:
        totals = xp.bincount(keys, weights)
        (keys,) = (totals > 0).nonzero()
        return keys, totals.take(keys)
    if weights is None:
        keys.sort()
    else:
        keys, weights = _sort_together(keys, weights, key_bound)
    (lasts,) = _edges(xp, keys)[1:].nonzero()
    running = lasts + 1 if weights is None else weights.cumsum().take(lasts)
    counts = running.astype(np.float64)
    counts[1:] -= running[:-1]
    return keys.take(lasts).astype(np.int64, copy=False), counts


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
