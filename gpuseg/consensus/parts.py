"""Fusing members with thousands of regions, a part of the image at a time.

The walker's table has a row for each atom and a column for each seed, so it grows with the square of the regions.
Parts keep time and memory linear. Each is made of whole regions of a typical member, so the seams lie on
boundaries that the ensemble has.
"""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from gpuseg.backends import Array, Backend
from gpuseg.backends.primitives.regions import look_up, measure
from gpuseg.consensus.canvas import Canvas
from gpuseg.consensus.fusion import Fused, Rules, disagreement, fuse_batch
from gpuseg.consensus.members import dense_members
from gpuseg.metrics import nmi

WHOLE_UP_TO = 512
"""Regions of the median member, or asked for, up to which the image is fused in one piece."""

Box = tuple[slice, slice]


@dataclass(frozen=True)
class Part:
    box: Box
    fused: Fused


@dataclass(frozen=True)
class FusedParts:
    """The consensus of an image that was fused in parts."""

    parts: list[Part]
    anmi: float
    votes_apart: Array

    @property
    def max_regions(self) -> int:
        return sum(part.fused.max_regions for part in self.parts)

    def cut(self, canvas: Canvas, n_regions: int) -> Array:
        """Each part gets a share of ``n_regions`` in proportion to the number that it chose for itself."""
        claims = [np.arange(part.fused.max_regions) / part.fused.n_groups for part in self.parts]
        claimants = np.repeat(np.arange(len(claims)), list(map(len, claims)))
        granted = claimants[np.argsort(np.concatenate(claims), kind="stable")[: max(n_regions, len(claims))]]
        shares = np.bincount(granted)
        # With fewer regions than parts, neighbouring parts share an id.
        offsets = (shares.cumsum() - shares) * n_regions // shares.sum()

        def ids(i: int, own: Canvas) -> Array:
            labels = self.parts[i].fused.cut(own, int(shares[i]))
            return (labels + int(offsets[i])) * (labels > 0)

        return canvas.labels(self._stitched(canvas, ids, np.int32) - 1)

    def confidence(self, canvas: Canvas) -> Array:
        return self._stitched(canvas, lambda i, own: self.parts[i].fused.confidence(own), np.float32)

    def boundaries(self, canvas: Canvas) -> Array:
        return canvas.backend.to_device(self.votes_apart)

    def _stitched(self, canvas: Canvas, draw: Callable[[int, Canvas], Array], dtype: type) -> Array:
        whole = canvas.backend.xp.zeros((1, *canvas.shape), dtype)
        for i, part in enumerate(self.parts):
            whole[0][part.box] += draw(i, Canvas(canvas.backend, part.fused.regions.shape))[0]
        return whole


def fuse_parts(
    backend: Backend, maps: Array, n_labels: np.ndarray, rules: Rules, n_regions: int | None
) -> tuple[Array, FusedParts]:
    """As ``fuse_batch`` for one image's (N, H, W) members; returns (1, H, W) ids and the state."""
    typical = int(np.argsort(n_labels, kind="stable")[len(n_labels) // 2])
    part_map, boxes = _split(backend, maps[typical], int(n_labels[typical]))
    labels, parts, n_ids = backend.xp.full((1, *part_map.shape), -1, np.int32), [], 0
    for i, box in enumerate(boxes):
        inside = part_map[box] == i
        members, counts = dense_members(backend, [member[box] for member in maps], inside)
        ids, (fused,) = fuse_batch(backend, members[None], counts[None], rules, None)
        labels[0][box] += (ids[0] + (n_ids + 1)) * inside
        parts.append(Part(box, fused))
        n_ids += fused.max_regions
    apart = backend.deliver(disagreement(backend, maps[None], rules.votes))
    if n_regions is not None:
        labels = FusedParts(parts, 0, apart).cut(Canvas(backend, part_map.shape), min(n_regions, n_ids)) - 1
    has_data = part_map >= 0
    scores = [nmi(labels[0], member, mask=has_data, device=backend) for member in maps]
    return labels, FusedParts(parts, float(np.average(scores, weights=rules.votes)), apart)


def _split(backend: Backend, member: Array, n_labels: int) -> tuple[Array, list[Box]]:
    """Each pixel's part and each part's bounding box, from halving the regions along their wider spread."""
    xp, (height, width) = backend.xp, member.shape
    corners = np.stack(np.divmod(backend.to_host(measure(backend, member[None], n_labels)[1]), width))

    def halved(regions: np.ndarray) -> list[np.ndarray]:
        if len(regions) <= WHOLE_UP_TO // 2:
            return [regions]
        places = corners[:, regions]
        along_wider = places[places.std(axis=1).argmax()]
        first, second = np.array_split(regions[np.argsort(along_wider, kind="stable")], 2)
        return halved(first) + halved(second)

    groups, part_of = halved(np.arange(n_labels)), np.empty(n_labels, np.int32)
    for i, regions in enumerate(groups):
        part_of[regions] = i
    part_map = look_up(backend, backend.to_device(part_of), member, -1)
    spans = []
    for length, places in ((height, xp.arange(height)[:, None]), (width, xp.arange(width))):
        occupied = xp.zeros((len(groups) + 1, length), bool)
        occupied[part_map, places] = True
        lines = map(np.flatnonzero, backend.to_host(occupied)[:-1])
        spans.append([slice(int(line[0]), int(line[-1]) + 1) for line in lines])
    return part_map, list(zip(*spans, strict=True))
