"""Which planes of a mask somebody has drawn on."""

import numpy as np

from gpuseg.classifier.glimpse import is_labelled
from gpuseg.classifier.inputs import read_on_host
from gpuseg.core.box import Box
from gpuseg.core.census import block_boxes
from gpuseg.core.source import Source

EMPTY = ("unlabelled", "background")
_LONELY = 3  # A plane with this many times the labels of both its neighbours was drawn on by itself.


class DrawnPlanes:
    """The planes of an image or a volume that hold labels other than 0.

    In three dimensions, they may lie across any axes.
    """

    def __init__(self, mask: Source, ignore: tuple[int, ...] | None, ndim: int) -> None:
        counts = [np.zeros(length, np.int64) for length in (1, *mask.shape)[-3:]]
        for box in block_boxes(mask):
            block = read_on_host(mask, box).reshape((1, *box.shape)[-3:])
            drawn = is_labelled(block, (0, *(ignore or ())))
            for axis, start in enumerate((0, *box.start)[-3:][: 3 if ndim == 3 else 1]):
                others = tuple(other for other in range(3) if other != axis)
                counts[axis][start : start + drawn.shape[axis]] += np.count_nonzero(drawn, axis=others)
        self.drawn = _drawn_planes(counts)
        """For each of three axes, which of the planes across it are drawn on."""
        self.are_lonely = mask.ndim == 3 and not any((own[1:] & own[:-1]).any() for own in self.drawn)
        """Whether it is a stack in which no two neighbours are drawn on."""

    def hold(self, planes: np.ndarray, rows: np.ndarray, columns: np.ndarray) -> np.ndarray:
        """Whether each place lies in one of them."""
        return self.drawn[0][planes] | self.drawn[1][rows] | self.drawn[2][columns]

    def cover(self, box: Box) -> np.ndarray:
        """Whether each pixel of a box of three axes does."""
        return self.hold(*np.ogrid[box.slices])


def in_empty_planes(places: np.ndarray, drawn_by_stack: dict[int, DrawnPlanes]) -> np.ndarray:
    """Whether each sample lies outside the drawn planes. A stack has the number of its first image."""
    is_empty = np.zeros(len(places), bool)
    order = np.argsort(places[:, 0], kind="stable")
    groups = np.split(order, np.searchsorted(places[order, 0], list(drawn_by_stack)))[1:]
    for (first, drawn), own in zip(drawn_by_stack.items(), groups, strict=True):
        planes, rows, columns = places[own, -3:].T
        is_empty[own] = ~drawn.hold(planes - first if places.shape[1] == 3 else planes, rows, columns)
    return is_empty


def _drawn_planes(counts: list[np.ndarray]) -> list[np.ndarray]:
    """From the labels in each plane across each axis."""
    total = counts[0].sum()
    none = [np.zeros(len(own), bool) for own in counts]
    lonely = [own > _LONELY * np.convolve(own, (1, 0, 1))[1:-1] for own in counts]
    held = [own[planes].sum() for own, planes in zip(counts, lonely, strict=True)]
    axis = int(np.argmax(held))
    if held[axis] == total:
        return [*none[:axis], lonely[axis], *none[axis + 1 :]]
    if sum(held) >= total:
        return lonely
    return [counts[0] > 0, *none[1:]]
