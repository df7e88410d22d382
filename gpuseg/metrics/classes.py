"""Scores of a class map, in which a pixel is right if it has the truth's value."""

from collections import Counter
from collections.abc import Iterable
from dataclasses import dataclass
from statistics import fmean
from typing import Any

import numpy as np

from gpuseg.backends import Device
from gpuseg.core.arguments import ignored_values
from gpuseg.metrics.contingency import Ignore, tabulate


@dataclass(frozen=True)
class ClassScores:
    """Pixel counts by class value, and the scores that follow from them.

    The classes are the values that the truth holds or that were predicted on a scored pixel.
    """

    correct: Counter[int]
    predicted: Counter[int]
    actual: Counter[int]

    @property
    def classes(self) -> list[int]:
        return sorted(self.predicted.keys() | self.actual.keys())

    @property
    def iou(self) -> dict[int, float]:
        """Intersection over union, by class."""
        return {
            c: self.correct[c] / (self.predicted[c] + self.actual[c] - self.correct[c]) for c in self.classes
        }

    @property
    def dice(self) -> dict[int, float]:
        """The Dice coefficient, by class."""
        return {c: 2 * self.correct[c] / (self.predicted[c] + self.actual[c]) for c in self.classes}

    @property
    def recall(self) -> dict[int, float]:
        """The accuracy on each class that the truth holds."""
        return {c: self.correct[c] / self.actual[c] for c in sorted(self.actual)}

    @property
    def mean_iou(self) -> float:
        return fmean(self.iou.values())

    @property
    def mean_dice(self) -> float:
        return fmean(self.dice.values())

    @property
    def accuracy(self) -> float:
        """The share of scored pixels that are right."""
        return self.correct.total() / self.actual.total()


def class_scores(
    labels: Any,
    truth: Any,
    *,
    mask: Any = None,
    ignore: Ignore = None,
    device: Device = "auto",
    threads: int | None = None,
) -> ClassScores:
    """IoU, Dice and accuracy, per class and overall, from one pass over the pixels.

    Parameters
    ----------
    labels : array of whole numbers
        The predicted class values. A negative or ignored one is a wrong answer, but not a class.
    truth : array, or list of arrays
        One map of that shape, or several, whose counts are pooled. Negative values are not scored.
    mask : bool array, optional
        The pixels to score.
    ignore : int or ints, optional
        Values of ``truth`` whose pixels are not scored. Colours are packed 0xRRGGBB.

    Examples
    --------
    >>> class_scores([3, 3, 7, 7], [3, 7, 7, -1]).iou
    {3: 0.5, 7: 0.5}
    """
    ignored = ignored_values(ignore)
    backend, tables = tabulate(labels, truth, mask, ignored, device, threads)
    scores = ClassScores(Counter(), Counter(), Counter())
    for table in tables:
        with backend.active():
            table = table.on_host(backend)
        said, true, counts = table.cells()
        scored = counts * (true >= 0)
        _add(scores.actual, table.truth_ids, table.columns, scored)
        _add(scores.correct, table.truth_ids, table.columns, scored * (said == true))
        _add(scores.predicted, table.label_ids, table.rows, scored * (said >= 0))
    for value in ignored:
        del scores.predicted[value]
    if not scores.actual:
        raise ValueError("truth holds only negative or ignored values, so there is nothing to score")
    return scores


def pool_classes(scores: Iterable[ClassScores]) -> ClassScores:
    """The scores of a data set from those of its images, as if all pixels were in one image."""
    total = ClassScores(Counter(), Counter(), Counter())
    for one in scores:
        total.correct.update(one.correct)
        total.predicted.update(one.predicted)
        total.actual.update(one.actual)
    if not total.actual:
        raise ValueError("scores is empty; pass the class_scores of at least one image")
    return total


def iou(
    labels: Any,
    truth: Any,
    *,
    mask: Any = None,
    ignore: Ignore = None,
    device: Device = "auto",
    threads: int | None = None,
) -> float:
    """The mean over classes of intersection over union. See :func:`class_scores` for the arguments."""
    return class_scores(labels, truth, mask=mask, ignore=ignore, device=device, threads=threads).mean_iou


def dice(
    labels: Any,
    truth: Any,
    *,
    mask: Any = None,
    ignore: Ignore = None,
    device: Device = "auto",
    threads: int | None = None,
) -> float:
    """The mean over classes of the Dice coefficient. See :func:`class_scores` for the arguments."""
    return class_scores(labels, truth, mask=mask, ignore=ignore, device=device, threads=threads).mean_dice


def accuracy(
    labels: Any,
    truth: Any,
    *,
    mask: Any = None,
    ignore: Ignore = None,
    device: Device = "auto",
    threads: int | None = None,
) -> float:
    """The share of pixels with the right class. See :func:`class_scores` for the arguments."""
    return class_scores(labels, truth, mask=mask, ignore=ignore, device=device, threads=threads).accuracy


def _add(totals: Counter[int], ids: np.ndarray, codes: np.ndarray, counts: np.ndarray) -> None:
    sums = np.bincount(codes, counts).astype(np.int64)
    (found,) = sums.nonzero()
    totals.update(dict(zip(ids[found].tolist(), sums[found].tolist(), strict=True)))
