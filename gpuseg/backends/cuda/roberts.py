"""Launching ``kernels/roberts.cu``."""

from gpuseg.backends.base import Array
from gpuseg.backends.cuda.backend import CudaBackend, ceil_div

ROWS = 4


def roberts(backend: CudaBackend, images: Array) -> Array:
    n_images, height, width = images.shape
    out = backend.xp.empty(images.shape, images.dtype)
    n_threads = n_images * ceil_div(height, ROWS) * width
    backend.launch_over(f"roberts.roberts_{images.dtype.name}", n_threads, images, out, *images.shape)
    return out
