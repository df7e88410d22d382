"""Packing a forest for ``kernels/trees.cu``, and launching it."""

from typing import NamedTuple

import numpy as np

from gpuseg.backends.base import Array
from gpuseg.backends.cuda.backend import CudaBackend, ceil_div
from gpuseg.backends.forest import GROUP, MAX_EDGES, Forest, bin_forest, check_operands

BLOCK = 256
CHUNK = 2048
BLOCKS_PER_SEARCH = 16


class Prepared(NamedTuple):
    features: np.ndarray
    search: list[Array]
    """The arguments of ``bin_features`` that describe the columns."""
    trees: list[Array]
    """The arguments of ``sum_trees`` that describe the trees."""
    n_chunks: int
    n_classes: int


def prepare_forest(backend: CudaBackend, forest: Forest) -> Prepared:
    binned = bin_forest(forest)
    sizes = np.bincount(binned.tree)
    starts, chunk_ends = _pack(sizes.reshape(-1, GROUP))
    roots = (np.cumsum(sizes) - sizes)[binned.tree]
    nodes, splits = np.arange(len(roots)), binned.child >= 0
    child = np.where(splits, binned.child, nodes) - roots
    words = child << 23 | splits * (MAX_EDGES - binned.last_left) << 15 | binned.column
    chunks = np.zeros((len(chunk_ends), 2, CHUNK), np.uint32)
    chunk, place = np.divmod(starts.ravel()[binned.tree] + nodes - roots, CHUNK)
    chunks[chunk, 0, place], chunks[chunk, 1, place] = words, binned.value.view(np.uint32)

    groups = np.full((len(starts), 8), -1, np.int32)
    groups[:, :GROUP] = starts % CHUNK
    groups[:, 4] = binned.depths.reshape(-1, GROUP).max(axis=1)
    groups[binned.class_ends // GROUP - 1, 5] = np.arange(len(binned.bias))
    # The GPU reads a subnormal as zero, and the float just below zero is how "less than 0" is written.
    tiny = np.finfo(np.float32).tiny
    edges = np.where((-tiny < binned.edges) & (binned.edges < 0), -tiny, binned.edges)
    return Prepared(
        binned.features,
        [backend.to_device(array) for array in (binned.features, edges, binned.steps)],
        [backend.to_device(array) for array in (chunks, groups, chunk_ends, np.append(binned.bias, 0))],
        len(chunks),
        len(binned.bias),
    )


def _pack(sizes: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Where each tree starts when no group straddles two chunks, and one past each chunk's last group."""
    starts = np.cumsum(sizes, axis=1) - sizes
    chunk_ends: list[int] = []
    used = 0
    for group, size in enumerate(sizes.sum(axis=1)):
        if used + size > CHUNK:
            chunk_ends.append(group)
            used = 0
        starts[group] += len(chunk_ends) * CHUNK + used
        used += size
    return starts, np.array([*chunk_ends, len(sizes)], np.int32)


def forest_scores(backend: CudaBackend, prepared: Prepared, features: Array, out: Array) -> None:
    check_operands(prepared.features, prepared.n_classes, features, out)
    n_columns, n_pixels = len(prepared.features), features.shape[1]
    n_blocks = ceil_div(n_pixels, BLOCK)
    bins = backend.xp.empty((n_blocks, n_columns, BLOCK), np.uint8)
    grid = (ceil_div(n_blocks, BLOCKS_PER_SEARCH), n_columns)
    backend.launch("trees.bin_features", grid, BLOCK, features, *prepared.search, bins, n_pixels)
    kernel, shared = "trees.sum_trees", 8 * CHUNK + n_columns * BLOCK
    if n_columns > 256 or shared > backend.driver.max_shared_bytes:
        kernel, shared = "trees.sum_wide_trees", 8 * CHUNK
    sizes = (prepared.n_chunks, n_columns, n_pixels)
    backend.launch(kernel, n_blocks, BLOCK, bins, *prepared.trees, out, *sizes, shared=shared)
