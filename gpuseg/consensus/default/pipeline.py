"""The default preset's steps, in order."""

from collections.abc import Sequence

import numpy as np

from gpuseg.backends import Array, Backend
from gpuseg.backends.primitives.regions import look_up
from gpuseg.consensus.atoms import PackedMembers, find_atoms, pack_members
from gpuseg.consensus.default.closer import look_closer
from gpuseg.consensus.default.colour import opponent_planes
from gpuseg.consensus.default.embedding import feature_products
from gpuseg.consensus.default.ensemble import merge_by_appearance, oversegment
from gpuseg.consensus.default.levels import as_levels
from gpuseg.consensus.default.linking import Evidence, link_basins
from gpuseg.consensus.default.scale import SEEDS, Scale, choose_scale
from gpuseg.consensus.padding import pad_together, take_apart
from gpuseg.consensus.request import Image, Request
from gpuseg.consensus.resample import Shape, downsample, upsample_labels
from gpuseg.consensus.result import Segmentation
from gpuseg.consensus.seeds import choose_seeds
from gpuseg.consensus.walk import likeliest_seeds
from gpuseg.core.box import Box


def segment_stacks(
    backend: Backend, stacks: Sequence[Sequence[Image]], request: Request
) -> list[Segmentation]:
    """Segment the images of each stack, which have one shape, spacing and type."""
    images = [image for stack in stacks for image in stack]
    scales = [choose_scale(image.shape, image.spacing, request) for image in images]

    # 1. Levels, at the working size, as a lightness and two colour axes.
    levels = [as_levels(backend, backend.stack([image.pixels for image in stack])) for stack in stacks]
    small = [
        downsample(backend, own, working_shape(stack[0].shape, stack[0].spacing, request))
        for own, stack in zip(levels, stacks, strict=True)
    ]
    planes = opponent_planes(backend, pad_together(backend, small, np.nan), [s.working_shape for s in scales])

    # 2. Members.
    members = oversegment(backend, planes, scales)

    # 3. Merging by appearance.
    members = merge_by_appearance(backend, members, planes, scales)

    # 4. The walker.
    basins, evidence = _find_basins(backend, members, images, scales, request.solver)
    del members

    # 5. Linkage, at full resolution.
    parts = zip(take_apart(backend, basins, small), levels, strict=True)
    basins = pad_together(backend, [upsample_labels(backend, own, full) for own, full in parts], -1)
    results = link_basins(backend, basins, evidence, request)

    # 6. A closer look, where those regions explain little and the caller has named no scale.
    if request.n_regions is None and request.min_size is None:
        return look_closer(backend, results, levels, small)
    return results


def working_shape(shape: Shape, spacing: tuple[float, ...] | None, request: Request) -> Shape:
    return choose_scale(shape, spacing, request).working_shape


def bytes_per_pixel(n_channels: int) -> int:
    """The device memory that is needed at the peak, for each working pixel."""
    return 2000 + 40 * n_channels


def _find_basins(
    backend: Backend, members: Array, images: Sequence[Image], scales: Sequence[Scale], solver: str
) -> tuple[Array, list[Evidence]]:
    """(B, *grid) int32: the seed that a walk from each pixel most likely reaches. And what tells the seeds apart."""
    atoms = find_atoms(backend, members, np.ones(members.shape[1], np.uint16))
    packed = pack_members(backend, atoms)
    if atoms.starts[-1] == 0:
        basins = atoms.regions
        signatures = np.zeros((len(images), 1, 1), np.int32)
    else:
        seeds = choose_seeds(backend, atoms, np.full(len(images), SEEDS))
        basins = look_up(backend, likeliest_seeds(backend, atoms, seeds, solver), atoms.regions, -1)
        signatures = seeds.signatures

    def evidence(i: int) -> Evidence:
        unpadded = Box.whole(scales[i].working_shape).slices
        own_members = PackedMembers(packed[i].atoms[unpadded], packed[i].signatures)
        products = None
        if (embedding := images[i].embedding) is not None:
            products = feature_products(backend, embedding, basins[i][unpadded], SEEDS)
        return Evidence(scales[i], own_members, signatures[i], products)

    return basins, list(map(evidence, range(len(images))))
