"""Connected regions of a batch of label maps, their sizes and their neighbours.

A map's ``shape`` is (H, W) or (Z, H, W), and neighbours share a face. Values on pairs of neighbours are
(B, ndim, *shape): for each pixel and the next along x, then along y, then along z.
"""

from typing import NamedTuple

import numpy as np

from gpuseg.backends.base import Array, Backend
from gpuseg.backends.primitives import primitive


class Borders(NamedTuple):
    """Compressed rows: what each region touches, in no stated order."""

    indptr: Array
    """(n_regions + 1,) int32."""
    columns: Array
    """int32."""
    lengths: Array
    """int32: the pairs of neighbours along the border."""
    sums: Array
    """int64: the sum of the values on those pairs."""


@primitive
def components(backend: Backend, counts: Array, required: int, valid: Array) -> tuple[Array, np.ndarray]:
    """Join the neighbours whose uint16 ``counts`` equal ``required`` and that are both ``valid``.

    Returns (B, *shape) int32 regions, numbered from 0 by first pixel through the whole batch and -1 where not
    valid, and ``starts``, the (B + 1,) host array of each image's first number.
    """


def neighbour_slices(ndim: int) -> list[tuple[tuple, tuple]]:
    """For x, y and z in turn: the index of the pixels that have a next one along that axis, and of those next ones."""
    later_axes = [(slice(None),) * direction for direction in range(ndim)]
    return [((..., slice(-1), *later), (..., slice(1, None), *later)) for later in later_axes]


def connected(backend: Backend, labels: Array) -> tuple[Array, np.ndarray]:
    """The :func:`components` of equal value in (B, *shape) integer maps. Negative pixels are not valid."""
    equal = backend.xp.zeros((len(labels), labels.ndim - 1, *labels.shape[1:]), np.uint16)
    for direction, (own, following) in enumerate(neighbour_slices(labels.ndim - 1)):
        equal[:, direction][own] = labels[own] == labels[following]
    return components(backend, equal, 1, backend.to_device(labels >= 0))


@primitive
def join(backend: Backend, n_nodes: int, first: Array, second: Array) -> tuple[Array, int]:
    """The groups that int32 pairs of nodes make: each node's int32 group, numbered by lowest node, and their count."""


@primitive
def measure(backend: Backend, regions: Array, n_regions: int) -> tuple[Array, Array]:
    """The int32 size of each region of an int32 map, and the flat index of its first pixel.

    Negative pixels belong to no region. A region without pixels has ``regions.size`` as its first.
    """


@primitive
def look_up(backend: Backend, table: Array, regions: Array, no_data: float) -> Array:
    """Each pixel's entry in ``table`` by its int32 region, and ``no_data`` for region -1."""


@primitive
def borders(backend: Backend, regions: Array, values: Array, columns: Array) -> Borders:
    """The borders between the regions of (B * M, *shape) int32 maps, with B images' uint16 ``values`` summed.

    Each region is connected, and each map's numbers lie above those of the map before it. Region r appears in
    its neighbours' rows as ``columns[r]``, which is r or negative. Regions with a negative one have empty rows,
    and borders with the same negative one count as one border.
    """
