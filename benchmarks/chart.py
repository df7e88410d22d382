"""The chart of ``docs/benchmarks.md``."""

from pathlib import Path

from matplotlib.figure import Figure


def draw(leads: dict[str, float], path: Path) -> None:
    figure = Figure(figsize=(8, 0.9 + 0.26 * len(leads)), layout="constrained")
    axes = figure.subplots()
    bars = axes.barh([name.replace("`", "") for name in leads], [lead - 1 for lead in leads.values()], left=1)
    axes.bar_label(bars, [f"{lead:.1f}x" for lead in leads.values()], padding=2, fontsize=8)
    axes.set(xscale="log", xlabel="Speed over the fastest peer (geometric mean over the inputs)")
    axes.set_xlim(min(0.8, 0.7 * min(leads.values())), 1.5 * max(leads.values()))
    axes.axvline(1, color="black", linewidth=0.8)
    axes.invert_yaxis()
    figure.savefig(path, dpi=110)
