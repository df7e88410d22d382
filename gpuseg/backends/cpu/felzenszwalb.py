"""The CPU twin of ``felzenszwalb.cu``.

Most joins happen between small regions and would happen at every scale. A first pass makes those joins, and
*seals* a region when it first meets a refusal or a sealed region. Each scale then runs on the sealed regions, or
*nodes*, alone: a much smaller graph. Four facts save most of the work:

- An edge that leaves an unsealed region is the cheapest that does, so the first pass needs only the minimum
  spanning forest. So does the pass that absorbs small regions.
- Sealing early is never wrong. The first pass takes a strip of rows at a time, with the rows around it sealed:
  strips stay in the cache, and go to different threads.
- A region that refuses one edge refuses all later ones, so only the first edge between two nodes can matter.
- A node that refuses its first edge at every scale is *closed*, and needs only its edges in that forest.
"""

from itertools import pairwise, product
from typing import NamedTuple

import numpy as np

from gpuseg.backends.base import Backend
from gpuseg.backends.cpu import joins
from gpuseg.backends.cpu.pixel_edges import border_edges, edge_costs, list_edges, spanning_edges
from gpuseg.backends.cpu.sort import sort_edges
from gpuseg.backends.jit import jit

_U, _L = np.uint32, np.uint64
_STRIP_PIXELS = (30_000, 400_000)  # The least that is worth a thread, and the most that suits the cache.
_STRIP_ROWS = 64  # With fewer, too many regions are sealed by the rows around a strip.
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
    n_images, _, height, width = images.shape
    scales = scales.astype(np.float32)
    nodes = np.empty((n_images, height, width), _U)
    labels, counts = np.empty((*scales.shape, height, width), np.int32), np.empty(scales.shape, np.int32)
    strips: list[dict[tuple[int, int], _Graph]] = [{} for _ in images]

    def contract(task: tuple[int, tuple[int, int]]) -> None:
        g, rows = task
        strips[g][rows] = _contract(images[g], *rows, diagonals, scales[g], nodes[g])

    def merge(task: tuple[int, ...]) -> None:
        graph = graphs[task[0]]
        parent = joins.merge(*graph, scales[task], int(min_sizes[task]))
        counts[task] = joins.paint(parent, graph.sizes, nodes[task[0]].reshape(-1), labels[task].reshape(-1))

    backend.map(contract, product(range(n_images), _strips(height, width, backend.threads // n_images)))
    graphs = backend.map(lambda g: _link(strips[g], nodes[g]), range(n_images))
    backend.map(merge, np.ndindex(scales.shape))
    return labels, counts


def _strips(height: int, width: int, threads: int) -> list[tuple[int, int]]:
    most, fewest = (height * width // pixels for pixels in _STRIP_PIXELS)
    n_strips = max(1, min(max(fewest, threads), most, height // _STRIP_ROWS))
    return list(pairwise(height * i // n_strips for i in range(n_strips + 1)))


def _contract(
    image: np.ndarray, start: int, stop: int, diagonals: bool, scales: np.ndarray, nodes: np.ndarray
) -> _Graph:
    """Make the joins in a strip that all ``scales`` would make, and fill its rows of ``nodes``.

    The pixels of the row below stand in the edges' ends as further nodes.
    """
    _, height, width = image.shape
    top, bottom = max(start - 1, 0), min(stop + 1, height)
    own = slice((start - top) * width, (stop - top) * width)
    costs = edge_costs(image, top, bottom, diagonals)
    spanning = spanning_edges(costs, width)
    edges = sort_edges(*list_edges(costs, spanning))

    forest = joins.single_pixels(image[0, top:bottom].reshape(-1), own.start, own.stop)
    extremes = scales.min(), scales.max()
    # Edges without cost go first, or the rows around would seal a flat area pixel by pixel.
    n_free = edges.searchsorted(_L(2**32)) if extremes[0] >= _LEAST_SCALE else 0
    joins.join_or_seal(edges[:n_free], width, *extremes, *forest)
    joins.seal_around(own.start, own.stop, *forest)
    joins.join_or_seal(edges[n_free:], width, *extremes, *forest)
    found, sizes, lasts = joins.number_nodes(own.start, own.stop, *forest)
    del edges, forest

    nodes[start:stop] = found[own].reshape(-1, width)
    is_closed = np.append(lasts == joins.CLOSED, np.zeros(width, bool))
    return _Graph(sizes, lasts, *border_edges(costs, spanning, found, is_closed, width, own))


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
def _renumber(ends: np.ndarray, first: int, n_nodes: int, row_below: np.ndarray) -> None:
    for i in range(len(ends)):
        ends[i] = first + (ends[i] if ends[i] < n_nodes else n_nodes + row_below[ends[i] - n_nodes])


@jit
def _look_up_ends(edges: np.ndarray, pairs: np.ndarray, costs: np.ndarray) -> None:
    """Move the cost of each sorted edge to ``costs``, and put its pair of ends in its place."""
    for i in range(len(edges)):
        costs[i], edges[i] = edges[i] >> _L(32), pairs[_U(edges[i])]
