"""Boosted trees as plain arrays, their validation, and the binned form that both evaluators start from."""

from typing import NamedTuple

import numpy as np

from gpuseg.backends.base import Array

MAX_LEAVES = 256
MAX_COLUMNS = 1 << 15
MAX_EDGES = 255
GROUP = 4
"""Trees are summed this many at a time in float32, and those sums in float64."""


class Forest(NamedTuple):
    """Host arrays. The first five have one entry per node, and node numbers run across all trees."""

    feature: np.ndarray
    threshold: np.ndarray
    """float32. A pixel goes left if its feature is at most this."""
    left: np.ndarray
    """Negative for a leaf."""
    right: np.ndarray
    value: np.ndarray
    """What a leaf adds to the score of its tree's class."""
    roots: np.ndarray
    """(n_trees,)"""
    classes: np.ndarray
    """(n_trees,), each below n_classes."""
    bias: np.ndarray
    """(n_classes,)"""

    def check(self, n_features: int) -> None:
        """Raise ValueError unless these are trees over ``n_features`` features that can be evaluated."""
        _check_features(bin_forest(self).features, n_features)


class BinnedForest(NamedTuple):
    """Trees that compare bytes. A column is a feature with some of its thresholds, which are its edges.

    Nodes come tree by tree, each tree level by level, and trees class by class in whole groups.
    """

    features: np.ndarray
    """(n_columns,) int32"""
    edges: np.ndarray
    """(n_columns, 256) float32. Each row is a search tree with root 1, where i leads to 2i and 2i + 1."""
    steps: np.ndarray
    """(n_columns,) int32: the depth of that search, which ends at a value's bin: the edges below it."""
    column: np.ndarray
    last_left: np.ndarray
    """The last bin that goes left."""
    child: np.ndarray
    """The left child, which the right one follows; -1 for a leaf."""
    value: np.ndarray
    tree: np.ndarray
    first_leaf: np.ndarray
    """The leftmost leaf below a node, counting the leaves of its tree from the left."""
    depths: np.ndarray
    """(n_trees,)"""
    class_ends: np.ndarray
    """(n_classes,): one past each class's last tree. Every class has trees."""
    bias: np.ndarray


def check_operands(read: np.ndarray, n_scores: int, features: Array, out: Array) -> None:
    """Raise ValueError unless a model that reads the rows ``read`` stays within ``features`` and ``out``."""
    _check_features(read, len(features))
    if out.shape != (n_scores, features.shape[1]):
        raise ValueError(f"the model gives scores of shape {(n_scores, features.shape[1])}, not {out.shape}")


def _check_features(read: np.ndarray, n_features: int) -> None:
    if read.max(initial=-1) >= n_features:
        raise ValueError(f"the model reads feature {read.max()}, but there are only {n_features}")


def bin_forest(forest: Forest) -> BinnedForest:
    """Validate ``forest`` and lay it out."""
    forest = _with_whole_groups(_well_formed(forest))
    levels, trees = _levels(forest)
    depths = np.zeros(len(forest.roots), np.int32)
    for depth, present in enumerate(trees):
        depths[present] = depth
    tree_order = np.lexsort((depths, forest.classes))
    tree = np.argsort(tree_order)[np.concatenate(trees)]
    order = np.argsort(tree, kind="stable")
    nodes = np.concatenate(levels)[order]
    position = np.zeros(len(forest.left), np.int64)
    position[nodes] = np.arange(len(nodes))

    splits = forest.left[nodes] >= 0
    column, last_left, child = np.zeros((3, len(nodes)), np.int64)
    child[:] = np.where(splits, position[np.maximum(forest.left[nodes], 0)], -1)
    *search, column[splits], last_left[splits] = _columns(
        forest.feature[nodes[splits]], forest.threshold[nodes[splits]]
    )
    value = np.where(splits, np.float32(0), forest.value[nodes])
    _require(np.isfinite(value).all() and np.isfinite(forest.bias).all(), "a leaf or a bias is not finite")
    return BinnedForest._make(
        (
            *search,
            column,
            last_left,
            child,
            value,
            tree[order],
            _first_leaves(forest, levels)[nodes],
            depths[tree_order],
            np.cumsum(np.bincount(forest.classes)),
            forest.bias,
        )
    )


def _require(condition: bool | np.bool_, fault: str) -> None:
    if not condition:
        raise ValueError(f"the forest cannot be evaluated: {fault}")


