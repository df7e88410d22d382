"""Opening a model file of either kind."""

import os

from gpuseg.backends import Device
from gpuseg.classifier.estimator import PixelClassifier
from gpuseg.classifier.storage import load_model
from gpuseg.objects.estimator import ObjectSegmenter


def load_any(
    path: str | os.PathLike[str], *, device: Device = "auto", threads: int | None = None
) -> PixelClassifier | ObjectSegmenter:
    """The estimator of whichever kind the file holds."""
    model = load_model(path)
    if model.kind == "objects":
        return ObjectSegmenter.from_model(model, device=device, threads=threads, name=os.fspath(path))
    return PixelClassifier.from_model(model, device=device, threads=threads)
