"""Reading training masks: which pixels are labelled, and whether the values can be meant as classes."""

from collections import Counter
from collections.abc import Iterator
from typing import Any

import numpy as np

from gpuseg.backends import Array, on_gpu
from gpuseg.classifier.boxes import Box
from gpuseg.classifier.model import MAX_CLASSES
from gpuseg.core.arguments import as_array

UNLABELLED = -1
_LARGEST = 2**31 - 1
_CHUNK = 1 << 20
_FEW_CLASSES = 16
_LOSSY = (
    "masks that were saved as JPEG, resized with interpolation or drawn with anti-aliased edges look like "
    "this; save them losslessly, with one value for each class"
)


def as_mask(mask: Any, shape: tuple[int, ...], name: str) -> Array:
    array = as_array(mask, name)
    if array.shape == (*shape, 1):
        return array[:, :, 0]
    if array.shape != shape:
        colours = "; gpuseg.read_labels turns colours into such values" if array.shape[:2] == shape else ""
        raise ValueError(
            f"{name} has shape {array.shape} but its image has {shape}; pass one value per pixel{colours}"
        )
    return array


class MaskReader:
    """Reads one mask after another, and keeps count of their values."""

    def __init__(self, ignore: tuple[int, ...] | None) -> None:
        self.ignore = ignore
        self.seen: Counter[int] = Counter()
        """Every value, ignored or not."""
        self._on_edges: Counter[int] = Counter()

    def chunks(self, mask: Array, name: str) -> Iterator[tuple[Box, np.ndarray]]:
        """Pieces of a mask as int32, with ``UNLABELLED`` wherever no class is given."""
        counts: Counter[int] = Counter()
        for box in Box.whole(mask.shape).split(_CHUNK, _CHUNK // 64):
            piece = mask[box.slices].get() if on_gpu(mask) else mask[box.slices]
            if piece.dtype.kind == "f":
                piece = np.where(np.isfinite(piece), piece, UNLABELLED)
            found = tally(piece)
            for value in found:
                if value >= 0 and value not in (self.ignore or ()) and (value % 1 or value > _LARGEST):
                    raise ValueError(
                        f"{name} holds {value:g}; pass whole numbers up to {_LARGEST:,} as classes"
                    )
            counts.update(found)
            self.seen.update(found)
            if len(self.classes()) > MAX_CLASSES:
                raise ValueError(
                    f"with {name} there are over {MAX_CLASSES} classes, which is the limit: {_LOSSY}"
                )
            unlabelled = (piece < 0) | np.isin(
                piece, [value for value in self.ignore or () if value in found]
            )
            with np.errstate(invalid="ignore"):
                labels = np.where(unlabelled, np.int32(UNLABELLED), piece.astype(np.int32))
            self._count_edges(labels)
            yield box, labels
        self._refuse_unstated_scribbles(counts, f"{name} is")

    def classes(self) -> list[int]:
        return sorted(int(value) for value in self.seen if value >= 0 and value not in (self.ignore or ()))

    def finish(self) -> list[str]:
        """Check what only all the masks together can show, and return notes for the user."""
        self._refuse_unstated_scribbles(self.seen, "the masks are")
        classes = self.classes()
        fringes = sum(self._on_edges[value] > 0.75 * self.seen[value] for value in classes)
        if len(classes) > _FEW_CLASSES and fringes > len(classes) / 2:
            raise ValueError(f"the masks hold {len(classes)} values, and most form no regions: {_LOSSY}")
        absent = [value for value in self.ignore or () if value >= 0 and value not in self.seen]
        return [f"no mask holds the ignored value {value}" for value in absent]

    def _count_edges(self, labels: np.ndarray) -> None:
        here = labels[:-1, :-1]
        right, below = labels[:-1, 1:], labels[1:, :-1]
        self._on_edges.update(
            tally(here[((here != right) & (right >= 0)) | ((here != below) & (below >= 0))])
        )

    def _refuse_unstated_scribbles(self, counts: Counter[int], subject: str) -> None:
        share = counts[0] / max(counts.total(), 1)
        if self.ignore is None and share > 0.9 and sum(value > 0 for value in counts) >= 2:
            raise ValueError(
                f"{subject} {share:.1%} zeros, as scribbles are; pass ignore=0 if 0 means unlabelled, "
                "or ignore=() if it is a class"
            )


def tally(values: np.ndarray) -> dict[Any, int]:
    """How often each value occurs. Masks have long runs, so only the start of each is sorted."""
    flat = values.ravel()
    starts = np.flatnonzero(np.concatenate([[True], flat[1:] != flat[:-1]])[: len(flat)])
    found, which = np.unique(flat[starts], return_inverse=True)
    counts = np.bincount(which, np.diff(starts, append=len(flat))).astype(np.int64)
    return dict(zip(found.tolist(), counts.tolist(), strict=True))
