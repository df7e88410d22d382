"""Launches ``cuts.cu``."""

import numpy as np

from gpuseg.backends.base import Array
from gpuseg.backends.cuda.backend import BLOCK, CudaBackend, ceil_div
from gpuseg.backends.primitives.cuts import ENTROPY_UNIT, NEGLIGIBLE, TIE

_WARPS = 4


def winners(backend: CudaBackend, probabilities: Array, owners: Array, groups: Array) -> Array:
    (n_atoms, n_seeds), n_cuts = probabilities.shape, groups.shape[2]
    cuts = backend.xp.empty((n_cuts, n_atoms), np.int16)
    arguments = (probabilities, owners, groups, cuts, n_atoms, n_seeds, n_cuts, NEGLIGIBLE, TIE)
    backend.launch(
        "cuts.winners", ceil_div(n_atoms, _WARPS), 32 * _WARPS, *arguments, shared=2 * _WARPS * n_seeds
    )
    return cuts


def overlap_sums(
    backend: CudaBackend, cuts: Array, sizes: Array, signatures: Array, starts: np.ndarray, shapes: np.ndarray
) -> Array:
    xp = backend.xp
    (n_cuts, n_atoms), (n_images, n_members) = cuts.shape, shapes.shape[:2]
    cells = shapes.prod(axis=2, dtype=np.int64).ravel()
    offsets, widths = backend.to_device([cells.cumsum() - cells, shapes[..., 1].ravel()], np.int64)
    changes = xp.zeros((n_images, n_members, n_cuts), np.uint64)
    backend.launch(
        "cuts.overlap_changes",
        (n_members, n_images),
        BLOCK,
        *(cuts, sizes, signatures, backend.to_device(starts, np.int32), offsets, widths),
        *(xp.zeros(int(cells.sum()), np.int32), changes, n_atoms, n_cuts, ENTROPY_UNIT),
    )
    return xp.cumsum(changes.view(np.int64), axis=2)
