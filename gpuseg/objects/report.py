"""The record of training on objects, as text."""

from typing import Any

from gpuseg.classifier import report as stack_report
from gpuseg.objects.zones import ZONE_NAMES


def format_report(report: dict[str, Any]) -> str:
    zones = ", ".join(f"{zone} {ZONE_NAMES[zone]}" for zone in report["classes"])
    heading = f"Learned from {report['n_objects']:,} objects. The classes are their zones: {zones}"
    return f"{heading}\n{stack_report.format_report(report)}"
