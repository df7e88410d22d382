"""The devices, and the one place where ``device=`` and ``threads=`` are resolved."""

import numbers
import re
from typing import TypeAlias

from gpuseg.backends.base import Array, Backend, on_gpu
from gpuseg.backends.cpu.backend import CpuBackend
from gpuseg.backends.cuda.driver import DeviceError, open_device
from gpuseg.backends.threads import available_threads

__all__ = ["Array", "Backend", "Device", "DeviceError", "on_gpu", "resolve"]

Device: TypeAlias = str | Backend


def resolve(device: Device = "auto", threads: int | None = None, *inputs: object) -> Backend:
    """The backend for a call, which delivers results where its ``inputs`` are.

    Without a number in ``device``, CUDA ``inputs`` choose their own GPU.
    """
    backend = _open(device, threads, inputs)
    return backend.for_inputs(*inputs) if inputs else backend


def _open(device: Device, threads: int | None, inputs: tuple[object, ...]) -> Backend:
    if isinstance(device, Backend):
        return device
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
