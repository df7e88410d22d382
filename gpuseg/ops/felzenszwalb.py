"""Felzenszwalb and Huttenlocher's graph-based segmentation."""

from collections.abc import Sequence

import numpy as np

from gpuseg.backends import Array, Backend, Device, resolve
from gpuseg.backends.primitives.blur import blur
from gpuseg.backends.primitives.felzenszwalb import partition
from gpuseg.core.arguments import as_image, real_number
from gpuseg.core.axes import ChannelAxis
from gpuseg.ops.gaussian import half_gaussian
from gpuseg.ops.planes import check_pixels, upload_planes

MAX_SIGMA = 1000


def felzenszwalb(
    image: Array,
    scale: float = 1,
    sigma: float = 0.8,
    min_size: int = 20,
    *,
    channel_axis: ChannelAxis = "auto",
    device: Device = "auto",
    threads: int | None = None,
) -> Array:
    """Segment an image by joining 8-connected pixels in order of their difference in colour.

    This is the serial algorithm exactly, on either device, with scikit-image's signature and conventions.
    Arithmetic is float32, and edges of equal cost are taken in raster order.

    Parameters
    ----------
    image : (H, W) or (H, W, C) array
        Integers are scaled by their type's range; floats should lie in 0..1. A pixel with NaN is no data.
    scale : float
        The paper's k, for values in 0..255. Higher gives larger regions.
    sigma : float
        The width in pixels of the Gaussian that smooths the image first.
    min_size : int
        Smaller regions are joined to a neighbour.
    channel_axis : int or None
        Where a 3-D image has its channels.
    device, threads
        ``"auto"``, ``"cpu"``, ``"cuda"`` or ``"cuda:N"``, and the number of host threads.

    Returns
    -------
    (H, W) int64 array
        Labels from 0, in order of each region's first pixel; -1 where there is no data.

    References
    ----------
    Felzenszwalb and Huttenlocher, "Efficient graph-based image segmentation", IJCV 59, 2004.

    Examples
    --------
    >>> felzenszwalb(np.array([[0, 0, 200, 200]], np.uint8), sigma=0, min_size=1, device="cpu")
    array([[0, 0, 1, 1]])
    """
    image = check_pixels(as_image(image, channel_axis))
    grid = check_grid([sigma], [scale], min_size, names=("sigma", "scale"))
    backend = resolve(device, threads, image)
    with backend.active():
        planes = upload_planes(backend, image)
        white = np.iinfo(image.dtype).max if image.dtype.kind in "iu" else 1
        if white != 255:
            planes *= np.float32(255 / white)
        labels, _ = segment_grid(backend, planes, *grid)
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
) -> tuple[Array, Array]:
    """(B, C, H, W) planes -> (B, N, H, W) labels and (B, N) counts, for each sigma and within it each scale."""
    n_images, n_channels, height, width = planes.shape
    smooth = blur(backend, planes, [half_gaussian(sigma) for sigma in sigmas])
    all_scales = np.tile(np.array(scales, np.float32), (n_images * len(sigmas), 1))
    min_sizes = np.repeat(np.broadcast_to(min_size, n_images), len(sigmas) * len(scales)).astype(np.int32)
    labels, counts = partition(
        backend,
        smooth.reshape(-1, n_channels, height, width),
        all_scales,
        min_sizes.reshape(all_scales.shape),
    )
    return labels.reshape(n_images, -1, height, width), counts.reshape(n_images, -1)
