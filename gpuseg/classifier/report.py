"""The record of a training run, as plain data and as text."""

import textwrap
from typing import TYPE_CHECKING, Any

import numpy as np

from gpuseg.classifier.calibration import area_ratios, class_iou
from gpuseg.classifier.folds import Folds, count_patches, patches_of
from gpuseg.classifier.model import LEARNERS
from gpuseg.classifier.presets import Options

if TYPE_CHECKING:
    from gpuseg.classifier.stacking import Trained
    from gpuseg.classifier.survey import Survey

_ENOUGH_PATCHES = 10
_LARGEST_ERROR = 0.06
_USEFUL_FEATURES = 20
_PRINTED_FEATURES = 6
_DENSE = (
    "Each score is the IoU on pixels that the learner did not see. It is about what to expect of new images "
    "like these."
)
_SCRIBBLES = (
    "Each score is the IoU on scribbles that the learner did not see, and not that of whole images. Strokes in "
    "easy places raise it and corrections of errors lower it, so it may fall while the model improves."
)


def make_report(
    found: "Survey", folds: Folds, trained: "Trained", options: Options, normalize: str, device: str
) -> dict[str, Any]:
    """Lists run over the classes. The IoU of a class that no fold could both learn and hold out is None."""
    labels = found.samples.labels[trained.rows]
    places = found.samples.places[trained.rows]
    weights = found.samples.weights
    learners = {}
    for learner, predicted in zip(LEARNERS, trained.predicted, strict=True):
        scores = class_iou(labels, predicted, weights)
        library = "xgboost" if learner == "stack" else learner
        learners[learner] = {
            "iou": _plain(scores),
            "mean_iou": float(np.nanmean(scores)) if len(predicted) else None,
            "area": _plain(area_ratios(labels, predicted, weights)),
            "device": getattr(trained.placement, library),
            "settings": dict(trained.settings[library]),
        }
    patches = count_patches(places, labels, len(weights))
    errors = iou_errors(labels, trained.predicted[-1], weights, patches_of(places))
    names = found.extractor.features.names
    shares = trained.gains / (trained.gains.sum() or 1)
    useful = np.argsort(-shares, kind="stable")[:_USEFUL_FEATURES]
    return {
        "preset": options.preset,
        "tuned": options.tune,
        "normalize": normalize,
        "classes": found.classes.tolist(),
        "colours": options.colours,
        "labelled_pixels": found.counts.tolist(),
        "scribbles": found.scribbles,
        "n_images": found.n_images,
        "n_samples": len(found.samples.labels),
        "n_features": found.extractor.n_features,
        "features_device": device,
        "folds": folds.description,
        "meaning": _SCRIBBLES if found.scribbles else _DENSE,
        **learners,
        "patches": patches.round(1).tolist(),
        "iou_error": _plain(errors),
        "reliable": ((patches >= _ENOUGH_PATCHES) & (errors <= _LARGEST_ERROR)).tolist(),
        "useful_features": {names[index]: float(shares[index]) for index in useful if shares[index]},
        "notes": found.notes,
    }


def iou_errors(
    labels: np.ndarray, predicted: np.ndarray, weights: np.ndarray, patches: np.ndarray
) -> np.ndarray:
    """The standard error of each class's IoU, as a ratio of two sums over independent ``patches``."""
    errors = np.full(len(weights), np.nan)
    for label in np.unique(labels):
        is_true = labels == label
        is_found = predicted == label
        union = np.flatnonzero(is_true | is_found)
        sizes = weights[labels[union]]
        hits = (is_true & is_found)[union]
        residuals = np.bincount(patches[union], sizes * (hits - np.average(hits, weights=sizes)))
        errors[label] = np.linalg.norm(residuals) / sizes.sum()
    return errors


def _plain(values: np.ndarray) -> list[float | None]:
    return [None if np.isnan(value) else float(value) for value in values]


def format_report(report: dict[str, Any]) -> str:
    """The ``report_`` of a :class:`PixelClassifier` as text.

    Parameters
    ----------
    report : dict
        As ``fit`` made it, or as a model file of any version holds it.

    Returns
    -------
    str
        A table of held-out IoU by class and learner, what the scores mean, and the most useful features.

    Examples
    --------
    >>> import skimage.data, gpuseg
    >>> image = skimage.data.coins()[:96, :128]
    >>> text = format_report(gpuseg.PixelClassifier().fit(image, image > 150).report_)
    >>> "Held-out IoU" in text
    True
    """
    lines = [
        f"Preset {report['preset']}: {report['n_samples']:,} samples of {report['n_features']} features "
        f"from {report['n_images']:,} image{'s' * (report['n_images'] > 1)}"
        + ", each scaled by itself"
        * (report.get("normalize") == "image"),
        f"Held-out IoU, from {report['folds']}:",
        *_table(report),
    ]
    remarks = [report.get("meaning", "")]
    if not all(report.get("reliable", ())):
        remarks.append(
            f"? marks scores that rest on too little to be quoted: under {_ENOUGH_PATCHES} separate patches, or a "
            f"standard error over {_LARGEST_ERROR}. Label those classes in more places."
        )
    lines += [line for remark in remarks for line in textwrap.wrap(remark, 100)]
    if useful := list(report.get("useful_features", {}).items())[:_PRINTED_FEATURES]:
        lines += ["Most useful features:", *(f"{share:6.1%}  {name}" for name, share in useful)]
    if report["tuned"]:
        for learner in LEARNERS:
            settings = report[learner]["settings"].items()
            lines.append(f"Tuned {learner}: " + ", ".join(f"{name} {value}" for name, value in settings))
    return "\n".join([*lines, *(f"Note: {note}" for note in report["notes"])])


def _table(report: dict[str, Any]) -> list[str]:
    def score(value: float | None) -> str:
        return "-" if value is None else f"{value:.3f}"

    learners = [report[learner] for learner in LEARNERS]
    reliable = report.get("reliable", [True] * len(report["classes"]))
    rows = [["class", "pixels", *LEARNERS, ""]]
    for index, value in enumerate(report["classes"]):
        name = f"#{value:06X}" if report["colours"] else str(value)
        scores = (score(entry["iou"][index]) for entry in learners)
        rows.append([name, f"{report['labelled_pixels'][index]:,}", *scores, "?" * (not reliable[index])])
    rows.append(["mean", "", *(score(entry["mean_iou"]) for entry in learners), "?" * (not all(reliable))])
    rows.append(["ran on", "", *(entry["device"] for entry in learners), ""])
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    return [
        "  ".join([row[0].ljust(widths[0]), *map(str.rjust, row[1:], widths[1:])]).rstrip() for row in rows
    ]
