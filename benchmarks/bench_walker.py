"""The random walker against its peers at equal accuracy: probabilities within 1e-4 of the exact ones.

Each iterative peer is timed at the loosest power of ten, as its tolerance, that reaches this accuracy. If the
time allowed runs out first, its last try is recorded with ``accurate`` false, and is a lower bound. So is
a row with ``finished`` false: on a GPU a try is stopped after a minute, and on the CPU one that would take
minutes is stopped at four times gpuseg's time.
"""

import signal
import time
import tracemalloc
import warnings
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import partial
from typing import Any

import numpy as np

import gpuseg
from benchmarks.harness import SIZES, Suite, make_image, make_volume

_TASK = "random_walker"
_ACCURACY = 1e-4
_TOLERANCES = [10.0**-exponent for exponent in range(4, 15)]
_PATIENCE = 4
_LARGE = 10**6

Solver = Callable[[float], Any]


def _seeds(shape: tuple[int, ...], n_labels: int) -> np.ndarray:
    """Two dabs, five pixels wide, for each label."""
    rng, labels = np.random.default_rng(0), np.zeros(shape, np.int32)
    for index in range(2 * n_labels):
        labels[tuple(slice(corner, corner + 5) for corner in rng.integers(np.subtract(shape, 4)))] = (
            index % n_labels + 1
        )
    return labels


def _image(kind: str, shape: tuple[int, int]) -> np.ndarray:
    image = make_image(kind, shape)
    image[0, 0] += kind == "flat"  # The peers divide by the spread of the values.
    return image


def _cases(suite: Suite) -> Iterator[tuple[str, np.ndarray, int, bool]]:
    """The name, the data, the number of labels, and whether the peers run too."""
    with_large = suite.on_gpu or not suite.quick
    for name, shape, kind in suite.cases():
        if shape != SIZES["large"]:
            yield name, _image(kind, shape), 2, kind == "photo" or not suite.quick
        elif with_large:
            yield name, _image(kind, shape), 2, not suite.quick and (kind == "photo" or suite.on_gpu)
    yield "photo 481x321", make_image("photo", SIZES["usual"]), 8, not (suite.quick and suite.on_gpu)
    if with_large:
        side = suite.size(2048, 32)
        large = {
            "photo 2048x2048": make_image("photo", (side, side)),
            "volume 128^3": make_volume(suite.size(128, 10)),
        }
        yield from ((name, data, n, not suite.quick) for name, data in large.items() for n in (2, 8))


def _cupyx_cg(suite: Suite, data: Any, labels: Any) -> Solver:
    """Jacobi-preconditioned ``cg``, label by label, on a system that is built outside the timing."""
    xp, sparse = suite.peer("cupy"), suite.peer("cupyx.scipy.sparse")
    cg = suite.peer("cupyx.scipy.sparse.linalg").cg
    image = (data / 255 if data.dtype == np.uint8 else data).reshape(*labels.shape, -1)
    rate = -130 / (10 * float(image.std()) * image.shape[-1] ** 0.5)
    pixels, axes = xp.arange(labels.size).reshape(labels.shape), range(labels.ndim)
    squares = xp.concatenate([(xp.diff(image, axis=axis) ** 2).sum(axis=-1).ravel() for axis in axes])
    ends = tuple(
        xp.concatenate([pixels.take(xp.arange(labels.shape[axis] - 1) + end, axis).ravel() for axis in axes])
        for end in (0, 1)
    )
    weights = sparse.csr_matrix((xp.exp(rate * squares) + 1e-10, ends), shape=(labels.size,) * 2)
    free = xp.flatnonzero(labels == 0)
    rows = (weights + weights.T).tocsr()[free]
    diagonal = rows @ xp.ones(labels.size)
    matrix, jacobi = (sparse.diags(diagonal) - rows[:, free]).tocsr(), sparse.diags(1 / diagonal).tocsr()
    planes = xp.stack([labels.ravel() == label + 1 for label in range(int(labels.max()))]).astype(float)
    loads = [rows @ plane for plane in planes]

    def solve(tolerance: float) -> Any:
        for plane, load in zip(planes, loads, strict=True):
            plane[free] = cg(matrix, load, rtol=tolerance, M=jacobi)[0]
        return planes.reshape(-1, *labels.shape)

    return solve


