"""A table of measurements, with a row for each region."""

from collections.abc import Iterable
from typing import Any

import numpy as np

from gpuseg.backends import Array, Backend, Device, resolve
from gpuseg.core.axes import PLAIN_CHANNELS, ChannelAxis, as_spacing
from gpuseg.core.source import Source, as_source
from gpuseg.regions.measure_properties import INTENSITIES, Properties, choose_properties
from gpuseg.regions.measure_sums import Accumulator

_BOX_VALUES = 1 << 26
_BOX_SIDE = 1 << 14


def measure(
    labels: Any,
    image: Any = None,
    properties: Iterable[str] | None = None,
    *,
    spacing: Any = None,
    background: int | None = 0,
    channel_axis: ChannelAxis = "auto",
    device: Device = "auto",
    threads: int | None = None,
) -> dict[str, Array]:
    """Measure every region or object, with the names and values of ``skimage.measure.regionprops_table``.

    Parameters
    ----------
    labels : (H, W) or (Z, H, W) array of whole numbers
        All the pixels with one number are one region. Negative ones have no data. Zarr, HDF5 and memory-mapped
        arrays are read a box at a time.
    image : array of that shape, with or without channels, optional
        A pixel that is not finite in some channel has no data, and is left out of every column.
    properties : sequence of str, optional
        By default those that apply of ``label``, ``area``, ``centroid``, ``bbox``, ``intensity_mean``,
        ``intensity_std``, ``intensity_min``, ``intensity_max``, ``axis_major_length``, ``axis_minor_length``,
        ``eccentricity`` and ``perimeter``. There are also ``num_pixels``, ``area_bbox``, ``extent``,
        ``equivalent_diameter_area``, ``centroid_local``, ``orientation``, ``inertia_tensor`` and
        ``inertia_tensor_eigvals``.
    spacing : float or sequence of float, optional
        The size of a pixel along each axis. It scales all but ``bbox`` and ``num_pixels``.
    background : {0, None}
        With None, the label 0 is measured too.
    channel_axis : int, optional
        Of an image that has one axis more than ``labels``; by default the last.
    device, threads
        Where it runs, and on how many CPU threads.

    Returns
    -------
    dict of (n_regions,) arrays
        In the order of the labels, and ready for ``pandas.DataFrame``. A property with a value for each axis or
        channel has the columns ``centroid-0``, ``centroid-1`` and so on.

    Examples
    --------
    >>> import numpy as np, gpuseg
    >>> labels = np.array([[1, 1, 0, 2], [1, 1, 0, 2]])
    >>> gpuseg.measure(labels, spacing=0.5)["area"].tolist()
    [1.0, 0.5]
    """
    regions = as_label_source(labels, "labels")
    if regions.dtype == bool:
        raise TypeError("labels has dtype bool; pass numbered objects, such as gpuseg.split_objects gives")
    if background not in (0, None):
        raise ValueError(f"background is {background!r}; pass 0, or None to measure the label 0 too")
    has_channels = image is not None and len(np.shape(image)) > regions.ndim
    pixels = None if image is None else _beside(regions, image, channel_axis if has_channels else None)
    names = choose_properties(properties, regions.ndim, pixels is not None)
    sizes = as_spacing(spacing, regions.ndim) or regions.spacing or (1.0,) * regions.ndim
    backend = resolve(device, threads, regions, pixels)
    if pixels and pixels.dtype.kind != "f" and set(names).isdisjoint(INTENSITIES):
        pixels = None
    n_channels = pixels.n_channels if pixels else 1
    with backend.active():
        outlines = "perimeter" in names
        accumulator = Accumulator(backend, regions.shape, int(background == 0), outlines=outlines)
        for box in regions.bounds.split(_BOX_VALUES // n_channels, _BOX_SIDE):
            numbers = whole_labels(backend, regions.read(box)[..., 0], "labels")
            accumulator.add(box, numbers, pixels.read(box) if pixels else None)
        steps = accumulator.outline_steps() if outlines else None
        found = Properties(backend.xp, accumulator.sums(), sizes, steps)
        columns = found.columns(names, number_channels=has_channels or n_channels > 1)
        return {name: backend.deliver(column) for name, column in columns.items()}


def as_label_source(labels: Any, name: str) -> Source:
    """A map of labels, or a mask, as a source."""
    source = as_source(labels, None, name=name)
    if source.ndim > 3 or source.n_channels > 1:
        raise ValueError(f"{name} has shape {np.shape(labels)}; pass one (H, W) or (Z, H, W) array")
    is_picture = source.ndim == 3 and source.shape[-1] in (3, 4) and min(source.shape[:2]) > PLAIN_CHANNELS
    if is_picture:
        raise ValueError(
            f"{name} has shape {source.shape}, as a colour picture has; pass one number for each pixel, as "
            "gpuseg.read_labels gives, or put the planes of a volume first"
        )
    return source


def whole_labels(backend: Backend, labels: Array, name: str) -> Array:
    """``labels`` on the device, as integers. What is not finite has no data, and becomes -1."""
    labels = backend.to_device(labels)
    if labels.dtype == np.uint64 and int(labels.max()) >> 63:
        raise ValueError(f"{name} holds {int(labels.max())}; pass labels below 2**63")
    if labels.dtype.kind != "f":
        return labels
    labels = backend.xp.where(backend.xp.isfinite(labels), labels, -1)
    with np.errstate(invalid="ignore"):
        whole = labels.astype(np.int64)
    if not (whole == labels).all():
        raise ValueError(f"{name} holds fractions; pass whole numbers")
    return whole


def _beside(regions: Source, image: Any, channel_axis: ChannelAxis) -> Source:
    pixels = as_source(image, -1 if channel_axis == "auto" else channel_axis)
    if pixels.shape != regions.shape:
        raise ValueError(
            f"image has shape {np.shape(image)} but labels has {regions.shape}; pass a value for each pixel, "
            "with any channels last or on channel_axis="
        )
    return pixels
