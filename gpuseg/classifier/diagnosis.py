"""What ``gpuseg doctor`` says about the learners."""

import importlib
import importlib.metadata
import re

from gpuseg.backends import Backend
from gpuseg.classifier.placement import CPU, cuml_problem, place

_LIBRARIES = {"LightGBM": "lightgbm", "scikit-learn": "sklearn", "XGBoost": "xgboost"}


def diagnose(backend: Backend) -> list[str]:
    """Where each stage of training will run on ``backend``, and how to mend what keeps it off the GPU."""
    lines = [f"Features and prediction: {backend.name}", *_duplicate_xgboost()]
    versions, broken = {}, []
    for title, module in _LIBRARIES.items():
        try:
            versions[title] = importlib.import_module(module).__version__
        except (ImportError, OSError, ValueError, AttributeError) as error:
            openmp = "; it also needs the system's OpenMP library (libgomp1, libomp)"
            broken.append(
                f"{title} cannot be imported ({_gist(error)}): training needs it, prediction does not. "
                f"Mend: pip install --force-reinstall {title.lower()}{openmp if 'omp' in str(error) else ''}"
            )
    if broken:
        return lines + broken

    placement = place(backend)
    svm = f"scikit-learn {versions['scikit-learn']}" if placement.svm == CPU else "cuML"
    when = "" if placement.lightgbm == CPU else " (with many samples and few host threads; else on the cpu)"
    lines += [
        f"LightGBM {versions['LightGBM']} trains on: {placement.lightgbm}{when}",
        f"The SVM ({svm}) trains on: {placement.svm}",
        f"XGBoost {versions['XGBoost']} trains on: {placement.xgboost}",
    ]
    if not backend.grain.has_own_memory:
        return lines
    cuda = _driver_cuda(backend)
    if placement.lightgbm == CPU:
        lines.append(
            "This LightGBM has no CUDA learner and finds no OpenCL device. For the GPU: pip install "
            "--force-reinstall --no-binary lightgbm --config-settings=cmake.define.USE_CUDA=ON lightgbm"
        )
    if placement.svm == CPU:
        lines.append(f"{cuml_problem(backend)}. For the GPU: install gpuseg's extra cuml-cu{cuda[0]}")
    return lines + _xgboost_build(cuda, placement.xgboost)


def _gist(error: Exception) -> str:
    return " ".join(str(error).split())[:200]


def _driver_cuda(backend: Backend) -> tuple[int, int]:
    """The newest CUDA version that the driver runs."""
    version = backend.xp.cuda.runtime.driverGetVersion()
    return version // 1000, version % 1000 // 10


def _duplicate_xgboost() -> list[str]:
    names = {(found.name or "").lower().replace("_", "-") for found in importlib.metadata.distributions()}
    variants = sorted(name for name in names if re.fullmatch(r"xgboost(-cpu|-cu\d+)?", name))
    if len(variants) < 2:
        return []
    return [
        f"Problem: {' and '.join(variants)} are installed together, and overwrite each other's files. "
        f"Mend: pip uninstall -y {' '.join(variants)} && pip install xgboost"
    ]


def _xgboost_build(cuda: tuple[int, int], where: str) -> list[str]:
    build = importlib.import_module("xgboost").build_info()
    mend = f"Mend: uninstall it, then pip install xgboost-cu{cuda[0]}"
    if not build.get("USE_CUDA"):
        return [f"This XGBoost was built without CUDA. {mend}"]
    built = tuple(build["CUDA_VERSION"][:2])
    mismatch = (
        f"XGBoost was built for CUDA {built[0]}.{built[1]}, and the driver has CUDA {cuda[0]}.{cuda[1]}"
    )
    if where == CPU:
        return [f"Problem: {mismatch}; it cannot use this GPU. {mend}, or update the driver"]
    return [f"{mismatch}; it works all the same"] if built[0] != cuda[0] else []
