"""Launching ``kernels/svm.cu``."""

from typing import NamedTuple

import numpy as np

from gpuseg.backends.base import Array
from gpuseg.backends.cuda.backend import CudaBackend, ceil_div
from gpuseg.backends.forest import check_operands
from gpuseg.backends.primitives.svm import Expansion, RbfMachine, panels

WARPS = 4
PIXELS = 128
PANEL = 16
_MAX_OUTPUT_STEP = 24


class Prepared(NamedTuple):
    features: np.ndarray
    expansion: Expansion


def prepare_rbf(backend: CudaBackend, machine: RbfMachine) -> Prepared:
    expansion = machine.expand(PANEL, 1)
    expansion = expansion._replace(
        slopes=panels(expansion.slopes, PANEL), weights=panels(expansion.weights.T, PANEL)
    )
    return Prepared(expansion.features, Expansion._make(map(backend.to_device, expansion)))


def rbf_scores(backend: CudaBackend, prepared: Prepared, features: Array, out: Array) -> None:
    check_operands(prepared.features, len(prepared.expansion.bias), features, out)
    n_read, n_pixels = len(prepared.features), features.shape[1]
    n_panels, n_outputs, _ = prepared.expansion.weights.shape
    step = max(1, min(n_outputs, _MAX_OUTPUT_STEP))
    n_staged = min(n_read, backend.driver.max_shared_bytes // (4 * PIXELS) - WARPS * step)
    backend.launch(
        "svm.rbf_scores",
        (ceil_div(n_pixels, PIXELS), ceil_div(n_outputs, step)),
        32 * WARPS,
        *(features, *prepared.expansion, out),
        *(n_read, n_staged, n_panels, n_outputs, step, n_pixels),
        shared=4 * PIXELS * (n_staged + WARPS * step),
    )
