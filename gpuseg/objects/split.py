"""Parting the touching objects of a mask by their shape alone."""

import math
from collections.abc import Iterable, Iterator
from typing import Any, NamedTuple

import numpy as np

from gpuseg.backends import Array, Backend, Device, on_gpu, resolve
from gpuseg.core.arguments import check_out, whole_number
from gpuseg.core.axes import as_spacing
from gpuseg.core.box import Box
from gpuseg.core.source import ArraySource, Source
from gpuseg.objects.graph import Contacts, Graph, join_best, lowest_members
from gpuseg.objects.pipeline import find_objects, in_section, scratch_array
from gpuseg.objects.shapes import BALL_VOLUME, depth_map, ellipse_fill, pixel_shape, united
from gpuseg.ops.gaussian import smooth
from gpuseg.regions.measure import as_label_source, whole_labels

_HEIGHT_UNIT = 32  # The height of one pixel of depth.
_SIGMA = 1.0
_BLUR_REACH = 4
_FIRST_REACH = 24
_PINHOLE_RADIUS = 2
_PINHOLE_REACH = 2 * _PINHOLE_RADIUS

# The dip, in pixels, that two parts of one object may have between them. It is scaled by powers of four ratios,
# which were fitted to nuclei and to drawn discs, ellipses and rods.
_TOLERANCE = 0.6
_USUAL_DEPTH = 8
_POWERS = {"depth": 0.6, "likeness of depths": 0.6, "gain in fit": 1.6, "stretch": 1.25}
_ROD_STRETCH = 2  # Beyond this, dips of up to a pixel are taken for the steps of a straight outline.
_LEAST_DIP = 0.1
_LEAST_MISFIT = 0.005


def split_objects(
    mask: Any,
    *,
    spacing: Any = None,
    tile: int | None = None,
    out: Any = None,
    device: Device = "auto",
    threads: int | None = None,
) -> Array:
    """Number the objects of a mask, and part those that touch at their necks.

    It is a watershed of the distance from the background, with nothing to tune. Two basins stay apart if the dip
    between them is deep for their size, or if they are more like two ellipses than like one. Holes of a few
    pixels stay 0, but make no necks.

    Parameters
    ----------
    mask : (H, W) or (Z, H, W) array
        True or positive on the objects. NaN and negative values have no data. A Zarr, HDF5 or memory-mapped array is
        read tile by tile.
    spacing : sequence of float, optional
        The size of a pixel along each axis.
    tile : int, optional
        The longest side of a tile. The result does not depend on it.
    out : array, optional
        A Zarr, HDF5, memory-mapped or other array that is written chunk by chunk, and returned.
    device, threads
        Where it runs, and on how many CPU threads.

    Returns
    -------
    int32 array
        Objects from 1 up, 0 for the background and -1 for no data. Pixels that share only a corner do not touch.

    Examples
    --------
    >>> import numpy as np, gpuseg
    >>> y, x = np.mgrid[:40, :60]
    >>> mask = (np.hypot(y - 20, x - 20) < 12) | (np.hypot(y - 20, x - 39) < 12)
    >>> int(gpuseg.split_objects(mask).max())
    2
    """
    source = as_label_source(mask, "mask")
    check_out(out, source.shape, mask)
    shape = pixel_shape(as_spacing(spacing, source.ndim) or source.spacing, source.ndim)
    tile = None if tile is None else whole_number(tile, "tile", 1)
    backend = resolve(device, threads, source)
    return find_objects(backend, _ByShape(source, shape), source.shape, tile).whole(out)


def split_boxes(
    backend: Backend,
    boxes: Iterable[tuple[Box, Array]],
    shape: tuple[int, ...],
    value: int,
    spacing: tuple[float, ...] | None = None,
    ndim: int = 2,
) -> Iterator[tuple[Box, np.ndarray]]:
    """The objects of the class ``value`` in a stream of class labels, for the same boxes and in their order.

    All the labels are taken before the first box is given. With ``ndim=2``, a stack goes plane by plane.
    """
    backend = backend.for_inputs()
    mask = scratch_array(backend, shape, np.int8)
    places = []
    for box, labels in boxes:
        marks = (labels == value).astype(np.int8) - (labels < 0)
        mask[box.slices] = marks.get() if on_gpu(marks) else marks
        places.append(box)
    objects = find_objects(backend, _ByShape(ArraySource(mask, None), pixel_shape(spacing, ndim)), shape)
    yield from ((box, objects.read(box)) for box in places)


