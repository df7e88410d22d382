"""A folder of slices as one volume."""

import os
import re
from collections.abc import Callable
from contextlib import AbstractContextManager
from dataclasses import replace
from typing import Any

import numpy as np

from gpuseg.backends.threads import thread_map
from gpuseg.core.box import Box
from gpuseg.files.embedding import embedded_text
from gpuseg.files.errors import Refusal, blaming
from gpuseg.files.finding import is_image_name
from gpuseg.files.samples import Request, Samples
from gpuseg.files.stored import Scratch

_MEANING = ("palette", "model", "alpha", "nodata", "bits", "masked")


def natural_key(name: str) -> tuple[list[Any], str]:
    """Sorts ``slice2`` before ``slice10``."""
    parts = re.split(r"(\d+)", os.path.splitext(name)[0].casefold())
    return [int(part) if at % 2 else part for at, part in enumerate(parts)], name


class SliceSamples(Samples):
    def __init__(
        self, request: Request, open_slice: Callable[[str], AbstractContextManager[Samples]]
    ) -> None:
        with os.scandir(request.path) as entries:
            names = [entry.name for entry in entries if is_image_name(entry.name) and not entry.is_dir()]
        if not request.labels:  # The volume's own outputs may have been written among its slices.
            own = os.path.basename(os.path.abspath(request.path))
            names = [name for name in names if not _is_output(os.path.join(request.path, name), own)]
        names.sort(key=natural_key)
        _check_sequence(names)
        self._paths = [os.path.join(request.path, name) for name in names]
        self._open_slice = open_slice
        self._threads = request.threads
        with open_slice(self._paths[0]) as first:
            if first.ndim != 2:
                raise Refusal(
                    f"{names[0]} is a stack of shape {first.shape}, and a folder of slices holds planes"
                )
        self._first = first
        super().__init__(request, (len(names), *first.shape, first.n_channels), "ZYXS", first.dtype)
        for name in (*_MEANING, "lossy"):
            setattr(self, name, getattr(first, name))
        if self.n_channels != first.n_channels:  # The slices were named as channels.
            self.palette = self.alpha = None
        self.files = tuple(self._paths)
        self.grid = replace(first.grid, shape=self.shape, axes=self.axes)
        self.spacing = None if "Z" in self.axes else first.spacing

        # A window of a compressed slice costs as much as all of it, so such slices are decoded once, to disk.
        self._scratch = Scratch()

    def close(self) -> None:
        self._scratch = Scratch()

    def _read(self, key: tuple[slice, ...]) -> np.ndarray:
        block = np.empty([span.stop - span.start for span in key], self.dtype)

        def fill(at: int) -> None:
            block[at] = self._window(key[0].start + at, key[1:])

        thread_map(fill, range(len(block)), self._threads)
        return block

    def _no_data(self, box: Box) -> np.ndarray:
        within = Box(box.start[-2:], box.stop[-2:])
        masks = []
        for path in self._paths[box.slices[0]] if box.ndim > 2 else self._paths:
            with self._open_slice(path) as plane, blaming(path):
                masks.append(plane._no_data(within))
        return np.stack(masks) if box.ndim > 2 else np.logical_or.reduce(masks)

    def _window(self, index: int, key: tuple[slice, ...]) -> np.ndarray:
        box = Box.from_slices(key[:2], self._first.shape)
        whole = self._first.bounds
        is_cheap = self._first.streams and (
            self._first.chunks is None or self._first.chunks[1] < whole.stop[1]
        )
        if index not in self._scratch and (is_cheap or box == whole):
            return self._decode(index, box)
        return self._scratch.get(index, lambda: self._decode(index, whole))[key]

    def _decode(self, index: int, box: Box) -> np.ndarray:
        path = self._paths[index]
        with self._open_slice(path) as plane, blaming(path):
            self._check_alike(plane)
            return plane.read(box)

    def _check_alike(self, plane: Samples) -> None:
        first = self._first
        name = os.path.basename(self._paths[0])
        if _form(plane) != _form(first):
            raise Refusal(
                f"the slice is {_form(plane)}, but {name} is {_form(first)}; a volume needs slices alike, "
                "so if these are separate images, pass the files in place of their folder"
            )
        if plane.grid.georeference != first.grid.georeference:
            raise Refusal(f"the slice lies in another place than {name}, so the two are not one volume")
        if not all(np.array_equal(getattr(plane, field), getattr(first, field)) for field in _MEANING):
            raise Refusal(
                f"the slice has another palette, alpha or no-data value than {name}; save them alike"
            )


def _is_output(path: str, volume: str) -> bool:
    if os.path.basename(path) != f"{volume}.tif":
        return False
    with open(path, "rb") as file:
        return bool(embedded_text(file))


def _form(plane: Samples) -> str:
    return f"{plane.dtype} {(*plane.shape, plane.n_channels)}"


def _check_sequence(names: list[str]) -> None:
    """Refuse names that are not those of one series of slices, such as two channels or a slice that is missing."""
    if not names:
        raise Refusal("the folder holds no slices")
    keys = [natural_key(name)[0] for name in names]
    for name, key in zip(names, keys, strict=True):
        if len(key) != len(keys[0]) or (len(key) > 1 and key[::2] != keys[0][::2]):
            raise Refusal(
                f"{names[0]} and {name} are not slices of one series; give each volume a folder of its own"
            )
    counters = [column for column in zip(*(key[1::2] for key in keys), strict=True) if len(set(column)) > 1]
    if any(len(set(column)) < len(column) for column in counters) and len(counters) > 1:
        raise Refusal(
            f"names such as {names[0]} and {names[-1]} count more than slices, perhaps channels or times; "
            "give each volume a folder of its own"
        )
    if len(names) > 1 and len(keys[0]) > 1 and len(counters) <= 1:
        steps = np.diff(counters[0] if counters else [0] * len(names))
        usual = np.median(steps)
        # Positions that were rounded to whole numbers may differ by one more or less.
        if (odd := np.flatnonzero(np.abs(steps - usual) >= usual / 2)).size:
            raise Refusal(
                f"the slices are not evenly numbered between {names[odd[0]]} and {names[odd[0] + 1]}; "
                "add what is missing, or number them in a row"
            )
