"""Boosted trees without branches: every split is tested on a block of pixels at once, a byte for each."""

from typing import NamedTuple

import numpy as np

from gpuseg.backends.base import Backend
from gpuseg.backends.cpu.simd import Vector, convert, interleave, load, splat, store, take, view, where
from gpuseg.backends.forest import GROUP, Forest, bin_forest, check_operands
from gpuseg.backends.jit import inline, jit

BLOCK = 256
PAGE = 16  # The leaves that one byte shuffle chooses from.
_RUN = 128  # The pixels whose leaves stay in registers through a tree.
_WORDS = _RUN // 4
# Where interleaving puts a pixel.
_WOVEN = np.arange(BLOCK).reshape(-1, 4, 2, 4).transpose(0, 2, 1, 3).ravel()
_BIAS = 128  # Bins are stored less this, since processors compare signed bytes.


class Prepared(NamedTuple):
    features: np.ndarray
    edges: np.ndarray
    steps: np.ndarray
    splits: np.ndarray
    """(n_splits, 4) int32, in preorder: where the split's column starts among a block's bins, then in every
    byte the last bin that goes left, the split's first leaf, and its right child's."""
    split_starts: np.ndarray
    pages: np.ndarray
    """(n_pages, 4, PAGE) int8: the bytes of the float32 leaves."""
    page_starts: np.ndarray
    class_ends: np.ndarray
    bias: np.ndarray


