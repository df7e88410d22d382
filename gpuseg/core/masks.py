"""The validator of masks, for Python and the commands alike: whether their values can be meant as classes."""

from collections import Counter
from collections.abc import Iterable, Iterator
from statistics import quantiles

import numpy as np

from gpuseg.backends import on_gpu
from gpuseg.core.box import Box
from gpuseg.core.census import WHITE, Census, are_colours, block_boxes, sole_value
from gpuseg.core.source import Source

UNLABELLED = -1
MAX_CLASSES = 255
_LARGEST = 2**31 - 1
_FEWEST_BLENDS = 3
_FEW_CLASSES = 16
_FEW_OBJECTS = 6
_SOME_OBJECTS = 10
_MANY_OBJECTS = 32
_HARD_EDGES = "draw with hard edges, resize by nearest neighbour and save as PNG or TIFF"
_AS_OBJECTS = "if the values number objects, use ObjectSegmenter (--objects)"
_AS_CLASSES = "pass ignore=() (--ignore none) if each value is a class of its own"


class MaskChecker:
    """Goes through one mask after another, and refuses those that mean something else than classes.

    ``ignore`` is None if the user said nothing, and empty if they said that every value is a class. With
    ``objects``, the values are meant to number objects.
    """

    def __init__(self, ignore: tuple[int, ...] | None, objects: bool = False) -> None:
        self.ignore = ignore
        self.objects = objects
        self.seen: Counter[int] = Counter()
        """The pixels of every value, ignored or not."""
        self._binary: dict[int, str] = {}
        """For each value that is the only one besides 0 in some mask, the name of that mask."""
        self._mixed = False
        """Whether any mask holds two values besides 0."""
        self._numbered: list[tuple[int, str]] = []
        """How many ids, and the name, of each mask whose values are single pieces."""
        self._n_not_numbered = 0

    def blocks(self, mask: Source, name: str) -> Iterator[tuple[Box, np.ndarray]]:
        """The blocks of a mask that hold a label, as new int32 arrays with ``UNLABELLED`` where there is none."""
        census = Census()
        for box in block_boxes(mask):
            block = mask.read(box)[..., 0]
            block = whole_numbers(block.get() if on_gpu(block) else block, name)
            census.add(block)
            ignored = [value for value in self.ignore or () if value in census.pixels]
            if (value := sole_value(block)) is not None and not self._classes([value]):
                continue
            unlabelled = (block < 0) | np.isin(block, ignored)
            if block.max(where=~unlabelled, initial=0) > _LARGEST:
                raise ValueError(f"{name} holds {block.max()}; pass whole numbers up to {_LARGEST:,}")
            if not self.objects and len(self._classes(census.pixels)) > MAX_CLASSES:
                break  # The check is sure to fail.
            if not unlabelled.all():
                yield box, np.where(unlabelled, np.int32(UNLABELLED), block.astype(np.int32))
        refuse_blends(census, name, self.ignore == ())
        self.check(census, name)

    def check(self, census: Census, name: str) -> None:
        """Take the counts of one mask, and refuse at once what no later mask could put right."""
        self.add(census, name)
        if self.objects:
            return
        n_values = len(self._classes(census.pixels))
        if n_values > _FEW_CLASSES and 2 * len(_mostly(census, census.between, 0.5)) > n_values:
            raise ValueError(
                f"{name} holds {n_values:,} values, and most form no regions, as when a mask was resized, "
                f"anti-aliased or saved as JPEG, or is a picture; {_HARD_EDGES}"
            )
        if n_values > _MANY_OBJECTS:
            self._refuse_objects()
        if len(self.classes()) > MAX_CLASSES:
            raise ValueError(
                f"with {name} there are over {MAX_CLASSES} classes, which is the limit; {_AS_OBJECTS}, and if "
                f"the masks were resized, anti-aliased or saved as JPEG, {_HARD_EDGES}"
            )

    def add(self, census: Census, name: str) -> None:
        """Take the counts of one mask."""
        self.seen.update(census.pixels)
        values = [] if self.objects else [value for value in self._classes(census.pixels) if value]
        self._mixed |= len(values) > 1
        if len(values) == 1:
            self._binary.setdefault(values[0], name)
        elif values and _lie_as_objects(census, values):
            self._numbered.append((len(values), name))
        elif values:
            self._n_not_numbered += 1

    def finish(self) -> list[str]:
        """Check what only all the masks together can show, and return notes for the user."""
        self._refuse_objects()
        self.refuse_mixed_whites()
        absent = [value for value in self.ignore or () if value >= 0 and value not in self.seen]
        return [f"no mask holds the ignored value {value}" for value in absent]

    def classes(self) -> list[int]:
        return self._classes(self.seen)

    @property
    def canvas(self) -> int | None:
        """What scribbles would have been painted on: white if that fills most of the masks, or else 0."""
        classes = self.classes()
        for white in (WHITE, 0xFF):
            if white in classes and len(classes) > 2 and 2 * self.seen[white] > self.seen.total():
                return white
        return 0 if 0 in classes else None

    def refuse_mixed_whites(self) -> None:
        """Refuse masks of one class that some program saved as 0 and 1, and another as 0 and 255."""
        whites = sorted(self._binary)
        if self.ignore != () and not self._mixed and len(whites) > 1 and set(whites) <= {1, 0xFF, 0xFFFF}:
            low, high = whites[:2]
            raise ValueError(
                f"{self._binary[low]} marks pixels with {low} but {self._binary[high]} with {high}, and no mask "
                f"holds both; if they mean one class, save every mask with the same value, or {_AS_CLASSES}"
            )

    def sign_of_objects(self) -> str | None:
        """In words, why the masks seem to number objects, if they do."""
        if self.ignore == () or len(self._numbered) <= self._n_not_numbered:
            return None
        # Scribbles may well have one stroke for each class, and a few classes may each be one piece.
        if 0 not in self.classes():
            enough = _MANY_OBJECTS
        else:
            counts_differ = len({count for count, _ in self._numbered}) > 2
            enough = _FEW_OBJECTS if counts_differ else _SOME_OBJECTS
        most, name = max(self._numbered)
        if most < enough:
            return None
        return f"{name} seems to number objects, since each of its {most:,} values is one piece"

    def _refuse_objects(self) -> None:
        if sign := self.sign_of_objects():
            raise ValueError(f"{sign}; {_AS_OBJECTS}, or give all objects of a kind one value; {_AS_CLASSES}")

    def _classes(self, values: Iterable[int]) -> list[int]:
        return sorted(value for value in values if value >= 0 and value not in (self.ignore or ()))


