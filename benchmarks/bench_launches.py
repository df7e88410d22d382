"""What each call asks of a GPU, counted on the tests' host runner. It needs a C++ compiler and no GPU."""

from collections.abc import Callable
from functools import partial

from benchmarks.harness import KINDS, SIZES, Suite, make_image
from benchmarks.workloads import BLOCKS, pipelines

_SERIAL = ("contraction.contract", "felzenszwalb.merge", "merge.agglomerate", "elimination.eliminate")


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
