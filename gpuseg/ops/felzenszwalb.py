"""Felzenszwalb and Huttenlocher's graph-based segmentation."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from gpuseg.backends import Array, Backend, Device, resolve
from gpuseg.backends.primitives.felzenszwalb import partition
from gpuseg.core.arguments import real_number
from gpuseg.core.axes import ChannelAxis
from gpuseg.core.source import as_source
from gpuseg.ops.gaussian import smooth
from gpuseg.ops.grey import full_scale
from gpuseg.ops.planes import check_grid_size, upload_planes

MAX_SIGMA = 1000


def felzenszwalb(
    image: Array,
    scale: float = 1,
    sigma: float = 0.8,
    min_size: int = 20,
    *,
    channel_axis: ChannelAxis = "auto",
    spacing: Any = None,
    device: Device = "auto",
    threads: int | None = None,
) -> Array:
    """Segment an image or a volume by joining neighbouring pixels in order of their difference in colour.

    This is the serial algorithm exactly, on either device, with scikit-image's signature and conventions.
    Arithmetic is float32, and edges of equal cost are taken in raster order. A pixel has 8 neighbours, and a
    voxel 26. It takes up to 2^28 pixels or 2^27 voxels; a noisy volume needs about 300 bytes for each.

    Parameters
    ----------
    image : ([Z,] H, W) or ([Z,] H, W, C) array
        Integers are divided by the largest value of their type; those of over 16 bits by the largest with as
        many bits as their values need, and at least 8. Floats should lie in 0..1. A pixel with NaN is no data.
    scale : float
        The paper's k, for values in 0..255. Higher gives larger regions.
    sigma : float
        The width in pixels of the Gaussian that smooths the image first.
    min_size : int
        Smaller regions are joined to a neighbour.
    channel_axis : int or None
        The axis of the channels, or None for a volume without any. By default it is a last axis of up to 16,
        and a longer one is refused.
    spacing : sequence of float, optional
        The size of a pixel along each axis. ``sigma`` is then in pixels of the finest axis, and the Gaussian has
        the same physical width along the others.
    device, threads
        ``"auto"``, ``"cpu"``, ``"cuda"`` or ``"cuda:N"``, and the number of host threads.

    Returns
    -------
    ([Z,] H, W) int64 array
        Labels from 0, in order of each region's first pixel; -1 where there is no data.

    References
    ----------
    Felzenszwalb and Huttenlocher, "Efficient graph-based image segmentation", IJCV 59, 2004.

    Examples
    --------
    >>> felzenszwalb(np.array([[0, 0, 200, 200]], np.uint8), sigma=0, min_size=1, device="cpu")
    array([[0, 0, 1, 1]])
    """
    source = as_source(image, channel_axis, spacing)
    if source.ndim > 3:
        raise ValueError(f"image has {source.ndim} axes beside its channels; pass one image or volume")
    check_grid_size(source.shape)
    grid = check_grid([sigma], [scale], min_size, names=("sigma", "scale"))
    backend = resolve(device, threads, source)
    with backend.active():
        image = source.read(source.bounds)
        planes = upload_planes(backend, image)
        white = full_scale(image)
        if white != 255:
            planes *= np.float32(255 / white)
        labels, _ = segment_grid(backend, planes, *grid, source.spacing)
        return backend.deliver(labels[0, 0].astype(np.int64))


def check_grid(
    sigmas: Sequence[float], scales: Sequence[float], min_size: float, names: tuple[str, str]
) -> tuple[list[float], list[float], int]:
    return (
        [real_number(sigma, names[0], 0, MAX_SIGMA) for sigma in sigmas],
        [min(real_number(scale, names[1], 0), 1e30) for scale in scales],
        int(min(real_number(min_size, "min_size", 0), 2**30)),
    )


def segment_grid(
    backend: Backend,
    planes: Array,
    sigmas: Sequence[float],
    scales: Sequence[float],
    min_size: int | np.ndarray,
    spacing: Sequence[float] | None = None,
) -> tuple[Array, Array]:
    """(B, C, [Z,] H, W) -> (B, N, [Z,] H, W) labels and (B, N) counts, for each sigma and within it each scale."""
    n_images, n_channels, *shape = planes.shape
    smoothed = smooth(backend, planes, sigmas, spacing)
    all_scales = np.tile(np.array(scales, np.float32), (n_images * len(sigmas), 1))
    min_sizes = np.repeat(np.broadcast_to(min_size, n_images), len(sigmas) * len(scales)).astype(np.int32)
    labels, counts = partition(
        backend,
        smoothed.reshape(-1, n_channels, *shape),
        all_scales,
        min_sizes.reshape(all_scales.shape),
    )
    return labels.reshape(n_images, -1, *shape), counts.reshape(n_images, -1)
