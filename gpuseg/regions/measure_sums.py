"""Sums over the pixels of each label, taken a box at a time and pooled."""

import math
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from gpuseg.backends import Array, Backend
from gpuseg.backends.primitives.moments import (
    AXIS_PAIRS,
    HIGH,
    LOW,
    ORIGIN,
    SQUARES,
    SUM,
    Moments,
    sum_moments,
    sum_outlines,
)
from gpuseg.core.box import Box

_OUTLINE_REACH = 2
_PIXELS_PER_ROW = (
    16  # With fewer, a row for every number up to the highest label costs more than renumbering.
)
_FEW_ROWS = 1024
_ROWS_WORTH_POOLING = 1 << 12
_SWEEPS_PER_THREAD = 8
_SIGN = np.uint64(1 << 63)


class Sums(NamedTuple):
    """The moments of the labels that have pixels, in rising order."""

    labels: Array
    """int64."""
    moments: Moments


class Accumulator:
    """Takes the boxes of a grid over an image or a volume, in raster order, and gives the sums of the whole.

    Labels below ``lowest``, and pixels that are not finite in every channel, belong to no region.
    """

    def __init__(self, backend: Backend, shape: Sequence[int], lowest: int, *, outlines: bool) -> None:
        self._backend = backend
        self._lowest = lowest
        self._parts: list[Sums] = []
        self._n_rows = 0
        self._n_pooled = 0
        self._seams = _Seams(backend.xp, Box.whole(shape)) if outlines else None
        self._outlines: list[tuple[Array, Array]] = []

    def add(self, box: Box, labels: Array, pixels: Array | None = None) -> None:
        """Add whole-number ``labels`` of ``box.shape``, and their (*box.shape, n_channels) ``pixels``."""
        backend = self._backend
        xp = backend.xp
        labels = backend.to_device(labels, np.int32 if np.can_cast(labels.dtype, np.int32) else np.int64)
        values = xp.empty((*box.shape, 0), np.uint8) if pixels is None else backend.to_device(pixels)
        if values.dtype.kind == "f" and not (finite := xp.isfinite(values)).all():
            labels = xp.where(finite.all(axis=-1), labels, np.int32(-1))

        def sum_strip(worker: Backend, strip: Box) -> Sums:
            place = strip.within(box).slices
            return sums_of(worker, labels[place], self._lowest, strip.start, values[place])

        if self._n_rows > 2 * self._n_pooled + _ROWS_WORTH_POOLING:
            self.sums()
        parts = backend.share(sum_strip, _strips(backend, box))
        self._parts += parts
        self._n_rows += sum(len(part.labels) for part in parts)
        if self._seams:
            self._add_outlines(*self._seams.join(box, labels))

    def sums(self) -> Sums:
        """Of all that has been added."""
        if len(self._parts) > 1:
            xp = self._backend.xp
            labels = xp.concatenate([part.labels for part in self._parts])
            moments = concatenated(xp, [part.moments for part in self._parts])
            self._parts.clear()
            self._parts.append(pooled(xp, labels, moments))
            self._n_rows = self._n_pooled = len(self._parts[0].labels)
        return self._parts[0]

    def outline_steps(self) -> Array:
        """(n_regions, 3), as :func:`sum_outlines` gives, in the order of :meth:`sums`."""
        xp = self._backend.xp
        labels = self.sums().labels
        if len(self._outlines) == 1 and len(self._outlines[0][0]) == len(labels):
            return self._outlines[0][1]
        total = xp.zeros((len(labels), 3), np.int64)
        for found, steps in self._outlines:
            total[xp.searchsorted(labels, found)] += steps
        return total

    def _add_outlines(self, labels: Array, inner: Box) -> None:
        def trace_strip(worker: Backend, strip: Box) -> tuple[Array, Array]:
            window = strip.grown(_OUTLINE_REACH, Box.whole(labels.shape))
            rows = _Rows.of(worker, labels[window.slices], self._lowest)
            steps = sum_outlines(worker, rows.labels, rows.first, len(rows.ids), strip.within(window).slices)
            (found,) = (steps[:, 0] | steps[:, 1] | steps[:, 2]).nonzero()
            return rows.ids.take(found), steps.take(found, axis=0)

        if inner.size:
            self._outlines += self._backend.share(trace_strip, _strips(self._backend, inner))


def sums_of(backend: Backend, labels: Array, lowest: int, corner: tuple[int, ...], values: Array) -> Sums:
    """Of one box of int32 or int64 ``labels``, which starts at ``corner``."""
    rows = _Rows.of(backend, labels, lowest)
    moments = sum_moments(backend, rows.labels, rows.first, len(rows.ids), corner, backend.to_device(values))
    (found,) = moments.counts.nonzero()
    if len(found) == len(rows.ids):
        return Sums(rows.ids, moments)
    return Sums(rows.ids.take(found), taken(moments, found))


def taken(moments: Moments, rows: Array) -> Moments:
    return Moments._make(array.take(rows, axis=0) for array in moments)


def concatenated(xp: Any, parts: Sequence[Moments]) -> Moments:
    return parts[0] if len(parts) == 1 else Moments._make(map(xp.concatenate, zip(*parts, strict=True)))


