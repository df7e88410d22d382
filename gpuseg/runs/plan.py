"""The inputs of a run and the names of their outputs.

Names depend on all the inputs together, so they are settled before any work starts. The table is a nameless
SQLite file: it takes the same memory for any number of inputs, and vanishes with the process.
"""

import hashlib
import os
import sqlite3
import unicodedata
from collections.abc import Callable, Iterable, Iterator
from typing import NamedTuple

from gpuseg.files.finding import EXTRAS, IMAGE_SUFFIXES, split_suffix

_SEPARATOR = os.fsencode(os.sep)

# A name is the last `depth` parts of the input's path, with or without its extension; `key` is the name as
# the output folder compares it. Names that clash are lengthened in two ways, until no rule applies.
_KEEP_EXTENSION = "UPDATE inputs SET extension = 1, key = key(source, depth, 1) WHERE NOT extension"
_ADD_FOLDER = """UPDATE inputs SET depth = depth + 1, key = key(source, depth + 1, extension)
    WHERE CASE WHEN {} THEN key(source, depth + 1, extension) != key END"""
_CLASHING = "SELECT key FROM inputs GROUP BY key HAVING count(*) > 1"
_DIFFERING = (
    f"key IN (SELECT key FROM inputs WHERE key IN ({_CLASHING}) GROUP BY key HAVING count(DISTINCT {{}}) > 1)"
)
_SAME_STEM = f"{_KEEP_EXTENSION} AND {_DIFFERING.format('key(source, depth, 1)')}"
_SAME_NAME = _ADD_FOLDER.format(_DIFFERING.format("fold(source)"))
_AMONG_EXTRAS = _ADD_FOLDER.format(
    "key >= :low AND key < :high AND substr(key, length(:low) + 1) IN (SELECT key FROM inputs)"
)
_ONTO_INPUT = f"{_KEEP_EXTENSION} AND labels_path(source, depth) IN (SELECT source FROM inputs)"


class Entry(NamedTuple):
    source: str
    name: str
    """The path of its outputs below the output folder, without their suffix."""
    clashes: bool
    """Whether another input has the same name, which only upper and lower case tell apart."""


class Plan:
    """The inputs of a run, each once, in the order they were found."""

    def __init__(
        self, found: Iterable[tuple[str, int]], output: str, suffix: Callable[[str, str], str]
    ) -> None:
        """``suffix`` gives that of an output from its kind and its input."""
        self.output = output
        self._suffix = suffix
        self._table = sqlite3.connect("")
        self._table.execute("CREATE TABLE inputs (source BLOB UNIQUE, depth, extension DEFAULT 0, key BLOB)")
        rows = ((os.fsencode(source), depth) for source, depth in found)
        self._table.executemany("INSERT OR IGNORE INTO inputs (source, depth) VALUES (?, ?)", rows)

    def __len__(self) -> int:
        return self._table.execute("SELECT count(*) FROM inputs").fetchone()[0]

    def __iter__(self) -> Iterator[Entry]:
        query = "SELECT source, depth, extension, key IN clashes FROM inputs ORDER BY rowid"
        for source, depth, extension, clashes in self._table.execute(query):
            yield Entry(os.fsdecode(source), os.fsdecode(_name(source, depth, extension)), bool(clashes))

    def output_path(self, kind: str, entry: Entry) -> str:
        """Where one kind of output of an input goes."""
        folder = self.output if kind == "labels" else f"{self.output}{os.sep}{kind}"
        return f"{folder}{os.sep}{entry.name}{self._suffix(kind, entry.source)}"

    def settle(self, ignores_case: bool, shard: tuple[int, int] | None) -> None:
        """Give every input a name of its own, then keep only the inputs of ``shard``."""
        table = self._table
        fold = _fold if ignores_case else bytes
        table.create_function("fold", 1, fold)
        table.create_function("key", 3, lambda *row: fold(_name(*row)))
        table.create_function("labels_path", 2, self._labels_path)
        table.execute("UPDATE inputs SET key = key(source, depth, 0)")
        table.execute("CREATE INDEX by_key ON inputs (key)")
        rules: list[tuple[str, dict[str, bytes]]] = [(_SAME_STEM, {}), (_SAME_NAME, {})]
        rules += [(_AMONG_EXTRAS, _range_below(extra)) for extra in EXTRAS]
        query = "SELECT 1 FROM inputs WHERE source >= :low AND source < :high LIMIT 1"
        if table.execute(query, _range_below(self.output)).fetchone():
            rules.append((_ONTO_INPUT, {}))
        while any(table.execute(*rule).rowcount for rule in rules):
            pass
        table.execute(f"CREATE TABLE clashes AS {_CLASHING}")
        if shard:
            table.create_function("share", 1, lambda key: _share(key, shard[1]))
            table.execute("DELETE FROM inputs WHERE share(key) != ?", (shard[0] % shard[1],))

    def folders(self) -> Iterator[str]:
        """The folders that the names lie in, below the output folder."""
        self._table.create_function("folder", 2, lambda path, depth: os.path.dirname(_name(path, depth, 1)))
        for (folder,) in self._table.execute("SELECT DISTINCT folder(source, depth) FROM inputs"):
            yield os.fsdecode(folder or b"")

    def close(self) -> None:
        self._table.close()

    def _labels_path(self, source: bytes, depth: int) -> bytes:
        name = os.fsdecode(_name(source, depth, 0))
        return os.fsencode(self.output_path("labels", Entry(os.fsdecode(source), name, False)))


def _name(source: bytes, depth: int, extension: int) -> bytes:
    name = _SEPARATOR.join(source.split(_SEPARATOR)[1:][-depth:])
    stem, suffix = split_suffix(os.fsdecode(name))
    is_part_of_name = suffix.lower() not in IMAGE_SUFFIXES and os.path.isdir(source)  # As in "scan 0.5um".
    return name if extension or is_part_of_name else os.fsencode(stem)


def _fold(name: bytes) -> bytes:
    return os.fsencode(unicodedata.normalize("NFC", os.fsdecode(name)).casefold())


def _range_below(folder: str) -> dict[str, bytes]:
    """The bounds, in byte order, of the paths below a folder."""
    start = os.fsencode(os.path.join(folder, ""))
    return {"low": start, "high": start[:-1] + bytes([start[-1] + 1])}


def _share(key: bytes, n_shards: int) -> int:
    """A name's shard. Other inputs have no say in it, so shards may start while files still arrive."""
    return int.from_bytes(hashlib.blake2b(key, digest_size=8).digest()) % n_shards
