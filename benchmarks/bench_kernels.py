"""The costliest kernels of each pipeline on a GPU, beside their floors.

A floor is the longer of two times: that of moving each array argument once at the speed of a large copy, and that of
the kernel's multiply-adds at the speed of a large matrix product. Both speeds are measured in the same run.
"""

from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np

from benchmarks.harness import SIZES, Suite, make_image
from benchmarks.meter import Meter
from benchmarks.workloads import pipelines
from gpuseg.backends import resolve
from gpuseg.backends.cuda.backend import CudaBackend

_N_IMAGES = 64
_N_SHOWN = 5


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
        meter = Meter(driver, partial(_device_seconds, cupy))
        pipeline(images, CudaBackend(meter, threads=1))
        totals = {kernel: np.sum(launches, axis=0) for kernel, launches in meter.launches.items()}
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
