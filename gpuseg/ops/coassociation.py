"""How often the members of an ensemble keep neighbouring pixels together."""

from collections.abc import Sequence
from itertools import groupby
from typing import Any

import numpy as np

from gpuseg.backends import Array, Backend, Device, resolve
from gpuseg.backends.primitives.coassociation import count_votes
from gpuseg.core.arguments import as_array
from gpuseg.ops.planes import check_pixels

MAX_MEMBERS = 4096


def coassociation(maps: Any, *, device: Device = "auto", threads: int | None = None) -> Array:
    """Count the members that give a pixel the label of its right neighbour, and of its lower one.

    Parameters
    ----------
    maps : (N, H, W) array or sequence of (H, W) arrays
        Label maps with any whole-number ids.
    device, threads
        ``"auto"``, ``"cpu"``, ``"cuda"`` or ``"cuda:N"``, and the number of host threads.

    Returns
    -------
    (2, H, W) int32 array
        The n_ij of Wattuya and Jiang's Eq. 1. The last column of ``[0]`` and the last row of ``[1]`` are 0.

    Examples
    --------
    >>> coassociation([[[1, 1, 2]], [[5, 5, 5]]], device="cpu")[0]
    array([[2, 1, 0]], dtype=int32)
    """
    members = as_members(maps)
    backend = resolve(device, threads, *members)
    with backend.active():
        if getattr(maps, "dtype", None) == np.int32:
            stacked = backend.to_device(as_array(maps, "maps"))
        else:
            stacked = backend.xp.empty((len(members), *members[0].shape), np.int32)
            for batch in member_batches(backend, members):
                stacked[batch] = int32_ids(backend, backend.stack(members[batch]))
        counts = count_votes(backend, stacked[None], np.ones(len(members), np.uint16))
        return backend.deliver(counts[0].astype(np.int32))


def as_members(maps: Any) -> list[Array]:
    """``maps`` as a list of 2-D arrays of one shape."""
    if not hasattr(maps, "__iter__"):
        raise TypeError(
            f"maps is a {type(maps).__name__}; pass an (N, H, W) array or a list of (H, W) label maps"
        )
    if hasattr(maps, "shape") and len(maps.shape) != 3:
        raise ValueError(
            f"maps has shape {tuple(maps.shape)}; pass an (N, H, W) array or a list of (H, W) label maps"
        )
    members = [as_array(member, f"maps[{i}]") for i, member in enumerate(maps)]
    if not 1 <= len(members) <= MAX_MEMBERS:
        raise ValueError(f"maps holds {len(members):,} label maps; pass from 1 to {MAX_MEMBERS:,}")
    for i, member in enumerate(members):
        if member.ndim != 2 or member.size == 0:
            raise ValueError(f"maps[{i}] has shape {member.shape}; pass non-empty (H, W) label maps")
        if member.shape != members[0].shape:
            raise ValueError(
                f"maps[{i}] has shape {member.shape} but maps[0] has {members[0].shape}; pass maps of one shape"
            )
    check_pixels(members[0])
    return members


def member_batches(backend: Backend, members: Sequence[Array]) -> list[slice]:
    """Runs of members that can be stacked, and are few enough to be worked on together."""
    most = max(1, backend.grain.sweep_pixels // members[0].size)
    batches = []
    start = 0
    for _, alike in groupby(members, lambda member: (type(member), member.dtype)):
        stop = start + len(list(alike))
        batches += [slice(first, min(first + most, stop)) for first in range(start, stop, most)]
        start = stop
    return batches


def int32_ids(backend: Backend, labels: Array) -> Array:
    """The same regions with int32 ids, in the same order."""
    xp = backend.xp
    if labels.dtype.kind == "f" and not (xp.isfinite(labels) & (labels == xp.floor(labels))).all():
        raise ValueError(
            "maps holds fractions, NaN or infinity; pass whole-number ids, and mask= to fuse for no data"
        )
    if np.can_cast(labels.dtype, np.int32) or -(2**31) <= int(labels.min()) <= int(labels.max()) < 2**31:
        return labels.astype(np.int32, copy=False)
    return xp.unique(labels, return_inverse=True)[1].reshape(labels.shape).astype(np.int32)
