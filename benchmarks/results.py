"""Reading the kept results, and pairing our timings with the peers'."""

import json
import re
from collections import defaultdict
from collections.abc import Callable, Hashable, Iterable
from pathlib import Path
from typing import Any, NamedTuple, TypeVar

from benchmarks.harness import KINDS

DOCS = Path(__file__).parents[1] / "docs"

Row = dict[str, Any]
T = TypeVar("T")


class Contest(NamedTuple):
    """One task on one input."""

    ours: Row
    peers: list[Row]
    """The fastest first."""

    @property
    def kind(self) -> str | None:
        """``"photo"``, ``"noise"`` or ``"flat"``, if the input is one of the standard ones."""
        first = self.ours["case"].partition(" ")[0]
        return first if first in KINDS else None

    @property
    def size(self) -> str:
        """The input, less its kind."""
        return self.ours["case"].removeprefix(f"{self.kind} ")

    @property
    def is_small(self) -> bool:
        return bool(re.search(r"\b64x64\b", self.ours["case"]))

    def lead(self, peer: Row) -> float:
        return cost(peer) / cost(self.ours)


def runs_by_device() -> dict[str, list[dict]]:
    runs = [json.loads(path.read_text()) for path in sorted(DOCS.glob("results/*.json"))]
    return dict(sorted(grouped(runs, lambda run: run["device"]).items(), reverse=True))


def rows_of(runs: Iterable[dict]) -> list[Row]:
    return [row for run in runs for row in run["rows"]]


def grouped(items: Iterable[T], key: Callable[[T], Hashable]) -> dict[Any, list[T]]:
    groups = defaultdict(list)
    for item in items:
        groups[key(item)].append(item)
    return groups


def cost(row: Row) -> float:
    """Seconds for each image or pixel, where tools were given different numbers of them."""
    return row["seconds"] / row.get("images", row.get("pixels", 1))


def contests(rows: Iterable[Row]) -> list[Contest]:
    found = []
    for group in grouped(
        (row for row in rows if "seconds" in row), lambda r: (r["task"], r["case"])
    ).values():
        peers = sorted((row for row in group if row["tool"] != "gpuseg"), key=cost)
        found += [Contest(row, peers) for row in group if row["tool"] == "gpuseg"]
    return found
