"""From the axes of a stored array to a grid with its channels last."""

import math
from collections.abc import Sequence

import numpy as np

from gpuseg.core.axes import PLAIN_CHANNELS
from gpuseg.core.box import Box
from gpuseg.files.errors import Refusal

CHANNEL_AXES = "CSE"  # tifffile's letters for channel, sample and wavelength
_UNNAMED_AXES = "IQ"
_AXIS_NAMES = {axis.lower(): axis for axis in "TZYXC"} | {"time": "T", "channel": "C", "band": "C"}

# EXIF and TIFF orientation -> the stored axes that run backwards. From 5 on, Y and X also change places.
_BACKWARDS = {2: "X", 3: "YX", 4: "Y", 5: "", 6: "Y", 7: "YX", 8: "X"}
_SWAP = str.maketrans("YX", "XY")


def is_sideways(orientation: object) -> bool:
    """Whether the stored rows are shown as columns."""
    return orientation in (5, 6, 7, 8)


class Layout:
    """The grid has the axes T, Z, Y and X in that order, after any others. Planes of length 1 are dropped."""

    def __init__(self, shape: Sequence[int], axes: str, orientation: int = 1) -> None:
        if axes.count("Y") != 1 or axes.count("X") != 1:
            raise Refusal(
                f"the axes {axes} of shape {tuple(shape)} lack a Y or an X; name them with --axes (axes=)"
            )
        self._backwards = tuple(axes.index(axis) for axis in _BACKWARDS.get(orientation, ""))
        letters = list(axes.translate(_SWAP) if is_sideways(orientation) else axes)
        channels = [at for at, axis in enumerate(letters) if axis in CHANNEL_AXES]
        grid = [
            at for at, axis in enumerate(letters) if at not in channels and (axis in "YX" or shape[at] != 1)
        ]
        free = [axis for axis in "ZT" if axis not in (letters[at] for at in grid)]
        unnamed = [at for at in reversed(grid) if letters[at] in _UNNAMED_AXES]
        for at, axis in zip(unnamed, free, strict=False):
            letters[at] = axis
        self._grid = sorted(grid, key=lambda at: "TZYX".find(letters[at]))
        self._order = self._grid + [at for at in range(len(shape)) if at not in grid]
        self._lengths = tuple(shape)
        self.shape = self.on_grid(shape)
        self.axes = "".join(letters[at] for at in self._grid)
        self.n_channels = math.prod(shape[at] for at in channels)

    def on_grid(self, values: Sequence[int]) -> tuple[int, ...]:
        """Of a value for each stored axis, those of the grid's axes."""
        return tuple(int(values[at]) for at in self._grid)

    def key(self, box: Box) -> tuple[slice, ...]:
        """The slices of the stored array that hold a box, with both their ends."""
        key = [slice(0, length) for length in self._lengths]
        for at, (start, stop) in zip(self._grid, box.spans, strict=True):
            length = self._lengths[at]
            key[at] = slice(length - stop, length - start) if at in self._backwards else slice(start, stop)
        return tuple(key)

    def arrange(self, block: np.ndarray, shape: tuple[int, ...]) -> np.ndarray:
        """What :meth:`key` selected, for a box of ``shape``, with the channels last."""
        if self._backwards:
            block = np.flip(block, self._backwards)
        return block.transpose(self._order).reshape(*shape, self.n_channels)


def renamed_axes(shape: Sequence[int], stated: str | None, given: str, pinned: bool) -> str:
    """The axes that a user gave, for a stored array. They may leave out colours, and axes of length 1.

    If the rows and columns of the format are ``pinned``, only its other axes can be renamed.
    """
    every = range(len(shape))
    long = [at for at in every if shape[at] != 1 or (stated and stated[at] in "YX")]
    uncoloured = [at for at in long if not stated or stated[at] != "S"]
    for places in (every, long, uncoloured):
        if len(places) == len(given):
            letters = dict(zip(places, given, strict=True))
            axes = "".join(letters.get(at, "Q" if shape[at] == 1 else "S") for at in every)
            if not (pinned and stated) or all(axes.find(axis) == stated.find(axis) for axis in "YX"):
                return axes
    found = f"shape {tuple(shape)}" + (f" and axes {stated}" if stated else "")
    raise Refusal(f"the axes {given} do not fit the image, which has {found}; change --axes (axes=)")


def settled_axes(shape: Sequence[int], n_channels: int | None) -> str | None:
    """The axes of an array that names none, if the number of its channels leaves one way to read it."""
    planes = "Q" * (len(shape) - 3)
    if n_channels == 1:
        return planes + ("YXC" if shape[-1] == 1 else "QYX")
    if (shape[-1] == n_channels) != (shape[0] == n_channels):
        return f"{planes}YXC" if shape[-1] == n_channels else f"C{planes}YX"
    return None


def unnamed_axes(shape: Sequence[int], n_channels: int | None, labels: bool) -> str:
    """The axes of an array that names none: a short last axis holds the channels, and anything else is asked."""
    shape = tuple(shape)
    if not 2 <= len(shape) <= 5:
        raise Refusal(f"the array has shape {shape}; an image has from two to five axes")
    planes = "Q" * (len(shape) - 3)
    if len(shape) > 2 and shape[-1] <= (4 if labels else PLAIN_CHANNELS):
        return planes + "YXC"
    if labels or math.prod(shape[:-2]) == 1:
        return "Q" * (len(shape) - 2) + "YX"
    if axes := settled_axes(shape, n_channels):
        return axes
    choices = {
        3: "ZYX for a volume, CYX or YXC for channels",
        4: "such as CZYX, ZYXC or TZYX",
        5: "such as TCZYX",
    }
    raise Refusal(
        f"the array of shape {shape} can be read in several ways; name its axes with --axes (axes=): "
        + choices[len(shape)]
    )


def axes_from_names(names: Sequence[object]) -> str | None:
    """The letters of axes that a Zarr or an HDF5 file names, if the names say which are Y and X."""
    axes = "".join(_AXIS_NAMES.get(str(name).lower(), "Q") for name in names)
    return axes if axes.count("Y") == axes.count("X") == 1 else None
