"""Strokes on an image of any size, in memory that grows only with the strokes."""

import os
import zlib
from collections.abc import Iterator, Mapping, Sequence
from typing import Any, Self

import numpy as np

from gpuseg.classifier.glimpse import is_labelled
from gpuseg.classifier.inputs import read_on_host
from gpuseg.core.atomic import replacing
from gpuseg.core.box import Box
from gpuseg.core.source import AXES, Source

_SCAN_PIXELS = 1 << 24
_TILE = 256


class Scribbles:
    """A mask that keeps only its labelled pixels. It is sliced like an array, and serves wherever a mask does.

    Parameters
    ----------
    shape : tuple of int
        That of the image, without its channels.
    blank : int
        The value of the pixels that have no label.
    dtype : data type
        A type of integers that holds ``blank`` and the classes.

    Examples
    --------
    >>> scribbles = Scribbles((100_000, 100_000))
    >>> scribbles[500:502, 70_000:70_300] = 2
    >>> scribbles.classes, int(scribbles[490:510, 70_000:70_010].sum())
    ([2], 40)
    """

    def __init__(self, shape: Sequence[int], blank: int = 0, dtype: Any = np.uint8) -> None:
        self.shape = tuple(shape)
        self.blank = blank
        self.dtype = np.dtype(dtype)
        # Both are replaced, never changed, so copies can share them.
        self.positions = np.empty(0, np.int64)
        """The labelled pixels' ranks in raster order, rising."""
        self.values = np.empty(0, self.dtype)

    @classmethod
    def from_mask(cls, mask: Source, ignore: Sequence[int], blank: int = 0, dtype: Any = np.uint8) -> Self:
        """The pixels of a mask that are neither negative, NaN nor in ``ignore``."""
        scribbles = cls(mask.shape, blank, dtype)
        positions, values = [], []
        for box in mask.bounds.split(_SCAN_PIXELS, mask.shape):
            block = read_on_host(mask, box)[..., 0]
            labelled = is_labelled(block, tuple(ignore))
            positions.append(scribbles._ranks(np.flatnonzero(labelled), box))
            values.append(scribbles._checked(block[labelled]))
        return scribbles._hold(positions, values)

    @property
    def classes(self) -> list[int]:
        return np.unique(self.values).tolist()

    def copy(self) -> Self:
        return type(self)(self.shape, self.blank, self.dtype)._hold([self.positions], [self.values])

    def __getitem__(self, window: tuple[slice, ...]) -> np.ndarray:
        box = Box.from_slices(np.index_exp[window], self.shape)
        which, places = self._inside(box)
        array = np.full(box.shape, self.blank, self.dtype)
        array[tuple(places)] = self.values[which]
        return array

    def __setitem__(self, window: tuple[slice, ...], values: Any) -> None:
        box = Box.from_slices(np.index_exp[window], self.shape)
        values = np.broadcast_to(values, box.shape)
        labelled = values != self.blank
        replaced, _ = self._inside(box)
        self._hold(
            [np.delete(self.positions, replaced), self._ranks(np.flatnonzero(labelled), box)],
            [np.delete(self.values, replaced), self._checked(values[labelled])],
        )

    def __or__(self, other: "Scribbles") -> Self:
        """The strokes of both. Where they cross, those of ``other`` are on top."""
        if other.shape != self.shape:
            raise ValueError(f"scribbles of shape {self.shape} do not fit an image of shape {other.shape}")
        kept = ~np.isin(self.positions, other.positions)
        return self.copy()._hold([self.positions[kept], other.positions], [self.values[kept], other.values])

    def __eq__(self, other: object) -> bool:
        return (
            isinstance(other, Scribbles)
            and self.shape == other.shape
            and np.array_equal(self.positions, other.positions)
            and np.array_equal(self.values, other.values)
        )

    def save(self, path: str | os.PathLike[str], class_names: Mapping[int, str] | None = None) -> None:
        """Write a tiled TIFF mask, which appears whole or not at all. ``blank`` is its no-data value."""
        import tifffile

        from gpuseg.files.tiff import CLASS_NAMES, GDAL_NODATA

        if not os.fspath(path).lower().endswith((".tif", ".tiff")):
            raise ValueError(f"path is {os.fspath(path)!r}; scribbles are saved as .tif")
        metadata = {"axes": AXES[-len(self.shape) :], CLASS_NAMES: dict(class_names or {})}
        with replacing(path) as temporary:
            tifffile.imwrite(
                temporary,
                self._compressed_tiles(),
                shape=self.shape,
                dtype=self.dtype,
                tile=(_TILE, _TILE),
                compression="zlib",
                photometric="minisblack",
                metadata=metadata,
                extratags=[(GDAL_NODATA, "s", 0, str(self.blank), True)],
            )

    @classmethod
    def load(cls, path: str | os.PathLike[str]) -> tuple[Self, dict[int, str]]:
        """The pixels of any mask file that are above 0, and the names of its classes if it has them."""
        from gpuseg.files.labels import open_labels

        with open_labels(path) as mask:
            return cls.from_mask(mask, (0,)), dict(mask.coding.names or {})

    def _compressed_tiles(self) -> Iterator[bytes]:
        shape = (*(1,) * (len(self.shape) - 2), _TILE, _TILE)
        empty = np.full((_TILE, _TILE), self.blank, self.dtype)
        compressed_empty = zlib.compress(empty.tobytes())
        places = np.stack(np.unravel_index(self.positions, self.shape), axis=1)
        corners = set(map(tuple, np.unique(places // shape * shape, axis=0).tolist()))
        for box in Box.whole(self.shape).grid(shape):
            if box.start not in corners:
                yield compressed_empty
                continue
            tile = empty.copy()
            tile[: box.shape[-2], : box.shape[-1]] = self[box.slices]
            yield zlib.compress(tile.tobytes())

    def _inside(self, box: Box) -> tuple[np.ndarray, np.ndarray]:
        """Which labelled pixels lie in a box, and their (ndim, n) places in it."""
        if not box.size:
            return np.empty(0, int), np.empty((box.ndim, 0), int)
        first, last = self._ranks(np.array([0, box.size - 1]), box)
        between = np.arange(*np.searchsorted(self.positions, (first, last + 1)))
        places = np.stack(np.unravel_index(self.positions[between], self.shape), axis=1) - box.start
        is_inside = ((places >= 0) & (places < box.shape)).all(axis=1)
        return between[is_inside], places[is_inside].T

    def _ranks(self, where: np.ndarray, box: Box) -> np.ndarray:
        """From ranks in a box to ranks in the image."""
        places = np.stack(np.unravel_index(where, box.shape), axis=1) + box.start
        return np.ravel_multi_index(tuple(places.T), self.shape)

    def _checked(self, values: np.ndarray) -> np.ndarray:
        with np.errstate(invalid="ignore"):
            stored = values.astype(self.dtype)
        if (wrong := values[stored != values]).size:
            raise ValueError(
                f"the scribbles hold {wrong[0]}; pass whole numbers up to {np.iinfo(self.dtype).max:,} as classes"
            )
        return stored

    def _hold(self, positions: list[np.ndarray], values: list[np.ndarray]) -> Self:
        joined = np.concatenate(positions)
        order = np.argsort(joined, kind="stable")
        self.positions = joined[order]
        self.values = np.concatenate(values)[order]
        return self
