"""Score predictions against the truth."""

import argparse
import json
from typing import Any

from gpuseg.cli.console import counted, printable, say
from gpuseg.cli.options import add_device_options, add_reading_options, reading_of
from gpuseg.cli.train import add_mask_options

_TITLES = {
    "precision": "Precision",
    "recall": "Recall",
    "f1": "F1",
    "panoptic_quality": "PQ",
    "covering": "Covering",
    "pri": "PRI",
    "vi": "VI (bits)",
    "anmi": "ANMI",
    "mean_iou": "Mean IoU",
    "mean_dice": "Mean Dice",
    "accuracy": "Accuracy",
    "cc": "CC",
    "ssim": "SSIM",
    "sam": "SAM (rad)",
    "uqi": "UQI",
}


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("predictions", metavar="PREDICTIONS", help="a folder of label files, or one file")
    parser.add_argument(
        "truth", metavar="TRUTH", help="the masks, polygons or BSDS .mat files of the same names"
    )
    add_mask_options(parser)
    parser.add_argument(
        "--ndim",
        type=int,
        choices=(2, 3),
        help="2 scores each plane; 3 each volume, and takes a folder of slices for one (default: as predicted)",
    )
    parser.add_argument(
        "--json", action="store_true", help="print one JSON object, with a row for each image"
    )
    add_reading_options(parser)
    add_device_options(parser)


def run(options: argparse.Namespace) -> int:
    from gpuseg.runs.evaluation import evaluate

    report = evaluate(
        options.predictions,
        options.truth,
        ignore=options.ignore,
        empty=options.empty,
        field=options.field,
        objects=options.objects,
        ndim=options.ndim,
        reading=reading_of(options),
        device=options.device,
        threads=options.threads,
    )
    say(f"device: {report['device']}")
    for note in report["notes"]:
        say(f"note: {note}")
    for failure in report["failures"]:
        say(f"failed: {failure['error']}")
    if options.json:
        print(json.dumps(report, indent=2))
    elif report["n_images"]:
        print("\n".join(_table(report)))
    if not report["n_images"]:
        raise ValueError("no image could be scored")
    return 1 if report["failures"] else 0


def _table(report: dict[str, Any]) -> list[str]:
    left_out = f"; {report['n_failed']:,} failed and not in these scores" if report["n_failed"] else ""
    lines = [f"{counted(report['n_images'], 'image')} scored{left_out}", ""]
    columns = [report["ods"], report["ois"]] if "ois" in report else [report]
    if "ois" in report:
        lines.append(_line("", "ODS", "OIS"))
    lines += [_line(title, *(c[key] for c in columns)) for key, title in _TITLES.items() if key in columns[0]]
    if "classes" in report:
        lines += ["", _line("Class", "IoU", "Dice", "Accuracy", "Pixels")]
        for name, row in report["classes"].items():
            line = _line(name, row["iou"], row["dice"], row["accuracy"], f"{row['pixels']:,}")
            lines.append(f"{line}  {printable(row.get('name', ''))}".rstrip())
    if "f1" in report:
        lines += [
            "",
            f"At an IoU of 0.5: {report['true_positives']:,} objects found, "
            f"{report['false_negatives']:,} missed and {report['false_positives']:,} false",
        ]
    return lines


def _line(title: str, *cells: float | str | None) -> str:
    shown = (f"{cell:.4f}" if isinstance(cell, float) else cell or "-" for cell in cells)
    return f"{title:<10}" + "".join(f"{cell:>13}" for cell in shown)
