"""Make the tables and the chart of ``docs/benchmarks.md`` from the results in ``docs/results/``."""

import json
import math
from collections import defaultdict
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import Any

DOCS = Path(__file__).parents[1] / "docs"
MARKER = "<!-- Everything below is written by `python -m benchmarks.report`. -->"
_KEYS = ("benchmark", "task", "case", "tool", "threads")
_TIMING = ("seconds", "low", "high", "first", "images", "pixels", "megapixels")
_CHARTED = (
    "felzenszwalb",
    "segment, default",
    "segment, paper",
    "gabor_bank, 24 filters",
    "canny",
    "random_walker",
    "PixelClassifier.predict",
)

Row = dict[str, Any]


def main() -> None:
    machines = defaultdict(list)
    for path in sorted(DOCS.glob("results/*.json")):
        run = json.loads(path.read_text())
        machines[run["device"]].append(run)
    rows = {device: [row for run in runs for row in run["rows"]] for device, runs in machines.items()}
    lines = []
    for device, runs in sorted(machines.items(), reverse=True):
        lines += [f"## {device}", "", *_setting(runs), ""]
        for (benchmark,), own in _grouped(rows[device], "benchmark").items():
            lines += [f"### {benchmark.replace('_', ' ').capitalize()}", "", *_timings(own), *_figures(own)]
    page = DOCS / "benchmarks.md"
    page.write_text("\n".join([page.read_text("utf-8").partition(MARKER)[0] + MARKER, "", *lines]), "utf-8")
    _chart(rows)


def _grouped(rows: Iterable[Row], *keys: str) -> dict[tuple, list[Row]]:
    groups = defaultdict(list)
    for row in rows:
        groups[tuple(row[key] for key in keys)].append(row)
    return groups


def _setting(runs: list[dict]) -> list[str]:
    versions = ", ".join(f"{name} {version}" for name, version in runs[0]["versions"].items())
    missing = sorted({name for run in runs for name in run["missing_peers"]})
    commands = ", ".join(dict.fromkeys(f"`{run['command']}`" for run in runs))
    return [
        f"{runs[0]['processor']}; Python {runs[0]['python']}, {versions}."
        + (f" Not installed: {', '.join(missing)}." if missing else ""),
        f"From {commands}.",
    ]


def _table(header: Iterable[str], body: list[list[str]]) -> list[str]:
    header = list(header)
    return [
        *("| " + " | ".join(cells) + " |" for cells in [header, ["---"] * len(header), *body]),
        "",
    ] * bool(body)


def _duration(seconds: float) -> str:
    return f"{_number(seconds)} s" if seconds >= 1 else f"{_number(seconds * 1e3)} ms"


def _number(value: Any, digits: int = 3) -> str:
    if isinstance(value, float):
        return f"{value:,.0f}" if abs(value) >= 10 ** (digits - 1) else f"{value:.{digits}g}"
    return "" if value is None else str(value)


def _cost(row: Row) -> float:
    """Seconds for each image or pixel, where tools were given different numbers of them."""
    return row["seconds"] / row.get("images", row.get("pixels", 1))


def _shown(row: Row) -> str:
    if "images" in row:
        return f"{_number(1 / _cost(row))} images/s"
    if "megapixels" in row:
        return f"{_duration(row['seconds'])}, {_number(row['megapixels'] / row['seconds'])} Mpx/s"
    return f"{_number(1e-6 / _cost(row))} Mpx/s" if "pixels" in row else _duration(row["seconds"])


def _notes(row: Row) -> str:
    notes = [
        f"{key.replace('_', ' ')} {_number(v, 2)}" for key, v in row.items() if key not in _KEYS + _TIMING
    ]
    return f" [{', '.join(notes)}]" if notes else ""


def _contests(rows: Iterable[Row]) -> Iterator[tuple[Row, list[Row]]]:
    """Our row and the peers', fastest first, for each task and case that was timed."""
    for group in _grouped((row for row in rows if "seconds" in row), "task", "case").values():
        peers = sorted((row for row in group if row["tool"] != "gpuseg"), key=_cost)
        yield from ((row, peers) for row in group if row["tool"] == "gpuseg")


def _timings(rows: list[Row]) -> list[str]:
    body = []
    for ours, peers in _contests(rows):
        spread = f"{(ours['high'] - ours['low']) / ours['seconds']:.0%}" if "high" in ours else ""
        first = _duration(ours["first"]) if "first" in ours else ""
        beside = [
            f"{p['tool']} {_shown(p)}{_notes(p)} (**{_number(_cost(p) / _cost(ours))}x**)" for p in peers
        ]
        body.append(
            [ours["task"], ours["case"], _shown(ours) + _notes(ours), spread, first, "; ".join(beside)]
        )
    return _table(["Task", "Input", "gpuseg", "Range", "First call", "Peers (their time over ours)"], body)


def _figures(rows: list[Row]) -> Iterator[str]:
    timed = {(row["task"], row["case"]) for row, _ in _contests(rows)}
    for (task,), group in _grouped(
        (row for row in rows if (row["task"], row["case"]) not in timed), "task"
    ).items():
        columns = list(dict.fromkeys(key for row in group for key in row if key not in _KEYS))
        columns = ["tool", *columns] if len({row["tool"] for row in group}) > 1 else columns
        body = [[row["case"], *(_number(row.get(key), 4) for key in columns)] for row in group]
        yield from _table([task, *(key.replace("_", " ") for key in columns)], body)


def _chart(rows: dict[str, list[Row]]) -> None:
    from matplotlib.figure import Figure

    figure = Figure(figsize=(8, 4.5), layout="constrained")
    axes = figure.subplots()
    for i, (device, own) in enumerate(sorted(rows.items(), reverse=True)):
        ratios = defaultdict(list)
        for ours, peers in _contests(own):
            if peers and ours["task"] in _CHARTED and "481x321" in ours["case"]:
                ratios[_CHARTED.index(ours["task"])].append(_cost(peers[0]) / _cost(ours))
        means = [math.prod(values) ** (1 / len(values)) for values in ratios.values()]
        places = [place + 0.8 * ((i + 0.5) / len(rows) - 0.5) for place in ratios]
        bars = axes.barh(places, means, 0.8 / len(rows), label=device)
        axes.bar_label(bars, [f"{_number(mean, 2)}x" for mean in means], padding=2, fontsize=8)
    axes.set_yticks(range(len(_CHARTED)), _CHARTED)
    axes.set(xscale="log", xlabel="Speed over the fastest peer on the same machine (481x321, geometric mean)")
    axes.set_xlim(0.8, 1.3 * axes.get_xlim()[1])
    axes.axvline(1, color="black", linewidth=0.8)
    axes.invert_yaxis()
    axes.legend(fontsize=8)
    figure.savefig(DOCS / "speed.png", dpi=110)


if __name__ == "__main__":
    main()
