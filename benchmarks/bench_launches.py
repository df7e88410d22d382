"""What each call asks of a GPU, counted on the tests' host runner. It needs a C++ compiler and no GPU."""

import itertools
from collections.abc import Callable
from functools import partial

import numpy as np

from benchmarks.harness import KINDS, SIZES, Suite, make_image
from benchmarks.meter import Meter
from benchmarks.stack_model import load_or_train
from benchmarks.workloads import BLOCKS, pipelines
from gpuseg.backends.cuda.backend import CudaBackend
from gpuseg.backends.forest import GROUP, Forest, bin_forest

_SERIAL = ("contraction.contract", "felzenszwalb.merge", "merge.agglomerate", "elimination.eliminate")
# For each second: the speed of a large copy, half of 67 TFLOP/s, and a warp on each of 132 multiprocessors at 1.98 GHz.
_H100_BYTES = 3.0e12
_H100_MULTIPLY_ADDS = 33.5e12
_H100_READS = 132 * 32 * 1.98e9


def run(suite: Suite) -> None:
    if suite.on_gpu or not suite.peer("pytest"):
        return
    shape = SIZES["small" if suite.quick else "usual"]
    size = f"{shape[1]}x{shape[0]}"
    for name, pipeline in pipelines(suite).items():
        _count(suite, f"{name}, {size}", partial(pipeline, [make_image("photo", shape)]))
        two_sizes = [make_image("photo", shape), make_image("photo", (shape[0] - 2, shape[1] + 3))]
        _count(suite, f"{name}, two sizes", partial(pipeline, two_sizes))
        if name.startswith("segment"):
            for kind in KINDS:
                _count_barriers(suite, f"{name}, {kind} {size}", partial(pipeline, [make_image(kind, shape)]))
    for name, block in BLOCKS.items():
        _count(suite, f"{name}, {size}", partial(block, make_image("photo", shape)))
    stack_floor(suite)


def stack_floor(suite: Suite) -> None:
    """The least time that the stack's kernels need for a pixel, by what binds them, at an H100's rates."""
    from tests.host import HostDriver

    if not (model := load_or_train(suite)):
        return
    image = make_image("photo", suite.size((256, 256) if suite.quick else (512, 512), (24, 24)))
    n_pixels = image[..., 0].size
    meter = Meter(HostDriver(), lambda launch: launch() or 0)
    model.set_params(device=CudaBackend(meter, threads=1)).predict(image)
    _, n_bytes, multiply_adds = np.sum([*itertools.chain(*meter.launches.values())], axis=0) / n_pixels
    stack = model.to_model().stack
    # Written once, and then read by the binning and by the SVM.
    feature_bytes = 3 * np.float32().nbytes * len(model.feature_names_)
    counts = {
        "bytes of device memory": (n_bytes, _H100_BYTES),
        "of those, features": (feature_bytes, _H100_BYTES),
        "the SVM's multiply-adds": (multiply_adds, _H100_MULTIPLY_ADDS),
        "the trees' reads of shared memory": (_reads(stack.lightgbm) + _reads(stack.xgboost), _H100_READS),
    }
    for case, (count, rate) in counts.items():
        figures = {"for_each_pixel": round(count), "ns_on_an_h100": 1e9 * count / rate}
        suite.record("The stack's floor", case, "gpuseg", **figures)


def _reads(forest: Forest) -> int:
    """A node and a bin at each level, down to the depth of a tree's group, and then a leaf."""
    depths = bin_forest(forest).depths.reshape(-1, GROUP).max(axis=1)
    return GROUP * int((2 * depths + 1).sum())


def _count(suite: Suite, case: str, call: Callable) -> None:
    from tests.host import host_backend, traffic

    backend = host_backend()
    with traffic.tally() as seen:
        call(backend)
    suite.record("One batch", case, "gpuseg", **traffic.totals(seen))


def _count_barriers(suite: Suite, case: str, call: Callable) -> None:
    from tests.host import host_backend

    backend = host_backend()
    call(backend)
    counts = {kernel: backend.driver.barriers[kernel] or None for kernel in _SERIAL}
    suite.record("Barriers in the longest block", case, "gpuseg", **counts)
