"""Stand-ins that let the benchmarks' GPU branches run on the tests' host runner. Their times mean nothing."""

import importlib
import time
from contextlib import nullcontext
from types import SimpleNamespace
from typing import Any

from tests.host.arrays import ArrayModule, on_device


class _Event:
    def record(self) -> None:
        self.seconds = time.perf_counter()

    def synchronize(self) -> None:
        pass


class _Cupy(ArrayModule):
    """The runner's arrays, with the few parts of CuPy that time and measure."""

    _pool = SimpleNamespace(malloc=None, used_bytes=lambda: 0, total_bytes=lambda: 0)
    cuda = SimpleNamespace(
        Device=_Event,
        Event=_Event,
        get_elapsed_time=lambda start, end: 1e3 * (end.seconds - start.seconds),
        MemoryPool=lambda: _Cupy._pool,
        using_allocator=nullcontext,
    )

    def get_default_memory_pool(self) -> Any:
        return self._pool


class _Cucim:
    """A module of scikit-image, on the runner's arrays."""

    def __init__(self, module: str) -> None:
        self._module = importlib.import_module(module)

    def __getattr__(self, name: str) -> Any:
        return on_device(getattr(self._module, name))


def import_module(name: str) -> Any:
    """A peer's module, or what stands in for one that needs a GPU."""
    if name == "cupy":
        return _Cupy()
    if name.startswith("cucim."):
        return _Cucim(name.removeprefix("cucim."))
    if name == "xgboost":  # It cannot read the runner's arrays.
        return SimpleNamespace(
            **vars(importlib.import_module(name)) | {"build_info": lambda: {"USE_CUDA": False}}
        )
    if name.startswith(("cupyx", "cuml")):
        raise ModuleNotFoundError(name)
    return importlib.import_module(name)
