"""Coarsening a graph Laplacian, with pairs chosen greedily in node order."""

from typing import NamedTuple

import numpy as np

from gpuseg.backends.base import Backend
from gpuseg.backends.jit import inline, jit
from gpuseg.backends.primitives.aggregation import GROUNDED, JOIN, Laplacian, Operator, Transfer
from gpuseg.backends.primitives.elimination import Graph

_SINGLE, _GROUND = -1, -2
# A later neighbour must be this much tighter to win, so that even areas get aggregates of one shape.
_MARGIN = 1.05


class _Rows(NamedTuple):
    indptr: np.ndarray
    indices: np.ndarray
    data: np.ndarray


@inline
def _row(indptr: np.ndarray, node: int) -> range:
    return range(np.uint32(indptr[node]), np.uint32(indptr[node + 1]))


def ground_seeds(backend: Backend, graph: Graph) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    columns, weights, ground = graph.columns.copy(), graph.weights.copy(), np.zeros(len(graph.indptr) - 1)
    edges = np.flatnonzero(columns < 0)
    columns[edges] = np.searchsorted(graph.indptr, edges.astype(np.int32), side="right") - 1
    np.add.at(ground, columns[edges], weights[edges])
    weights[edges] = 0
    return columns, weights, ground


def normalise(
    backend: Backend, indptr: np.ndarray, columns: np.ndarray, weights: np.ndarray, ground: np.ndarray
) -> Operator:
    chances, leak, diagonal = np.empty(len(weights), "f4"), np.empty(len(ground), "f4"), np.empty(len(ground))
    _normalise(indptr, weights, ground, chances, leak, diagonal)
    # Unsigned indices spare every look-up a test for negative ones.
    return Operator(_Rows(indptr.view(np.uint32), columns.view(np.uint32), chances), leak, diagonal)


@jit
def _normalise(
    indptr: np.ndarray,
    weights: np.ndarray,
    ground: np.ndarray,
    chances: np.ndarray,
    leak: np.ndarray,
    diagonal: np.ndarray,
) -> None:
    for node in range(len(ground)):
        total = ground[node]
        for edge in _row(indptr, node):
            total += weights[edge]
        scale = 1 / total if total > 0 else 0.0
        for edge in _row(indptr, node):
            chances[edge] = weights[edge] * scale
        leak[node], diagonal[node] = ground[node] * scale, total


def aggregate(backend: Backend, laplacian: Laplacian, bound: float) -> tuple[np.ndarray, Laplacian]:
    indptr, columns, _, strengths, ground, mass = laplacian
    mates = np.where(ground >= GROUNDED * mass, np.int32(_GROUND), np.int32(_SINGLE))
    parents = np.full(len(mass) + 1, -1, np.int32)
    radii = np.zeros(len(mass))  # Each node's resistance to the centre of its aggregate.
    _match(indptr, columns, strengths, mass, bound, mates, radii)
    n_parents = _join(indptr, columns, strengths, mass, JOIN * bound, mates, radii, parents)
    parents[parents < 0] = n_parents
    return parents, _coarse_laplacian(laplacian, parents, n_parents, radii)


@jit
def _match(
    indptr: np.ndarray,
    columns: np.ndarray,
    strengths: np.ndarray,
    mass: np.ndarray,
    bound: float,
    mates: np.ndarray,
    radii: np.ndarray,
) -> None:
    for node in range(len(mass)):
        if mates[node] != _SINGLE:
            continue
        to_beat, mate, strength = 1 / bound, _SINGLE, 0.0
        for edge in _row(indptr, node):
            other = np.uint32(columns[edge])
            tightness = strengths[edge] / mass[node] + strengths[edge] / mass[other]
            if (mates[other] == _SINGLE) & (tightness > to_beat):
                to_beat, mate, strength = tightness * _MARGIN, columns[edge], strengths[edge]
        if mate >= 0:
            mates[node], mates[mate] = mate, node
            total = mass[node] + mass[mate]
            radii[node] = (mass[mate] / total) ** 2 / strength
            radii[mate] = (mass[node] / total) ** 2 / strength


