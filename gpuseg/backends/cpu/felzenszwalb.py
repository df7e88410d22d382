"""The CPU twin of ``felzenszwalb.cu``.

Most joins happen between small regions and would happen at every scale. A first pass makes those joins, and
*seals* a region when it first meets a refusal or a sealed region. Each scale then runs on the sealed regions, or
*nodes*, alone: a much smaller graph. Four facts save most of the work:

- An edge that leaves an unsealed region is the cheapest that does, so the first pass needs only the minimum
  spanning forest. So does the pass that absorbs small regions.
- Sealing early is never wrong. The first pass takes a strip of rows or planes at a time, with those around it
  sealed: strips stay in the cache, and go to different threads.
- A region that refuses one edge refuses all later ones, so only the first edge between two nodes can matter.
- A node that refuses its first edge at every scale is *closed*, and needs only its edges in that forest.
"""

from itertools import pairwise, product
from typing import NamedTuple

import numpy as np

from gpuseg.backends.base import Backend
from gpuseg.backends.cpu import joins
from gpuseg.backends.cpu.pixel_edges import (
    Stencil,
    border_edges,
    edge_costs,
    list_edges,
    make_stencil,
    spanning_edges,
)
from gpuseg.backends.cpu.pool import pooled_empty
from gpuseg.backends.cpu.sort import sort_edges
from gpuseg.backends.jit import jit

_U, _L = np.uint32, np.uint64
_STRIP_PIXELS = (30_000, 400_000)  # The least that is worth a thread, and the most that suits the cache.
_STRIP_ROWS = 64  # With fewer, too many regions are sealed by the rows around a strip.
_STRIP_PLANES = 16
_LEAST_SCALE = 1e-30  # From here up ``scale / size`` is positive, so edges without cost join in any order.


class _Graph(NamedTuple):
    """Nodes, numbered by first pixel, and the edges between them. A node of size 0 is no data."""

    sizes: np.ndarray
    lasts: np.ndarray
    costs: np.ndarray
    ends: np.ndarray


def partition(
    backend: Backend, images: np.ndarray, scales: np.ndarray, min_sizes: np.ndarray, diagonals: bool = True
) -> tuple[np.ndarray, np.ndarray]:
    n_images, n_channels, *shape = images.shape
    labels = pooled_empty((*scales.shape, *shape), np.int32)
    counts = np.empty(scales.shape, np.int32)
    if len(shape) == 2 or shape[0] == 1:  # Each row stands as a plane, so that strips are of rows.
        shape = [shape[-2], 1, shape[-1]]
    images = images.reshape(n_images, n_channels, *shape)
    depth, height, width = shape
    stencil = make_stencil(height, width, diagonals)
    scales = scales.astype(np.float32, order="C")
    min_sizes = min_sizes.astype(np.int64, order="C")
    flat_labels = labels.reshape(*scales.shape, -1)
    nodes = np.empty((n_images, depth, height * width), _U)
    strips: list[dict[tuple[int, int], _Graph]] = [{} for _ in images]

    def contract(task: tuple[int, tuple[int, int]]) -> None:
        g, rows = task
        strips[g][rows] = _contract(images[g], *rows, stencil, scales[g], nodes[g])

    def merge(task: tuple[int, tuple[int, int]]) -> None:
        g, span = task
        some = g, slice(*span)
        joins.label_pixels(
            *graphs[g], nodes[g].ravel(), scales[some], min_sizes[some], flat_labels[some], counts[some]
        )

    backend.map(
        contract, product(range(n_images), _strips(depth, height, width, backend.threads // n_images))
    )
    graphs = backend.map(lambda g: _link(strips[g], nodes[g]), range(n_images))
    backend.map(merge, product(range(n_images), backend.spans(scales.shape[1])))
    return labels, counts


def _strips(depth: int, height: int, width: int, threads: int) -> list[tuple[int, int]]:
    most, fewest = (depth * height * width // pixels for pixels in _STRIP_PIXELS)
    thinnest = _STRIP_ROWS if height == 1 else _STRIP_PLANES
    n_strips = max(1, min(max(fewest, threads), most, depth // thinnest))
    return list(pairwise(depth * i // n_strips for i in range(n_strips + 1)))


def _contract(
    image: np.ndarray, start: int, stop: int, stencil: Stencil, scales: np.ndarray, nodes: np.ndarray
) -> _Graph:
    """Make the joins in a strip that all ``scales`` would make, and fill its planes of ``nodes``.

    The pixels of the next plane stand in the edges' ends as further nodes.
    """
    depth, area = nodes.shape
    top, bottom = max(start - 1, 0), min(stop + 1, depth)
    own = slice((start - top) * area, (stop - top) * area)
    n_edges = len(stencil.steps) * (bottom - top) * area
    # The allocator keeps one large block for the next strip. Several smaller ones would go back to the system.
    room = np.empty(5 * n_edges // 2 + 1, _L)
    costs = room.view(_U)[:n_edges].reshape(len(stencil.steps), -1)
    edges = edge_costs(image, top, bottom, stencil.offsets, costs)
    spanning = spanning_edges(costs, edges, stencil)
    listed, numbers = list_edges(costs, spanning)
    ordered = sort_edges(listed, numbers, room[n_edges // 2 + 1 :])
    del listed, numbers

    smallest, largest = scales.min(), scales.max()
    n_free = ordered.searchsorted(_L(2**32)) if smallest >= _LEAST_SCALE else 0
    plane = image[0, top:bottom].reshape(-1)
    found, sizes, lasts = joins.contract(
        ordered, n_free, stencil.steps, smallest, largest, plane, own.start, own.stop
    )

    nodes[start:stop] = found[own].reshape(-1, area)
    is_closed = np.zeros(len(lasts) + area, bool)
    np.equal(lasts, joins.CLOSED, out=is_closed[: len(lasts)])
    edges[: own.start] = edges[own.stop :] = 0
    return _Graph(sizes, lasts, *border_edges(costs, edges, spanning, found, is_closed, stencil.steps))


def _link(strips: dict[tuple[int, int], _Graph], nodes: np.ndarray) -> _Graph:
    """The strips as one graph with sorted edges. They are used up, and ``nodes`` is renumbered."""
    first = 0
    for (start, stop), strip in sorted(strips.items()):
        nodes[start:stop] += first
        _renumber(strip.ends.reshape(-1), first, len(strip.sizes), nodes[stop : stop + 1].reshape(-1))
        first += len(strip.sizes)
    sizes, lasts, costs, ends = map(np.concatenate, zip(*map(strips.pop, sorted(strips)), strict=True))
    edges = sort_edges(costs, np.arange(len(costs), dtype=_U))
    _look_up_ends(edges, ends.reshape(-1).view(_L), costs)
    return _Graph(sizes, lasts, costs.view(np.float32), edges.view(_U).reshape(-1, 2))


@jit
def _renumber(ends: np.ndarray, first: int, n_nodes: int, next_plane: np.ndarray) -> None:
    for i in range(len(ends)):
        ends[i] = first + (ends[i] if ends[i] < n_nodes else n_nodes + next_plane[ends[i] - n_nodes])


@jit
def _look_up_ends(edges: np.ndarray, pairs: np.ndarray, costs: np.ndarray) -> None:
    """Move the cost of each sorted edge to ``costs``, and put its pair of ends in its place."""
    for i in range(len(edges)):
        costs[i], edges[i] = edges[i] >> _L(32), pairs[_U(edges[i])]
