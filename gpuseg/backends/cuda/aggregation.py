"""Coarsening a graph Laplacian, with pairs chosen by handshakes and edges merged by a stable sort."""

import numpy as np

from gpuseg.backends.base import Array
from gpuseg.backends.cuda.backend import CudaBackend
from gpuseg.backends.primitives.aggregation import GROUNDED, JOIN, Laplacian, Operator, Transfer
from gpuseg.backends.primitives.elimination import Graph

_HANDSHAKES = 4


def ground_seeds(backend: CudaBackend, graph: Graph) -> tuple[Array, Array, Array]:
    xp, n_nodes = backend.xp, len(graph.indptr) - 1
    results = xp.empty_like(graph.columns), xp.empty_like(graph.weights), xp.empty(n_nodes, np.float64)
    backend.launch_over("aggregation.ground_seeds", n_nodes, *graph, *results, n_nodes)
    return results


def normalise(backend: CudaBackend, indptr: Array, columns: Array, weights: Array, ground: Array) -> Operator:
    xp, n_nodes = backend.xp, len(ground)
    chances, leak, diagonal = xp.empty(len(weights), "f4"), xp.empty(n_nodes, "f4"), xp.empty_like(ground)
    backend.launch_over(
        "aggregation.normalise", n_nodes, indptr, weights, ground, chances, leak, diagonal, n_nodes
    )
    return Operator(backend.driver.csr_matrix(chances, columns, indptr, (n_nodes, n_nodes)), leak, diagonal)


def aggregate(backend: CudaBackend, laplacian: Laplacian, bound: float) -> tuple[Array, Laplacian]:
    parents, radii = _pair(backend, laplacian, bound)
    return parents, _contract(backend, laplacian, parents, radii)


def _pair(backend: CudaBackend, laplacian: Laplacian, bound: float) -> tuple[Array, Array]:
    """Each node's parent, and its resistance to the centre of its aggregate."""
    indptr, columns, _, strengths, ground, mass = laplacian
    xp, n_nodes = backend.xp, len(mass)

    def over_nodes(kernel: str, *args: object) -> None:
        backend.launch_over(f"aggregation.{kernel}", n_nodes + 1, *args, n_nodes)

    choices, spare, leaders, is_leader = xp.empty((4, n_nodes), np.int32)
    (lightness, bonds, radii), parents = xp.empty((3, n_nodes), np.float64), xp.empty(n_nodes + 1, np.int32)
    edges = indptr, columns, strengths
    over_nodes("start_pairing", ground, mass, choices, lightness, GROUNDED)
    for _ in range(_HANDSHAKES):
        over_nodes("propose", *edges, lightness, choices, spare, bonds, bound)
        choices, spare = spare, choices
    over_nodes("join", *edges, mass, choices, bonds, radii, leaders, is_leader, JOIN * bound)
    over_nodes("number", leaders, xp.cumsum(is_leader, dtype=np.int32), parents)
    return parents, radii


def _contract(backend: CudaBackend, laplacian: Laplacian, parents: Array, radii: Array) -> Laplacian:
    xp, n_nodes, n_edges = backend.xp, len(radii), len(laplacian.columns)
    n_keys = n_edges + n_nodes
    keys, in_series = xp.empty(n_keys, np.int64), xp.empty(n_keys, np.float64)
    arguments = *laplacian[:5], parents, radii, keys, in_series, n_nodes
    backend.launch_over("aggregation.make_keys", n_nodes, *arguments)
    order, in_order, is_first = xp.argsort(keys, kind="stable"), xp.empty_like(keys), xp.empty(n_keys, "i4")
    backend.launch_over("aggregation.mark_runs", n_keys, keys, order, in_order, is_first, n_keys)
    ranks = xp.cumsum(is_first, dtype=np.int32)
    n_parents, n_runs = (int(last[0]) for last in backend.download_all(parents[-1:], ranks[-1:]))

    indptr, columns = xp.empty(n_parents + 1, np.int32), xp.empty(n_runs - n_parents, np.int32)
    weights, strengths = (xp.empty(len(columns), np.float64) for _ in range(2))
    coarse = Laplacian(indptr, columns, weights, strengths, *xp.empty((2, n_parents), np.float64))
    runs = in_order, order, ranks, laplacian.weights, laplacian.mass, in_series
    backend.launch_over("aggregation.sum_runs", n_keys, *runs, *coarse, n_edges, n_keys)
    return coarse


def link_levels(backend: CudaBackend, parents: Array, diagonal: Array, coarse_diagonal: Array) -> Transfer:
    xp, n_nodes = backend.xp, len(diagonal)
    starts = xp.empty(len(coarse_diagonal) + 1, np.int32)
    transfer = Transfer(parents, starts, xp.empty_like(parents), xp.empty(n_nodes, np.float32))
    arguments = xp.argsort(parents, kind="stable"), diagonal, coarse_diagonal, *transfer, n_nodes
    backend.launch_over("aggregation.link_levels", n_nodes + 1, *arguments)
    return transfer
