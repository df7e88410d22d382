"""Roberts' cross operator."""

from typing import Any

from gpuseg.backends import Array, Backend, Device, resolve
from gpuseg.backends.primitives.roberts import roberts as cross
from gpuseg.ops.grey import as_grey, as_mask, type_maximum, upload_unit_floats


def roberts(image: Any, mask: Any = None, *, device: Device = "auto", threads: int | None = None) -> Array:
    """Edge magnitudes by Roberts' cross, as ``skimage.filters.roberts``.

    Parameters
    ----------
    image : (H, W) array
        Integers are divided by the largest value of their type, which only scales the result.
    mask : (H, W) array, optional
        The result is 0 at every pixel that is, or touches, one outside the mask or the image.
    device, threads
        Where to run, and on how many host threads.

    Returns
    -------
    (H, W) array
        The root mean square of the two diagonal differences of the 2x2 block whose top left is the pixel:
        float32 for float16 and float32 input, else float64. A pixel that is not finite gives NaN. Unlike in
        scikit-image it does not spread: a difference with it counts as 0.

    Examples
    --------
    >>> roberts([[0.0, 1.0], [0.0, 1.0]])
    array([[1., 0.],
           [1., 0.]])
    """
    array = as_grey(image)
    mask = None if mask is None else as_mask(mask, array.shape)
    backend = resolve(device, threads, array)
    with backend.active():
        magnitudes = cross(backend, upload_unit_floats(backend, array, type_maximum(array.dtype))[None])[0]
        if mask is not None:
            magnitudes *= _eroded(backend, backend.to_device(mask, bool))
        return backend.deliver(magnitudes)


def _eroded(backend: Backend, mask: Array) -> Array:
    """The pixels whose whole 3x3 block lies in ``mask``."""
    columns = mask[:-2] & mask[1:-1] & mask[2:]
    inner = backend.xp.zeros(mask.shape, bool)
    inner[1:-1, 1:-1] = columns[:, :-2] & columns[:, 1:-1] & columns[:, 2:]
    return inner
