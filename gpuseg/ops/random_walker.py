"""The random walker segmentation of an image or a volume, with scikit-image's signature."""

import math
from collections.abc import Iterable, Sequence
from functools import partial
from typing import Any

import numpy as np

from gpuseg.backends import Array, Backend, Device, resolve
from gpuseg.backends.primitives.elimination import Graph
from gpuseg.backends.primitives.grid_graph import grid_graph
from gpuseg.core.arguments import as_array, real_number, whole_number
from gpuseg.core.axes import MAX_CHANNELS
from gpuseg.ops import walker
from gpuseg.ops.grey import full_scale

MAX_PIXELS = 2**28
"""Six edges for each of this many pixels can still be counted in int32."""
_MODES = ("cg", "cg_j", "cg_mg", "bf", None)
_TIGHTEST, _LOOSEST = 1e-6, 1e-4
_TIE = 1e-5
"""A later label wins a pixel only by more than this, so that rounding does not settle exact ties."""
_WEIGHT_FLOOR = 1e-10


def random_walker(
    data: Any,
    labels: Any,
    beta: float = 130,
    mode: str | None = "cg_j",
    tol: float = 1e-3,
    copy: bool = True,
    return_full_prob: bool = False,
    spacing: Iterable[float] | None = None,
    *,
    prob_tol: float = 1e-3,
    channel_axis: int | None = None,
    weights: Sequence[Any] | None = None,
    device: Device = "auto",
    threads: int | None = None,
) -> Array:
    """Give each unlabelled pixel the label that a random walk from it most likely reaches first.

    The method is that of Grady, "Random walks for image segmentation" (2006), and the signature and edge
    weights are those of ``skimage.segmentation.random_walker``. Unlike there, the probabilities are always
    within 1e-4 of the exact ones, seeds keep their values, and no input is written to.

    Parameters
    ----------
    data : (M, N[, P][, C]) array, or None with ``weights``
        An image or a volume. Integers are divided by the largest value of their type; those of over 16 bits by
        the largest with as many bits as their values need, and at least 8. A pixel with a non-finite value is no
        data: no walk enters it.
    labels : (M, N[, P]) array
        Positive at seeds, 0 at the pixels to label, and negative at pixels that no walk may enter.
    beta : float
        How strongly a difference between neighbours holds the walk back. An edge weighs
        ``exp(-beta * d**2 / (10 * data.std() * sqrt(C))) + 1e-10``, where ``d`` is the distance between
        its pixels' values over the spacing.
    mode, copy, prob_tol
        Accepted for scikit-image's sake, and without effect.
    tol : float
        A value below 1e-4 tightens the bound on the probabilities' error, down to 1e-6.
    return_full_prob : bool
        Return the probabilities in place of the labels.
    spacing : sequence of float, optional
        The distance between pixels along each axis.
    channel_axis : int, optional
        The axis of ``data`` that holds channels, if any.
    weights : sequence of arrays, optional
        Edge weights to use in place of ``data``, ``beta`` and ``spacing``: for each axis, an array shaped
        like ``np.diff(labels, axis=axis)``. A weight of 0 is no edge.
    device : "auto", "cpu", "cuda" or "cuda:N"
    threads : int, optional
        CPU threads; the default is every core.

    Returns
    -------
    array
        ``labels`` with its zeros filled in, except where no seed can be reached; ties go to the lower label.
        With ``return_full_prob``, an ``(n_labels, M, N[, P])`` float64 array in increasing order of label,
        which sums to 1 at every pixel that has a label and is 0 at the others.

    Raises
    ------
    RuntimeError
        If no solver reaches the accuracy. An unconverged answer is never returned.

    Examples
    --------
    >>> random_walker([[0.1, 0.1, 0.1, 0.9, 0.9]], [[3, 0, 0, 0, 7]], device="cpu").tolist()
    [[3, 3, 3, 7, 7]]
    """
    if mode not in _MODES:
        raise ValueError(f"mode is {mode!r}; pass 'cg', 'cg_j', 'cg_mg', 'bf' or None")
    tolerance = min(max(real_number(tol, "tol", 0), _TIGHTEST), _LOOSEST)
    labels = _as_labels(labels)
    if weights is None:
        inputs = [_as_channels(data, channel_axis, labels.shape)]
        beta, spacing = real_number(beta, "beta", 0), _as_spacing(spacing, labels.ndim)
        weigh = partial(_image_weights, channels=inputs[0], beta=beta, spacing=spacing)
    elif data is None and spacing is None:
        inputs = _as_weights(weights, labels.shape)
        weigh = partial(_scaled_weights, weights=inputs)
    else:
        raise ValueError("weights was given with data or spacing, which it replaces; pass None for those")
    backend = resolve(device, threads, *inputs, labels)
    with backend.active():
        labels = backend.to_device(labels)
        values, seeds = _number_seeds(backend, labels)
        graph = grid_graph(backend, weigh(backend), seeds)
        if return_full_prob:
            return backend.deliver(_probabilities(backend, graph, seeds, len(values), tolerance))
        return backend.deliver(_likeliest(backend, graph, labels, values, tolerance))