@jit
def _join(
    indptr: np.ndarray,
    columns: np.ndarray,
    strengths: np.ndarray,
    mass: np.ndarray,
    bound: float,
    mates: np.ndarray,
    radii: np.ndarray,
    parents: np.ndarray,
) -> int:
    """Attach single nodes to pairs, and number the aggregates by their first node."""
    n_parents = 0
    for node in range(len(mass)):
        if mates[node] == _GROUND:
            continue
        host = node
        if mates[node] == _SINGLE:
            to_beat = 1 / bound
            for edge in _row(indptr, node):
                other = columns[edge]
                if mates[other] < 0:
                    continue
                theirs, resistance = mass[other] + mass[mates[other]], 1 / strengths[edge] + radii[other]
                tightness = (1 / mass[node] + 1 / max(theirs, mass[node])) / resistance
                if tightness > to_beat:
                    to_beat, host = tightness, other
                    radii[node] = resistance * (theirs / (theirs + mass[node])) ** 2
        if parents[host] < 0:
            parents[host] = n_parents
            if mates[host] >= 0:
                parents[mates[host]] = n_parents
            n_parents += 1
        parents[node] = parents[host]
    return n_parents


def link_levels(
    backend: Backend, parents: np.ndarray, diagonal: np.ndarray, coarse_diagonal: np.ndarray
) -> Transfer:
    of_parent = np.append(np.where(coarse_diagonal > 0, coarse_diagonal, np.inf), np.inf).take(parents[:-1])
    shares = np.minimum(diagonal / of_parent, np.finfo(np.float32).max).astype(np.float32)
    return Transfer(parents, *_group(parents, len(coarse_diagonal)), shares)


def _group(parents: np.ndarray, n_parents: int) -> tuple[np.ndarray, np.ndarray]:
    starts, members = np.zeros(n_parents + 3, np.int32), np.empty(len(parents), np.int32)
    _counting_sort(parents, starts, members)
    return starts[: n_parents + 1], members


@jit
def _counting_sort(parents: np.ndarray, starts: np.ndarray, members: np.ndarray) -> None:
    for parent in parents:
        starts[parent + 2] += 1
    for parent in range(1, len(starts)):
        starts[parent] += starts[parent - 1]
    for node, parent in enumerate(parents):
        members[starts[parent + 1]] = node
        starts[parent + 1] += 1


def _coarse_laplacian(
    laplacian: Laplacian, parents: np.ndarray, n_parents: int, radii: np.ndarray
) -> Laplacian:
    room = len(laplacian.columns) + 1
    indptr, columns = np.zeros(n_parents + 1, np.int32), np.empty(room, np.int32)
    weights, strengths, ground, mass = map(np.zeros, (room, room, n_parents, n_parents))
    coarse = Laplacian(indptr, columns, weights, strengths, ground, mass)
    places = np.full(n_parents, -1, np.int32)
    _contract(laplacian, parents, *_group(parents, n_parents), radii, places, coarse)
    end = indptr[-1]
    return Laplacian(indptr, columns[:end], weights[:end], strengths[:end], ground, mass)


@jit
def _contract(
    fine: Laplacian,
    parents: np.ndarray,
    starts: np.ndarray,
    members: np.ndarray,
    radii: np.ndarray,
    places: np.ndarray,
    coarse: Laplacian,
) -> None:
    """``places`` holds where each aggregate last stood among the coarse columns."""
    n_parents, end = len(places), 0
    for parent in range(n_parents):
        start = end
        for member in _row(starts, parent):
            node = members[member]
            coarse.ground[parent] += fine.ground[node]
            coarse.mass[parent] += fine.mass[node]
            for edge in _row(fine.indptr, node):
                other = np.uint32(fine.columns[edge])
                target = np.uint32(parents[other])
                if target == n_parents:
                    coarse.ground[parent] += fine.weights[edge]
                elif target != parent:
                    is_new = places[target] < start
                    place = np.uint32(end if is_new else places[target])
                    end += is_new
                    places[target], coarse.columns[place] = place, target
                    coarse.weights[place] += fine.weights[edge]
                    strength = fine.strengths[edge]
                    coarse.strengths[place] += strength / (1 + strength * (radii[node] + radii[other]))
        coarse.indptr[parent + 1] = end
