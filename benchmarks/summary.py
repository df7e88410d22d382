"""The tables of ``docs/benchmarks.md``: accuracy, then each feature's speed beside its fastest peer."""

from statistics import geometric_mean

from benchmarks.markdown import figures, heading, lead_of, number, shown, table
from benchmarks.results import Contest, Row, contests, grouped

_FEATURES = {
    "segment, default": "`segment`",
    "segment, paper": '`segment(preset="paper")`',
    "regions of 500 pixels": "`segment(size=500)`",
    "PixelClassifier.predict": "`PixelClassifier.predict`",
    "PixelClassifier(ndim=3).predict": "`predict`, volumes",
    "PixelClassifier.fit": "`PixelClassifier.fit`",
    "live round": "`LiveClassifier.update`",
    "ObjectSegmenter.predict": "`ObjectSegmenter.predict`",
    "split_objects": "`split_objects`",
    "measure": "`measure`",
    "felzenszwalb": "`felzenszwalb`",
    "random_walker": "`random_walker`",
    "gabor_bank, 24 filters": "`gabor_bank`, 24 filters",
    "canny": "`canny`",
    "region scores": "`metrics.region_scores`",
    "gpuseg segment": "`gpuseg segment`",
    "gpuseg train": "`gpuseg train`",
    "gpuseg predict": "`gpuseg predict`",
    "gpuseg evaluate": "`gpuseg evaluate`",
}


def tables(rows: list[Row], timed: list[Row]) -> dict[str, list[str]]:
    """By the names that stand in the page's comments. Speeds are taken from ``timed``, which is of one machine."""
    of = grouped(rows, lambda row: row["task"])
    guided = [row for row in of["Embeddings on BSDS val"] if row["case"] != "default"]
    regions = sorted(of["BSDS val"] + guided, key=lambda row: row["tool"] != "gpuseg")
    return {
        "regions": figures("BSDS500 `val`", regions, ("covering", "pri", "vi")),
        "fine regions": _fine_regions(of["error of the achievable accuracy"]),
        "classes": figures("Mean IoU", of["Mean IoU"], ("gpuseg", "plain xgboost", "scikit-image + forest")),
        "painting": figures("Mean IoU of one live round", of["Mean IoU of a live round"]),
        "volumes": _by_tool("Mean IoU", of["Volumes from scribbles"], "mean_iou"),
        "objects": _by_tool("F1 of `ObjectSegmenter`", of["Objects"], "f1"),
        "splitting": _by_tool("F1 of `split_objects`", of["Splitting"], "f1"),
        "speed": _speed(timed),
        "floor": figures("For each pixel", of["The stack's floor"]),
    }


def leads(rows: list[Row]) -> dict[str, float]:
    """The geometric mean of each feature's leads over its fastest peer."""
    return {name: geometric_mean(map(_lead, own)) for name, own in _by_feature(rows).items()}


def _by_tool(title: str, rows: list[Row], measure: str) -> list[str]:
    """One measure, with a column for each tool."""
    cases = grouped(rows, lambda row: row["case"])
    return figures(
        title, [{"case": case, **{r["tool"]: r[measure] for r in own}} for case, own in cases.items()]
    )


def _fine_regions(rows: list[Row]) -> list[str]:
    """Beside the peer with the least error."""
    body = []
    for case, own in grouped(rows, lambda row: row["case"]).items():
        best = min(own, key=lambda row: row["error"])
        errors = [number(best[key]) for key in ("gpuseg_error", "error")]
        body.append([case, *errors, heading(best["tool"]), f"{1 - best['gpuseg_error'] / best['error']:.0%}"])
    return table(["Error of the achievable accuracy", "gpuseg", "Best peer", "Which", "Less error"], body)


def _speed(rows: list[Row]) -> list[str]:
    """A line for each feature: its first input that is no thumbnail, and the lowest lead on any input."""
    body = []
    for name, own in _by_feature(rows).items():
        usual = next((contest for contest in own if not contest.is_small), own[0])
        peer = usual.peers[0]
        worst = min(own, key=_lead)
        lowest = f"{number(_lead(worst), 2)}x on {worst.ours['case']}"
        body.append([name, usual.ours["case"], shown(usual.ours), peer["tool"], lead_of(usual, peer), lowest])
    return table(["Feature", "Input", "gpuseg", "Fastest peer", "Lead", "Lowest lead"], body)


def _by_feature(rows: list[Row]) -> dict[str, list[Contest]]:
    by_task = grouped((contest for contest in contests(rows) if contest.peers), lambda c: c.ours["task"])
    return {name: by_task[task] for task, name in _FEATURES.items() if task in by_task}


def _lead(contest: Contest) -> float:
    return contest.lead(contest.peers[0])
