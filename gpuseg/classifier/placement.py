"""Where each learner trains: on the GPU where the installed library can, otherwise on the CPU."""

import contextlib
import functools
import importlib.util
import json
import os
import warnings
from collections.abc import Iterator
from typing import Any, NamedTuple

import numpy as np

from gpuseg.backends import Backend

CPU = "cpu"


class Placement(NamedTuple):
    """For each learner ``"cpu"``, ``"cuda:N"`` or, for LightGBM alone, ``"opencl"``."""

    lightgbm: str = CPU
    svm: str = CPU
    xgboost: str = CPU


def place(backend: Backend) -> Placement:
    """The boosters are placed by a tiny fit, since builds differ and none says beforehand what will work."""
    if backend.kind == "cpu":
        return Placement()
    with backend.active():
        svm = CPU if cuml_problem(backend) else backend.name
        return Placement(_place_lightgbm(backend.name), svm, _place_xgboost(backend.name))


def lightgbm_options(where: str) -> dict[str, Any]:
    if where == CPU:
        return {"deterministic": True, "force_col_wise": True}
    if where == "opencl":
        return {"device_type": "gpu", "gpu_use_dp": True}  # Sums in double precision, as on the CPU.
    return {"device_type": "cuda", "gpu_device_id": int(where.partition(":")[2])}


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


def _toy() -> tuple[np.ndarray, np.ndarray]:
    values = np.arange(64, dtype=np.float32)
    return values[:, None], values // 32


@contextlib.contextmanager
def _stderr_silenced() -> Iterator[None]:
    """LightGBM prints a failure as "Fatal" from C, whatever its verbosity, before it raises."""
    saved = os.dup(2)
    try:
        with open(os.devnull, "wb") as nowhere:
            os.dup2(nowhere.fileno(), 2)
        yield
    finally:
        os.dup2(saved, 2)
        os.close(saved)


@functools.cache
def _place_lightgbm(name: str) -> str:
    import lightgbm

    for where in (name, "opencl"):
        with _stderr_silenced(), contextlib.suppress(lightgbm.basic.LightGBMError):
            options = {"objective": "binary", "verbosity": -1, **lightgbm_options(where)}
            lightgbm.train(options, lightgbm.Dataset(*_toy()), 1)
            return where
    return CPU


@functools.cache
def _place_xgboost(name: str) -> str:
    import xgboost

    with warnings.catch_warnings(action="ignore"), contextlib.suppress(xgboost.core.XGBoostError):
        return xgboost_device(xgboost.train({"device": name, "verbosity": 0}, xgboost.DMatrix(*_toy()), 1))
    return CPU
