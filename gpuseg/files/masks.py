"""Reading a set of masks so that one class has one value in all of them."""

import re
from collections import defaultdict
from collections.abc import Iterable
from dataclasses import dataclass, replace
from pathlib import Path
from typing import NamedTuple

import numpy as np

from gpuseg.backends.threads import thread_map
from gpuseg.files.blending import blended_values
from gpuseg.files.errors import PathLike
from gpuseg.files.labels import LabelFile, by_index, decode_labels, shared_colour
from gpuseg.files.legend import GREY, Legend, all_grey, distinct, translate


class Ignored(NamedTuple):
    """One ``--ignore`` value."""

    text: str
    value: int
    is_colour: bool


def parse_ignore(texts: Iterable[str | int]) -> list[Ignored]:
    """Numbers and colours as users type them. ``none`` adds nothing."""
    parsed = []
    for text in (str(text).strip() for text in texts):
        if re.fullmatch(r"[-+]?[0-9]{1,18}", text):
            parsed.append(Ignored(text, int(text), False))
        elif colour := re.fullmatch(r"(?:#|0x)?([0-9a-f]{6})", text, re.IGNORECASE):
            parsed.append(Ignored(text, int(colour[1], 16), True))
        elif text.lower() != "none":
            raise ValueError(
                f"--ignore is {text!r}; pass one number, one colour such as '#9B9B9B', or none, "
                "and repeat the option for more"
            )
    return parsed


@dataclass(frozen=True)
class _Survey:
    """What one mask holds."""

    path: Path
    values: np.ndarray
    colours: bool
    palette: dict[int, int] | None
    palette_id: int
    bilevel: bool
    holes: bool
    canvas: int | None
    """The value that covers over 90% of it, if that is one on which scribbles are painted."""


