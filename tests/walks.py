"""Slow, obvious random walks, for the tests of the walker."""

import numpy as np

from gpuseg.backends.primitives.elimination import Graph


def exact_walk(weights, to_seeds):
    """(nodes, seeds) probabilities from dense weights between nodes and to seeds, with no subtraction."""
    n_nodes, n_seeds = to_seeds.shape
    rows = np.hstack([weights, to_seeds])
    for node, row in enumerate(rows):
        row[: node + 1] = 0
        later = np.flatnonzero(row)
        row[later] /= row.sum()
        free = later[later < n_nodes]
        rows[np.ix_(free, later)] += np.outer(rows[free, node], row[later])
    result = np.vstack([np.zeros((n_nodes, n_seeds)), np.eye(n_seeds)])
    for node in reversed(range(n_nodes)):
        later = np.flatnonzero(rows[node])
        result[node] = rows[node, later] @ result[later]
    return result[:n_nodes]


def grid_matrices(weights, labels):
    """The two dense matrices of a grid, with the free pixels in raster order and the seeds by value."""
    values, n_free = np.unique(labels[labels > 0]), np.count_nonzero(labels == 0)
    index = np.where(labels > 0, n_free + np.searchsorted(values, labels), n_free + len(values))
    index[labels == 0] = np.arange(n_free)
    matrix = np.zeros((n_free + len(values) + 1,) * 2)
    for axis, along in enumerate(weights):
        ends = np.delete(index, -1, axis), np.delete(index, 0, axis)
        np.add.at(matrix, ends, along)
        np.add.at(matrix, ends[::-1], along)
    return matrix[:n_free, :n_free], matrix[:n_free, n_free:-1]


def exact_planes(weights, labels):
    """The (labels, ...) probabilities of every pixel."""
    planes = np.array([labels == value for value in np.unique(labels[labels > 0])], float)
    planes[:, labels == 0] = exact_walk(*grid_matrices(weights, labels)).T
    return planes


def as_graph(backend, weights, to_seeds):
    matrix = np.hstack([to_seeds[:, ::-1], weights])
    rows, columns = np.nonzero(matrix)
    indptr = np.searchsorted(rows, np.arange(len(matrix) + 1))
    return Graph(
        backend.to_device(indptr, np.int32),
        backend.to_device(columns - to_seeds.shape[1], np.int32),
        backend.to_device(matrix[rows, columns]),
    )


def scattered_seeds(shape, n_labels, seed=0):
    labels = np.zeros(shape, np.int32)
    places = np.random.default_rng(seed).choice(labels.size, 2 * n_labels, replace=False)
    labels.ravel()[places] = np.arange(2 * n_labels) % n_labels + 1
    return labels


def edge_shapes(shape):
    return [np.diff(np.zeros(shape), axis=axis).shape for axis in range(len(shape))]
