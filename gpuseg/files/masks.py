"""Reading a set of masks so that one class has one value in all of them."""

import functools
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import NamedTuple

import numpy as np

from gpuseg.backends.threads import thread_map
from gpuseg.core.box import Box
from gpuseg.core.census import WHITE, Census, block_boxes, sole_value, tally
from gpuseg.core.masks import UNLABELLED, MaskChecker, refuse_blends
from gpuseg.files.label_source import Decoded, LabelSource, from_planes, look_up
from gpuseg.files.legend import distinct
from gpuseg.files.mask_files import Mask
from gpuseg.files.mask_rule import ClassRule, Contents
from gpuseg.files.pairs import Pair
from gpuseg.files.placing import NoOverlap
from gpuseg.files.vectors import is_vector


class _Survey(NamedTuple):
    contents: Contents
    census: Census
    """Of what a viewer shows: the colours of a palette file, and else the stored values."""


class MaskSet:
    """The masks of ``pairs``, read together. Each is gone through once here, a block at a time.

    ``ignore`` holds the texts of ``--ignore``, or is None if it was not given. With ``objects``, the values
    number objects on a background of 0. With ``keep_going``, a mask that cannot be used is put in
    ``failures`` instead of raising.
    """

    def __init__(
        self,
        pairs: Sequence[Pair],
        ignore: Iterable[str | int] | None = None,
        *,
        objects: bool = False,
        threads: int = 1,
        keep_going: bool = False,
    ) -> None:
        self.failures: dict[Mask, str] = {}
        self.objects = objects
        self._ignore = None if ignore is None else [str(text).strip() for text in ignore]
        self._all_classes = "none" in (text.lower() for text in self._ignore or ())
        self._keep_going = keep_going
        masks = [mask for pair in pairs for mask in pair.masks if mask]
        surveys = thread_map(self._survey, masks, threads)
        self._surveys = {mask: survey for mask, survey in zip(masks, surveys, strict=True) if survey}
        self.pairs = [
            pair for pair in pairs if any(m in self._surveys or m in self.failures for m in pair.masks)
        ]
        """Without the images that a shared mask does not reach."""
        if pairs and not self.pairs:
            raise ValueError(f"{masks[0].path} does not overlap any image; check the projections of both")

        self.rule = ClassRule([survey.contents for survey in self._surveys.values()], self._ignore or ())
        self._tables = dict(zip(self._surveys, self.rule.tables, strict=True))
        self.legend = self.rule.legend
        self.notes = list(self.rule.notes)
        if holed := next((m.path for m, s in self._surveys.items() if s.census.pixels[UNLABELLED]), None):
            self.notes.append(_holes_note(holed, remedy=not (self._all_classes or objects)))
        if n_missed := len(pairs) - len(self.pairs):
            self.notes.append(
                f"{masks[0].path} does not overlap {n_missed:,} of the images, which are left out"
            )
        self.is_settled = (
            ignore is not None or bool(self.legend.names) or all(is_vector(m.path) for m in masks)
        )
        """Whether the user or the files have said which pixels are unlabelled."""
        if not self.is_settled:
            self._refuse_clear_canvas()

    def censuses(self) -> Iterator[tuple[Census, str]]:
        """The counts of the classes in each mask, and its name."""
        for mask, (contents, census) in self._surveys.items():
            shown = contents.entries if contents.coding.kind == "indices" else {}
            # Of two indices with one colour, the counts go to one that is a class.
            pairs = sorted(self._tables[mask].items(), key=lambda pair: pair[1])
            classes = {shown.get(stored, stored): value for stored, value in pairs}
            yield census.renamed(classes, UNLABELLED), str(mask.path)

    def checker(self) -> MaskChecker:
        """A validator that knows what the user has said of these masks."""
        if self._all_classes or self.legend.names:
            return MaskChecker((), self.objects)
        return MaskChecker(None if self._ignore is None else (UNLABELLED,), self.objects)

    def check(self) -> None:
        """Refuse masks that ``fit`` would refuse, before any image is read."""
        checker = self.checker()
        for census, name in self.censuses():
            checker.check(census, name)
        checker.finish()

    @contextmanager
    def open(self, pair: Pair) -> Iterator[LabelSource]:
        """The classes on the grid of an image, with -1 where they are ignored or have no data."""
        if not pair.in_slices:
            assert pair.masks[0] is not None
            with self._open(pair.masks[0]) as labels:
                yield labels
            return

        @functools.lru_cache(maxsize=1)
        def read_slice(number: int) -> np.ndarray:
            mask = pair.masks[number]
            if mask is None:
                return np.broadcast_to(np.int32(UNLABELLED), pair.grid.shape[-2:])
            with self._open(mask) as labels:
                return labels.decode(labels.bounds)[0]

        yield LabelSource(pair.grid, from_planes(pair.grid.shape, lambda z, box: read_slice(z)[box.slices]))

    @contextmanager
    def _open(self, mask: Mask) -> Iterator[LabelSource]:
        with mask.open(self.objects, self._all_classes) as stored:
            table = {old: new for old, new in self._tables[mask].items() if old != new}

            def decode(box: Box) -> Decoded:
                block = stored.decode(box)[0]
                if sole_value(block) is None:
                    return np.maximum(look_up(block, table) if table else block, UNLABELLED), None
                value = np.maximum(look_up(block.flat[:1], table), UNLABELLED)
                return np.broadcast_to(value, box.shape), None

            yield LabelSource(stored.grid, decode, stored.coding, stored.chunks)

    def _survey(self, mask: Mask) -> _Survey | None:
        try:
            with mask.open(self.objects, self._all_classes) as stored:
                survey = _take_census(stored, mask)
            if not survey.contents.coding.regions:
                refuse_blends(survey.census, str(mask.path), self._all_classes)
        except (ValueError, OSError) as error:
            if mask.shared and isinstance(error, NoOverlap):
                return None
            if not self._keep_going:
                raise
            self.failures[mask] = str(error)
            return None
        return survey

    def _refuse_clear_canvas(self) -> None:
        """Scribbles on a palette's transparent entry. The colours 0 and white are judged by other evidence."""
        if len(self.legend.classes) <= 2:
            return
        for contents, census in self._surveys.values():
            canvas = contents.coding.palette.get(contents.coding.clear or 0, 0)
            is_clear = contents.coding.clear is not None and canvas not in (0, WHITE)
            if is_clear and census.pixels[canvas] > 0.9 * census.pixels.total():
                raise ValueError(
                    f"{contents.path}: over 90% of the mask is transparent, as with scribbles; pass --ignore "
                    f"'#{canvas:06X}' if that means unlabelled, or --ignore none if it is a class"
                )


def _holes_note(path: Path, remedy: bool) -> str:
    if is_vector(path):
        what = "pixels outside the features"
        how = "them class 0"
    else:
        what = "transparent and no-data pixels"
        how = "a class of a no-data value of 0"
    return f"{what} are unlabelled, as in {path}" + f"; --ignore none makes {how}" * remedy


def _take_census(stored: LabelSource, mask: Mask) -> _Survey:
    census = Census()
    indices: set[int] = set()
    has_indices = stored.coding.kind == "indices"
    for box in block_boxes(stored):
        block = stored.decode(box)[0]
        if has_indices:
            indices.update(distinct(block).tolist())
            block = look_up(block, stored.coding.palette)
        if stored.coding.alternatives:  # Regions, whose shapes say nothing about what they mean.
            census.pixels.update(tally(block))
        else:
            census.add(block)
    values = sorted(value for value in (indices if has_indices else census.pixels) if value >= 0)
    return _Survey(Contents(mask.path, stored.coding, values), census)
