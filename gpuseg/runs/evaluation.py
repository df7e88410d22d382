"""Scoring a folder of predictions against a folder of truth."""

from collections.abc import Iterable
from dataclasses import dataclass, field
from pathlib import Path
from statistics import fmean
from typing import Any

import numpy as np

from gpuseg import metrics
from gpuseg.backends import Backend, Device, resolve
from gpuseg.files.errors import PathLike
from gpuseg.files.labels import LabelFile, by_index, decode_labels, shared_colour
from gpuseg.files.legend import Legend, distinct, translate
from gpuseg.files.masks import MaskSet
from gpuseg.files.pairing import pair_files
from gpuseg.metrics import ClassScores, RegionScores

MAX_SCORED_CLASSES = 4096
_REGION_SCORES = ("covering", "pri", "vi", "anmi")
_SIMILARITIES = ("cc", "ssim", "sam", "uqi")


@dataclass
class _Row:
    """The scores of one image, or of one plane of a stack."""

    prediction: Path
    truth: Path
    plane: int | None
    scales: list[RegionScores]
    classes: ClassScores | None = None
    similarity: dict[str, float] = field(default_factory=dict)


def evaluate(
    predictions: PathLike,
    truth: PathLike,
    *,
    ignore: Iterable[str | int] | None = None,
    device: Device = "auto",
    threads: int | None = None,
) -> dict[str, Any]:
    """Pair two folders (or two files) by name and score them; return what ``gpuseg evaluate --json`` prints.

    A truth with no prediction, and a pair that cannot be read or differs in size, is listed under
    ``"failures"``. Raises ValueError if nothing at all pairs up.
    """
    backend = resolve(device, threads)
    pairs, lone_predictions, lone_truths = pair_files(predictions, truth, predictions=True)
    for folder, lone in ((predictions, lone_predictions), (truth, lone_truths)):
        if not pairs and not lone:
            raise ValueError(f"there is no label file in {folder}")
    if not pairs:
        raise ValueError(
            f"none of the {len(lone_predictions):,} files in {predictions} has the name of one of the "
            f"{len(lone_truths):,} in {truth}; a prediction and its truth share a stem, as a.png and a.mat do"
        )
    masks = MaskSet([path for _, path in pairs], ignore, backend.threads, keep_going=True)
    notes = [*masks.notes, *(f"{path}: there is no truth of this name" for path in lone_predictions)]
    failures = [
        {"file": str(path), "error": f"{path}: there is no prediction for it"} for path in lone_truths
    ]

    def attempt(pair: tuple[Path, Path]) -> list[_Row] | str:
        try:
            return masks.failures.get(pair[1]) or _score(*pair, masks, backend)
        except (ValueError, OSError, MemoryError) as error:
            return str(error) or f"{pair[0]}: out of memory"

    rows: list[_Row] = []
    for (prediction, mask), outcome in zip(pairs, backend.map(attempt, pairs), strict=True):
        if isinstance(outcome, str):
            failures.append({"file": str(mask if mask in masks.failures else prediction), "error": outcome})
        elif outcome:
            rows += outcome
        else:
            notes.append(f"{mask}: no pixel is labelled, so there is nothing to score")
    _check_scales(rows)
    with_classes = _share_classes(rows, masks.legend, notes)
    return {
        **(_summary(rows, masks.legend, with_classes) if rows else {}),
        "n_images": len(rows),
        "n_failed": len(failures),
        "device": backend.describe(),
        "failures": failures,
        "notes": notes,
        "images": [_names(row) | _summary([row], masks.legend, with_classes) for row in rows],
    }


def _score(prediction_path: Path, truth_path: Path, masks: MaskSet, backend: Backend) -> list[_Row]:
    prediction, truth = decode_labels(prediction_path), masks.load(truth_path)
    if _shape(prediction) != _shape(truth):
        raise ValueError(
            f"{prediction_path}: its shape is {_shape(prediction)}, but {truth_path} has {_shape(truth)}"
        )
    values = masks.conform(prediction)
    # Two indices of one colour are still two regions.
    regions = by_index(prediction) if shared_colour(prediction.palette or {}) else prediction.values
    by_class = not (prediction.regions or truth.regions) and len(masks.legend.classes) <= MAX_SCORED_CLASSES
    # Both sides become (planes, alternatives, H, W).
    shape = (int(np.prod(_shape(truth)[:-2])), -1, *values.shape[-2:])
    rows = []
    for plane, (scales, said, true) in enumerate(
        zip(*(a.reshape(shape) for a in (regions, values, truth.values)), strict=True)
    ):
        if true.max() < 0:
            continue
        scores = [metrics.region_scores(scale, true, ignore=-1, device=backend) for scale in scales]
        row = _Row(prediction_path, truth_path, plane if shape[0] > 1 else None, scores)
        if by_class:
            row.classes = metrics.class_scores(said[0], true[0], ignore=masks.ignored, device=backend)
            row.similarity = _similarity(said[0], true[0], masks.legend, backend)
        rows.append(row)
    return rows


