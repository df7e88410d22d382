"""Fusing members with thousands of regions, a part of the image at a time.

The walker's table has a row for each atom and a column for each seed, so it grows with the square of the regions.
Parts keep time and memory linear. Each is made of whole regions of a typical member, so the seams lie on
boundaries that the ensemble has. Only a background is divided among the parts, and joined again afterwards.
"""

from dataclasses import dataclass, replace

import numpy as np

from gpuseg.backends import Array, Backend
from gpuseg.backends.primitives.regions import look_up, measure
from gpuseg.consensus.fusion import Fused, Rules, disagreement, fuse_batch
from gpuseg.consensus.members import dense_members
from gpuseg.consensus.numbering import renumber
from gpuseg.core.box import Box
from gpuseg.metrics import nmi

WHOLE_UP_TO = 512
"""Regions of the median member, or asked for, up to which the image is fused in one piece."""
_GROUND_SIZE = 32  # In mean sizes of a region.


@dataclass(frozen=True)
class Part:
    box: Box
    fused: Fused
    ground: Array | None
    """Where the part has the typical member's background, if its consensus keeps that as a region."""


@dataclass(frozen=True)
class FusedParts:
    """The consensus of an image that was fused in parts."""

    parts: list[Part]
    score: float
    votes_apart: Array

    @property
    def max_regions(self) -> int:
        return sum(part.fused.max_regions for part in self.parts) - self._n_joins

    @property
    def _n_joins(self) -> int:
        return max(sum(part.ground is not None for part in self.parts) - 1, 0)

    def anmi(self, backend: Backend) -> float:
        return self.score

    def cut(self, backend: Backend, n_regions: int) -> Array:
        """Each part gets a share of ``n_regions`` in proportion to the number that it chose for itself."""
        joins_ground = n_regions + self._n_joins >= len(self.parts)
        n_regions += self._n_joins * joins_ground
        claims = [np.arange(part.fused.max_regions) / part.fused.n_groups for part in self.parts]
        claimants = np.repeat(np.arange(len(claims)), list(map(len, claims)))
        granted = claimants[np.argsort(np.concatenate(claims), kind="stable")[: max(n_regions, len(claims))]]
        shares = np.bincount(granted)
        # With fewer regions than parts, neighbouring parts share an id.
        offsets = (shares.cumsum() - shares) * n_regions // shares.sum()
        ids = backend.xp.full(self.votes_apart.shape, -1, np.int32)
        for part, share, offset in zip(self.parts, shares.tolist(), offsets.tolist(), strict=True):
            labels = part.fused.cut(backend, share)
            ground = part.ground if joins_ground else None
            ids[part.box.slices] += _numbered_on(backend, labels - 1, offset, ground)
        return renumber(backend, ids[None])[0][0]

    def confidence(self, backend: Backend) -> Array:
        whole = backend.xp.zeros(self.votes_apart.shape, np.float32)
        for part in self.parts:
            whole[part.box.slices] += part.fused.confidence(backend)
        return whole

    def boundaries(self, backend: Backend) -> Array:
        return backend.to_device(self.votes_apart).copy()