def _peers(suite: Suite, data: Any, labels: Any, options: dict[str, Any]) -> Iterator[tuple[str, Solver]]:
    def mode(module: Any, name: str) -> Solver:
        return lambda tolerance: module.random_walker(data, labels, mode=name, tol=tolerance, **options)

    if suite.on_gpu:
        if cucim := suite.peer("cucim.skimage.segmentation"):
            yield "cuCIM", mode(cucim, "cg_j")
        if suite.peer("cupyx.scipy.sparse.linalg"):  # It cannot be imported without cuBLAS.
            yield "cupyx cg", _cupyx_cg(suite, data, labels)
    elif skimage := suite.peer("skimage.segmentation"):
        if labels.size < _LARGE:  # Above that its factors take minutes and gigabytes.
            yield "scikit-image bf", mode(skimage, "bf")
        if suite.peer("pyamg"):
            yield "scikit-image cg_mg", mode(skimage, "cg_mg")
        if labels.size < 10**5:  # Above that it takes thousands of iterations, and is the slowest mode.
            yield "scikit-image cg_j", mode(skimage, "cg_j")


@contextmanager
def _stopped_after(seconds: float) -> Iterator[None]:
    """Raise TimeoutError in the body once it has taken this long; 0 is no limit."""

    def stop(*_: Any) -> None:
        raise TimeoutError

    before = signal.signal(signal.SIGALRM, stop)
    signal.setitimer(signal.ITIMER_REAL, seconds)
    try:
        yield
    finally:
        signal.setitimer(signal.ITIMER_REAL, 0)
        signal.signal(signal.SIGALRM, before)


def _time_peer(suite: Suite, case: str, tool: str, solve: Solver, reference: Any, limit: float) -> None:
    deadline = time.perf_counter() + (3 if suite.quick and suite.on_gpu else 10 if suite.quick else 60)
    error = np.inf
    for tolerance in _TOLERANCES:
        start, last_error = time.perf_counter(), error
        try:
            with _stopped_after(limit):
                error = float(abs(solve(tolerance) - reference).max())
        except TimeoutError:
            suite.record(_TASK, case, tool, seconds=limit, tolerance=tolerance, finished=False)
            return
        seconds = time.perf_counter() - start
        is_stuck = error == last_error  # As when cg_mg stops at its limit of 30 iterations.
        if error <= _ACCURACY or is_stuck or start + 2 * seconds > deadline:
            break
    figures = {"tolerance": tolerance, "error": error, "accurate": error <= _ACCURACY}
    if seconds > 1:
        suite.record(_TASK, case, tool, seconds=seconds, **figures)
    else:
        suite.time(_TASK, case, tool, partial(solve, tolerance), **figures)


def _with_peak(suite: Suite, call: Callable[[], Any]) -> tuple[Any, int]:
    """The result of ``call``, and the most memory that it held on the device under test."""
    if suite.on_gpu:
        cuda = suite.peer("cupy").cuda
        pool = cuda.MemoryPool()
        with cuda.using_allocator(pool.malloc):
            return call(), pool.total_bytes()
    tracemalloc.start()
    result, peak = call(), tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    return result, peak


def run(suite: Suite) -> None:
    for name, data, n_labels, with_peers in _cases(suite):
        case, is_colour = f"{name}, {n_labels} labels", data.dtype == np.uint8
        labels = _seeds(data.shape[:2] if is_colour else data.shape, n_labels)
        options: dict[str, Any] = {"return_full_prob": True, "channel_axis": -1 if is_colour else None}
        on_cpu = partial(gpuseg.random_walker, data, labels, device="cpu", threads=suite.threads, **options)
        place = suite.peer("cupy").asarray if suite.on_gpu else np.asarray  # As the GPU peers take them.
        data, labels = place(data), place(labels)
        ours = partial(gpuseg.random_walker, data, labels, **suite.options, **options)

        # The direct solver's row shows how far this reference is from an independent exact answer.
        with_cpu = suite.on_gpu and not (suite.quick and labels.size > _LARGE)
        reference = place(on_cpu(tol=0)) if with_cpu else ours(tol=0)
        start = time.perf_counter()
        result, peak = _with_peak(suite, ours)
        seconds = time.perf_counter() - start
        figures = {"error": float(abs(result - reference).max()), "bytes_per_pixel": peak / labels.size}
        assert figures["error"] <= _ACCURACY, f"{case}: off by {figures['error']}"
        is_slow = labels.size > _LARGE and not suite.on_gpu
        if is_slow:  # The reference has warmed it up, and counting memory costs next to nothing beside it.
            suite.record(_TASK, case, "gpuseg", seconds=seconds, **figures)
        else:
            suite.time(_TASK, case, "gpuseg", ours, **figures)
        if with_cpu:
            suite.time(_TASK, case, "gpuseg cpu", on_cpu)
        if with_peers:
            takes_minutes = labels.size * n_labels > 10 * _LARGE
            limit = 60 if suite.on_gpu else _PATIENCE * seconds if takes_minutes else 0
            with warnings.catch_warnings(action="ignore"):
                for tool, solve in _peers(suite, data, labels, options):
                    _time_peer(suite, case, tool, solve, reference, limit)
