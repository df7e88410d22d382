"""The record of a training run, as plain data and as text."""

from typing import TYPE_CHECKING, Any

import numpy as np

from gpuseg.classifier.calibration import class_iou
from gpuseg.classifier.model import LEARNERS

if TYPE_CHECKING:
    from gpuseg.classifier.folds import Folds
    from gpuseg.classifier.stacking import Trained
    from gpuseg.classifier.survey import Survey


def make_report(
    found: "Survey",
    folds: "Folds",
    trained: "Trained",
    *,
    preset: str,
    tuned: bool,
    colours: bool,
    device: str,
) -> dict[str, Any]:
    """Lists run over the classes. The IoU of a class that no fold could both learn and hold out is None."""
    learners = {}
    for learner, predicted in zip(LEARNERS, trained.predicted, strict=True):
        scores = class_iou(trained.labels, predicted, found.samples.weights)
        library = "xgboost" if learner == "stack" else learner
        learners[learner] = {
            "iou": [None if np.isnan(score) else float(score) for score in scores],
            "mean_iou": float(np.nanmean(scores)) if len(predicted) else None,
            "device": getattr(trained.placement, library),
            "settings": dict(trained.settings[library]),
        }
    return {
        "preset": preset,
        "tuned": tuned,
        "classes": found.classes.tolist(),
        "colours": colours,
        "labelled_pixels": found.counts.tolist(),
        "n_images": found.n_images,
        "n_samples": len(found.samples.labels),
        "n_features": found.extractor.n_features,
        "features_device": device,
        "folds": folds.description,
        **learners,
        "notes": found.notes,
    }


def format_report(report: dict[str, Any]) -> str:
    """A table of held-out IoU by class and learner, with where each learner ran."""

    def score(value: float | None) -> str:
        return "-" if value is None else f"{value:.3f}"

    learners = [report[learner] for learner in LEARNERS]
    rows = [["class", "pixels", *LEARNERS]]
    for index, value in enumerate(report["classes"]):
        name = f"#{value:06X}" if report["colours"] else str(value)
        rows.append(
            [name, f"{report['labelled_pixels'][index]:,}", *(score(e["iou"][index]) for e in learners)]
        )
    rows.append(["mean", "", *(score(entry["mean_iou"]) for entry in learners)])
    rows.append(["ran on", "", *(entry["device"] for entry in learners)])
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    lines = [
        f"Preset {report['preset']}: {report['n_samples']:,} samples of {report['n_features']} features "
        f"from {report['n_images']:,} image{'s' * (report['n_images'] > 1)}",
        f"Held-out IoU, from {report['folds']}:",
        *("  ".join([row[0].ljust(widths[0]), *map(str.rjust, row[1:], widths[1:])]) for row in rows),
    ]
    if report["tuned"]:
        for learner, entry in zip(LEARNERS, learners, strict=True):
            lines.append(f"Tuned {learner}: " + ", ".join(f"{k} {v}" for k, v in entry["settings"].items()))
    return "\n".join([*lines, *(f"Note: {note}" for note in report["notes"])])
