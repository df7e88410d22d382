"""Other libraries' arrays as CuPy's."""

from typing import Any


def from_tensor(tensor: Any) -> Any:
    """A CUDA tensor's own memory as a CuPy array, ready for the current stream of its GPU."""
    import cupy

    with cupy.cuda.Device(tensor.__dlpack_device__()[1]):
        return cupy.from_dlpack(tensor)


def from_host(array: Any) -> Any:
    """A copy on the current GPU."""
    import cupy

    return cupy.asarray(array)
