"""From the connected pieces of the walker's basins to the leaves of the dendrogram. It runs on the host."""

from typing import NamedTuple

import numpy as np

from gpuseg.backends.jit import jit
from gpuseg.consensus.cells import largest

_NOWHERE = 2**32 - 1


class Pieces(NamedTuple):
    """One image's pieces, numbered by first pixel, with their borders as compressed rows."""

    indptr: np.ndarray
    columns: np.ndarray
    """They count through the batch, in which this image's pieces start at ``first``."""
    lengths: np.ndarray
    first: int
    sizes: np.ndarray


class Leaves(NamedTuple):
    """Leaves are numbered from 1 by first pixel. Those with a neighbour are also *nodes*, numbered from 0."""

    of_piece: np.ndarray
    n_leaves: int
    cores: np.ndarray
    """For each node, the piece that it grew from."""
    areas: np.ndarray
    """For each node, in pixels."""
    borders: np.ndarray
    """(n_nodes, n_nodes) int32: the length of each border, above the diagonal."""


def find_leaves(pieces: Pieces, n_kept: int) -> Leaves:
    """The ``n_kept`` largest pieces absorb the others."""
    # Unsigned indices spare Numba its test for negative ones.
    edges = slice(pieces.indptr[0], pieces.indptr[-1])
    indptr = (pieces.indptr - edges.start).view(np.uint32)
    columns = (pieces.columns[edges] - pieces.first).view(np.uint32)
    graph = indptr, columns, pieces.lengths[edges]
    homes = _absorb_fragments(*graph, largest(pieces.sizes, n_kept), n_kept)
    if len(homes) and homes.max() == _NOWHERE:
        homes = _absorb_fragments(*graph, largest(pieces.sizes, len(homes)), n_kept)
    return Leaves(*_contract(*graph, pieces.sizes, homes))


@jit
def _absorb_fragments(
    indptr: np.ndarray, columns: np.ndarray, lengths: np.ndarray, by_size: np.ndarray, n_kept: int
) -> np.ndarray:
    """For each piece, the piece that it becomes part of.

    The ``n_kept`` largest stay, and so does the largest of an island that has none of them, if ``by_size`` lists
    it. The others go, in rounds from those outwards, to the settled neighbour with the longest border.
    """
    homes = np.full(len(indptr) - 1, _NOWHERE, np.uint32)
    rounds = np.full(len(homes), -1, np.int32)
    queue = np.empty(len(homes), np.uint32)
    n_queued = n_done = 0
    for rank in range(len(by_size)):
        if rounds[by_size[rank]] < 0:
            rounds[by_size[rank]] = 0
            queue[n_queued] = by_size[rank]
            n_queued += 1
        while rank + 1 >= min(n_kept, len(homes)) and n_done < n_queued:
            piece = queue[n_done]
            n_done += 1
            homes[piece] = piece
            longest = 0
            for j in range(indptr[piece], indptr[piece + 1]):
                other = columns[j]
                if rounds[other] < 0:
                    rounds[other] = rounds[piece] + 1
                    queue[n_queued] = other
                    n_queued += 1
                elif rounds[other] < rounds[piece] and (lengths[j], homes[other]) > (longest, homes[piece]):
                    longest = lengths[j]
                    homes[piece] = homes[other]
    return homes


@jit
def _contract(
    indptr: np.ndarray,
    columns: np.ndarray,
    lengths: np.ndarray,
    sizes: np.ndarray,
    homes: np.ndarray,
) -> tuple:
    """The fields of ``Leaves``."""
    n_pieces = len(homes)
    has_neighbour = np.zeros(n_pieces, np.bool_)
    for piece in range(n_pieces):
        for j in range(indptr[piece], indptr[piece + 1]):
            if has_neighbour[homes[piece]]:
                break
            has_neighbour[homes[piece]] = homes[columns[j]] != homes[piece]

    leaves = np.zeros(n_pieces, np.int32)
    nodes = np.full(n_pieces, -1)
    cores = np.empty(n_pieces, np.int64)
    n_leaves = n_nodes = 0
    for piece in range(n_pieces):
        home = homes[piece]
        if leaves[home] == 0:
            n_leaves += 1
            leaves[home] = n_leaves
            if has_neighbour[home]:
                cores[n_nodes] = home
                nodes[home] = n_nodes
                n_nodes += 1
        leaves[piece] = leaves[home]
        nodes[piece] = nodes[home]

    areas = np.zeros(n_nodes)
    borders = np.zeros((n_nodes, n_nodes), np.int32)
    for piece in range(n_pieces):
        a = nodes[piece]
        if a >= 0:
            areas[a] += sizes[piece]
            for j in range(indptr[piece], indptr[piece + 1]):
                b = nodes[columns[j]]
                borders[np.uint64(a), np.uint64(b)] += lengths[j] * (a < b)
    return leaves, n_leaves, cores[:n_nodes], areas, borders
