"""How often the members of an ensemble keep neighbouring pixels together."""

from collections.abc import Sequence
from itertools import groupby
from typing import Any

import numpy as np

from gpuseg.backends import Array, Backend, Device, resolve
from gpuseg.backends.primitives.coassociation import count_votes
from gpuseg.core.arguments import as_array
from gpuseg.core.axes import PLAIN_CHANNELS
from gpuseg.ops.planes import check_grid_size

MAX_MEMBERS = 4096
_WANTED = "pass an (N, H, W) or (N, Z, H, W) array, or a list of (H, W) or (Z, H, W) label maps"


def coassociation(maps: Any, *, device: Device = "auto", threads: int | None = None) -> Array:
    """Count the members that give a pixel the label of its neighbour along each axis.

    Parameters
    ----------
    maps : (N, [Z,] H, W) array or sequence of ([Z,] H, W) arrays
        Label maps or volumes with any whole-number ids.
    device, threads
        ``"auto"``, ``"cpu"``, ``"cuda"`` or ``"cuda:N"``, and the number of host threads.

    Returns
    -------
    (2, H, W) or (3, Z, H, W) int32 array
        The n_ij of Wattuya and Jiang's Eq. 1: ``[0]`` for the right neighbour, ``[1]`` for the lower one and
        ``[2]`` for the one in the next plane. A pixel without that neighbour gets 0.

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
    """``maps`` as a list of images or volumes of one shape."""
    if not hasattr(maps, "__iter__"):
        raise TypeError(f"maps is a {type(maps).__name__}; {_WANTED}")
    if hasattr(maps, "shape") and len(maps.shape) not in (3, 4):
        raise ValueError(f"maps has shape {tuple(maps.shape)}; {_WANTED}")
    members = [as_array(member, f"maps[{i}]") for i, member in enumerate(maps)]
    if not 1 <= len(members) <= MAX_MEMBERS:
        raise ValueError(f"maps holds {len(members):,} label maps; pass from 1 to {MAX_MEMBERS:,}")
    for i, member in enumerate(members):
        if member.ndim not in (2, 3) or member.size == 0:
            raise ValueError(f"maps[{i}] has shape {member.shape}; {_WANTED}")
        if member.shape != members[0].shape:
            raise ValueError(
                f"maps[{i}] has shape {member.shape} but maps[0] has {members[0].shape}; pass maps of one shape"
            )
    shape = members[0].shape
    if len(shape) == 3 and shape[2] in (3, 4) and min(shape[:2]) > PLAIN_CHANNELS:
        raise ValueError(
            f"maps[0] has shape {shape}, as a picture in colour has; pass one id for each pixel, as "
            "read_labels gives, or for a thin volume put Z first"
        )
    check_grid_size(shape, "maps[0]")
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
