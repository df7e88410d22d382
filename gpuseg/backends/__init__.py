"""The devices, and the one place where ``device=`` and ``threads=`` are resolved."""

import copyreg
import math
import numbers
import re
from typing import Any, TypeAlias

from gpuseg.backends.base import Array, Backend, on_gpu
from gpuseg.backends.cpu.backend import CpuBackend
from gpuseg.backends.cuda.backend import CudaBackend
from gpuseg.backends.cuda.driver import DeviceError, gpu_count, open_device
from gpuseg.backends.threads import available_threads

__all__ = ["Array", "Backend", "Device", "DeviceError", "gpu_count", "on_gpu", "resolve"]

Device: TypeAlias = str | Backend


_FEW_VALUES = 128 * 128 * 3  # Up to here, a GPU's launches and transfers take longer than the CPU's work.


def resolve(
    device: Device = "auto", threads: int | None = None, *inputs: object, many: bool = False
) -> Backend:
    """The backend for a call, which delivers results where its ``inputs`` are.

    Without a number in ``device``, CUDA ``inputs`` choose their own GPU. ``"auto"`` keeps small host inputs on
    the CPU, unless they are only the first of ``many``.
    """
    if isinstance(device, str) and device == "auto" and not many and _are_few(inputs):
        device = "cpu"
    backend = device if isinstance(device, Backend) else _open(device, threads, inputs)
    return backend.for_inputs(*inputs) if inputs else backend


def _are_few(inputs: tuple[object, ...]) -> bool:
    if not inputs or any(map(on_gpu, inputs)):
        return False
    return sum(math.prod(getattr(array, "shape", ())) for array in inputs) <= _FEW_VALUES


def _open(device: str, threads: int | None, inputs: tuple[object, ...]) -> Backend:
    if threads is None:
        threads = available_threads()
    elif not isinstance(threads, numbers.Integral) or threads < 1:
        raise ValueError(f"threads is {threads!r}; pass a whole number from 1 up, or None for every core")
    if not isinstance(device, str) or not re.fullmatch(r"auto|cpu|cuda(:\d+)?", device):
        raise ValueError(f"device is {device!r}; pass 'auto', 'cpu', 'cuda' or 'cuda:N'")
    if device == "cpu":
        return CpuBackend(int(threads))
    homes = (array.__dlpack_device__()[1] for array in inputs if on_gpu(array))  # type: ignore[attr-defined]
    ordinal = int(device[5:]) if ":" in device else next(homes, None)
    try:
        return open_device(ordinal, int(threads))
    except DeviceError:
        if device == "auto" and ordinal is None:
            return CpuBackend(int(threads))
        raise


def _reduce(backend: CudaBackend) -> Any:
    """A pickled result goes on with the device of the process that loads it, which may have no GPU."""
    return resolve, ("auto", backend.threads)


copyreg.pickle(CudaBackend, _reduce)
