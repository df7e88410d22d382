"""The public functions of the consensus pipeline."""

from collections.abc import Iterable, Iterator, Sequence
from functools import partial
from itertools import chain
from typing import Any

import numpy as np

from gpuseg.backends import Array, Device, resolve
from gpuseg.consensus import paper
from gpuseg.consensus.batch import segment_batch, segment_stream
from gpuseg.consensus.canvas import Canvas
from gpuseg.consensus.connect import renumber
from gpuseg.consensus.default.preset import DefaultPreset
from gpuseg.consensus.fusion import Rules, fuse_batch
from gpuseg.consensus.members import as_votes, dense_members, find_strays
from gpuseg.consensus.parts import WHOLE_UP_TO, fuse_parts
from gpuseg.consensus.preset import Preset
from gpuseg.consensus.result import Hierarchy, Segmentation
from gpuseg.consensus.walk import BETA
from gpuseg.core.arguments import as_image, real_number, whole_number
from gpuseg.core.axes import ChannelAxis
from gpuseg.ops.coassociation import MAX_MEMBERS, as_members
from gpuseg.ops.felzenszwalb import check_grid, segment_grid
from gpuseg.ops.planes import as_samples, check_pixels

PRESETS: dict[str, type[Preset]] = {"default": DefaultPreset, "paper": paper.PaperPreset}
MAX_REGIONS = 1000
MAX_BETA = 500  # exp(-beta) must stay well inside float64.


def segment(
    image: Array,
    *,
    preset: str = "default",
    n_regions: int | None = None,
    min_size: int | None = None,
    channel_axis: ChannelAxis = "auto",
    device: Device = "auto",
    threads: int | None = None,
) -> Segmentation:
    """Segment an image, with no labels and no tuning, as the consensus of many Felzenszwalb segmentations.

    Parameters
    ----------
    image : (H, W) or (H, W, C) array
        Any real type and range. A pixel with NaN or infinity is no data.
    preset : {"default", "paper"}
        ``"paper"`` is the method of Wattuya and Jiang as published.
    n_regions : int, optional
        The number of regions, up to 1,000; by default it is chosen for each image. An image with too little
        detail gets fewer.
    min_size : int, optional
        The smallest region, in pixels of ``image``; a value under a thousandth of the image also asks for finer
        regions. In the paper preset it applies to the members.
    channel_axis : int or None
        Where a 3-D image has its channels.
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
    chosen, image = _preset(preset, n_regions, min_size), check_pixels(as_image(image, channel_axis))
    backend = resolve(device, threads, image)
    with backend.active():
        return segment_batch(backend, chosen, [image.copy()])[0]


def segment_many(
    images: Iterable[Array],
    *,
    preset: str = "default",
    n_regions: int | None = None,
    min_size: int | None = None,
    channel_axis: ChannelAxis = "auto",
    device: Device = "auto",
    threads: int | None = None,
) -> Iterator[Segmentation]:
    """:func:`segment` for each image of any iterable, with the same answers: lazily, in batches and in order.

    Sizes and types may be mixed. It reads ahead by up to 384 images on a GPU, and by the number of threads plus
    two on the CPU. Each image is copied as it is read, so the source may reuse its buffer.

    Examples
    --------
    >>> [result.labels.shape for result in segment_many([np.eye(8), np.eye(5)], device="cpu")]
    [(8, 8), (5, 5)]
    """
    chosen = _preset(preset, n_regions, min_size)
    if isinstance(images, str) or not isinstance(images, Iterable) or _is_one_image(images):
        raise TypeError(f"images is a single {type(images).__name__}; pass a list of images, or call segment")
    resolve(device, threads)

    def results() -> Iterator[Segmentation]:
        arrays = (
            check_pixels(as_image(image, channel_axis, f"images[{i}]")) for i, image in enumerate(images)
        )
        if (first := next(arrays, None)) is not None:
            yield from segment_stream(resolve(device, threads, first), chosen, chain([first], arrays))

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
    level: str = "atoms",
    device: Device = "auto",
    threads: int | None = None,
) -> Segmentation:
    """Combine segmentations of one image, from any source, into their consensus.

    A member that has next to nothing in common with the others, such as noise, is left out, also of ``anmi``.

    Parameters
    ----------
    maps : (N, H, W) array or sequence of (H, W) arrays
        Every id is a region, 0 and negative ones included.
    beta : float
        How sharply disagreement weakens an edge (the paper's Eq. 1). Lower gives smoother boundaries.
    mask : (H, W) bool array, optional
        True where there is data. Other pixels get label 0.
    weights : N numbers, optional
        Each member's say; equal by default.
    n_regions : int, optional
        The number of regions; by default the one that agrees best with the members (Eq. 2).
    level : {"atoms", "pixels"}
        Whether the walker steps between sets of pixels that no member separates, or between pixels as in the
        paper, which is slower and no more accurate.
    device, threads
        As in :func:`segment`.

    Examples
    --------
    >>> fuse([[[7, 7, 3, 3]], [[0, 0, 1, 1]], [[5, 5, 5, 6]]], weights=[2, 2, 1], device="cpu").labels
    array([[1, 1, 2, 2]], dtype=int32)
    """
    members = as_members(maps)
    votes, beta = as_votes(weights, len(members)), real_number(beta, "beta", 0, MAX_BETA)
    n_regions = None if n_regions is None else whole_number(n_regions, "n_regions", 1, members[0].size)
    if level not in ("atoms", "pixels"):
        raise ValueError(f"level is {level!r}; pass 'atoms' or 'pixels'")
    backend = resolve(device, threads, *members)
    with backend.active():
        dense, n_labels = dense_members(backend, [members[i] for i in np.flatnonzero(votes)], mask)
        votes = votes[votes > 0]
        if (strays := find_strays(backend, dense, votes)).any():
            dense, n_labels, votes = dense[backend.to_device(~strays)], n_labels[~strays], votes[~strays]
        rules = Rules(votes, beta, per_pixel=level == "pixels", may_iterate=True)
        fused: Hierarchy
        if min(np.median(n_labels), n_regions or np.inf) > WHOLE_UP_TO:
            working, fused = fuse_parts(backend, dense, n_labels, rules, n_regions)
        else:
            working, (fused,) = fuse_batch(backend, dense[None], n_labels[None], rules, n_regions)
        labels, (n_found,) = renumber(backend, working)
        canvas = partial(Canvas, backend, labels.shape[1:])
        return Segmentation(backend.deliver(labels[0]), n_found, fused, backend, canvas)


def _is_one_image(images: Any) -> bool:
    """Whether it is a grey, RGB or RGBA array, whose rows would otherwise pass for images."""
    ndim = getattr(images, "ndim", 4)
    return ndim < 3 or (ndim == 3 and images.shape[2] in (3, 4))


def _preset(name: str, n_regions: int | None, min_size: int | None) -> Preset:
    if not isinstance(name, str) or name not in PRESETS:
        raise ValueError(f"preset is {name!r}; pass 'default' or 'paper'")
    return PRESETS[name](
        None if n_regions is None else whole_number(n_regions, "n_regions", 1, MAX_REGIONS),
        None if min_size is None else min(whole_number(min_size, "min_size", 0), 2**30),
    )
