"""Slow, obvious versions of the consensus primitives."""

from decimal import Decimal, localcontext

import numpy as np
from skimage import data


def photo(height=40, width=52, top=60, left=150, step=4):
    return np.ascontiguousarray(data.astronaut()[top::step, left::step][:height, :width])


def by_first_pixel(labels):
    _, firsts, inverse = np.unique(labels, return_index=True, return_inverse=True)
    return np.argsort(np.argsort(firsts))[inverse].reshape(labels.shape)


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
