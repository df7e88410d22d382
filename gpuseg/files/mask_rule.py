"""The rule by which the values in a set of mask files become classes, so that a class has one value in all.

The classes are colours if any mask is in colour, and else numbers, with greys counting as numbers. Only where
that would merge two entries of a palette are they its indices. Names are matched by name.
"""

import re
from collections import defaultdict
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any, NamedTuple

from gpuseg.core.masks import UNLABELLED
from gpuseg.files.label_source import Coding
from gpuseg.files.labels import shared_colour
from gpuseg.files.legend import GREY, Legend

_DARKEST_PAINT = 32  # Nobody paints in darker greys than this: they are class numbers.


class Contents(NamedTuple):
    """The values that a file stores, without the negative ones."""

    path: Path
    coding: Coding
    values: list[int]

    @property
    def entries(self) -> dict[int, int]:
        """The part of the palette that is in use."""
        return {value: self.coding.palette[value] for value in self.values if value in self.coding.palette}

    @property
    def colours(self) -> dict[int, int]:
        """The colour of each value that has one of its own, which plain numbers have not."""
        return {value: value for value in self.values} if self.coding.kind == "colours" else self.entries

    @property
    def is_painted(self) -> bool:
        """Whether it is the colours that count in this file."""
        return self.coding.kind in ("colours", "indices")

    @property
    def is_in_colour(self) -> bool:
        return self.is_painted and any(colour % GREY for colour in self.colours.values())