def _as_labels(labels: Any) -> Array:
    labels = as_array(labels, "labels")
    if labels.ndim not in (2, 3) or labels.size == 0:
        raise ValueError(f"labels has shape {labels.shape}; pass a non-empty 2-D or 3-D array")
    if labels.size > MAX_PIXELS:
        raise ValueError(f"labels has {labels.size:,} pixels, and the limit is {MAX_PIXELS:,}; pass a part")
    return labels


def _as_channels(data: Any, channel_axis: int | None, shape: tuple[int, ...]) -> Array:
    """A view of ``data`` with its channels first."""
    data = as_array(data, "data")
    channels = data[None]
    if channel_axis is not None and data.ndim == len(shape) + 1:
        axis = whole_number(channel_axis, "channel_axis", -data.ndim, data.ndim - 1) % data.ndim
        channels = data.transpose(axis, *(other for other in range(data.ndim) if other != axis))
    if channels.shape[1:] != shape or (channel_axis is not None and data.ndim == len(shape)):
        raise ValueError(
            f"data has shape {data.shape} with channel_axis={channel_axis}, but labels has {shape}; pass one "
            "label per pixel, and name the axis of the channels, if there is one, with channel_axis="
        )
    if not 1 <= len(channels) <= MAX_CHANNELS:
        raise ValueError(f"data has {len(channels)} channels on its channel_axis; pass 1 to {MAX_CHANNELS}")
    return channels


def _as_spacing(spacing: Any, n_axes: int) -> list[float]:
    if spacing is None:
        return [1.0] * n_axes
    steps = spacing.tolist() if hasattr(spacing, "tolist") else spacing
    steps = [real_number(step, "spacing", 0) for step in steps] if isinstance(steps, Iterable) else []
    if len(steps) != n_axes or 0 in steps:
        raise ValueError(
            f"spacing is {spacing!r}; pass {n_axes} positive numbers, one for each axis of labels"
        )
    return steps


def _as_weights(weights: Any, shape: tuple[int, ...]) -> list[Array]:
    arrays = [as_array(along, "weights") for along in weights] if isinstance(weights, Iterable) else []
    found = [along.shape for along in arrays]
    wanted = [(*shape[:axis], length - 1, *shape[axis + 1 :]) for axis, length in enumerate(shape)]
    if found != wanted:
        raise ValueError(
            f"weights has shapes {found[:4]}; for labels of shape {shape}, pass arrays of {wanted}"
        )
    return arrays


def _number_seeds(backend: Backend, labels: Array) -> tuple[Array, Array]:
    """The seeds' sorted values, and an int32 map with their ranks from 1, 0 if free and -1 if excluded."""
    xp = backend.xp
    if labels.dtype.kind == "f" and not xp.isfinite(labels).all():
        raise ValueError(
            "labels holds NaN or infinity; pass 0 for unlabelled pixels and -1 for excluded ones"
        )
    marks = labels[labels > 0]
    if marks.size == 0:
        raise ValueError("labels has no seeds; mark at least one pixel with a positive label")
    values = xp.unique(marks)
    seeds = xp.searchsorted(values, labels, side="right").astype(np.int32)
    seeds -= labels < 0
    return values, seeds


