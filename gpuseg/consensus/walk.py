"""The random walker on the graph of atoms, with co-association weights."""

import numpy as np

from gpuseg.backends import Array, Backend
from gpuseg.backends.primitives.elimination import Graph, absorption
from gpuseg.backends.primitives.regions import borders
from gpuseg.consensus.atoms import Atoms
from gpuseg.consensus.seeds import Seeds

BETA = 30


def atom_graph(backend: Backend, atoms: Atoms, seeds: Seeds, beta: float) -> Graph:
    """A node for each atom; an edge sums the weights of the pixel pairs along a border. Seeds' rows are empty."""
    columns = np.where(seeds.of_atom < 0, np.arange(len(atoms.sizes), dtype=np.int32), ~seeds.of_atom)
    touching = borders(backend, atoms.regions, atoms.counts, backend.to_device(columns))
    total = int(atoms.votes.sum())
    by_votes = backend.to_device(np.exp(-beta * (1 - np.arange(total + 1) / total)))  # Eq. 1
    return Graph(
        touching.indptr, touching.columns, touching.lengths * by_votes[touching.sums // touching.lengths]
    )


def walk(
    backend: Backend, atoms: Atoms, seeds: Seeds, beta: float = BETA, may_iterate: bool = False
) -> Array:
    """(n_atoms, n_seeds) float32: the chance that a walk from each atom reaches each seed first.

    Atoms that no data cuts off from every seed get zeros.
    """
    graph, n_seeds = atom_graph(backend, atoms, seeds, beta), seeds.sizes.shape[1]
    # Elimination's time grows with the graph's fill, and that of conjugate gradients with the seeds.
    if may_iterate and (seeds.of_atom < 0).sum() > max(50_000, 200 * n_seeds):
        from gpuseg.ops.walker import solve

        probabilities = solve(backend, graph, n_seeds)
    else:
        probabilities = absorption(backend, graph, atoms.starts, n_seeds)
    seeded = np.flatnonzero(seeds.of_atom >= 0)
    probabilities[tuple(backend.to_device([seeded, seeds.of_atom[seeded]]))] = 1
    return probabilities


def adopt_islands(backend: Backend, atoms: Atoms, seeds: Seeds, probabilities: Array) -> None:
    """Give each atom that reaches no seed to the one that most members put it with."""
    xp = backend.xp
    if int(atoms.sizes.sum()) == atoms.regions.size:
        return
    n_seeds = probabilities.shape[1]
    stranded = xp.flatnonzero(probabilities.sum(axis=1) < 0.5)
    step = max(1, 2**22 // (n_seeds * len(atoms.votes)))
    signatures, counts = backend.to_device(seeds.signatures), backend.to_device(seeds.counts)
    weights = backend.to_device(atoms.votes, np.int32)[:, None]
    for start in range(0, len(stranded), step):
        some = stranded[start : start + step]
        owners = atoms.owners[some]
        alike = signatures[owners] == atoms.signatures.T[some, :, None]
        in_use = xp.arange(n_seeds) < counts[owners, None]
        probabilities[some, ((alike * weights).sum(axis=1) * in_use).argmax(axis=1)] = 1
