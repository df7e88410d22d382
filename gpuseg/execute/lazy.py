"""Dask arrays in and out. Dask schedules the tiles, and each is worked on as a box of the whole source."""

import functools
import itertools
import threading
import uuid
from collections.abc import Callable, Sequence
from contextlib import nullcontext
from typing import Any

import numpy as np

from gpuseg.backends import Array, on_gpu
from gpuseg.core.arguments import as_array
from gpuseg.core.box import Box
from gpuseg.core.source import ArraySource, Source

_ONE_AT_A_TIME = threading.Lock()


def is_dask(array: object) -> bool:
    """xarray has Dask's methods whatever it holds, but no ``chunksize``."""
    return hasattr(array, "__dask_graph__") and hasattr(array, "chunksize")


class DaskSource(ArraySource):
    """A Dask array of NumPy or CuPy chunks, with its channels last."""

    def __init__(self, array: Any) -> None:
        super().__init__(array, array.ndim - 1)

    @classmethod
    def of(cls, source: ArraySource) -> "DaskSource":
        import dask.array

        axis = source.channel_axis
        return cls(source.array[..., None] if axis is None else dask.array.moveaxis(source.array, axis, -1))

    def read(self, box: Box) -> Array:
        return as_array(self.array[box.slices].compute(), "image")

    def __dlpack_device__(self) -> tuple[int, int]:
        chunk = _empty_chunk(self.array, self.dtype)
        return chunk.__dlpack_device__() if on_gpu(chunk) else super().__dlpack_device__()

    def __reduce__(self) -> tuple:
        return DaskSource, (self.array,)


def map_tiles(
    source: DaskSource,
    prepare: Callable[[Source], Any],
    work: Callable[[Any, Source, Box], Array],
    tile_shape: Sequence[int],
    reach: Sequence[int],
    *,
    dtype: Any,
    n_values: int | None = None,
    is_threaded: bool = False,
) -> Any:
    """A lazy array, in the source's chunks, of ``work(prepare(source), source, box)`` for each tile.

    Nothing runs until it is computed. ``prepare`` runs once, and ``work`` may read up to ``reach`` around its box.
    Results have the box's shape, and a last axis of ``n_values`` if that is given. Work that ``is_threaded`` takes
    its turn in each process, so that memory does not grow with Dask's threads.
    """
    import dask
    import dask.array

    cuts = [_cut(*along) for along in zip(source.array.chunks[:-1], tile_shape, reach, strict=True)]
    depths = {axis: reach[axis] if len(lengths) > 1 else 0 for axis, lengths in enumerate(cuts)}
    windows = dask.array.overlap.overlap(
        source.array.rechunk((*cuts, -1)), depths, "none", allow_rechunk=False
    )
    token = uuid.uuid4().hex
    # As a partial's argument, the source is not taken for something that Dask must compute first.
    prepared = dask.delayed(functools.partial(prepare, source), name=f"prepare-{token}")()
    task = functools.partial(_work_on_tile, work, source.shape, cuts, reach, n_values, is_threaded)
    results = windows.map_blocks(
        task,
        prepared,
        name=f"gpuseg-{token}",
        chunks=(*cuts, (n_values or 1,)),
        dtype=dtype,
        meta=_empty_chunk(source.array, dtype),
    )
    results = results.rechunk((*source.array.chunks[:-1], -1))
    return results if n_values else results[..., 0]


def _work_on_tile(
    work: Callable[[Any, Source, Box], Array],
    shape: tuple[int, ...],
    cuts: list[tuple[int, ...]],
    reach: Sequence[int],
    n_values: int | None,
    is_threaded: bool,
    pixels: Array,
    prepared: Any,
    block_id: tuple[int, ...] = (),
) -> Array:
    spans = [
        (sum(lengths[:at]), sum(lengths[: at + 1])) for lengths, at in zip(cuts, block_id[:-1], strict=True)
    ]
    core = Box(*zip(*spans, strict=True))
    with _ONE_AT_A_TIME if is_threaded else nullcontext():
        result = work(prepared, _Window(pixels, core.grown(reach, Box.whole(shape)), shape), core)
    return result if n_values else result[..., None]


class _Window(Source):
    """A source of which one box is at hand."""

    def __init__(self, pixels: Array, box: Box, shape: tuple[int, ...]) -> None:
        self._held = ArraySource(pixels, len(shape))
        self._box = box
        self.shape = shape
        self.axes = self._held.axes
        self.n_channels = self._held.n_channels
        self.dtype = self._held.dtype

    def read(self, box: Box) -> Array:
        assert box.overlap(self._box) == box, "the work reads beyond its reach"
        return self._held.read(box.within(self._box))

    def __dlpack_device__(self) -> tuple[int, int]:
        return self._held.__dlpack_device__()


def _cut(chunks: tuple[int, ...], side: int, reach: int) -> tuple[int, ...]:
    """The lengths of tiles along an axis: about ``side``, at least ``reach``, and of whole chunks where those fit."""
    total = sum(chunks)
    side = max(side, reach)
    chunk = next(filter(None, chunks))
    if reach <= side // chunk * chunk and side >= chunk:
        side -= side % chunk
    starts = [start for start in range(0, total, side) if start == 0 or total - start >= reach]
    return tuple(stop - start for start, stop in itertools.pairwise([*starts, total]))


def _empty_chunk(array: Any, dtype: Any) -> Array:
    from dask.array.utils import meta_from_array

    return meta_from_array(array, dtype=np.dtype(dtype))
