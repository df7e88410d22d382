"""Show the devices, the library builds, where each stage will run, and how to mend what is missing."""

import argparse
import re
from collections.abc import Iterable
from typing import TYPE_CHECKING

import gpuseg
from gpuseg.cli.options import add_device_options

if TYPE_CHECKING:
    from gpuseg.backends import Backend

_LIBRARIES = re.compile(
    r"numpy|scipy|numba|scikit-(image|learn)|pillow|tifffile|imagecodecs|lightgbm|distributed|dask-cuda"
    r"|(xgboost|cupy|cuml)(-.*)?"
)
_CLUSTERS = {
    "--workers and --scheduler": ("distributed", "LocalCluster"),
    "--device cuda:all on several GPUs": ("dask_cuda", "LocalCUDACluster"),
}


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "--check",
        action="store_true",
        help="run every kernel, pipeline and learner on the device against the CPU, which also fills the "
        "compile cache; the exit status is 1 on a difference",
    )
    add_device_options(parser)


def run(options: argparse.Namespace) -> int:
    import importlib.metadata
    import platform

    from gpuseg.backends import resolve
    from gpuseg.classifier.diagnosis import diagnose

    found = {(d.name or "").lower().replace("_", "-"): d.version for d in importlib.metadata.distributions()}
    print(f"gpuseg {gpuseg.__version__}, Python {platform.python_version()}, {platform.platform()}")
    _section("Libraries", (f"{name} {found[name]}" for name in sorted(found) if _LIBRARIES.fullmatch(name)))
    _section("Devices", _devices(options.threads))
    backend = resolve(options.device, options.threads)
    stages = [
        f"ensemble, co-association, atoms, walker, choice of K: {backend.name}",
        "merging of seeds and regions: cpu",
    ]
    _section(f"segment and fuse, with --device {options.device}", stages)
    _section(f"train and predict, with --device {options.device}", diagnose(backend))
    _section("Data set runs", (f"{use}: {_cluster_state(*needed)}" for use, needed in _CLUSTERS.items()))
    return _check(backend) if options.check else 0


def _cluster_state(module: str, name: str) -> str:
    """Tried in another process: an old dask-cuda installs and then fails, and a new one changes Dask's settings."""
    import subprocess
    import sys

    code = f"from {module} import {name}"
    tried = subprocess.run(
        [sys.executable, "-P", "-c", code], capture_output=True, text=True, errors="replace"
    )
    if tried.returncode == 0:
        return "ready"
    cause = tried.stderr.strip().rpartition("\n")[2]
    return f"{module} cannot be imported ({cause}); install or upgrade gpuseg's extra 'cluster'"


def _check(backend: "Backend") -> int:
    from gpuseg.check.runner import HEADING, run_checks

    reference = "one thread" if backend.name == "cpu" else "the CPU"
    print(
        f"\nChecks of {backend.describe()} against {reference}; first calls compile\n  {HEADING}", flush=True
    )
    outcomes = []
    for outcome in run_checks(backend):
        print(f"  {outcome}", flush=True)
        outcomes.append(outcome)
    n_failed = sum(outcome.failure is not None for outcome in outcomes)
    n_missing = sum(outcome.missing is not None for outcome in outcomes)
    n_passed = len(outcomes) - n_failed - n_missing
    print(f"\n{n_passed} checks passed, {n_failed} failed and {n_missing} could not run")
    return int(n_failed > 0)


def _devices(threads: int | None) -> Iterable[str]:
    from gpuseg.backends import DeviceError, resolve
    from gpuseg.backends.cuda.driver import gpu_count

    yield resolve("cpu", threads).describe()
    for device in [f"cuda:{ordinal}" for ordinal in range(gpu_count())] or ["cuda"]:
        try:
            backend = resolve(device, threads)
            yield f"{backend.describe()}, {backend.free_bytes() / 2**30:.1f} GiB free"
        except DeviceError as error:
            yield str(error)


def _section(title: str, lines: Iterable[str]) -> None:
    print(f"\n{title}")
    for line in lines:
        print(f"  {line}", flush=True)
