"""The scores of one prediction, and how those of many are pooled."""

from collections import defaultdict
from dataclasses import dataclass, field
from pathlib import Path
from statistics import fmean
from typing import Any

import numpy as np

from gpuseg import metrics
from gpuseg.backends import Backend
from gpuseg.files.legend import Legend, distinct, translate
from gpuseg.metrics import ClassScores, ObjectScores, RegionScores
from gpuseg.runs.sparse_truth import EmptyPlanes

_REGION_SCORES = ("covering", "pri", "vi", "anmi")
_SIMILARITIES = ("cc", "ssim", "sam", "uqi")
_OBJECT_SCORES = (
    *("precision", "recall", "f1", "panoptic_quality", "mean_matched_iou"),
    *("true_positives", "false_positives", "false_negatives"),
)


@dataclass
class Row:
    """The scores of one image, or of one plane or volume of a stack."""

    prediction: Path
    truth: Path
    plane: int | None
    scales: list[RegionScores] = field(default_factory=list)
    classes: ClassScores | None = None
    objects: ObjectScores | None = None
    similarity: dict[str, float] = field(default_factory=dict)
    empty_planes: EmptyPlanes | None = None

    def names(self) -> dict[str, Any]:
        names = {"name": self.truth.stem, "prediction": str(self.prediction), "truth": str(self.truth)}
        return names if self.plane is None else names | {"plane": self.plane}


def similarity(said: np.ndarray, true: np.ndarray, legend: Legend, backend: Backend) -> dict[str, float]:
    """CC, SSIM, SAM and UQI of the maps drawn in grey levels 1, 2, ... by class, as means over the planes."""
    classes = np.array(legend.classes)

    def levels(labels: np.ndarray) -> np.ndarray:
        found = distinct(labels)
        ranks = np.where(np.isin(found, classes), np.searchsorted(classes, found) + 1, 0)
        return translate(labels, found, ranks.astype(np.uint16))

    scores = defaultdict(list)
    for plane in np.ndindex(true.shape[:-2]):
        labelled = true[plane] >= 0
        if not labelled.any():
            continue
        # Unlabelled pixels are blank in both maps, so that what was predicted there reaches no window.
        pair = levels(said[plane]) * labelled, levels(true[plane])
        options: dict[str, Any] = {"mask": None if labelled.all() else labelled, "device": backend}
        scores["cc"].append(metrics.cc(*pair, **options))
        scores["sam"].append(metrics.sam(*pair, **options))
        if labelled[4:-4, 4:-4].any() or labelled.all():  # Windows need a labelled centre.
            scores["ssim"].append(metrics.ssim(*pair, data_range=max(1, len(classes) - 1), **options))
            scores["uqi"].append(metrics.uqi(*pair, **options))
    return {name: fmean(values) for name, values in scores.items()}


def summary(rows: list[Row], legend: Legend, with_classes: bool) -> dict[str, Any]:
    """The pooled scores. With several scales in each prediction, the plain names are the ODS scores."""
    scales = [row.scales for row in rows]
    best = metrics.ods(scales)
    pooled: dict[str, Any] = {name: getattr(best, name) for name in _REGION_SCORES}
    if len(scales[0]) > 1:
        for rule, scores in (("ods", best), ("ois", metrics.ois(scales))):
            pooled[rule] = {name: getattr(scores, name) for name in _REGION_SCORES}
    if matches := [row.objects for row in rows if row.objects is not None]:
        total = metrics.pool_objects(matches)
        pooled |= {name: getattr(total, name) for name in _OBJECT_SCORES}
    return pooled | _class_summary(rows, legend) if with_classes else pooled


def _class_summary(rows: list[Row], legend: Legend) -> dict[str, Any]:
    total = metrics.pool_classes(row.classes for row in rows if row.classes is not None)
    pooled: dict[str, Any] = {
        "mean_iou": total.mean_iou,
        "mean_dice": total.mean_dice,
        "accuracy": total.accuracy,
    }
    for name in _SIMILARITIES:
        if values := [row.similarity[name] for row in rows if name in row.similarity]:
            pooled[name] = fmean(values)
    iou, dice, recall = total.iou, total.dice, total.recall
    pooled["classes"] = {
        legend.name(value): {
            "iou": iou[value],
            "dice": dice[value],
            "accuracy": recall.get(value),
            "pixels": total.actual[value],
            **({"name": legend.names[value]} if value in legend.names else {}),
        }
        for value in total.classes
    }
    return pooled
