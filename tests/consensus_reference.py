"""Slow, obvious versions of the consensus primitives."""

from decimal import Decimal, localcontext

import numpy as np
from skimage import data


def photo(height=40, width=52, top=60, left=150, step=4):
    return np.ascontiguousarray(data.astronaut()[top::step, left::step][:height, :width])


def by_first_pixel(labels):
    _, firsts, inverse = np.unique(labels, return_index=True, return_inverse=True)
    return np.argsort(np.argsort(firsts))[inverse].reshape(labels.shape)


def serial_felzenszwalb(planes, scale, min_size, diagonals=True):
    """(C, H, W) float32 planes, one edge at a time."""
    _, height, width = planes.shape
    edges = []
    for y, x in np.ndindex(height, width):
        for dy, dx in [(0, 1), (1, 0), (1, 1), (1, -1)][: 4 if diagonals else 2]:
            if y + dy < height and 0 <= x + dx < width:
                square = np.float32(0)
                for step in planes[:, y, x] - planes[:, y + dy, x + dx]:
                    square += step * step
                edges.append((np.sqrt(square), y * width + x, (y + dy) * width + x + dx))
    edges.sort(key=lambda edge: edge[0])
    region = np.arange(height * width)
    size, last = np.ones(height * width, np.float32), np.zeros(height * width, np.float32)
    for cleaning in (False, True):
        for cost, p, q in edges:
            a, b = region[p], region[q]
            limit = min(last[r] + np.float32(scale) / size[r] for r in (a, b))
            if a != b and (min(size[a], size[b]) < min_size if cleaning else cost < limit):
                region[region == b] = a
                size[a] += size[b]
                last[a] = cost
    return by_first_pixel(region).reshape(height, width)


def exact_absorption(indptr, columns, weights, n_seeds):
    """Gauss-Jordan elimination with 200 digits, which no range of weights in the tests exhausts."""
    n = len(indptr) - 1
    with localcontext(prec=200):
        system = np.full((n, n + n_seeds), Decimal(0))
        for v in range(n):
            for j in range(indptr[v], indptr[v + 1]):
                weight, column = Decimal(weights[j]), columns[j]
                system[v, v] += weight
                system[v, column if column >= 0 else n + ~column] += -weight if column >= 0 else weight
        for v in range(n):
            system[v] /= system[v, v] or 1
            for u in np.flatnonzero(system[:, v]):
                if u != v:
                    system[u] -= system[u, v] * system[v]
    return system[:, n:].astype(float)
