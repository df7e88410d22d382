"""Rectangles of pixels, and how they are cut up."""

from collections.abc import Iterator
from typing import NamedTuple

_MOST_ROWS = 1 << 16  # Keeps a long, narrow piece within the limits of a CUDA grid.


class Box(NamedTuple):
    top: int
    bottom: int
    left: int
    right: int

    @classmethod
    def whole(cls, shape: tuple[int, ...]) -> "Box":
        return cls(0, shape[0], 0, shape[1])

    @property
    def shape(self) -> tuple[int, int]:
        return self.bottom - self.top, self.right - self.left

    @property
    def slices(self) -> tuple[slice, slice]:
        return slice(self.top, self.bottom), slice(self.left, self.right)

    def within(self, outer: "Box") -> "Box":
        """This box, counted from the corner of ``outer``."""
        return Box(
            self.top - outer.top, self.bottom - outer.top, self.left - outer.left, self.right - outer.left
        )

    def grown(self, margin: int, bounds: "Box", alignment: int = 1) -> "Box":
        """At least ``margin`` larger all round, starting at multiples of ``alignment``, inside ``bounds``."""
        return Box(
            max((self.top - margin) // alignment * alignment, bounds.top),
            min(self.bottom + margin, bounds.bottom),
            max((self.left - margin) // alignment * alignment, bounds.left),
            min(self.right + margin, bounds.right),
        )

    def grid(self, height: int, width: int) -> Iterator["Box"]:
        """Pieces of this size in raster order; the last of a row or column may be smaller."""
        for top in range(self.top, self.bottom, height):
            for left in range(self.left, self.right, width):
                yield Box(top, min(top + height, self.bottom), left, min(left + width, self.right))

    def split(self, pixels: int, width: int) -> Iterator["Box"]:
        """Pieces of about equal size, of at most ``pixels`` pixels and ``width`` columns."""
        width = _even_step(self.shape[1], min(width, pixels))
        return self.grid(_even_step(self.shape[0], min(pixels // width, _MOST_ROWS)), width)


def _even_step(length: int, limit: int) -> int:
    n_pieces = -(-length // limit)
    return -(-length // n_pieces)
