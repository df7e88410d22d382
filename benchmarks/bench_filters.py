"""Gabor, Canny and Roberts against scikit-image, OpenCV and cuCIM, and Felzenszwalb in 3-D, which has no peer.

Images are grey float32. On a GPU they start and end on the device for gpuseg and cuCIM alike.
"""

from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np
from skimage import feature, filters

import gpuseg
from benchmarks.harness import SIZES, Suite, make_image, make_volume

FREQUENCIES = (0.1, 0.2, 0.3, 0.4)
THETAS = tuple(np.arange(6) * np.pi / 6)
SINGLE_FILTERS = {
    "gabor": ("filters", "gabor", {"frequency": 0.2, "theta": 0.5}),
    "gabor, anisotropic": ("filters", "gabor", {"frequency": 0.2, "theta": 0.5, "sigma_x": 2, "sigma_y": 4}),
    "canny": ("feature", "canny", {}),
    "roberts": ("filters", "roberts", {}),
}


def run(suite: Suite) -> None:
    if opencv := suite.peer("cv2"):
        opencv.setNumThreads(suite.threads)
    for case, shape, kind in suite.cases():
        image = make_image(kind, shape).mean(axis=2, dtype=np.float32) / 255
        for task in SINGLE_FILTERS:
            time_filter(suite, task, case, image)
        time_bank(suite, case, image)
    for side in suite.size((32, 128) if suite.quick else (32, 128, 256), (10,)):
        time_volume(suite, side)


def time_gpuseg(suite: Suite, task: str, case: str, call: Callable[..., Any], image: np.ndarray) -> Any:
    """Time ``call``, on a GPU after checking it against the CPU. Returns the image where it was timed."""
    if not suite.on_gpu:
        suite.time(task, case, "gpuseg", partial(call, image, **suite.options))
        return image
    on_cpu = partial(call, image, device="cpu", threads=suite.threads)
    check(call(image, **suite.options), on_cpu())
    uploaded = suite.peer("cupy").asarray(image)
    suite.time(task, case, "gpuseg", partial(call, uploaded, **suite.options))
    suite.time(task, case, "gpuseg cpu", on_cpu)
    return uploaded


def time_filter(suite: Suite, task: str, case: str, image: np.ndarray) -> None:
    module, name, options = SINGLE_FILTERS[task]
    ours = partial(getattr(gpuseg, name), **options)
    reference = partial(getattr({"filters": filters, "feature": feature}[module], name), **options)
    corner = image[:256, :256]
    check(ours(corner, **suite.options), reference(corner))
    placed = time_gpuseg(suite, task, case, ours, image)
    if not suite.on_gpu:
        if name != "gabor" or not (suite.quick and is_large(image)):
            suite.time(task, case, "scikit-image", partial(reference, image))
        if name == "gabor" and (opencv := suite.peer("cv2")):
            kernel = filters.gabor_kernel(**options, dtype=np.complex64)
            check(convolved(opencv, kernel, corner), reference(corner))
            suite.time(task, case, "OpenCV", partial(convolved, opencv, kernel, image))
    elif cucim := suite.peer(f"cucim.skimage.{module}"):
        suite.time(task, case, "cuCIM", partial(getattr(cucim, name), placed, **options))


def time_bank(suite: Suite, case: str, image: np.ndarray) -> None:
    task = "gabor_bank, 24 filters"
    ours = partial(gpuseg.gabor_bank, frequencies=FREQUENCIES, thetas=THETAS)
    corner = image[:48, :48]
    check(ours(corner, **suite.options), np.reshape(in_a_loop(filters, np, corner), (4, 6, *corner.shape)))
    placed = time_gpuseg(suite, task, case, ours, image)
    if suite.on_gpu:
        if cucim := suite.peer("cucim.skimage.filters"):
            suite.time(task, case, "cuCIM", partial(in_a_loop, cucim, suite.peer("cupy"), placed))
        return
    if opencv := suite.peer("cv2"):
        kernels = [
            filters.gabor_kernel(f, theta, dtype=np.complex64) for f in FREQUENCIES for theta in THETAS
        ]
        check(with_opencv(opencv, kernels, corner), in_a_loop(filters, np, corner))
        suite.time(task, case, "OpenCV", partial(with_opencv, opencv, kernels, image))
    if not is_large(image) and (not suite.quick or image.shape == SIZES["small"]):
        suite.time(task, case, "scikit-image", partial(in_a_loop, filters, np, image))


def time_volume(suite: Suite, side: int) -> None:
    segment = partial(gpuseg.felzenszwalb, scale=300, channel_axis=None)
    time_gpuseg(suite, "felzenszwalb", f"volume {side}^3", segment, make_volume(side))


def in_a_loop(library: Any, xp: Any, image: Any) -> list:
    return [xp.hypot(*library.gabor(image, f, theta)) for f in FREQUENCIES for theta in THETAS]


def convolved(opencv: Any, kernel: np.ndarray, image: np.ndarray) -> list[np.ndarray]:
    """The real and imaginary responses. ``filter2D`` correlates, which flips the imaginary part."""
    correlate = partial(opencv.filter2D, image, -1, borderType=opencv.BORDER_REFLECT)
    return [correlate(kernel.real.copy()), correlate(-kernel.imag)]


def with_opencv(opencv: Any, kernels: list[np.ndarray], image: np.ndarray) -> list[np.ndarray]:
    return [opencv.magnitude(*convolved(opencv, kernel, image)) for kernel in kernels]


def is_large(image: np.ndarray) -> bool:
    return image.shape == SIZES["large"]


def check(result: Any, expected: Any) -> None:
    """Edge maps must be equal. The images lie in 0..1, so 1e-6 is a few roundings of float32."""
    for part, wanted in zip(result, expected, strict=True):
        if np.abs(np.subtract(part, wanted, dtype=np.float32)).max() > 1e-6:
            raise AssertionError("the results differ")
