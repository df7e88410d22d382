"""The CPU as a backend."""

from typing import Any

import numpy as np

from gpuseg.backends.base import Array, Backend, on_gpu
from gpuseg.backends.grain import CPU_GRAIN

_WORKING_BYTES = 1 << 30  # Larger batches gain nothing on a CPU.


class CpuBackend(Backend):
    kind = "cpu"
    name = "cpu"
    xp = np
    grain = CPU_GRAIN

    def __init__(self, threads: int) -> None:
        self.threads = threads

    def describe(self) -> str:
        return f"cpu ({self.threads} thread{'s' if self.threads > 1 else ''})"

    def to_device(self, array: Array, dtype: Any = None) -> Array:
        return np.asarray(array.get() if on_gpu(array) else array, dtype, order="C")

    def to_host(self, array: Array) -> np.ndarray:
        return array

    def _device_bytes(self) -> int:
        return _WORKING_BYTES
