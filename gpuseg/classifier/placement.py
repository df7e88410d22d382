"""Where each learner trains: on the GPU where the installed library can, otherwise on the CPU."""

import contextlib
import functools
import importlib.util
import json
import math
import subprocess
import sys
from typing import Any, NamedTuple

import numpy as np

from gpuseg.backends import Backend

CPU = "cpu"
_GPU_VALUES = 3_000_000
"""The feature values for each host thread from which LightGBM can gain on a GPU, where it waits at every split."""
_OPENCL_PLATFORMS = 3
_PROBE_SECONDS = 120
_PROBE = """
import json, sys, lightgbm, numpy
values = numpy.arange(64.0)
lightgbm.train(json.loads(sys.argv[1]), lightgbm.Dataset(values[:, None], values // 32), 1)
"""


class Placement(NamedTuple):
    """For each learner ``"cpu"``, ``"cuda:N"`` or, for LightGBM alone, ``"opencl:PLATFORM:N"``."""

    lightgbm: str = CPU
    svm: str = CPU
    xgboost: str = CPU


def place(backend: Backend, n_values: float = math.inf) -> Placement:
    """For a table of ``n_values`` feature values.

    The boosters are placed by a tiny fit, since builds differ and none says beforehand what will work.
    """
    if not backend.grain.has_own_memory:
        return Placement()
    with backend.active():
        is_large = n_values >= _GPU_VALUES * backend.threads
        lightgbm = _place_lightgbm(backend.name) if is_large else CPU
        svm = CPU if cuml_problem(backend) else backend.name
        return Placement(lightgbm, svm, _place_xgboost(backend.name))


def lightgbm_options(where: str) -> dict[str, Any]:
    kind, *numbers = where.split(":")
    if kind == CPU:
        return {"deterministic": True, "force_col_wise": True}
    device = {"gpu_device_id": int(numbers[-1])}
    if kind == "cuda":
        return {"device_type": "cuda", **device}
    # Sums in double precision, as on the CPU. Without a platform, LightGBM ignores the device's number.
    return {"device_type": "gpu", "gpu_use_dp": True, "gpu_platform_id": int(numbers[0]), **device}


def xgboost_device(booster: Any) -> str:
    """Where a booster really ran: XGBoost falls back to the CPU with no more than a warning."""
    return json.loads(booster.save_config())["learner"]["generic_param"]["device"]


def cuml_problem(backend: Backend) -> str | None:
    """Why cuML's SVM cannot be used, or None if it can."""
    if importlib.util.find_spec("cuml") is None:
        return "cuML is not installed"
    # Importing cuML takes away CuPy's memory pool, and every later array would wait for the driver.
    allocator = backend.xp.cuda.get_allocator()
    try:
        importlib.import_module("cuml.svm")
    except (ImportError, OSError, RuntimeError) as error:
        return f"cuML cannot be imported ({error})"
    finally:
        backend.xp.cuda.set_allocator(allocator)
    return None


@functools.cache
def _place_lightgbm(name: str) -> str:
    if _lightgbm_log(name) is not None:
        return name
    for platform in range(_OPENCL_PLATFORMS):
        where = f"opencl:{platform}:{name.partition(':')[2]}"
        # LightGBM takes its default device where the numbers name none, and a platform may be a CPU's.
        log = _lightgbm_log(where) or ""
        if "Using requested OpenCL platform" in log and "NVIDIA" in log:
            return where
        if not log:
            break
    return CPU


def _lightgbm_log(where: str) -> str | None:
    """What a tiny fit printed, or None if it failed.

    It runs in another process, since LightGBM writes a failure to the standard error whatever its verbosity.
    """
    options = {"objective": "binary", "verbosity": 1, "num_threads": 1, **lightgbm_options(where)}
    command = [sys.executable, "-P", "-c", _PROBE, json.dumps(options)]
    try:
        return subprocess.run(
            command, capture_output=True, text=True, errors="replace", timeout=_PROBE_SECONDS, check=True
        ).stdout
    except (OSError, subprocess.SubprocessError):
        return None


@functools.cache
def _place_xgboost(name: str) -> str:
    import xgboost

    values = np.arange(64, dtype=np.float32)
    with xgboost.config_context(verbosity=0), contextlib.suppress(xgboost.core.XGBoostError):
        data = xgboost.DMatrix(values[:, None], values // 32, nthread=1)
        return xgboost_device(xgboost.train({"device": name, "nthread": 1}, data, 1))
    return CPU