def prepare_forest(backend: Backend, forest: Forest) -> Prepared:
    binned = bin_forest(forest)
    tree, first = binned.tree, binned.first_leaf
    splits, leaves = np.flatnonzero(binned.child >= 0), np.flatnonzero(binned.child < 0)
    splits = splits[np.lexsort((first[splits], tree[splits]))]
    tests = [binned.last_left[splits] - _BIAS, first[splits], first[binned.child[splits] + 1]]
    in_every_byte = [test % 256 * 0x01010101 for test in tests]
    n_leaves = np.bincount(tree[leaves])
    page_starts = np.cumsum([0, *(-(-n_leaves // PAGE))])
    values = np.zeros(page_starts[-1] * PAGE, np.float32)
    values[page_starts[tree[leaves]] * PAGE + first[leaves]] = binned.value[leaves]
    return Prepared(
        binned.features,
        binned.edges,
        binned.steps,
        np.column_stack([binned.column[splits] * BLOCK, *in_every_byte]).astype(np.int32),
        np.cumsum([0, *(n_leaves - 1)]),
        values.view(np.int8).reshape(-1, PAGE, 4).transpose(0, 2, 1).copy(),
        page_starts,
        binned.class_ends,
        binned.bias,
    )


def forest_scores(backend: Backend, prepared: Prepared, features: np.ndarray, out: np.ndarray) -> None:
    check_operands(prepared.features, len(prepared.bias), features, out)
    spans = backend.spans(features.shape[1], 4 * BLOCK)
    backend.map(lambda span: _scores(*prepared, features, out, *span), spans)


@inline
def _find_bins(values: np.ndarray, edges: np.ndarray, steps: int, slots: np.ndarray) -> None:
    """Leave in ``slots`` where each value's search ends. The top levels are shuffled out of registers."""
    slots[:] = 0
    for step in range(min(steps, 6)):
        level = 1 << step
        for pixel in range(0, BLOCK, 8):
            slot = load(slots, pixel, 8)
            lane = slot & 7
            edge = take(load(edges, level, 8), lane)
            if step > 3:
                edge = where(slot > 7, take(load(edges, level + 8, 8), lane), edge)
            if step > 4:
                edge = where(slot > 15, take(load(edges, level + 16, 8), lane), edge)
                edge = where(slot > 23, take(load(edges, level + 24, 8), lane), edge)
            store(slots, pixel, where(load(values, pixel, 8) > edge, slot + slot + 1, slot + slot))
    for step in range(6, steps):
        level_edges = edges[1 << step :]
        for pixel in range(BLOCK):
            slots[pixel] = 2 * slots[pixel] + (values[pixel] > level_edges[np.uint32(slots[pixel])])


@inline
def _descend(leaf: Vector, bins: Vector, last_left: int, first_leaf: int, right_leaf: int) -> Vector:
    """In preorder, a pixel is at a split just when the first leaf still open to it is the split's own."""
    at_split = leaf == view(splat(first_leaf, _WORDS), np.int8)
    goes_right = bins > view(splat(last_left, _WORDS), np.int8)
    return where(at_split & goes_right, view(splat(right_leaf, _WORDS), np.int8), leaf)


@inline
def _find_leaves(bins: np.ndarray, splits: np.ndarray, start: int, stop: int, leaves: np.ndarray) -> None:
    for pixel in range(0, BLOCK, _RUN):
        leaf = splat(np.int8(0), _RUN)
        for i in range(np.uint64(start), np.uint64(stop)):
            column = load(bins, pixel + splits[i, 0], _RUN)
            leaf = _descend(leaf, column, splits[i, 1], splits[i, 2], splits[i, 3])
        store(leaves, pixel, leaf)


@inline
def _add_leaves(leaves: np.ndarray, pages: np.ndarray, start: int, stop: int, sums: np.ndarray) -> None:
    """Look up each pixel's leaf a byte at a time, and add it to ``sums``, which are in ``_WOVEN`` order."""
    for pixel in range(0, BLOCK, 32):
        leaf = load(leaves, pixel, 32)
        lane = leaf & (PAGE - 1)
        a = take(load(pages, (4 * start) * PAGE, PAGE), lane)
        b = take(load(pages, (4 * start + 1) * PAGE, PAGE), lane)
        c = take(load(pages, (4 * start + 2) * PAGE, PAGE), lane)
        d = take(load(pages, (4 * start + 3) * PAGE, PAGE), lane)
        leaf = leaf - lane
        for page in range(start + 1, stop):
            leaf = leaf - PAGE
            a = where(leaf == 0, take(load(pages, (4 * page) * PAGE, PAGE), lane), a)
            b = where(leaf == 0, take(load(pages, (4 * page + 1) * PAGE, PAGE), lane), b)
            c = where(leaf == 0, take(load(pages, (4 * page + 2) * PAGE, PAGE), lane), c)
            d = where(leaf == 0, take(load(pages, (4 * page + 3) * PAGE, PAGE), lane), d)
        a, b = interleave(a, b)
        c, d = interleave(c, d)
        _add_floats(a, c, sums, pixel)
        _add_floats(b, d, sums, pixel + 16)


@inline
def _add_floats(low_bytes: Vector, high_bytes: Vector, sums: np.ndarray, index: int) -> None:
    first, second = interleave(view(low_bytes, np.int16), view(high_bytes, np.int16))
    store(sums, index, load(sums, index, 8) + view(first, np.float32))
    store(sums, index + 8, load(sums, index + 8, 8) + view(second, np.float32))


@jit
def _scores(
    columns: np.ndarray,
    edges: np.ndarray,
    steps: np.ndarray,
    splits: np.ndarray,
    split_starts: np.ndarray,
    pages: np.ndarray,
    page_starts: np.ndarray,
    class_ends: np.ndarray,
    bias: np.ndarray,
    features: np.ndarray,
    out: np.ndarray,
    start: int,
    stop: int,
) -> None:
    bins = np.empty((len(columns), BLOCK), np.int8)
    values = np.zeros(BLOCK, np.float32)
    slots = np.empty(BLOCK, np.int32)
    leaves = np.empty(BLOCK, np.int8)
    sums = np.zeros(BLOCK, np.float32)
    totals = np.empty(BLOCK, np.float64)
    for first in range(start, stop, BLOCK):
        count = min(BLOCK, stop - first)
        for column in range(len(columns)):
            source = features[columns[column], first:]
            for pixel in range(count):
                values[pixel] = source[pixel]
            _find_bins(values, edges[column], steps[column], slots)
            for pixel in range(0, BLOCK, 32):
                store(bins, column * BLOCK + pixel, convert(load(slots, pixel, 32), np.int8) - _BIAS)
        tree = 0
        for label in range(len(bias)):
            totals[:] = bias[label]
            while tree < class_ends[label]:
                _find_leaves(bins, splits, split_starts[tree], split_starts[tree + 1], leaves)
                _add_leaves(leaves, pages, page_starts[tree], page_starts[tree + 1], sums)
                tree += 1
                if tree % GROUP == 0:
                    for pixel in range(0, BLOCK, 8):
                        group = convert(load(sums, pixel, 8), np.float64)
                        store(totals, pixel, load(totals, pixel, 8) + group)
                        store(sums, pixel, splat(np.float32(0), 8))
            scores = out[label, first:]
            for pixel in range(count):
                scores[pixel] = totals[_WOVEN[pixel]]
