"""Image segmentation on NVIDIA GPUs, with a fast CPU fallback."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

__version__ = "0.3.0"

# Each name is imported on first use, which keeps `import gpuseg` and `gpuseg --help` quick.
_HOMES = {
    "LiveClassifier": "live.classifier",
    "ObjectSegmenter": "objects.estimator",
    "PixelClassifier": "classifier.estimator",
    "Scribbles": "live.scribbles",
    "Segmentation": "consensus.result",
    "canny": "ops.canny",
    "coassociation": "ops.coassociation",
    "ensemble": "consensus.api",
    "felzenszwalb": "ops.felzenszwalb",
    "format_report": "classifier.report",
    "fuse": "consensus.api",
    "gabor": "ops.gabor",
    "gabor_bank": "ops.gabor",
    "measure": "regions.measure",
    "random_walker": "ops.random_walker",
    "read_image": "files.images",
    "read_labels": "files.labels",
    "roberts": "ops.roberts",
    "segment": "consensus.api",
    "segment_many": "consensus.api",
    "split_objects": "objects.split",
}
_SUBPACKAGES = ("metrics", "runs")
__all__ = [*_HOMES, *_SUBPACKAGES]

if TYPE_CHECKING:
    from gpuseg import metrics as metrics
    from gpuseg import runs as runs
    from gpuseg.classifier.estimator import PixelClassifier as PixelClassifier
    from gpuseg.classifier.report import format_report as format_report
    from gpuseg.consensus.api import ensemble as ensemble
    from gpuseg.consensus.api import fuse as fuse
    from gpuseg.consensus.api import segment as segment
    from gpuseg.consensus.api import segment_many as segment_many
    from gpuseg.consensus.result import Segmentation as Segmentation
    from gpuseg.files.images import read_image as read_image
    from gpuseg.files.labels import read_labels as read_labels
    from gpuseg.live.classifier import LiveClassifier as LiveClassifier
    from gpuseg.live.scribbles import Scribbles as Scribbles
    from gpuseg.objects.estimator import ObjectSegmenter as ObjectSegmenter
    from gpuseg.objects.split import split_objects as split_objects
    from gpuseg.ops.canny import canny as canny
    from gpuseg.ops.coassociation import coassociation as coassociation
    from gpuseg.ops.felzenszwalb import felzenszwalb as felzenszwalb
    from gpuseg.ops.gabor import gabor as gabor
    from gpuseg.ops.gabor import gabor_bank as gabor_bank
    from gpuseg.ops.random_walker import random_walker as random_walker
    from gpuseg.ops.roberts import roberts as roberts
    from gpuseg.regions.measure import measure as measure


def __getattr__(name: str) -> Any:
    if name in _SUBPACKAGES:
        return import_module(f"gpuseg.{name}")
    if name not in _HOMES:
        raise AttributeError(f"module 'gpuseg' has no attribute {name!r}")
    globals()[name] = getattr(import_module(f"gpuseg.{_HOMES[name]}"), name)
    return globals()[name]


def __dir__() -> list[str]:
    return sorted([*__all__, "__version__"])
