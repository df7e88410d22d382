"""The chart of ``docs/benchmarks.md``."""

from pathlib import Path
from statistics import geometric_mean

from matplotlib.figure import Figure

from benchmarks.results import HEADLINES, Row, contests, grouped


def draw(rows_by_device: dict[str, list[Row]], path: Path) -> None:
    figure = Figure(figsize=(8, 4.2), layout="constrained")
    axes = figure.subplots()
    n_devices = len(rows_by_device)
    for i, (device, rows) in enumerate(rows_by_device.items()):
        shown = [c for c in contests(rows) if c.peers and c.ours["task"] in HEADLINES and "481x321" in c.size]
        by_place = grouped(shown, lambda contest: HEADLINES.index(contest.ours["task"]))
        means = [geometric_mean(c.lead(c.peers[0]) for c in group) for group in by_place.values()]
        places = [place + 0.8 * ((i + 0.5) / n_devices - 0.5) for place in by_place]
        bars = axes.barh(places, means, 0.8 / n_devices, label=device)
        axes.bar_label(bars, [f"{mean:.1f}x" for mean in means], padding=2, fontsize=8)
    axes.set_yticks(range(len(HEADLINES)), HEADLINES)
    axes.set(xscale="log", xlabel="Speed over the fastest peer on the same machine (481x321, geometric mean)")
    axes.set_xlim(0.8, 1.3 * axes.get_xlim()[1])
    axes.axvline(1, color="black", linewidth=0.8)
    axes.invert_yaxis()
    axes.legend(fontsize=8)
    figure.savefig(path, dpi=110)
