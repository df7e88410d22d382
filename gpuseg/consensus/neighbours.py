"""Each pixel and the next one, in the order of the primitives: along x, then y, then z."""

from typing import Any

Index = tuple[Any, ...]


def neighbour_slices(ndim: int) -> list[tuple[Index, Index]]:
    """For each direction, the index of the pixels that have a next one, and the index of those next ones."""
    later_axes = [(slice(None),) * direction for direction in range(ndim)]
    return [((..., slice(-1), *later), (..., slice(1, None), *later)) for later in later_axes]