def _lie_as_objects(census: Census, values: list[int]) -> bool:
    """Whether ``values`` lie on a background as objects do: each in one piece, and of like sizes."""
    background = census.pixels[0] + census.pixels[UNLABELLED]
    if 20 * background < census.pixels.total():
        return False
    n_showings = sum(census.showings[value] for value in values)
    if sum(census.in_one_piece[value] for value in values) <= 0.75 * n_showings:
        return False
    small, _, large = quantiles((census.pixels[value] for value in values), method="inclusive")
    return len(values) >= _MANY_OBJECTS or large <= 6 * small


def refuse_blends(census: Census, name: str, all_classes: bool) -> None:
    """Refuse a mask whose edges were smoothed, or that was once a JPEG. Many true regions are no fault.

    Thin layers that are numbered in a row look the same, so those pass if the user says ``all_classes``.
    """
    values = census.pixels.keys()
    may_be_layers = len(values) <= _FEW_CLASSES and max(values) - min(values) <= len(values)
    if not (may_be_layers and all_classes) and (n_blends := _count_blends(census)):
        raise ValueError(
            f"{name}: {n_blends:,} of the mask's {len(values):,} values are blends along edges, as when it was "
            f"resized, anti-aliased or saved as JPEG; {_HARD_EDGES}" + f"; {_AS_CLASSES}" * may_be_layers
        )


def whole_numbers(array: np.ndarray, name: str) -> np.ndarray:
    """``array`` as int32, or as int64 if that is too narrow, with ``UNLABELLED`` where it is not finite."""
    if np.can_cast(array.dtype, np.int32):
        return array.astype(np.int32, copy=False)
    if array.dtype.kind == "f":
        # Negative values are unlabelled, and the no-data value of a float may be -3.4e38.
        array = np.where(np.isfinite(array) & (array >= -(2.0**63)), array, UNLABELLED)
        if (fractions := array[(array != np.rint(array)) & (array > 0)]).size:
            raise ValueError(
                f"{name} holds fractions such as {fractions[0]:g}, as when a mask was smoothed or resized; "
                "pass whole numbers, and resize masks by nearest neighbour"
            )
        array = np.floor(array)
    low, high = int(array.min()), int(array.max())
    if high >= 2**63:
        raise ValueError(f"{name} holds {high}; pass whole numbers that fit in int64")
    return array.astype(np.int32 if low >= -_LARGEST and high <= _LARGEST else np.int64, copy=False)


def _count_blends(census: Census) -> int:
    values = sorted(census.pixels)
    if len(values) < _FEWEST_BLENDS + 2:
        return 0
    # Smoothing: most values lie between their neighbours, along a fair part of the edges and not all over.
    blends = _mostly(census, census.between, 0.5)
    area = sum(census.pixels[value] for value in blends)
    if 2 * len(blends) >= len(values) and census.n_edges / 10 < area < census.pixels.total() / 2:
        return len(blends)
    # Compression: many edges are faint, and most values have no inside. Ids that count up, as those of small
    # regions and thin scribbles do, look the same, but leave no gaps or keep to the low end of the range.
    specks = _mostly(census, census.on_edge, 0.75)
    span = values[-1] - values[0]
    n_high_specks = sum(value > values[0] + span // 2 for value in specks)
    like_ids = len(values) > 0.75 * span or n_high_specks < _FEWEST_BLENDS
    like_bytes = values[-1] <= 0xFF or are_colours(values[-1])
    noisy = 3 * census.n_faint_edges > census.n_edges and 2 * len(specks) > len(values)
    return len(specks) if noisy and like_bytes and not like_ids else 0


def _mostly(census: Census, counts: Counter[int], share: float) -> list[int]:
    """The values for which ``counts`` has more than ``share`` of their pixels."""
    return [value for value, count in counts.items() if count > share * census.pixels[value]]