def _image_weights(backend: Backend, channels: Array, beta: float, spacing: Sequence[float]) -> list[Array]:
    """scikit-image's edge weights along each axis, and 0 beside a pixel with no data."""
    xp, dtype = backend.xp, channels.dtype
    # Uploaded in the order that it has in memory, since the device is the quicker at reordering.
    order = np.argsort(channels.strides, kind="stable")[::-1].tolist()
    uploaded = backend.to_device(channels.transpose(order)).transpose(np.argsort(order).tolist())
    image = uploaded.astype(np.float64, order="C")
    known = None
    if dtype.kind in "iu":
        image *= 1 / full_scale(uploaded)
        if dtype.kind == "i":
            xp.maximum(image, -1, out=image)
    elif not (finite := xp.isfinite(image).all(axis=0)).all():
        known = finite
        image[:, ~known] = 0
    sample = image if known is None else image[:, known]
    with np.errstate(all="ignore"):
        spread = math.sqrt(float(xp.square(sample - sample.mean()).mean())) if sample.size else 0.0
    if not math.isfinite(spread):
        raise ValueError("data has values too large to square; scale it to about 0..1, with NaN for no data")
    rate = -beta / (10 * spread * math.sqrt(len(image))) if spread else 0.0
    weights = []
    for axis, step in enumerate(spacing):
        before, after = ((*[slice(None)] * axis, part) for part in (slice(-1), slice(1, None)))
        along = xp.zeros(image[0][before].shape)
        for channel in image:
            difference = channel[after] - channel[before]
            difference *= difference
            along += difference
        along *= rate / step**2
        xp.exp(along, out=along)
        along += _WEIGHT_FLOOR
        weights.append(along if known is None else along * (known[before] & known[after]))
    return weights


def _scaled_weights(backend: Backend, weights: Sequence[Array]) -> list[Array]:
    """The caller's weights, scaled exactly so that neither their sums nor their reciprocals overflow."""
    xp = backend.xp
    weights = [backend.to_device(along, np.float64) for along in weights]
    if not all((xp.isfinite(along) & (along >= 0)).all() for along in weights):
        raise ValueError("weights holds negative or non-finite values; pass numbers from 0 (no edge) up")
    heaviest = max((float(along.max()) for along in weights if along.size), default=1.0)
    return [xp.ldexp(along, np.int32(100 - math.frexp(heaviest)[1])) for along in weights]


def _probabilities(backend: Backend, graph: Graph, seeds: Array, n_labels: int, tolerance: float) -> Array:
    xp = backend.xp
    ranks = seeds.ravel()
    planes = (ranks == xp.arange(1, n_labels + 1, dtype=np.int32)[:, None]).astype(np.float64)
    free = xp.flatnonzero(ranks == 0)

    def spread(first: int, block: Array) -> None:
        for label, row in enumerate(block, first):
            planes[label][free] = row

    walker.solve_in_blocks(backend, graph, n_labels, tolerance, spread)
    planes /= xp.maximum(planes.sum(axis=0), 0.5)  # The sums are 0, or checked to be close to 1.
    return planes.reshape(n_labels, *seeds.shape)


def _likeliest(backend: Backend, graph: Graph, labels: Array, values: Array, tolerance: float) -> Array:
    xp = backend.xp
    to_beat = xp.empty(len(graph.indptr) - 1, np.float32)
    winners = xp.empty(len(to_beat), np.int32)

    def compare(first: int, block: Array) -> None:
        if first == 0:
            to_beat.fill(0)
            winners.fill(0)
        for rank, row in enumerate(block, first + 1):
            wins = row > to_beat
            xp.copyto(winners, np.int32(rank), where=wins)
            xp.copyto(to_beat, row + np.float32(_TIE), where=wins)

    walker.solve_in_blocks(backend, graph, len(values), tolerance, compare)
    result = labels.copy()
    result[labels == 0] = xp.concatenate([xp.zeros(1, values.dtype), values]).take(winners)
    return result
