"""Scores of a partition, in which ids do not matter, by the rules of the Berkeley benchmark.

Arbelaez, Maire, Fowlkes and Malik, "Contour detection and hierarchical image segmentation", TPAMI 2011.
"""

from collections.abc import Callable, Iterable, Sequence
from functools import cached_property
from statistics import fmean
from typing import Any, NamedTuple

import numpy as np

from gpuseg.backends import Device
from gpuseg.metrics.contingency import Ignore, Table, tabulate
from gpuseg.metrics.information import nmi_from_entropies


class RegionScores(NamedTuple):
    """The scores of one segmentation, or of a data set."""

    anmi: float
    covering: float
    pri: float
    vi: float
    area: int
    """The pixels scored, summed over the truths: the weight of ``covering`` when scores are pooled."""


def region_scores(
    labels: Any,
    truth: Any,
    *,
    mask: Any = None,
    ignore: Ignore = None,
    device: Device = "auto",
    threads: int | None = None,
) -> RegionScores:
    """ANMI, covering, PRI and VI from one pass over the pixels.

    Parameters
    ----------
    labels : array of whole numbers
        A label map of any shape. Every id is a region, 0 and negative ones too.
    truth : array, or list of arrays
        One map of that shape, or several: a list, or an array with one more leading axis.
    mask : bool array, optional
        The pixels to score.
    ignore : int or ints, optional
        Values of ``truth`` whose pixels are not scored.

    Examples
    --------
    >>> region_scores([1, 1, 2, 2], [7, 7, 7, 7]).covering
    0.5
    """
    area, scores = _mean([_nmi, _covering, _rand, _vi], labels, truth, mask, ignore, device, threads)
    return RegionScores(scores[0], scores[1], scores[2], scores[3], area)


def nmi(
    labels: Any,
    truth: Any,
    *,
    mask: Any = None,
    ignore: Ignore = None,
    device: Device = "auto",
    threads: int | None = None,
) -> float:
    """Mutual information over the geometric mean of the entropies, in 0..1; over several truths its mean.

    It is 1 if both maps are constant, and 0 if only one is. Arguments are those of :func:`region_scores`.
    """
    return _mean([_nmi], labels, truth, mask, ignore, device, threads)[1][0]


def anmi(
    labels: Any,
    truth: Any,
    *,
    mask: Any = None,
    ignore: Ignore = None,
    device: Device = "auto",
    threads: int | None = None,
) -> float:
    """The mean :func:`nmi` against several maps (Wattuya and Jiang 2008, Eq. 2)."""
    return nmi(labels, truth, mask=mask, ignore=ignore, device=device, threads=threads)


def covering(
    labels: Any,
    truth: Any,
    *,
    mask: Any = None,
    ignore: Ignore = None,
    device: Device = "auto",
    threads: int | None = None,
) -> float:
    """The best IoU that each true region has with a region of ``labels``, averaged by area over all truths.

    Arguments are those of :func:`region_scores`.
    """
    return _mean([_covering], labels, truth, mask, ignore, device, threads)[1][0]


def rand_index(
    labels: Any,
    truth: Any,
    *,
    mask: Any = None,
    ignore: Ignore = None,
    device: Device = "auto",
    threads: int | None = None,
) -> float:
    """The share of pixel pairs that both maps join or both part; over several truths its mean, the PRI.

    Arguments are those of :func:`region_scores`.
    """
    return _mean([_rand], labels, truth, mask, ignore, device, threads)[1][0]


def variation_of_information(
    labels: Any,
    truth: Any,
    *,
    mask: Any = None,
    ignore: Ignore = None,
    device: Device = "auto",
    threads: int | None = None,
) -> float:
    """The sum of both conditional entropies, in bits; the mean if there are several truths. Lower is better.

    Arguments are those of :func:`region_scores`.
    """
    return _mean([_vi], labels, truth, mask, ignore, device, threads)[1][0]