class MaskSet:
    """Masks that are read together, each as numbers or all as colours, with unlabelled pixels as -1.

    Every mask is read once here. ``ignore`` holds the texts of ``--ignore``, or is None if it was not given.
    With ``keep_going``, a mask that cannot be used is put in ``failures`` instead of raising.
    """

    def __init__(
        self,
        paths: Iterable[PathLike],
        ignore: Iterable[str | int] | None = None,
        threads: int = 1,
        keep_going: bool = False,
    ) -> None:
        ignored = parse_ignore(ignore or ())
        self.notes: list[str] = []
        self.failures: dict[Path, str] = {}
        self._keep_going = keep_going
        self._surveys = surveys = [s for s in thread_map(self._survey, list(map(Path, paths)), threads) if s]
        if holed := next((survey.path for survey in surveys if survey.holes), None):
            self.notes.append(f"transparent and no-data pixels are unlabelled, as in {holed}")
        self._colours = any(survey.colours for survey in surveys)
        # A 1-bit file does not say whether its white is 1 or 255; the other masks do.
        others = _union(survey.values for survey in surveys if not survey.bilevel)
        self._white = 255 if self._colours or (255 in others and 1 not in others) else 1
        self._all_bilevel = all(survey.bilevel for survey in surveys)
        self._index_colours: dict[int, set[int]] = defaultdict(set)
        for survey in surveys:
            for index, colour in (survey.palette or {}).items():
                self._index_colours[index].add(colour)
        self._by_index = False
        self._painted = _union(survey.values for survey in surveys if survey.colours)
        self._ignored_indices: set[int] = set()
        self._ignored_values: set[int] = set()
        held = self._held()
        if ignore is None:
            self._refuse_scribbles(len(held))
        for one in ignored:
            self._ignore(one, held)
        self._part_shared_colours(ignored)
        classes = np.setdiff1d(self._held(), self.ignored)
        self.legend = Legend(tuple(classes.tolist()), self._colours)

    @property
    def ignored(self) -> list[int]:
        """The values, in the terms of this set, that ``ignore`` turned out to mean."""
        return sorted(self._ignored_values)

    def read(self, path: PathLike) -> np.ndarray:
        """One of the masks, with -1 where it is ignored or has no data."""
        return self.load(path).values

    def load(self, path: PathLike) -> LabelFile:
        """As :meth:`read`, with the file's header."""
        file = _decode_mask(path)
        values = self.conform(file)
        if file.indices is not None:
            for index in self._ignored_indices:
                values[file.indices == index] = -1
        for value in self._ignored_values:
            values[values == value] = -1
        return replace(file, values=np.maximum(values, -1, out=values))

    def conform(self, file: LabelFile) -> np.ndarray:
        """The values of any label file, such as a prediction, in this set's terms where that is certain."""
        if self._by_index and file.indices is not None:
            return by_index(file)
        if file.colours and not self._colours and all_grey(distinct(file.values)):
            return file.values // GREY
        if file.bilevel:
            file = replace(file, values=file.values * self._white)
        elif self._all_bilevel and not file.regions:
            return np.where(file.values == 255, 1, file.values)
        if not self._colours or file.colours or file.regions:
            return file.values
        found = distinct(file.values)
        numbers = found[found >= 0]
        colours = self._as_colours(numbers, file.palette is not None)
        if colours is None:  # A prediction may name classes that no mask holds; the others still count.
            colours = np.array([self._index_colour(n, default=n) for n in numbers.tolist()], found.dtype)
        return translate(file.values, found, np.concatenate([found[found < 0], colours]))

    def _survey(self, path: Path) -> _Survey | None:
        try:
            file = _decode_mask(path)
            values = distinct(file.values)
            for plane in [] if file.regions else file.maps:
                if count := blended_values(
                    plane, distinct(plane) if file.grid.ndim > 2 else values, file.colours
                ):
                    raise ValueError(
                        f"{path}: {count:,} of the mask's {len(values):,} values are blends along edges, "
                        "as left by anti-aliasing, smooth resizing or JPEG compression; draw with hard "
                        "edges, resize by nearest neighbour and save as PNG"
                    )
        except (ValueError, OSError) as error:
            if not self._keep_going:
                raise
            self.failures[path] = str(error)
            return None
        canvases = () if file.regions else {0, file.canvas}
        canvas = next(
            (c for c in canvases if np.count_nonzero(file.values != c) < file.values.size / 10), None
        )
        holes = file.valid is not None
        return _Survey(
            path,
            values[values >= 0],
            file.colours,
            file.palette,
            file.palette_id,
            file.bilevel,
            holes,
            canvas,
        )

    def _refuse_scribbles(self, n_values: int) -> None:
        """Refuse a bare canvas with two or more other values, in one mask or spread over all of them."""
        spread = n_values > 2 and all(survey.canvas is not None for survey in self._surveys)
        for survey in self._surveys:
            if survey.canvas is not None and (spread or len(survey.values) > 2):
                is_zero = survey.canvas == 0 == (survey.palette or {0: 0}).get(0)
                name = "0" if is_zero else f"'#{survey.canvas:06X}'"
                raise ValueError(
                    f"{survey.path}: over 90% of the mask is {name}, as with scribbles; pass --ignore {name} "
                    "if that means unlabelled, or --ignore none if it is a class"
                )

    def _held(self) -> np.ndarray:
        """Every value of the set."""
        return _union(map(self._values_of, self._surveys))

    def _values_of(self, survey: _Survey) -> np.ndarray:
        if survey.palette is not None:
            kept = {i: colour for i, colour in survey.palette.items() if i not in self._ignored_indices}
            colours = np.array([*kept.values()], np.int64)
            return (
                np.array([*kept], np.int64) if self._by_index else colours // (1 if self._colours else GREY)
            )
        values = survey.values * self._white if survey.bilevel else survey.values
        if survey.colours or not self._colours:
            return values
        shown = self._as_colours(values, painted=False)
        if shown is None:
            example = next(other.path for other in self._surveys if other.colours)
            raise ValueError(
                f"{survey.path} holds numbers but {example} holds colours, and it is not clear which colour "
                "each number is; save all masks in one form"
            )
        return shown

    def _as_colours(self, values: np.ndarray, painted: bool) -> np.ndarray | None:
        """The colours of a grey file among coloured ones: its greys, unless it holds palette indices."""
        if values.max(initial=0) > 255:
            return None
        greys = values.astype(np.int32) * GREY
        if painted or np.isin(greys, self._painted).all():
            return greys
        indexed = np.array([self._index_colour(value, default=-1) for value in values.tolist()], np.int32)
        if (indexed >= 0).all():
            return indexed
        # Nobody paints in greys this dark: they are class numbers.
        return None if ((values > 0) & (values < 32)).any() else greys

    def _index_colour(self, index: int, default: int) -> int:
        """The colour of a palette index, if the masks that hold it agree."""
        colours = self._index_colours.get(index, ())
        return min(colours) if len(colours) == 1 else default

    def _ignore(self, one: Ignored, held: np.ndarray) -> None:
        """Find what an ignored value stands for: a palette index, a colour, a grey or a number."""
        text, value, is_colour = one
        if is_colour:
            meant = [value] if self._colours else [value // GREY] if value % GREY == 0 else []
        else:
            meant = [value, value * GREY] if self._colours and 0 <= value < 256 else [value]
        meant = [candidate for candidate in meant if (held == candidate).any()]
        colours = sorted(self._index_colours.get(value, ()))
        if is_colour or not colours or (meant and not self._colours):
            self._ignored_values.update(meant[-1:])
            if self._colours and not is_colour and meant == [value] and 0 < value < 256:
                self.notes.append(f"--ignore {text} is the colour #{value:06X}")
            if not meant and value >= 0:
                self.notes.append(f"no mask holds the ignored value {text}")
            return
        if len(colours) > 1:
            raise ValueError(
                f"--ignore {text} is ambiguous: that palette index is #{colours[0]:06X} in one mask and "
                f"#{colours[1]:06X} in another; name the colour instead, as in --ignore '#{colours[0]:06X}'"
            )
        self._ignored_indices.add(value)
        self.notes.append(f"--ignore {text} is the palette index of #{colours[0]:06X}")
        # Masks with another palette, or none, show the same class by its colour.
        palettes = [survey.palette for survey in self._surveys if survey.palette]
        rivals = {i for palette in palettes for i, colour in palette.items() if colour == colours[0]}
        steady = all(len(self._index_colours[index]) == 1 for index in rivals)
        if not (steady and rivals - self._ignored_indices):
            self._ignored_values.add(colours[0] // (1 if self._colours else GREY))

    def _part_shared_colours(self, ignored: list[Ignored]) -> None:
        """Read by index if two classes would otherwise merge, provided that indices keep their meaning."""
        unused = {value * (1 if self._colours else GREY) for value in self._ignored_values}
        # Files with one palette may each hold only one of the two indices.
        met: dict[int, dict[int, int]] = defaultdict(dict)
        for survey in self._surveys:
            met[survey.palette_id] |= survey.palette or {}
            entries = met[survey.palette_id].items()
            clash = shared_colour(
                {i: c for i, c in entries if i not in self._ignored_indices and c not in unused}
            )
            if clash is None:
                continue
            steady = all(len(colours) == 1 for colours in self._index_colours.values())
            if not steady or any(other.colours and other.palette is None for other in self._surveys):
                raise ValueError(
                    f"{survey.path}: {clash}, so their classes would merge; give each class its own colour, "
                    "or leave one out with --ignore INDEX"
                )
            self.notes.append(
                f"{survey.path}: {clash}, so the classes are the palette indices, not the colours"
            )
            self._by_index, self._colours = True, False
            self._ignored_values = self._ignored_indices | {one.value for one in ignored if not one.is_colour}
            self._ignored_values |= {
                index for index, colours in self._index_colours.items() if colours <= unused
            }
            return


def _decode_mask(path: PathLike) -> LabelFile:
    """A label file with -1 for no data, which gpuseg's region maps mark with 0."""
    file = decode_labels(path)
    if file.regions and file.valid is not None:
        file.values[~file.valid] = -1
    return file


def _union(arrays: Iterable[np.ndarray]) -> np.ndarray:
    return np.unique(np.concatenate([np.empty(0, np.int64), *arrays]))
