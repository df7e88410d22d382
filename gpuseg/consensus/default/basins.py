"""Giving each atom to one seed, by the random walker."""

import numpy as np

from gpuseg.backends import Array, Backend
from gpuseg.backends.primitives.cuts import winners
from gpuseg.backends.primitives.elimination import Graph
from gpuseg.consensus.atoms import Atoms
from gpuseg.consensus.seeds import Seeds
from gpuseg.consensus.walk import BETA, atom_graph, solve_graph

_BASE = 256


def likeliest_seeds(backend: Backend, atoms: Atoms, seeds: Seeds, solver: str = "auto") -> Array:
    """(n_atoms,) int32: the seed that a walk from each atom most likely reaches.

    Thousands of seeds would need too many probabilities, so each digit of their numbers gets a walk of its own.
    That is exact wherever one seed has more than half the chance, which is nearly everywhere.
    """
    xp = backend.xp
    graph = atom_graph(backend, atoms, seeds, BETA)
    n_images, n_seeds = seeds.sizes.shape

    def likeliest(graph: Graph, n_choices: int) -> Array:
        alone = backend.to_device(np.tile(np.arange(n_choices, dtype=np.int16)[:, None], (n_images, 1, 1)))
        probabilities = solve_graph(backend, graph, atoms, n_choices, solver)
        return winners(backend, probabilities, atoms.owners, alone)[0].astype(np.int32)

    if n_seeds <= _BASE:
        found = likeliest(graph, n_seeds)
    else:
        high, low = np.divmod(np.arange(n_seeds), _BASE)
        found = likeliest(_pool_seeds(backend, graph, high), int(high[-1]) + 1) * np.int32(_BASE)
        found += likeliest(_pool_seeds(backend, graph, low), _BASE)
        found = xp.minimum(found, backend.to_device(seeds.counts - 1, np.int32)[atoms.owners])
    given = backend.to_device(seeds.of_atom)
    return xp.where(given < 0, found, given)


def _pool_seeds(backend: Backend, graph: Graph, pools: np.ndarray) -> Graph:
    """``graph`` with seed s renamed ``pools[s]``. Weights are summed on the host, where their order is fixed."""
    indptr, columns, weights = backend.download_all(*graph)
    rows = np.repeat(np.arange(len(indptr) - 1), np.diff(indptr))
    columns = np.where(columns < 0, ~pools[np.maximum(~columns, 0)], columns)
    n_columns = _BASE + len(indptr)  # Seeds' columns are negative, and no lower than -_BASE.
    entries, places = np.unique(rows * n_columns + (columns + _BASE), return_inverse=True)
    rows, columns = np.divmod(entries, n_columns)
    return Graph(
        backend.to_device(rows.searchsorted(np.arange(len(indptr))), np.int32),
        backend.to_device(columns - _BASE, np.int32),
        backend.to_device(np.bincount(places, weights), np.float64),
    )
