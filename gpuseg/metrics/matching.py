"""Scores of numbered objects, in which an object is found if a predicted one overlaps it well enough."""

from collections.abc import Iterable
from dataclasses import astuple, dataclass
from typing import Any

import numpy as np

from gpuseg.backends import Device
from gpuseg.core.arguments import real_number
from gpuseg.metrics.contingency import Table, tabulate


@dataclass(frozen=True)
class ObjectScores:
    """Counts of objects, and the scores that follow from them. Each score is 0 where nothing was matched."""

    true_positives: int
    false_positives: int
    false_negatives: int
    matched_iou: float
    """The sum of the IoUs of the matched pairs."""

    @property
    def precision(self) -> float:
        return self.true_positives / max(self.true_positives + self.false_positives, 1)

    @property
    def recall(self) -> float:
        return self.true_positives / max(self.true_positives + self.false_negatives, 1)

    @property
    def f1(self) -> float:
        return (
            2
            * self.true_positives
            / max(2 * self.true_positives + self.false_positives + self.false_negatives, 1)
        )

    @property
    def mean_matched_iou(self) -> float:
        return self.matched_iou / max(self.true_positives, 1)

    @property
    def panoptic_quality(self) -> float:
        return self.f1 * self.mean_matched_iou


def matching(
    labels: Any,
    truth: Any,
    threshold: float = 0.5,
    *,
    mask: Any = None,
    device: Device = "auto",
    threads: int | None = None,
) -> ObjectScores:
    """Precision, recall, F1 and panoptic quality, as StarDist's ``matching`` defines them.

    Objects are paired one to one so that most pairs reach the ``threshold``, and then for the highest total IoU.

    Parameters
    ----------
    labels : array of whole numbers
        The predicted objects, in any number of dimensions. 0 and negative values are the background.
    truth : array, or list of arrays
        One map of that shape, or several, whose counts are pooled. Negative values are not scored.
    threshold : float
        The least intersection over union of a match.
    mask : bool array, optional
        The pixels to score.
    device, threads
        Where it runs, and on how many CPU threads.

    Examples
    --------
    >>> import numpy as np, gpuseg
    >>> scores = gpuseg.metrics.matching(np.array([[1, 1, 1, 0, 2]]), np.array([[7, 7, 0, 0, 0]]))
    >>> scores.precision, scores.recall
    (0.5, 1.0)
    """
    threshold = real_number(threshold, "threshold", 0, 1)
    backend, tables = tabulate(labels, truth, mask, None, device, threads)
    with backend.active():
        return pool_objects(_match(table.on_host(backend), threshold) for table in tables)


def pool_objects(scores: Iterable[ObjectScores]) -> ObjectScores:
    """The scores of several images together, in which every object counts alike."""
    rows = [astuple(one) for one in scores]
    if not rows:
        raise ValueError("scores is empty; pass the result of matching for at least one image")
    return ObjectScores(*map(sum, zip(*rows, strict=True)))


def _match(table: Table, threshold: float) -> ObjectScores:
    is_scored = table.truth_ids[table.columns] >= 0
    rows, columns, counts = (array[is_scored] for array in (table.rows, table.columns, table.counts))
    predicted = np.bincount(rows, counts, len(table.label_ids)) * (table.label_ids > 0)
    actual = np.bincount(columns, counts, len(table.truth_ids)) * (table.truth_ids > 0)
    n_predicted = int(np.count_nonzero(predicted))
    n_actual = int(np.count_nonzero(actual))
    of_objects = (predicted[rows] > 0) & (actual[columns] > 0)
    rows, columns, counts = (array[of_objects] for array in (rows, columns, counts))
    iou = counts / (predicted[rows] + actual[columns] - counts)
    is_close = iou >= threshold
    matched = _best_pairs(rows[is_close], columns[is_close], iou[is_close], most=threshold > 0)
    # At a threshold of 0, objects that do not overlap at all are a match too.
    n_matched = len(matched) if threshold else min(n_predicted, n_actual)
    return ObjectScores(n_matched, n_predicted - n_matched, n_actual - n_matched, float(matched.sum()))


def _best_pairs(rows: np.ndarray, columns: np.ndarray, iou: np.ndarray, *, most: bool) -> np.ndarray:
    """The IoUs of the one-to-one pairs with the highest total; of the ``most`` pairs there can be, if that is set."""
    is_free = (np.bincount(rows)[rows] == 1) & (np.bincount(columns)[columns] == 1)
    if is_free.all():
        return iou
    from scipy.sparse import csr_array, eye_array, hstack
    from scipy.sparse.csgraph import min_weight_full_bipartite_matching

    rows, columns = (
        np.unique(ids[~is_free], return_inverse=True)[1].astype(np.int32) for ids in (rows, columns)
    )
    contested = iou[~is_free]
    n_rows = int(rows.max()) + 1
    # Each row also has a column of its own, which stands for no match and gains 1.
    gains = csr_array((1 + most * n_rows + contested, (rows, columns)))
    chosen = min_weight_full_bipartite_matching(hstack([gains, eye_array(n_rows)], "csr"), maximize=True)[1]
    return np.concatenate([iou[is_free], contested[chosen[rows] == columns]])
