"""The public functions of the consensus pipeline."""

from collections.abc import Iterable, Iterator, Sequence
from functools import partial
from itertools import chain
from typing import Any

import numpy as np

from gpuseg.backends import Array, Device, resolve
from gpuseg.consensus import paper
from gpuseg.consensus.batch import segment_inputs, segment_stream
from gpuseg.consensus.classes import fuse_classes
from gpuseg.consensus.fuse_maps import fuse_regions
from gpuseg.consensus.fusion import Rules
from gpuseg.consensus.inputs import as_input, each_with_its_own, kept
from gpuseg.consensus.members import as_votes
from gpuseg.consensus.request import SOLVERS, as_request, one_of
from gpuseg.consensus.result import Segmentation
from gpuseg.consensus.walk import BETA
from gpuseg.core.arguments import as_image, real_number, whole_number
from gpuseg.core.axes import ChannelAxis
from gpuseg.ops.coassociation import MAX_MEMBERS, as_members
from gpuseg.ops.felzenszwalb import check_grid, segment_grid
from gpuseg.ops.planes import as_samples, check_pixels

MAX_BETA = 500  # exp(-beta) must stay well inside float64.


def segment(
    image: Any,
    *,
    preset: str = "default",
    n_regions: int | None = None,
    min_size: int | None = None,
    size: float | None = None,
    mask: Any = None,
    spacing: Any = None,
    embedding: Array | None = None,
    solver: str = "auto",
    out: Any = None,
    channel_axis: ChannelAxis = "auto",
    device: Device = "auto",
    threads: int | None = None,
) -> Segmentation:
    """Divide an image or a volume into regions, with no labels and no tuning.

    By default it finds the main parts, as the consensus of many Felzenszwalb segmentations. With ``size``, over 100
    ``n_regions`` or a small ``min_size``, it finds fine regions at full resolution, in an image of any size.

    Parameters
    ----------
    image : (H, W) or (Z, H, W) array, with or without channels
        Any real type and range, in memory or in a Zarr, HDF5, Dask or memory-mapped array. A pixel with NaN or
        infinity is no data.
    preset : {"default", "paper"}
        ``"paper"`` is the method of Wattuya and Jiang as published, for images and up to 1,000 regions.
    n_regions : int, optional
        The number of regions; by default it is chosen for each image. An image with too little detail gets fewer.
    min_size : int, optional
        The smallest region, in pixels of ``image``; a value under a thousandth of the image asks for fine
        regions. In the paper preset it applies to the members.
    size : float, optional
        The mean size of a region in pixels, in place of ``n_regions``.
    mask : bool array, optional
        True where there is data. Other pixels get label 0.
    spacing : sequence of float, optional
        The size of a pixel along each axis.
    embedding : (h, w, D) or (z, h, w, D) array, optional
        Features from any network, on a grid of any resolution that covers the image. They guide the last merging
        of the main parts.
    solver : {"auto", "cg", "direct"}
        How the walker's systems are solved: by sparse conjugate gradients, by elimination, or by the faster.
    out : array, optional
        Where the labels go, such as a Zarr array of int32; it becomes ``labels``. Fine regions are written a tile
        at a time, in bounded memory.
    channel_axis : int or None
        Where the channels are; None for a volume without any. By default a last axis of up to 16.
    device, threads
        ``"auto"``, ``"cpu"``, ``"cuda"`` or ``"cuda:N"``, and the number of host threads.

    References
    ----------
    Wattuya and Jiang, "Ensemble combination for solving the parameter selection problem in image
    segmentation", SSPR 2008.

    Examples
    --------
    >>> image = np.zeros((100, 100))
    >>> image[:, 50:] = 1
    >>> segment(image, device="cpu").n_regions
    2
    """
    request = as_request(preset, n_regions, min_size, size, solver)
    given = as_input(image, mask, embedding, out, request=request, channel_axis=channel_axis, spacing=spacing)
    backend = resolve(device, threads, given.source)
    with backend.active():
        return segment_inputs(backend, [given], request)[0]


def segment_many(
    images: Iterable[Any],
    *,
    preset: str = "default",
    n_regions: int | None = None,
    min_size: int | None = None,
    size: float | None = None,
    mask: Iterable[Any] | None = None,
    spacing: Any = None,
    embedding: Iterable[Array | None] | None = None,
    solver: str = "auto",
    out: Iterable[Any] | None = None,
    channel_axis: ChannelAxis = "auto",
    device: Device = "auto",
    threads: int | None = None,
) -> Iterator[Segmentation]:
    """:func:`segment` for each image of any iterable, with the same answers: lazily, in batches and in order.

    Sizes and types may be mixed. ``mask``, ``embedding`` and ``out`` are iterables with one item, or None, for each
    image. It reads ahead by up to 384 images on a GPU, and on the CPU by the number of threads plus two, each
    of which may be 16 thumbnails. Arrays from an iterator are copied as they are read, so it may reuse its buffer.

    Examples
    --------
    >>> [result.labels.shape for result in segment_many([np.eye(8), np.eye(5)], device="cpu")]
    [(8, 8), (5, 5)]
    """
    request = as_request(preset, n_regions, min_size, size, solver)
    if isinstance(images, str) or not isinstance(images, Iterable) or _is_one_image(images):
        raise TypeError(f"images is a single {type(images).__name__}; pass a list of images, or call segment")
    resolve(device, threads)
    keep = partial(kept, backend_for=partial(resolve, device, threads))
    check = partial(as_input, request=request, channel_axis=channel_axis, spacing=spacing)

    def results() -> Iterator[Segmentation]:
        items = each_with_its_own(keep(images), mask=keep(mask), embedding=keep(embedding), out=out)
        inputs = (check(*item, name=f"images[{i}]") for i, item in enumerate(items))
        if (first := next(inputs, None)) is not None:
            backend = resolve(device, threads, first.source, many=True)
            yield from segment_stream(backend, chain([first], inputs), request)

    return results()


