"""The random walker on the graph of atoms, with co-association weights."""

from itertools import pairwise

import numpy as np

from gpuseg.backends import Array, Backend
from gpuseg.backends.primitives.cuts import winners
from gpuseg.backends.primitives.elimination import Graph, absorption
from gpuseg.backends.primitives.regions import borders
from gpuseg.consensus.atoms import Atoms
from gpuseg.consensus.seeds import Seeds
from gpuseg.ops.walker import solve

BETA = 30
# Elimination's time grows with the graph's fill, and that of conjugate gradients with the seeds. The second is
# the faster once the unseeded atoms exceed both a fixed count and a count for each seed. Volumes fill much sooner.
_ITERATE_FROM = {2: (50_000, 200), 3: (4_000, 35)}
_TOLERANCE = 1e-6  # Well under the difference that counts as a tie between two seeds.


def atom_graph(backend: Backend, atoms: Atoms, seeds: Seeds, beta: float) -> Graph:
    """A node for each atom; an edge sums the weights of the pixel pairs along a border. Seeds' rows are empty."""
    columns = np.where(seeds.of_atom < 0, np.arange(len(atoms.sizes), dtype=np.int32), ~seeds.of_atom)
    touching = borders(backend, atoms.regions, atoms.counts, backend.to_device(columns))
    total = int(atoms.votes.sum())
    by_votes = backend.to_device(np.exp(-beta * (1 - np.arange(total + 1) / total)))  # Eq. 1
    return Graph(
        touching.indptr, touching.columns, touching.lengths * by_votes[touching.sums // touching.lengths]
    )


def _solve(backend: Backend, atoms: Atoms, seeds: Seeds, beta: float, solver: str) -> Array:
    """(n_atoms, n_seeds) float32: where walks from unseeded atoms end. Each image's solver is chosen for it alone."""
    graph = atom_graph(backend, atoms, seeds, beta)
    n_seeds = seeds.sizes.shape[1]
    spans = list(pairwise(atoms.starts.tolist()))
    methods = [solver] * len(spans)
    if solver == "auto":
        fixed, per_seed = _ITERATE_FROM[atoms.regions.ndim - 1]
        n_unseeded = np.array([np.count_nonzero(seeds.of_atom[start:stop] < 0) for start, stop in spans])
        methods = np.where(n_unseeded > np.maximum(fixed, per_seed * seeds.counts), "cg", "direct").tolist()
    if "cg" not in methods:
        return absorption(backend, graph, atoms.starts, n_seeds)
    parts = [
        solve(backend, _subgraph(backend, graph, *span), n_seeds, _TOLERANCE, method=method)
        for span, method in zip(spans, methods, strict=True)
    ]
    return parts[0] if len(parts) == 1 else backend.xp.concatenate(parts)


def _subgraph(backend: Backend, graph: Graph, start: int, stop: int) -> Graph:
    """The nodes from ``start`` to ``stop``, which have no edge to any other."""
    edges = slice(int(graph.indptr[start]), int(graph.indptr[stop]))
    columns = graph.columns[edges]
    return Graph(
        graph.indptr[start : stop + 1] - np.int32(edges.start),
        backend.xp.where(columns < 0, columns, columns - np.int32(start)),
        graph.weights[edges],
    )


def walk(backend: Backend, atoms: Atoms, seeds: Seeds, beta: float = BETA, solver: str = "auto") -> Array:
    """(n_atoms, n_seeds) float32: the chance that a walk from each atom reaches each seed first.

    Atoms that no data cuts off from every seed get zeros.
    """
    probabilities = _solve(backend, atoms, seeds, beta, solver)
    seeded = np.flatnonzero(seeds.of_atom >= 0)
    probabilities[tuple(backend.to_device([seeded, seeds.of_atom[seeded]]))] = 1
    return probabilities


def likeliest_seeds(backend: Backend, atoms: Atoms, seeds: Seeds, solver: str) -> Array:
    """(n_atoms,) int32: the seed that a walk from each atom most likely reaches."""
    n_images, n_seeds = seeds.sizes.shape
    probabilities = _solve(backend, atoms, seeds, BETA, solver)
    each_alone = np.tile(np.arange(n_seeds, dtype=np.int16)[:, None], (n_images, 1, 1))
    found = winners(backend, probabilities, atoms.owners, backend.to_device(each_alone))[0]
    given = backend.to_device(seeds.of_atom)
    return backend.xp.where(given < 0, found, given)


def adopt_islands(backend: Backend, atoms: Atoms, seeds: Seeds, probabilities: Array) -> None:
    """Give each atom that reaches no seed to the one that most members put it with."""
    xp = backend.xp
    if int(atoms.sizes.sum()) == atoms.regions.size:
        return
    n_seeds = probabilities.shape[1]
    stranded = xp.flatnonzero(probabilities.sum(axis=1) < 0.5)
    step = max(1, 2**22 // (n_seeds * len(atoms.votes)))
    signatures = backend.to_device(seeds.signatures)
    counts = backend.to_device(seeds.counts)
    weights = backend.to_device(atoms.votes, np.int32)[:, None]
    for start in range(0, len(stranded), step):
        some = stranded[start : start + step]
        owners = atoms.owners[some]
        alike = signatures[owners] == atoms.signatures.T[some, :, None]
        in_use = xp.arange(n_seeds) < counts[owners, None]
        probabilities[some, ((alike * weights).sum(axis=1) * in_use).argmax(axis=1)] = 1