def fuse_parts(
    backend: Backend, maps: Array, n_labels: np.ndarray, rules: Rules, n_regions: int | None
) -> tuple[Array, FusedParts]:
    """As ``fuse_batch`` for one image's (N, *shape) members; returns (1, *shape) ids and the state."""
    typical = int(np.argsort(n_labels, kind="stable")[len(n_labels) // 2])
    ground = _find_ground(backend, maps[typical], int(n_labels[typical]))
    part_map, boxes = _split(backend, maps[typical], int(n_labels[typical]), ground)
    labels = backend.xp.full(part_map.shape, -1, np.int32)
    parts = []
    n_ids = 0
    for i, box in enumerate(boxes):
        inside = part_map[box.slices] == i
        members, counts = dense_members(backend, [member[box.slices] for member in maps], inside)
        ids, (fused,) = fuse_batch(backend, members[None], counts[None], rules, None)
        own = None if ground is None else _kept_ground(backend, ids[0], ground[box.slices] & inside)
        labels[box.slices] += _numbered_on(backend, ids[0], n_ids, own)
        parts.append(Part(box, fused, own))
        n_ids += fused.max_regions
    state = FusedParts(parts, np.nan, backend.deliver(disagreement(backend, maps, rules.votes)))
    if n_regions is not None:
        labels = state.cut(backend, min(n_regions, state.max_regions)) - 1
    has_data = part_map >= 0
    scores = [nmi(labels, member, mask=has_data, device=backend) for member in maps]
    return labels[None], replace(state, score=float(np.average(scores, weights=rules.votes)))


def _find_ground(backend: Backend, member: Array, n_labels: int) -> Array | None:
    """The largest region, if it is far larger than the rest, or runs between them over most of the image."""
    sizes = backend.to_host(measure(backend, member[None], n_labels)[0])
    largest = member == int(sizes.argmax())
    axes = range(member.ndim)
    lines = (largest.any(axis=tuple(other for other in axes if other != axis)) for axis in axes)
    is_wide = all(2 * int(crossed.sum()) > len(crossed) for crossed in lines)
    return largest if is_wide or sizes.max() > _GROUND_SIZE * sizes.mean() else None


def _overlaps(backend: Backend, ids: Array, where: Array) -> np.ndarray:
    """The pixels that each region has there."""
    within = backend.xp.where(backend.to_device(where), ids, np.int32(-1))
    return backend.to_host(measure(backend, within[None], int(ids.max()) + 1)[0])


def _kept_ground(backend: Backend, ids: Array, ground: Array) -> Array | None:
    """``ground``, if the region that has most of it lies mostly on it."""
    overlaps = _overlaps(backend, ids, ground)
    size = int((ids == int(overlaps.argmax())).sum())
    return backend.deliver(ground) if 2 * overlaps.max() > size else None


def _numbered_on(backend: Backend, ids: Array, offset: int, ground: Array | None) -> Array:
    """A part's ids from 0 as ids from ``offset`` + 2, with 1 for its background and 0 outside the part."""
    table = np.arange(int(ids.max()) + 1, dtype=np.int32) + np.int32(offset + 2)
    if ground is not None:
        table[_overlaps(backend, ids, ground).argmax()] = 1
    return look_up(backend, backend.to_device(table), ids, 0)


def _share_ground(backend: Backend, part_map: Array, ground: Array) -> Array:
    """Each pixel of the ground goes to the nearest other region's part, which so sees every outline of its regions."""
    from scipy.ndimage import distance_transform_edt

    parts = backend.to_host(part_map)
    is_ground = backend.to_host(ground)
    nearest = distance_transform_edt(is_ground | (parts < 0), return_distances=False, return_indices=True)
    return backend.to_device(np.where(is_ground, parts[tuple(nearest)], parts))


def _split(backend: Backend, member: Array, n_labels: int, ground: Array | None) -> tuple[Array, list[Box]]:
    """Each pixel's part and each part's bounding box, from halving the regions along their widest spread."""
    xp = backend.xp
    _, firsts = measure(backend, member[None], n_labels)
    corners = np.stack(np.unravel_index(backend.to_host(firsts), member.shape))

    def halved(regions: np.ndarray) -> list[np.ndarray]:
        if len(regions) <= WHOLE_UP_TO // 2:
            return [regions]
        places = corners[:, regions]
        along_wider = places[places.std(axis=1).argmax()]
        first, second = np.array_split(regions[np.argsort(along_wider, kind="stable")], 2)
        return halved(first) + halved(second)

    groups = halved(np.arange(n_labels))
    part_of = np.empty(n_labels, np.int32)
    for i, regions in enumerate(groups):
        part_of[regions] = i
    part_map = look_up(backend, backend.to_device(part_of), member, -1)
    if ground is not None:
        part_map = _share_ground(backend, part_map, ground)
    starts, stops = [], []
    for axis, length in enumerate(member.shape):
        occupied = xp.zeros((len(groups) + 1, length), bool)  # The last row is for no data.
        occupied[xp.moveaxis(part_map, axis, -1), xp.arange(length)] = True
        lines = backend.to_host(occupied)[:-1]
        starts.append(lines.argmax(axis=1).tolist())
        stops.append((length - lines[:, ::-1].argmax(axis=1)).tolist())
    return part_map, list(map(Box, zip(*starts, strict=True), zip(*stops, strict=True)))
