"""The costliest kernels of each pipeline on a GPU, beside their floors.

A floor is the longer of two times: that of moving each array argument once at the speed of a large copy, and that of
the kernel's multiply-adds at the speed of a large matrix product. Both speeds are measured in the same run.
"""

from collections import defaultdict
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from benchmarks.harness import SIZES, Suite, make_image
from benchmarks.workloads import pipelines
from gpuseg.backends import resolve
from gpuseg.backends.cuda.backend import CudaBackend
from gpuseg.backends.cuda.loader import signatures

_N_IMAGES = 64
_N_SHOWN = 5
# From a launch's arguments, for the kernels that arithmetic binds.
_MULTIPLY_ADDS: dict[str, Callable[..., int]] = {
    "svm.rbf_scores": lambda n_pixels, n_panels, n_read, n_outputs, **_: (
        n_pixels * 16 * n_panels * (n_read + n_outputs)
    ),
}


class _Stopwatch:
    """A driver that times each launch, and notes its bytes and multiply-adds."""

    def __init__(self, driver: Any, cupy: Any) -> None:
        self._cupy = cupy
        self._driver = driver
        self.launches: dict[str, list[tuple[float, int, int]]] = defaultdict(list)

    def __getattr__(self, name: str) -> Any:
        return getattr(self._driver, name)

    def run(self, stem: str, name: str, grid: tuple, block: tuple, args: Sequence, shared: int) -> None:
        seconds = _device_seconds(self._cupy, lambda: self._driver.run(stem, name, grid, block, args, shared))
        named = {parameter.name: value for parameter, value in zip(signatures(stem)[name], args, strict=True)}
        scalars = {key: value.item() for key, value in named.items() if isinstance(value, np.generic)}
        n_bytes = sum(value.nbytes for key, value in named.items() if key not in scalars)
        count = _MULTIPLY_ADDS.get(f"{stem}.{name}")
        self.launches[f"{stem}.{name}"].append((seconds, n_bytes, count(**scalars) if count else 0))

    def record(self, launches: Callable[[], None]) -> Callable[[], None]:
        return launches  # A graph's kernels cannot be timed one by one.


def run(suite: Suite) -> None:
    if not suite.on_gpu:
        return
    backend = resolve(suite.device)
    driver = backend.driver
    cupy = suite.peer("cupy")
    ceilings = _ceilings(cupy, suite.size(1 << 27, 1000), suite.size(4096, 16))
    suite.record(
        "Ceilings", backend.name, "gpuseg", gb_per_s=ceilings[0] / 1e9, tflops=2 * ceilings[1] / 1e12
    )
    height, width = SIZES["usual"]
    images = [make_image("photo", (height, width), i) for i in range(suite.size(_N_IMAGES, 1))]
    for name, pipeline in pipelines(suite).items():
        pipeline(images, suite.device)
        stopwatch = _Stopwatch(driver, cupy)
        pipeline(images, CudaBackend(stopwatch, threads=1))
        totals = {kernel: np.sum(launches, axis=0) for kernel, launches in stopwatch.launches.items()}
        for kernel in sorted(totals, key=lambda kernel: -totals[kernel][0])[:_N_SHOWN]:
            seconds, floor = totals[kernel][0], max(totals[kernel][1:] / ceilings)
            suite.record(
                f"{name}, {len(images)} images of {width}x{height}",
                kernel,
                "gpuseg",
                ms=1e3 * seconds,
                share_of_kernels=seconds / sum(total[0] for total in totals.values()),
                floor_ms=1e3 * floor,
                over_floor=seconds / floor,
            )


def _ceilings(xp: Any, n_copied: int, side: int) -> np.ndarray:
    """Bytes and float32 multiply-adds for each second."""
    source, target = xp.ones(n_copied, np.float32), xp.empty(n_copied, np.float32)
    square = xp.ones((side, side), np.float32)
    copying = min(_device_seconds(xp, lambda: xp.copyto(target, source)) for _ in range(5))
    multiplying = min(_device_seconds(xp, lambda: square @ square) for _ in range(5))
    return np.array([2 * source.nbytes / copying, len(square) ** 3 / multiplying])


def _device_seconds(cupy: Any, work: Callable[[], Any]) -> float:
    cuda = cupy.cuda
    start, end = cuda.Event(), cuda.Event()
    start.record()
    work()
    end.record()
    end.synchronize()
    return cuda.get_elapsed_time(start, end) / 1e3