def pooled(xp: Any, labels: Array, moments: Moments) -> Sums:
    """The sums of the rows that have the same label. Each keeps the origin of its first row."""
    order = xp.argsort(labels, kind="stable")
    labels = labels.take(order)
    is_first = xp.ones(len(labels), bool)
    is_first[1:] = labels[1:] != labels[:-1]
    (firsts,) = is_first.nonzero()
    (others,) = (~is_first).nonzero()
    total = taken(moments, order.take(firsts))
    if len(others):
        rows = others - xp.arange(1, len(others) + 1)
        origins = total.spreads.take(rows, axis=0)[..., ORIGIN]
        more = about(taken(moments, order.take(others)), origins)
        xp.add.at(total.counts, rows, more.counts)
        for pair in range(total.products.shape[1]):
            xp.add.at(total.products[:, pair], rows, more.products[:, pair])
        n_variables = origins.shape[1]
        cells = (rows[:, None] * n_variables + xp.arange(n_variables)).ravel() * 5
        spreads = total.spreads.reshape(-1)
        for field in (SUM, SQUARES):
            xp.add.at(spreads, cells + field, more.spreads[..., field].ravel())
        for field, pool in ((LOW, xp.minimum), (HIGH, xp.maximum)):
            _pool_exactly(pool, spreads, cells + field, more.spreads[..., field].flatten())
    return Sums(labels.take(firsts), total)


def _pool_exactly(extreme: Any, target: Array, cells: Array, values: Array) -> None:
    """``extreme.at`` for float64, which CuPy rounds to float32. It is exact on integers of the same order."""
    bits = target.view(np.uint64)
    bits[cells] = _flip_negatives(bits.take(cells)) ^ _SIGN
    extreme.at(bits, cells, _flip_negatives(values.view(np.uint64)) ^ _SIGN)
    bits[cells] = _flip_negatives(bits.take(cells) ^ _SIGN)


def _flip_negatives(bits: Array) -> Array:
    """Reverses the order of the bit patterns that have the sign set. It is its own inverse."""
    return bits ^ (bits >> np.uint64(63)) * ~_SIGN


def about(moments: Moments, origins: Array) -> Moments:
    """Move ``moments``, in place, to other (n_rows, n_variables) ``origins``."""
    counts, spreads, products = moments
    shift = spreads[..., ORIGIN] - origins
    before = spreads[..., SUM].copy()
    after = before + counts[:, None] * shift
    for pair, (one, other) in enumerate(AXIS_PAIRS[count_axes(moments)]):
        products[:, pair] += shift[:, one] * after[:, other] + shift[:, other] * before[:, one]
    spreads[..., SQUARES] += shift * (before + after)
    spreads[..., SUM] = after
    spreads[..., ORIGIN] = origins
    return moments


def count_axes(moments: Moments) -> int:
    return 2 if moments.products.shape[1] == 1 else 3


def _strips(backend: Backend, box: Box) -> list[Box]:
    """A large box as a strip for each thread."""
    n_strips = min(backend.threads, box.size // (_SWEEPS_PER_THREAD * backend.grain.sweep_pixels))
    return list(box.grid((math.ceil(box.shape[0] / n_strips), *box.shape[1:]))) if n_strips > 1 else [box]


class _Rows(NamedTuple):
    """Labels as the primitives take them, and the true label of each of their rows."""

    labels: Array
    first: int
    ids: Array

    @classmethod
    def of(cls, backend: Backend, labels: Array, lowest: int) -> "_Rows":
        xp = backend.xp
        high = max(int(labels.max()), lowest - 1)
        if high - lowest <= labels.size // _PIXELS_PER_ROW + _FEW_ROWS:
            if labels.dtype != np.int32:
                labels = xp.maximum(labels, -1)
            return cls(
                backend.to_device(labels, np.int32), lowest, xp.arange(lowest, high + 1, dtype=np.int64)
            )
        flat = labels.ravel()
        begins = xp.ones(flat.size, bool)
        begins[1:] = flat[1:] != flat[:-1]
        ids, rows = xp.unique(flat[begins], return_inverse=True)
        first = int(xp.count_nonzero(ids < lowest))
        runs = begins.cumsum(dtype=np.int32) - 1
        return cls(
            rows.astype(np.int32).take(runs).reshape(labels.shape), first, ids[first:].astype(np.int64)
        )


class _Seams:
    """Joins each box to the last rows above it and the last columns to its left.

    A pixel's share of an outline depends on those around it, so the work on outlines lags behind the boxes.
    """

    def __init__(self, xp: Any, bounds: Box) -> None:
        self._xp = xp
        self._bounds = bounds
        self._above: Array = None
        self._left: Array = None
        self._bottoms: list[Array] = []
        self._due: tuple[int, ...] = (0, 0)

    def join(self, box: Box, labels: Array) -> tuple[Array, Box]:
        """The labels with their seams, and the part of them whose outlines are now known."""
        (top, bottom), (left, right) = box.spans
        height, width = self._bounds.shape
        if box.start != self._due:
            raise ValueError(f"a box starts at {box.start}, not at {self._due}; pass boxes in raster order")
        self._due = (top, right) if right < width else (bottom, 0)
        seam = 2 * _OUTLINE_REACH
        if top and not left:
            self._above = self._xp.concatenate(self._bottoms, axis=1)
            self._bottoms = []
        if top:
            labels = self._xp.concatenate([self._above[:, left:right], labels])
        self._bottoms.append(labels[-seam:].copy())
        if left:
            labels = self._xp.concatenate([self._left, labels], axis=1)
        self._left = labels[:, -seam:].copy()
        window = Box((bottom - labels.shape[0], right - labels.shape[1]), box.stop)
        known = Box(
            (top - _OUTLINE_REACH, left - _OUTLINE_REACH),
            (bottom - _OUTLINE_REACH * (bottom < height), right - _OUTLINE_REACH * (right < width)),
        )
        return labels, known.overlap(window).within(window)
