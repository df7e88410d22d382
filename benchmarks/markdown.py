"""Rows of results as Markdown."""

from collections.abc import Iterable
from typing import Any

from benchmarks.results import Contest, Row, cost

KEYS = ("benchmark", "task", "case", "tool", "threads")
_HEADINGS = {
    "anmi": "ANMI",
    "pri": "PRI",
    "vi": "VI",
    "f1": "F1",
    "iou": "IoU",
    "mean_iou": "Mean IoU",
    "plain xgboost": "Plain XGBoost",
    "for_each_pixel": "Count",
    "ns_on_an_h100": "ns on an H100",
    "peak_mb": "Peak MB",
}


def table(header: Iterable[str], body: list[list[str]]) -> list[str]:
    """Without the columns that are empty."""
    columns = [(title, "---", *cells) for title, *cells in zip(header, *body, strict=True) if any(cells)]
    return [*("| " + " | ".join(cells) + " |" for cells in zip(*columns, strict=True)), ""] if body else []


def figures(title: str, rows: list[Row], keys: Iterable[str] = ()) -> list[str]:
    """A table of rows that are no plain timings, with the columns ``keys`` or else all."""
    columns = list(keys or dict.fromkeys(key for row in rows for key in row if key not in KEYS))
    if not keys and len({row.get("tool") for row in rows}) > 1:
        columns.insert(0, "tool")
    body = [[row["case"], *(number(row.get(key), 4) for key in columns)] for row in rows]
    return table([title, *map(heading, columns)], body)


def heading(key: str) -> str:
    words = key.replace("_", " ")
    is_name = words.startswith(("scikit", "gpuseg"))
    return _HEADINGS.get(key, words if is_name else words[:1].upper() + words[1:])


def lead_of(contest: Contest, peer: Row) -> str:
    return f"**{'' if peer.get('finished', True) else 'over '}{number(contest.lead(peer))}x**"


def shown(row: Row) -> str:
    if "images" in row:
        return f"{number(1 / cost(row))} images/s"
    if "megapixels" in row:
        return f"{duration(row['seconds'])}, {number(row['megapixels'] / row['seconds'])} Mpx/s"
    return f"{number(1e-6 / cost(row))} Mpx/s" if "pixels" in row else duration(row["seconds"])


def duration(seconds: float) -> str:
    return f"{number(seconds)} s" if seconds >= 1 else f"{number(seconds * 1e3)} ms"


def number(value: Any, digits: int = 3) -> str:
    if isinstance(value, float):
        return f"{value:,.0f}" if abs(value) >= 10 ** (digits - 1) else f"{value:.{digits}g}"
    return "" if value is None else str(value)
