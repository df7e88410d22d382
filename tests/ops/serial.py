"""Felzenszwalb's algorithm, one edge at a time."""

import numpy as np
from scipy.cluster.hierarchy import DisjointSet

# The order in which a voxel's edges are taken when their costs are equal.
STEPS = [(0, 0, 1), (0, 1, 0), (0, 1, 1), (0, 1, -1), (1, 0, 0), (1, 0, 1), (1, 0, -1), (1, 1, 0), (1, -1, 0)]
STEPS += [(1, dy, dx) for dy in (1, -1) for dx in (1, -1)]


def sorted_edges(volume, diagonals):
    """The (cost, pixel, pixel) of each edge of a (C, Z, H, W) volume."""
    shape = volume.shape[1:]
    steps = np.array([step for step in STEPS if diagonals or np.count_nonzero(step) == 1])
    firsts = np.indices(shape).reshape(3, -1).T.repeat(len(steps), axis=0)
    seconds = firsts + np.tile(steps, (volume[0].size, 1))
    inside = ((seconds >= 0) & (seconds < shape)).all(axis=1)
    p, q = (np.ravel_multi_index(ends[inside].T, shape) for ends in (firsts, seconds))
    costs = np.sqrt(sum(np.square(plane[p] - plane[q]) for plane in volume.reshape(len(volume), -1)))
    order = np.argsort(costs, kind="stable")[: np.count_nonzero(~np.isnan(costs))]
    return list(zip(costs[order], p[order].tolist(), q[order].tolist(), strict=True))


def serial_felzenszwalb(planes, scale, min_size, diagonals=True):
    """Labels by first pixel of (C, [Z,] H, W) float32 planes, and -1 for NaN."""
    edges = sorted_edges(planes.reshape(len(planes), -1, *planes.shape[-2:]), diagonals)
    regions = DisjointSet(range(planes[0].size))
    scale = np.float32(scale)
    limits = np.full(planes[0].size, scale)
    for cost, p, q in edges:
        if cost < min(limits[regions[p]], limits[regions[q]]) and regions.merge(p, q):
            limits[regions[p]] = cost + scale / np.float32(regions.subset_size(p))
    for _, p, q in edges:
        if min(regions.subset_size(p), regions.subset_size(q)) < min_size:
            regions.merge(p, q)
    numbers = {}
    labels = [
        -1 if np.isnan(value) else numbers.setdefault(regions[p], len(numbers))
        for p, value in enumerate(planes[0].flat)
    ]
    return np.reshape(labels, planes.shape[1:])
