"""Coarsening a graph Laplacian, with pairs chosen by handshakes and edges merged by a stable sort."""

import numpy as np

from gpuseg.backends.base import Array
from gpuseg.backends.cuda.backend import CudaBackend
from gpuseg.backends.primitives.aggregation import GROUNDED, JOIN, Laplacian, Operator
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


def pair(backend: CudaBackend, laplacian: Laplacian, bound: float) -> tuple[Array, int, Array]:
    indptr, columns, _, strengths, ground, mass = laplacian
    xp, n_nodes = backend.xp, len(mass)

    def over_nodes(kernel: str, *args: object) -> None:
        backend.launch_over(f"aggregation.{kernel}", n_nodes + 1, *args, n_nodes)

    mates, proposals, leaders, is_leader = xp.empty((4, n_nodes), np.int32)
    lightness, radii, parents = xp.empty_like(mass), xp.empty_like(mass), xp.empty(n_nodes + 1, np.int32)
    over_nodes("start_pairing", ground, mass, mates, lightness, radii, GROUNDED)
    for _ in range(_HANDSHAKES):
        over_nodes("propose", indptr, columns, strengths, lightness, mates, proposals, bound)
        over_nodes("accept_mutual", columns, strengths, mass, proposals, mates, radii)
    over_nodes("join", indptr, columns, strengths, mass, mates, radii, leaders, is_leader, JOIN * bound)
    ranks = xp.cumsum(is_leader, dtype=np.int32)
    over_nodes("number", leaders, ranks, parents)
    return parents, int(ranks[-1]), radii


def group(backend: CudaBackend, parents: Array, n_parents: int) -> tuple[Array, Array]:
    xp = backend.xp
    starts, members = xp.empty(n_parents + 1, np.int32), xp.empty_like(parents)
    order = xp.argsort(parents, kind="stable")
    backend.launch_over("aggregation.group", len(parents), parents, order, starts, members, len(parents))
    return starts, members


def contract(
    backend: CudaBackend, laplacian: Laplacian, parents: Array, n_parents: int, radii: Array
) -> Laplacian:
    xp, n_nodes, n_edges = backend.xp, len(radii), len(laplacian.columns)
    keys, in_series, to_ground = xp.empty(n_edges, "i8"), xp.empty(n_edges, "f8"), xp.empty_like(radii)
    arguments = *laplacian[:5], parents, radii, keys, in_series, to_ground
    backend.launch_over("aggregation.key_edges", n_nodes, *arguments, n_nodes, n_parents)
    order, in_order, is_first = xp.argsort(keys, kind="stable"), xp.empty_like(keys), xp.empty(n_edges, "i4")
    backend.launch_over("aggregation.mark_runs", n_edges, keys, order, in_order, is_first, n_edges, n_parents)
    ranks = xp.cumsum(is_first, dtype=np.int32)
    n_coarse = int(ranks[-1]) if n_edges else 0

    edges = xp.empty(n_coarse, np.int32), xp.empty(n_coarse, np.float64), xp.empty(n_coarse, np.float64)
    runs = in_order, order, ranks, laplacian.weights, in_series
    backend.launch_over("aggregation.sum_runs", n_edges, *runs, *edges, n_edges)
    indptr, (ground, mass) = xp.empty(n_parents + 1, np.int32), xp.empty((2, n_parents), np.float64)
    inputs = in_order, ranks, *group(backend, parents, n_parents), to_ground, laplacian.mass
    backend.launch_over(
        "aggregation.sum_nodes", n_parents + 1, *inputs, indptr, ground, mass, n_edges, n_parents
    )
    return Laplacian(indptr, *edges, ground, mass)
