"""Write the tables and the chart of the manual from the results in ``docs/results/``."""

import itertools
import re
from collections.abc import Iterator

from benchmarks import chart, summary
from benchmarks.markdown import KEYS, duration, figures, heading, lead_of, number, shown, table
from benchmarks.results import DOCS, Contest, Row, contests, grouped, rows_of, runs_by_device

_TIMING = ("seconds", "low", "high", "first", "images", "pixels", "megapixels", "finished")
_SUMMARISED = "cpu (2 threads)"
_TABLE = re.compile(r"(<!-- Written by benchmarks.report: (.+) -->)\n(?:\|.*\n)*")
_PREFACE = """# Full results

`python -m benchmarks.report` writes this page from the files beside it. [Benchmarks](../benchmarks.md) has the method.
*Range* is the slowest call less the fastest, over the median. *First call* includes loading compiled code. *Noise* and
*Flat* repeat a line on uniform noise and on one colour, beside the fastest peer.
"""


def main() -> None:
    machines = runs_by_device()
    lines = [_PREFACE]
    for device, runs in machines.items():
        lines += [f"## {device}", "", _setting(runs), "", *_sections(runs)]
    (DOCS / "results" / "README.md").write_text("\n".join(lines), "utf-8")

    timed = rows_of(machines[_SUMMARISED])
    tables = summary.tables(rows_of(itertools.chain(*machines.values())), timed)
    page = DOCS / "benchmarks.md"
    filled = _TABLE.sub(lambda found: "\n".join([found[1], *tables[found[2]]]), page.read_text("utf-8"))
    page.write_text(filled, "utf-8")
    chart.draw(summary.leads(timed), DOCS / "speed.png")


def _setting(runs: list[dict]) -> str:
    first = runs[0]
    versions = ", ".join(f"{name} {version}" for name, version in first["versions"].items())
    missing = ", ".join(sorted({name for run in runs for name in run["missing_peers"]}))
    setting = f"{first['processor']}; gpuseg {first['gpuseg']}, Python {first['python']}, {versions}."
    return f"{setting} Not installed: {missing}." if missing else setting


def _sections(runs: list[dict]) -> Iterator[str]:
    for name, own in grouped(runs, lambda run: run["rows"][0]["benchmark"]).items():
        commands = ", ".join(f"`{run['command']}`" for run in own)
        yield from (f"### {heading(name)}", "", commands, "")
        yield from _timings(rows_of(own))
        yield from _figures(rows_of(own))


def _timings(rows: list[Row]) -> list[str]:
    """A line for each task and size, in which noise and flat images stand beside the photograph."""
    body = []
    for (task, size), group in grouped(contests(rows), lambda c: (c.ours["task"], c.size)).items():
        ours, peers = group[0]
        others = {contest.kind: contest for contest in group[1:]}
        spread = f"{(ours['high'] - ours['low']) / ours['seconds']:.0%}" if "high" in ours else ""
        first = duration(ours["first"]) if "first" in ours else ""
        beside = [f"{p['tool']} {shown(p)}{_notes(p)} ({lead_of(group[0], p)})" for p in peers]
        case = size if group[0].kind == "photo" else ours["case"]
        kinds = [_brief(others[kind]) if kind in others else "" for kind in ("noise", "flat")]
        body.append([task, case, shown(ours) + _notes(ours), spread, first, "; ".join(beside), *kinds])
    return table(["Task", "Input", "gpuseg", "Range", "First call", "Peers", "Noise", "Flat"], body)


def _figures(rows: list[Row]) -> Iterator[str]:
    timed = {(contest.ours["task"], contest.ours["case"]) for contest in contests(rows)}
    others = (row for row in rows if (row["task"], row["case"]) not in timed)
    for task, group in grouped(others, lambda row: row["task"]).items():
        yield from figures(task, group)


def _brief(contest: Contest) -> str:
    lead = f" ({lead_of(contest, contest.peers[0])})" if contest.peers else ""
    return shown(contest.ours) + lead


def _notes(row: Row) -> str:
    notes = [f"{key.replace('_', ' ')} {number(v, 2)}" for key, v in row.items() if key not in KEYS + _TIMING]
    return f" [{', '.join(notes)}]" if notes else ""


if __name__ == "__main__":
    main()
