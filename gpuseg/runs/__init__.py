"""Data set runs: folders of files through either pipeline, on one device or many, resumable at any moment."""

from gpuseg.runs.api import predict, segment
from gpuseg.runs.record import Outcome, Progress, Summary

__all__ = ["Outcome", "Progress", "Summary", "predict", "segment"]
