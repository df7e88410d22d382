"""Boxes of pixels in any number of dimensions, and how they are cut up."""

import itertools
import math
from collections.abc import Iterator, Sequence
from typing import NamedTuple, TypeAlias

PerAxis: TypeAlias = int | Sequence[int]
"""One number for every axis, or a number for each."""


class Box(NamedTuple):
    """The pixels from ``start`` up to, but not including, ``stop``."""

    start: tuple[int, ...]
    stop: tuple[int, ...]

    @classmethod
    def whole(cls, shape: Sequence[int]) -> "Box":
        return cls((0,) * len(shape), tuple(shape))

    @classmethod
    def from_slices(cls, slices: Sequence[slice], shape: Sequence[int]) -> "Box":
        """What ``slices`` select of an array of ``shape``. Axes without a slice are taken whole."""
        padded = [*slices, *[slice(None)] * (len(shape) - len(slices))]
        spans = [range(length)[piece] for piece, length in zip(padded, shape, strict=True)]
        if any(span.step != 1 for span in spans):
            raise ValueError(f"the slices {tuple(slices)} have a step; pass slices without one")
        return cls(tuple(span.start for span in spans), tuple(span.start + len(span) for span in spans))

    @property
    def ndim(self) -> int:
        return len(self.start)

    @property
    def spans(self) -> tuple[tuple[int, int], ...]:
        """The start and the stop along each axis."""
        return tuple(zip(self.start, self.stop, strict=True))

    @property
    def shape(self) -> tuple[int, ...]:
        return tuple(stop - start for start, stop in self.spans)

    @property
    def size(self) -> int:
        return math.prod(self.shape)

    @property
    def slices(self) -> tuple[slice, ...]:
        return tuple(map(slice, self.start, self.stop))

    def moved(self, offset: Sequence[int]) -> "Box":
        start = tuple(at + step for at, step in zip(self.start, offset, strict=True))
        stop = tuple(at + step for at, step in zip(self.stop, offset, strict=True))
        return Box(start, stop)

    def within(self, outer: "Box") -> "Box":
        """This box, counted from the corner of ``outer``."""
        return self.moved([-corner for corner in outer.start])

    def overlap(self, other: "Box") -> "Box":
        """The pixels in both boxes. Its size is 0 if there are none."""
        start = tuple(map(max, self.start, other.start))
        stop = tuple(map(min, self.stop, other.stop))
        return Box(start, tuple(map(max, start, stop)))

    def grown(self, margin: PerAxis, bounds: "Box", alignment: PerAxis = 1) -> "Box":
        """At least ``margin`` larger all round, starting at multiples of ``alignment``, inside ``bounds``."""
        margins = per_axis(margin, self.ndim)
        steps = per_axis(alignment, self.ndim)
        start = tuple(
            (at - by) // step * step for at, by, step in zip(self.start, margins, steps, strict=True)
        )
        stop = tuple(at + by for at, by in zip(self.stop, margins, strict=True))
        return Box(start, stop).overlap(bounds)

    def grid(self, shape: PerAxis) -> Iterator["Box"]:
        """Pieces of ``shape`` in raster order; the last along an axis may be smaller."""
        cuts = [
            [(at, min(at + step, stop)) for at in range(start, stop, step)]
            for (start, stop), step in zip(self.spans, per_axis(shape, self.ndim), strict=True)
        ]
        return (Box(*zip(*spans, strict=True)) for spans in itertools.product(*cuts))

    def split(self, size: int, longest: PerAxis) -> Iterator["Box"]:
        """Pieces of about equal shape, of at most ``size`` pixels and with no side over ``longest``.

        The last axes are kept as long as they may be, since their pixels lie together in memory.
        """
        shape: list[int] = []
        for length, limit in zip(self.shape[::-1], per_axis(longest, self.ndim)[::-1], strict=True):
            room = max(size // math.prod(shape), 1)
            shape.insert(0, _even_step(length, min(limit, room)))
        return self.grid(shape)

    def halves(self) -> list["Box"]:
        """The box cut in two across its longest axis."""
        shape = list(self.shape)
        longest = shape.index(max(shape))
        shape[longest] = (shape[longest] + 1) // 2
        return list(self.grid(shape))


def per_axis(value: PerAxis, ndim: int) -> tuple[int, ...]:
    return tuple(value) if isinstance(value, Sequence) else (value,) * ndim


def _even_step(length: int, limit: int) -> int:
    """The step, up to ``limit``, that cuts ``length`` into the fewest and most even pieces."""
    n_pieces = max(math.ceil(length / limit), 1)
    return max(math.ceil(length / n_pieces), 1)
