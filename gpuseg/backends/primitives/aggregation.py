"""Coarsening a graph Laplacian by joining nodes that are tightly bound.

The looseness of two nodes is the harmonic sum of their masses over the strength of their edge. It bounds how
slowly the error within their aggregate falls (Napov and Notay, 2012), whatever the scale of the weights.
"""

from typing import NamedTuple, Protocol

from gpuseg.backends.base import Array, Backend
from gpuseg.backends.primitives import primitive
from gpuseg.backends.primitives.elimination import Graph

GROUNDED = 0.25
"""A node with this share of its mass on the ground needs no coarser level: smoothing settles it."""
JOIN = 0.7
"""The share of the bound on looseness that holds for a node joining a pair, since several may join one.

Several heavy nodes would each be tight with a light pair, yet bound to one another only through it. So a pair
counts as no lighter than the node that joins it.
"""


class Laplacian(NamedTuple):
    """A symmetric graph in int32 compressed rows, with all seeds as one ground. The rest is float64."""

    indptr: Array
    columns: Array
    weights: Array
    """Positive, except that a row may name its own node with weight 0."""
    strengths: Array
    """The weights in series with the resistance inside the aggregates at both ends."""
    ground: Array
    """(n,) each node's weight to the ground."""
    mass: Array
    """(n,) the diagonal of the level being coarsened, summed over each aggregate."""


class Sparse(Protocol):
    """A float32 CSR matrix: ``cupyx.scipy.sparse.csr_matrix`` on a GPU."""

    @property
    def indptr(self) -> Array: ...
    @property
    def indices(self) -> Array: ...
    @property
    def data(self) -> Array: ...


class Operator(NamedTuple):
    """A Laplacian with each row divided by its diagonal, which brings any weights into float32's range."""

    steps: Sparse
    """The chance that a walk steps from a row's node to a column's."""
    leak: Array
    """(n,) float32: the chance that it steps to the ground."""
    diagonal: Array
    """(n,) float64."""


class Transfer(NamedTuple):
    """The way from a level to the next coarser one."""

    parents: Array
    starts: Array
    members: Array
    """int32: ``members[starts[p] : starts[p + 1]]`` are the nodes of parent p, in order."""
    shares: Array
    """(n,) float32: a node's diagonal over its parent's, or 0 if that has none."""


@primitive
def ground_seeds(backend: Backend, graph: Graph) -> tuple[Array, Array, Array]:
    """The ``columns``, ``weights`` and ``ground`` of a graph's Laplacian, which shares its ``indptr``."""


@primitive
def normalise(backend: Backend, indptr: Array, columns: Array, weights: Array, ground: Array) -> Operator:
    """The operator of a Laplacian. A node with no weight at all has a row of zeros."""


@primitive
def aggregate(backend: Backend, laplacian: Laplacian, bound: float) -> tuple[Array, Laplacian]:
    """Pair nodes of looseness up to ``bound``, and let those left over join a pair.

    Returns ``parents`` and the Laplacian between the aggregates, for which only positive numbers are added.
    ``parents`` is (n + 1,) int32; the ground comes last among nodes and among aggregates, and is the parent
    of the ``GROUNDED`` nodes. Backends may choose different pairs, each the same ones every time.
    """


@primitive
def link_levels(backend: Backend, parents: Array, diagonal: Array, coarse_diagonal: Array) -> Transfer:
    """The transfer between two levels with these diagonals."""
