"""The random walker's linear system, solved exactly."""

from typing import NamedTuple

import numpy as np

from gpuseg.backends.base import Array, Backend
from gpuseg.backends.primitives import primitive


class Graph(NamedTuple):
    """The edges of the free (unseeded) nodes, as compressed rows.

    A column ``c >= 0`` is a free node, and that edge stands in both rows with the same weight. A column
    ``c < 0`` is seed ``~c``. A row holds no column twice, and not its own node.
    """

    indptr: Array
    """(n_nodes + 1,) int32."""
    columns: Array
    """int32."""
    weights: Array
    """float64, positive."""


@primitive
def absorption(backend: Backend, graph: Graph, starts: np.ndarray, n_seeds: int) -> Array:
    """(n_nodes, n_seeds) float32: the chance that a walk from each node reaches each seed first.

    ``starts``, on the host, runs from 0 to ``n_nodes`` and cuts the nodes into graphs with no edge between
    them; each graph's answer is the one it has alone. Nodes that reach no seed get zeros.

    Nodes are eliminated by low degree, and each pivot is the sum of the node's remaining weights (Grassmann,
    Taksar and Heyman, 1985). Nothing is ever subtracted, so the error does not grow with the weights' range.
    """
