"""Memory after a tenth of a long stream of images, and after all of it."""

import gc
import itertools
import os
from pathlib import Path

from benchmarks.harness import SIZES, Suite, make_image
from benchmarks.workloads import pipelines


def run(suite: Suite) -> None:
    height, width = SIZES["usual" if suite.on_gpu and not suite.quick else "small"]
    n_images = suite.size(500 if suite.quick and not suite.on_gpu else 10_000, 10)
    # Many shapes, so that anything cached by shape would show.
    images = [make_image("photo", (height - i % 7, width - i % 11), i) for i in range(77)]
    for name, pipeline in pipelines(suite).items():
        stream = itertools.cycle(images)
        pipeline(itertools.islice(stream, n_images // 10), suite.device)
        before = _megabytes(suite)
        pipeline(itertools.islice(stream, n_images - n_images // 10), suite.device)
        growth = {f"{kind}_growth_mb": after - before[kind] for kind, after in _megabytes(suite).items()}
        suite.record(f"{n_images:,} images of about {width}x{height}", name, "gpuseg", **growth)


def _megabytes(suite: Suite) -> dict[str, float]:
    gc.collect()
    found = {"resident": int(Path("/proc/self/statm").read_text().split()[1]) * os.sysconf("SC_PAGE_SIZE")}
    if suite.on_gpu:
        pool = suite.peer("cupy").get_default_memory_pool()
        found |= {"device_arrays": pool.used_bytes(), "device_pool": pool.total_bytes()}
    return {kind: n_bytes / 1e6 for kind, n_bytes in found.items()}