def pool_regions(scores: Iterable[RegionScores]) -> RegionScores:
    """The scores of a data set from those of its images: covering is weighted by area, the rest are means."""
    rows = list(scores)
    if not rows:
        raise ValueError("scores is empty; pass the region_scores of at least one image")
    anmis, coverings, pris, vis, areas = zip(*rows, strict=True)
    return RegionScores(fmean(anmis), fmean(coverings, areas), fmean(pris), fmean(vis), sum(areas))


def ods(scores: Iterable[Sequence[RegionScores]]) -> RegionScores:
    """Each score at the one scale that is best for the data set. ``scores[image][scale]`` is the input."""
    images = list(scores)
    counts = sorted({len(scales) for scales in images})
    if len(counts) != 1:
        raise ValueError(f"scores has images with {counts} scales; pass the same scales for every image")
    return _best([pool_regions(scale) for scale in zip(*images, strict=True)])


def ois(scores: Iterable[Sequence[RegionScores]]) -> RegionScores:
    """Each score with the best scale chosen for each image. ``scores[image][scale]`` is the input."""
    return pool_regions(map(_best, scores))


def _best(scales: Sequence[RegionScores]) -> RegionScores:
    if not scales:
        raise ValueError("scores has an image with no scales; pass its region_scores at one scale or more")
    anmis, coverings, pris, vis, areas = zip(*scales, strict=True)
    return RegionScores(max(anmis), max(coverings), max(pris), min(vis), areas[0])


class _Overlaps:
    """A table with the region sizes that the scores share."""

    def __init__(self, table: Table) -> None:
        self.xp = xp = table.xp
        self.counts = table.counts
        self.area = float(table.counts.sum())
        self.rows, self.columns = table.rows, table.columns
        self.row_sizes = xp.bincount(self.rows, self.counts)
        self.column_sizes = xp.bincount(self.columns, self.counts)

    @cached_property
    def entropies(self) -> list[Any]:
        """Of the labels, of the truth and of both, in bits."""
        parts = (self.row_sizes, self.column_sizes, self.counts)
        sums = ((sizes * self.xp.log2(self.area / self.xp.maximum(sizes, 1.0))).sum() for sizes in parts)
        return [np.float64(float(total) / self.area) for total in sums]


def _mean(
    formulas: list[Callable[[_Overlaps], float]], labels: Any, truth: Any, *options: Any
) -> tuple[int, list[float]]:
    """The area scored, and each formula's mean over the truths."""
    backend, tables = tabulate(labels, truth, *options)
    with backend.active():
        overlaps = [_Overlaps(table) for table in tables if len(table.counts)]
        if not overlaps:
            raise ValueError("truth holds only ignored values, so there is nothing to score")
        areas = [one.area for one in overlaps]
        means = [fmean([f(one) for one in overlaps], areas if f is _covering else None) for f in formulas]
    return int(sum(areas)), means


def _nmi(table: _Overlaps) -> float:
    return float(nmi_from_entropies(np, *table.entropies))


def _vi(table: _Overlaps) -> float:
    first, second, joint = table.entropies
    return max(0.0, float(2 * joint - first - second))


def _rand(table: _Overlaps) -> float:
    rows, columns, cells = (float((s * s).sum()) for s in (table.row_sizes, table.column_sizes, table.counts))
    return 1 - (rows + columns - 2 * cells) / max(table.area * (table.area - 1), 1)


def _covering(table: _Overlaps) -> float:
    unions = table.row_sizes[table.rows] + table.column_sizes[table.columns] - table.counts
    best = table.xp.zeros(len(table.column_sizes))
    # CuPy's atomic maximum rounds doubles to float32. Positive doubles order as their bits do.
    table.xp.maximum.at(best.view(np.uint64), table.columns, (table.counts / unions).view(np.uint64))
    return float((best * table.column_sizes).sum()) / table.area