def _shape(file: LabelFile) -> tuple[int, ...]:
    """The shape of what was segmented."""
    planes = () if file.alternatives else tuple(length for length in file.grid.shape[:-2] if length > 1)
    return (*planes, *file.grid.shape[-2:])


def _similarity(said: np.ndarray, true: np.ndarray, legend: Legend, backend: Backend) -> dict[str, float]:
    """CC, SSIM, SAM and UQI of the maps drawn in grey levels 1, 2, ... in the order of the classes."""
    classes = np.array(legend.classes)

    def levels(labels: np.ndarray) -> np.ndarray:
        found = distinct(labels)
        ranks = np.where(np.isin(found, classes), np.searchsorted(classes, found) + 1, 0)
        return translate(labels, found, ranks.astype(np.uint16))

    labelled = true >= 0
    # Unlabelled pixels are blank in both maps, so that what was predicted there reaches no window.
    pair = levels(said) * labelled, levels(true)
    options: dict[str, Any] = {"mask": None if labelled.all() else labelled, "device": backend}
    scores = {"cc": metrics.cc(*pair, **options), "sam": metrics.sam(*pair, **options)}
    if labelled[4:-4, 4:-4].any() or labelled.all():  # Windows need a labelled centre.
        scores["ssim"] = metrics.ssim(*pair, data_range=max(1, len(classes) - 1), **options)
        scores["uqi"] = metrics.uqi(*pair, **options)
    return scores


def _check_scales(rows: list[_Row]) -> None:
    """ODS takes one scale for all images, so they need the same number."""
    if odd := next((row for row in rows if len(row.scales) != len(rows[0].scales)), None):
        raise ValueError(
            f"{rows[0].prediction} and {odd.prediction} hold {len(rows[0].scales)} and {len(odd.scales)} "
            "scales; give every prediction the same number"
        )


def _share_classes(rows: list[_Row], legend: Legend, notes: list[str]) -> bool:
    """Whether the predictions name the truth's classes, as most of their values then do."""
    scores = [row.classes for row in rows if row.classes is not None]
    if not scores:
        return False
    if len(scores) < len(rows):
        notes.append("there are no class scores, since some of the files hold regions and not classes")
        return False
    predicted = sorted(metrics.pool_classes(scores).predicted)
    foreign = sorted(set(predicted) - set(legend.classes))
    if foreign and 2 * len(foreign) >= len(predicted):
        notes.append(
            f"there are no class scores, since the predictions hold {_some(predicted, Legend.of(predicted))} "
            f"and the truth holds {_some(list(legend.classes), legend)}"
        )
        return False
    return True


def _some(values: list[int], legend: Legend) -> str:
    return ", ".join(map(legend.name, values[:6])) + (", ..." if len(values) > 6 else "")


def _names(row: _Row) -> dict[str, Any]:
    names: dict[str, Any] = {
        "name": row.truth.stem,
        "prediction": str(row.prediction),
        "truth": str(row.truth),
    }
    return names if row.plane is None else names | {"plane": row.plane}


def _summary(rows: list[_Row], legend: Legend, with_classes: bool) -> dict[str, Any]:
    """The pooled scores. With several scales in each prediction, the plain names are the ODS scores."""
    scales = [row.scales for row in rows]
    best = metrics.ods(scales)
    summary: dict[str, Any] = {name: getattr(best, name) for name in _REGION_SCORES}
    if len(scales[0]) > 1:
        for rule, scores in (("ods", best), ("ois", metrics.ois(scales))):
            summary[rule] = {name: getattr(scores, name) for name in _REGION_SCORES}
    if with_classes:
        pooled = metrics.pool_classes(row.classes for row in rows if row.classes is not None)
        summary |= {"mean_iou": pooled.mean_iou, "mean_dice": pooled.mean_dice, "accuracy": pooled.accuracy}
        for name in _SIMILARITIES:
            if values := [row.similarity[name] for row in rows if name in row.similarity]:
                summary[name] = fmean(values)
        iou, dice, recall = pooled.iou, pooled.dice, pooled.recall
        summary["classes"] = {
            legend.name(c): {
                "iou": iou[c],
                "dice": dice[c],
                "accuracy": recall.get(c),
                "pixels": pooled.actual[c],
            }
            for c in pooled.classes
        }
    return summary