def _well_formed(forest: Forest) -> Forest:
    """The forest in the types that the rest expects, once its shapes are known to agree."""
    dtypes = (np.int64, np.float32, np.int64, np.int64, np.float32, np.int64, np.int64, np.float64)
    arrays = [np.asarray(array, dtype) for array, dtype in zip(forest, dtypes, strict=True)]
    forest = Forest(*arrays)
    _require(all(array.ndim == 1 for array in arrays), "its arrays must be one-dimensional")
    _require(len({len(array) for array in arrays[:5]}) == 1, "its node arrays differ in length")
    _require(len(forest.roots) == len(forest.classes), "each tree needs a root and a class")
    _require(len(forest.bias) > 0, "it has no classes")
    _require(np.isin(forest.classes, range(len(forest.bias))).all(), "a tree's class has no bias")
    _require((forest.roots < len(forest.left)).all(), "a root is not among the nodes")
    _require((forest.right[forest.left >= 0] < len(forest.left)).all(), "a child is not among the nodes")
    _require((forest.left < len(forest.left)).all(), "a child is not among the nodes")
    return forest


def _with_whole_groups(forest: Forest) -> Forest:
    """Add trees of a single zero leaf, until each class fills one or more groups."""
    counts = np.bincount(forest.classes, minlength=len(forest.bias))
    classes = np.repeat(np.arange(len(counts)), np.where(counts, -counts % GROUP, GROUP))
    zeros = np.zeros(len(classes), np.int8)
    leaves = (zeros, zeros, zeros - 1, zeros - 1, zeros)
    added: tuple = (*leaves, len(forest.left) + np.arange(len(classes)), classes, np.zeros(0))
    return Forest._make(map(np.append, forest, added))


def _levels(forest: Forest) -> tuple[list[np.ndarray], list[np.ndarray]]:
    """The nodes at each depth, siblings side by side, and the tree of each."""
    levels, trees = [], []
    nodes, tree = forest.roots, np.arange(len(forest.roots))
    seen = np.zeros(len(forest.left), bool)
    sizes = np.zeros(len(tree), np.int64)
    while len(nodes):
        _require(nodes.min() >= 0, "a root or a child is negative")
        _require(not seen[nodes].any() and len(np.unique(nodes)) == len(nodes), "a node is reached twice")
        seen[nodes] = True
        sizes += np.bincount(tree, minlength=len(sizes))
        _require(sizes.max() < 2 * MAX_LEAVES, f"a tree has more than {MAX_LEAVES} leaves")
        levels.append(nodes)
        trees.append(tree)
        splits = forest.left[nodes] >= 0
        parents, tree = nodes[splits], np.repeat(tree[splits], 2)
        nodes = np.stack([forest.left[parents], forest.right[parents]], axis=1).ravel()
    return levels, trees


def _first_leaves(forest: Forest, levels: list[np.ndarray]) -> np.ndarray:
    """For each node, the number of its tree's leaves that lie to the left of all its own."""
    parents = [nodes[forest.left[nodes] >= 0] for nodes in levels]
    n_leaves = np.ones(len(forest.left), np.int64)
    for nodes in reversed(parents):
        n_leaves[nodes] = n_leaves[forest.left[nodes]] + n_leaves[forest.right[nodes]]
    first = np.zeros_like(n_leaves)
    for nodes in parents:
        first[forest.left[nodes]] = first[nodes]
        first[forest.right[nodes]] = first[nodes] + n_leaves[forest.left[nodes]]
    return first


def _columns(feature: np.ndarray, threshold: np.ndarray) -> tuple[np.ndarray, ...]:
    """The features, edges and steps of the columns, then the column and the last left bin of each split."""
    _require(((feature >= 0) & (feature < 2**31)).all(), "a split's feature is out of range")
    _require(not np.isnan(threshold).any(), "a threshold is NaN")
    values, value_of = np.unique(threshold, return_inverse=True)
    keys, key_of = np.unique(feature << 32 | value_of, return_inverse=True)
    features = keys >> 32
    rank = (np.arange(len(keys)) - np.searchsorted(features, features)) % MAX_EDGES
    column = np.cumsum(rank == 0) - 1
    counts = np.bincount(column)
    _require(len(counts) <= MAX_COLUMNS, f"it reads more than {MAX_COLUMNS:,} features")
    steps = np.frexp(counts)[1]
    # In a full search tree, the edge of rank r stands as many levels above the bottom as r + 1 has factors 2.
    slot = rank + 1 + (1 << steps[column])
    edges = np.full((len(counts), MAX_EDGES + 1), np.inf, np.float32)
    edges[column, slot // (2 * (slot & -slot))] = values[keys & 0xFFFFFFFF]
    return features[rank == 0].astype(np.int32), edges, steps.astype(np.int32), column[key_of], rank[key_of]
