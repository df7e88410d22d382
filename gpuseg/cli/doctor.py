"""Show the devices, the library builds, where each stage will run, and how to mend what is missing."""

import argparse
import re
from collections.abc import Iterable

import gpuseg
from gpuseg.cli.options import add_device_options

_LIBRARIES = re.compile(
    r"numpy|scipy|numba|scikit-(image|learn)|pillow|tifffile|imagecodecs|lightgbm|distributed|dask-cuda"
    r"|(xgboost|cupy|cuml)(-.*)?"
)


def add_arguments(parser: argparse.ArgumentParser) -> None:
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
    needs = {"distributed": "--workers and --scheduler", "dask-cuda": "--device cuda:all on several GPUs"}
    missing = "needs {}; install gpuseg's extra 'cluster'"
    states = (f"{use}: {'ready' if name in found else missing.format(name)}" for name, use in needs.items())
    _section("Data set runs", states)
    return 0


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
