"""Make the tables and the chart of ``docs/benchmarks.md`` from the results in ``docs/results/``."""

from collections.abc import Iterable, Iterator
from typing import Any

from benchmarks import chart
from benchmarks.results import DOCS, HEADLINES, Contest, Row, contests, cost, grouped, rows_of, runs_by_device

MARKER = "<!-- Everything below is written by `python -m benchmarks.report`. -->"
_KEYS = ("benchmark", "task", "case", "tool", "threads")
_TIMING = ("seconds", "low", "high", "first", "images", "pixels", "megapixels", "finished")


def main() -> None:
    machines, lines = runs_by_device(), []
    for device, runs in machines.items():
        lines += [f"## {device}", "", *_setting(runs), "", *_worst_cases(contests(rows_of(runs)))]
        for name, rows in grouped(rows_of(runs), lambda row: row["benchmark"]).items():
            lines += [f"### {name.replace('_', ' ').capitalize()}", "", *_timings(rows), *_figures(rows)]
    page = DOCS / "benchmarks.md"
    page.write_text("\n".join([page.read_text("utf-8").partition(MARKER)[0] + MARKER, "", *lines]), "utf-8")
    chart.draw({device: rows_of(runs) for device, runs in machines.items()}, DOCS / "speed.png")


def _setting(runs: list[dict]) -> list[str]:
    versions = ", ".join(f"{name} {version}" for name, version in runs[0]["versions"].items())
    missing = sorted({name for run in runs for name in run["missing_peers"]})
    names = dict.fromkeys(row["benchmark"] for row in rows_of(runs))
    commands = dict.fromkeys(
        " ".join("NAME" if word in names else word for word in run["command"].split()) for run in runs
    )
    return [
        f"{runs[0]['processor']}; gpuseg {runs[0]['gpuseg']}, Python {runs[0]['python']}, {versions}."
        + (f" Not installed: {', '.join(missing)}." if missing else ""),
        f"Each section is from {' or '.join(f'`{command}`' for command in commands)}.",
    ]


def _worst_cases(every: list[Contest]) -> list[str]:
    """For each headline task and for all the rest, the inputs on which it does worst."""

    def lowest(leads: list[tuple[float, Contest]]) -> str:
        if not leads:
            return ""
        lead, contest = min(leads, key=lambda pair: pair[0])
        task = "" if contest.ours["task"] in HEADLINES else f"{contest.ours['task']}, "
        return f"**{_number(lead)}x** ({task}{contest.ours['case']})"

    by_task = grouped(every, lambda c: c.ours["task"] if c.ours["task"] in HEADLINES else "Everything else")
    body = []
    for task in filter(by_task.__contains__, (*HEADLINES, "Everything else")):
        own = by_task[task]
        fastest = [(c.lead(c.peers[0]), c) for c in own if c.peers and not c.is_small and task in HEADLINES]
        scikit = [(c.lead(p), c) for c in own for p in c.peers if p["tool"].startswith("scikit-image")]
        photos = {(c.ours["task"], c.size): cost(c.ours) for c in own if c.kind == "photo"}
        kinds = [(usual / cost(c.ours), c) for c in own if (usual := photos.get((c.ours["task"], c.size)))]
        body.append([task, lowest(fastest), lowest(scikit), lowest(kinds)])
    header = [
        "Lowest speed",
        "Over the fastest peer, from 481x321 up",
        "Over scikit-image",
        "Over a photograph",
    ]
    return _table(header, body)


def _timings(rows: list[Row]) -> list[str]:
    """A line for each task and size, in which noise and flat images stand beside the photograph."""
    body = []
    for (task, size), group in grouped(contests(rows), lambda c: (c.ours["task"], c.size)).items():
        (ours, peers), others = group[0], {contest.kind: contest for contest in group[1:]}
        spread = f"{(ours['high'] - ours['low']) / ours['seconds']:.0%}" if "high" in ours else ""
        first = _duration(ours["first"]) if "first" in ours else ""
        beside = [f"{p['tool']} {_shown(p)}{_notes(p)} ({_lead(group[0], p)})" for p in peers]
        case = size if group[0].kind == "photo" else ours["case"]
        kinds = [_brief(others[kind]) if kind in others else "" for kind in ("noise", "flat")]
        body.append([task, case, _shown(ours) + _notes(ours), spread, first, "; ".join(beside), *kinds])
    return _table(["Task", "Input", "gpuseg", "Range", "First call", "Peers", "Noise", "Flat"], body)


def _figures(rows: list[Row]) -> Iterator[str]:
    timed = {(contest.ours["task"], contest.ours["case"]) for contest in contests(rows)}
    others = (row for row in rows if (row["task"], row["case"]) not in timed)
    for task, group in grouped(others, lambda row: row["task"]).items():
        columns = list(dict.fromkeys(key for row in group for key in row if key not in _KEYS))
        columns = ["tool", *columns] if len({row["tool"] for row in group}) > 1 else columns
        body = [[row["case"], *(_number(row.get(key), 4) for key in columns)] for row in group]
        yield from _table([task, *(key.replace("_", " ") for key in columns)], body)


def _table(header: Iterable[str], body: list[list[str]]) -> list[str]:
    """Markdown, without the columns that are empty."""
    columns = [(title, "---", *cells) for title, *cells in zip(header, *body, strict=True) if any(cells)]
    return [*("| " + " | ".join(cells) + " |" for cells in zip(*columns, strict=True)), ""] if body else []


def _brief(contest: Contest) -> str:
    lead = f" ({_lead(contest, contest.peers[0])})" if contest.peers else ""
    return _shown(contest.ours) + lead


def _lead(contest: Contest, peer: Row) -> str:
    return f"**{'' if peer.get('finished', True) else 'over '}{_number(contest.lead(peer))}x**"


def _shown(row: Row) -> str:
    if "images" in row:
        return f"{_number(1 / cost(row))} images/s"
    if "megapixels" in row:
        return f"{_duration(row['seconds'])}, {_number(row['megapixels'] / row['seconds'])} Mpx/s"
    return f"{_number(1e-6 / cost(row))} Mpx/s" if "pixels" in row else _duration(row["seconds"])


def _notes(row: Row) -> str:
    notes = [
        f"{key.replace('_', ' ')} {_number(v, 2)}" for key, v in row.items() if key not in _KEYS + _TIMING
    ]
    return f" [{', '.join(notes)}]" if notes else ""


def _duration(seconds: float) -> str:
    return f"{_number(seconds)} s" if seconds >= 1 else f"{_number(seconds * 1e3)} ms"


def _number(value: Any, digits: int = 3) -> str:
    if isinstance(value, float):
        return f"{value:,.0f}" if abs(value) >= 10 ** (digits - 1) else f"{value:.{digits}g}"
    return "" if value is None else str(value)


if __name__ == "__main__":
    main()