class ClassRule:
    """Settles what the values of ``files`` mean. ``ignore`` holds the texts of ``--ignore``."""

    def __init__(self, files: Sequence[Contents], ignore: Iterable[str | int] = ()) -> None:
        self.notes: list[str] = []
        self._files = files
        self._index_colours: dict[int, set[int]] = defaultdict(set)
        for file in files:
            for index, colour in file.entries.items():
                self._index_colours[index].add(colour)
        self._painted = {colour for file in files if file.is_painted for colour in file.colours.values()}
        self.by_colour = any(file.is_in_colour for file in files) or self._colours_move()
        self._by_index = False
        self._numbers = self._number_names()
        # A 1-bit file does not say whether its white is 1 or 255; the other masks do.
        self._white = 1
        others = {c for file in files if not file.coding.bilevel for c in self._classes_of(file).values()}
        if self.by_colour or (0xFF in others and 1 not in others):
            self._white = 0xFF

        self.tables = [self._classes_of(file) for file in files]
        """For each file, the class of each stored value, or ``UNLABELLED``."""
        self.ignored: set[int] = set()
        """The classes that ``ignore`` turned out to mean."""
        for text in ignore:
            self._ignore(str(text).strip())
        self._part_shared_colours()
        self.legend = self._legend()

    def conform(self, file: Contents) -> dict[int, int]:
        """The table of another label file, such as a prediction, in these masks' terms where that is certain."""
        coding = file.coding
        if coding.regions:
            return {}
        if coding.names and self._numbers:
            spare = max(self._numbers.values()) + 1  # For classes that the masks lack.
            return {value: self._numbers.get(name, spare + value) for value, name in coding.names.items()}
        if self.shares_names(coding):
            numbers = {name: value for value, name in self.legend.names.items()}
            spare = max(self.legend.classes) + 1
            lacking = {value: spare + value for value in coding.names if value in self.legend.names}
            return lacking | {value: numbers[name] for value, name in coding.names.items() if name in numbers}
        if file.is_in_colour and not self.by_colour:
            # Among numbers, palette indices stand for themselves, and colours for the classes shown in them.
            shown = {colour: value for value, colour in self.legend.palette.items()}
            return shown if coding.kind == "colours" else {}
        table = self._classes_of(file, strict=False)
        if all(mask.coding.bilevel for mask in self._files):
            return {stored: 1 if value == 0xFF else value for stored, value in table.items()}
        return table

    def shares_names(self, coding: Coding) -> bool:
        """Whether another label file has the names of all the classes that these masks name."""
        names = set(self.legend.names.values())
        return 0 < len(names) == len(self.legend.names) and names <= set(coding.names.values())

    def _classes_of(self, file: Contents, strict: bool = True) -> dict[int, int]:
        coding = file.coding
        if coding.kind == "names" and self._numbers:
            return {0: 0} | {value: self._numbers[name] for value, name in coding.names.items()}
        if self._by_index and coding.kind == "indices":
            return {value: value for value in file.values}
        if file.is_painted or (self.by_colour and coding.palette and not coding.as_written):
            return {value: c if self.by_colour else c // GREY for value, c in file.colours.items()}
        numbers = [value * self._white if coding.bilevel else value for value in file.values]
        classes = self._as_colours(numbers, file.path, strict) if self.by_colour else numbers
        return dict(zip(file.values, classes, strict=True))

    def _as_colours(self, numbers: list[int], path: Path, strict: bool) -> list[int]:
        """The colours of a grey file among coloured ones: its greys, unless it holds their palette indices."""
        greys = [number * GREY for number in numbers]
        indexed = {n: min(colours) for n in numbers if len(colours := self._index_colours.get(n, ())) == 1}
        if self._painted >= set(greys):
            return greys
        if len(indexed) < len(numbers):
            if all(number == 0 or _DARKEST_PAINT <= number <= 0xFF for number in numbers):
                return greys
            if strict:
                other = next(file.path for file in self._files if file.colours)
                raise ValueError(
                    f"{path} holds numbers but {other} holds colours, and it is not clear which colour each "
                    "number is; save all masks in one form"
                )
        return [indexed.get(number, number) for number in numbers]

    def _colours_move(self) -> bool:
        """Whether the colour tables of maps give one colour different codes, so that those are no classes."""
        codes: dict[int, int] = {}
        for file in self._files:
            if file.coding.kind == "numbers":
                for code, colour in file.colours.items():
                    if file.coding.palette.get(codes.setdefault(colour, code)) != colour:
                        return True
        return False

    def _number_names(self) -> dict[str, int]:
        """A number for each named class: that of the files if they agree, and else from 1 in sorted order."""
        named = [file for file in self._files if file.coding.kind == "names" and file.coding.names]
        unnamed = [file for file in self._files if file.coding.kind != "names" and file.values]
        if named and unnamed:
            raise ValueError(
                f"{named[0].path} names its classes but {unnamed[0].path} does not; save all masks in one form"
            )
        pairs = {(name, number) for file in named for number, name in file.coding.names.items()}
        return _one_to_one(pairs) or {name: number for number, name in enumerate(sorted(dict(pairs)), 1)}

    def _ignore(self, text: str) -> None:
        """Leave out what ``text`` stands for: a name, a colour, a palette index, a number or a grey."""
        if text.lower() == "none":
            return
        held = {value for table in self.tables for value in table.values()} | self.ignored
        if text not in self._numbers and re.fullmatch(r"[-+]?[0-9]{1,18}", text):
            number = int(text)
            is_index = any(file.coding.kind == "indices" and number in file.values for file in self._files)
            if is_index and (self.by_colour or number not in held):
                self._ignore_index(number)
                return
            meant = {number * GREY} & held if self.by_colour and 0 <= number <= 0xFF else set()
            if self.by_colour and not meant and number in held and number <= 0xFF:
                self.notes.append(f"--ignore {text} is the colour #{number:06X}")
            meant = meant or {number} & held
        elif any(text in file.coding.names.values() for file in self._files):
            meant = {value for value, name in self._by_class(lambda file: file.coding.names) if name == text}
        elif match := re.fullmatch(r"(?:#|0x)?([0-9a-f]{6})", text, re.IGNORECASE):
            colour = int(match[1], 16)
            meant = {value for value, shown in self._by_class(lambda file: file.colours) if shown == colour}
            if self.by_colour:
                meant = {colour} & held
            elif not meant and colour % GREY == 0:
                meant = {colour // GREY} & held
        else:
            raise ValueError(
                f"--ignore is {text!r}; pass one number, one colour such as '#9B9B9B', the name of a class, or "
                "none, and repeat the option for more"
            )
        if not meant and not text.startswith("-"):
            self.notes.append(f"no mask holds the ignored value {text}")
        self._leave_out(meant)

    def _ignore_index(self, index: int) -> None:
        colour, *others = sorted(self._index_colours[index])
        if others:
            raise ValueError(
                f"--ignore {index} is ambiguous: that palette index is #{colour:06X} in one mask and "
                f"#{others[0]:06X} in another; name the colour instead, as in --ignore '#{colour:06X}'"
            )
        self.notes.append(f"--ignore {index} is the palette index of #{colour:06X}")
        palettes = [file.coding.palette for file in self._files if index in file.entries]
        has_rival = any(
            other != index and shown == colour and file.coding.palette in palettes
            for file, table in zip(self._files, self.tables, strict=True)
            for other, shown in file.colours.items()
            if table[other] != UNLABELLED
        )
        if not has_rival:  # Masks with another palette, or none, show the same class by its colour.
            self._leave_out({colour if self.by_colour else colour // GREY})
            return
        for file, table in zip(self._files, self.tables, strict=True):
            if file.coding.kind != "colours" and index in table:
                table[index] = UNLABELLED

    def _leave_out(self, classes: set[int]) -> None:
        self.ignored |= classes
        for table in self.tables:
            table.update({stored: UNLABELLED for stored, value in table.items() if value in classes})

    def _part_shared_colours(self) -> None:
        """Read by index if two classes would otherwise merge, provided that indices keep their meaning."""
        # Files with one palette may each hold only one of the two indices.
        met: dict[tuple[int, ...], dict[int, int]] = defaultdict(dict)
        for file, table in zip(self._files, self.tables, strict=True):
            if file.coding.kind != "indices":
                continue
            entries = met[tuple(file.coding.palette.values())]
            entries |= {index: colour for index, colour in file.colours.items() if table[index] != UNLABELLED}
            if clash := shared_colour(entries):
                break
        else:
            return
        steady = all(len(colours) == 1 for colours in self._index_colours.values())
        if not steady or any(other.coding.kind == "colours" and other.is_in_colour for other in self._files):
            raise ValueError(
                f"{file.path}: {clash}, so their classes would merge; give each class its own colour, "
                "or leave one out with --ignore INDEX"
            )
        self.notes.append(f"{file.path}: {clash}, so the classes are the palette indices, not the colours")
        self._by_index = True
        self.by_colour = False
        before = self.tables
        self.tables = [self._classes_of(file) for file in self._files]
        ignored = {
            new[stored]
            for old, new in zip(before, self.tables, strict=True)
            for stored, value in old.items()
            if value == UNLABELLED
        }
        self.ignored = set()
        self._leave_out(ignored)

    def _by_class(self, entries: Callable[[Contents], Mapping[int, Any]]) -> set[tuple[int, Any]]:
        """Each class with each thing that the ``entries`` of some file give a value of that class."""
        return {
            (table[stored], entry)
            for file, table in zip(self._files, self.tables, strict=True)
            for stored, entry in entries(file).items()
            if table.get(stored, UNLABELLED) != UNLABELLED
        }

    def _legend(self) -> Legend:
        """The classes, with their names, indices and colours as far as all masks agree on those."""
        classes = {value for value, _ in self._by_class(lambda file: dict.fromkeys(file.values))}
        names = _agreed(self._by_class(lambda file: file.coding.names))
        legend = Legend(tuple(sorted(classes)), self.by_colour, names=names)
        palette = _agreed(self._by_class(lambda file: file.entries))
        codes = _one_to_one(self._by_class(lambda file: {index: index for index in file.entries}))
        if self._numbers or (not self.by_colour and all(value == index for value, index in codes.items())):
            return replace(legend, palette=palette)
        if codes.keys() == classes:
            return replace(legend, palette={} if self.by_colour else palette, codes=codes)
        return legend


def _agreed(pairs: set) -> dict:
    """The pairs whose first item has no other partner."""
    partners = defaultdict(list)
    for key, partner in pairs:
        partners[key].append(partner)
    return {key: found[0] for key, found in partners.items() if len(found) == 1}


def _one_to_one(pairs: set) -> dict:
    """The pairs as a dict if no item has two partners, and else nothing."""
    partners = dict(pairs)
    return partners if len(pairs) == len(partners) == len(set(partners.values())) else {}