def _without_pinholes(inside: Array) -> Array:
    """The mask with its specks of background filled. No pixel beyond ``_PINHOLE_REACH`` has a say.

    Background stays where over 4 of the 5 x 5 pixels around it are background (8 of 5 x 5 x 5), and within two
    pixels of there. So notches and cracks keep their tips, and a gap just inside a neck still counts.
    """
    outside = ~inside
    crowded = _box_sums(outside.view(np.uint8), _PINHOLE_RADIUS) > 2**inside.ndim
    return ~(outside & _box_sums(outside & crowded, _PINHOLE_RADIUS))


def _box_sums(values: Array, radius: int) -> Array:
    """Over the box around each pixel, in the type of ``values``: for truth values, whether any is true."""
    for axis in range(values.ndim):
        before = (slice(None),) * axis
        sums = values.copy()
        for step in range(1, radius + 1):
            sums[*before, step:] += values[*before, :-step]
            sums[*before, :-step] += values[*before, step:]
        values = sums
    return values


class _ByShape(NamedTuple):
    mask: Source
    spacing: tuple[float, ...]

    def values(self, backend: Backend, index: tuple[int, ...], box: Box) -> tuple[Array, Array | None]:
        """The smoothed distance from the background."""
        bounds = Box.whole(self.mask.shape[len(index) :])
        needed = box.grown(_BLUR_REACH, bounds)
        reach = _FIRST_REACH
        while True:  # The halo grows until it holds the nearest background of every pixel.
            halo = [math.ceil(reach / size) + 1 + _PINHOLE_REACH for size in self.spacing]
            window = needed.grown(halo, bounds)
            mask = whole_labels(
                backend, self.mask.read(in_section(window, index)).reshape(window.shape), "mask"
            )
            inside = mask if mask.dtype == bool else mask > 0
            depths = depth_map(backend, _without_pinholes(inside), self.spacing)[needed.within(window).slices]
            if window == bounds or (deepest := float(depths.max())) <= reach:
                break
            reach = min(math.ceil(deepest), 4 * reach)
        smoothed = smooth(backend, backend.to_device(depths)[None, None], [_SIGMA], self.spacing)
        smoothed = smoothed[0, 0, 0, *box.within(needed).slices]
        smoothed *= np.float32(_HEIGHT_UNIT)
        heights = smoothed.astype(np.uint16)
        heights += 1
        heights *= inside[box.within(window).slices]
        return heights[..., None], mask[box.within(window).slices] < 0 if mask.dtype.kind == "i" else None

    def choose(self, backend: Backend, graph: Graph, bounds: Box) -> Array:
        groups = backend.xp.arange(graph.n_fragments, dtype=np.int32)
        while len(graph.contacts.first):
            n_before = graph.n_fragments
            graph, numbers = join_best(
                backend, graph, graph.contacts, self._oneness(backend.xp, graph, graph.contacts)
            )
            if graph.n_fragments == n_before:
                break
            groups = numbers.take(groups)
        return lowest_members(backend.xp, groups)

    def _oneness(self, xp: Any, graph: Graph, borders: Contacts) -> Array:
        """Positive for the borders whose dip is within what one object may have."""
        ndim = len(self.spacing)
        first, second = borders.first, borders.second
        depths = graph.peaks / _HEIGHT_UNIT
        lower = xp.minimum(depths.take(first), depths.take(second))
        dip = lower - borders.saddles / _HEIGHT_UNIT + _LEAST_DIP

        both = united(xp, graph.moments, first, second)
        filled = ellipse_fill(xp, graph.moments) * graph.moments.counts
        misfit_apart = xp.maximum(1 - (filled.take(first) + filled.take(second)) / both.counts, 0)
        misfit_together = xp.maximum(1 - ellipse_fill(xp, both), 0)

        # A rod is much larger than the balls at two of its peaks.
        balls = BALL_VOLUME[ndim] * depths**ndim
        ratios = {
            "depth": lower / _USUAL_DEPTH,
            "likeness of depths": lower / xp.maximum(depths.take(first), depths.take(second)),
            "gain in fit": (misfit_apart + _LEAST_MISFIT) / (misfit_together + _LEAST_MISFIT),
            "stretch": both.counts * math.prod(self.spacing) / (balls.take(first) + balls.take(second)),
        }
        tolerance = _TOLERANCE * math.prod(ratios[name] ** power for name, power in _POWERS.items())
        return xp.maximum(tolerance, xp.minimum(ratios["stretch"] - _ROD_STRETCH, 1)) / dip - 1