def ensemble(
    image: Array,
    sigmas: Sequence[float] = paper.SIGMAS,
    scales: Sequence[float] = paper.SCALES,
    min_size: int = paper.MIN_SIZE,
    *,
    channel_axis: ChannelAxis = "auto",
    device: Device = "auto",
    threads: int | None = None,
) -> Array:
    """Felzenszwalb segmentations of an image, at its own resolution, for a grid of parameters.

    Parameters
    ----------
    image : (H, W) or (H, W, C) array
        Values in 0..255 are taken as they are, those in 0..1 are multiplied by 255, and any others are
        stretched to 0..255. A pixel with NaN or infinity is no data.
    sigmas, scales, min_size
        As in :func:`gpuseg.felzenszwalb`. The defaults are the paper's grid.
    channel_axis, device, threads
        As in :func:`segment`.

    Returns
    -------
    (N, H, W) int32 array
        For each sigma, one member for each scale. Labels run from 0 by first pixel; -1 is no data.

    Examples
    --------
    >>> ensemble(np.eye(40), device="cpu").shape
    (24, 40, 40)
    """
    image = check_pixels(as_image(image, channel_axis))
    grid = check_grid(
        np.ravel(sigmas).tolist(), np.ravel(scales).tolist(), min_size, names=("sigmas", "scales")
    )
    whole_number(len(grid[0]) * len(grid[1]), "len(sigmas) * len(scales)", 1, MAX_MEMBERS)
    backend = resolve(device, threads, image)
    with backend.active():
        planes = paper.in_byte_range(backend, as_samples(backend, backend.stack([image])), image.shape[:2])
        return backend.deliver(segment_grid(backend, planes, *grid)[0][0])


def fuse(
    maps: Any,
    beta: float = BETA,
    *,
    mask: Array | None = None,
    weights: Sequence[float] | None = None,
    n_regions: int | None = None,
    classes: bool = False,
    level: str = "atoms",
    solver: str = "auto",
    device: Device = "auto",
    threads: int | None = None,
) -> Segmentation:
    """Combine segmentations of one image or volume, from any source, into their consensus.

    A member that has next to nothing in common with the others, such as noise, is left out, also of ``anmi``.

    Parameters
    ----------
    maps : (N, H, W) or (N, Z, H, W) array, or a sequence of N arrays
        Every id is a region, 0 and negative ones included.
    beta : float
        How sharply disagreement weakens an edge (the paper's Eq. 1). Lower gives smoother boundaries.
    mask : bool array, optional
        True where there is data. Other pixels get label 0.
    weights : N numbers, optional
        Each member's say; equal by default.
    n_regions : int, optional
        The number of regions; by default the one that agrees best with the members (Eq. 2).
    classes : bool
        Whether the values are classes, which mean the same in every map. They are then kept, and each member's
        skill is estimated from the maps. ``beta``, ``level`` and ``solver`` have no part in that.
    level : {"atoms", "pixels"}
        Whether the walker steps between sets of pixels that no member separates, or between pixels as in the
        paper, which is slower and no more accurate.
    solver, device, threads
        As in :func:`segment`.

    Examples
    --------
    >>> fuse([[[7, 7, 3, 3]], [[0, 0, 1, 1]], [[5, 5, 5, 6]]], weights=[2, 2, 1], device="cpu").labels
    array([[1, 1, 2, 2]], dtype=int32)
    """
    members = as_members(maps)
    votes = as_votes(weights, len(members))
    beta = real_number(beta, "beta", 0, MAX_BETA)
    n_regions = None if n_regions is None else whole_number(n_regions, "n_regions", 1, members[0].size)
    per_pixel = one_of(level, "level", ("atoms", "pixels")) == "pixels"
    solver = one_of(solver, "solver", SOLVERS)
    if classes and n_regions is not None:
        raise ValueError(
            f"n_regions is {n_regions}, but with classes=True the maps name the classes; pass one"
        )
    backend = resolve(device, threads, *members)
    members = [members[i] for i in np.flatnonzero(votes)]
    votes = votes[votes > 0]
    with backend.active():
        if classes:
            return fuse_classes(backend, members, mask, votes)
        return fuse_regions(backend, members, mask, Rules(votes, beta, per_pixel, solver), n_regions)


def _is_one_image(images: Any) -> bool:
    """Whether it is a grey, RGB or RGBA array, whose rows would otherwise pass for images."""
    ndim = getattr(images, "ndim", 4)
    return ndim < 3 or (ndim == 3 and images.shape[2] in (3, 4))
