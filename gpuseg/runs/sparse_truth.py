"""Telling from the predictions whether the zeros of a truth are a background, or were never labelled."""

from dataclasses import astuple, dataclass

import numpy as np

from gpuseg import metrics
from gpuseg.files.errors import PathLike
from gpuseg.files.masks import MaskSet


@dataclass(frozen=True)
class EmptyPlanes:
    """Counts of pixels in the planes where the truth holds only zeros, and in the others."""

    n_planes: int
    size: int
    predicted: int
    """Of the pixels that were predicted as anything but 0."""
    other_size: int
    other_predicted: int
    other_confirmed: int
    """Of those, the ones where the truth is not 0 either."""

    @classmethod
    def of(cls, said: np.ndarray, true: np.ndarray) -> "EmptyPlanes":
        empty = empty_planes(true)
        labelled = true >= 0
        predicted = (said > 0) & labelled
        return cls(
            n_planes=int(empty.sum()),
            size=int(labelled[empty].sum()),
            predicted=int(predicted[empty].sum()),
            other_size=int(labelled[~empty].sum()),
            other_predicted=int(predicted[~empty].sum()),
            other_confirmed=int((predicted & (true > 0)).sum()),
        )


def empty_planes(truth: np.ndarray) -> np.ndarray:
    """For each plane, whether 0 is its only class."""
    return np.asarray(truth.max(axis=(-2, -1)) == 0)


def refuse_empty_planes(counts: list[EmptyPlanes], truth: PathLike) -> None:
    """Refuse if a prediction that is mostly right elsewhere finds about as much where the truth has nothing."""
    if not counts:
        return
    total = EmptyPlanes(*np.sum([astuple(one) for one in counts], axis=0).tolist())
    is_trusted = 2 * total.other_confirmed > total.other_predicted
    if is_trusted and 2 * total.predicted * total.other_size > total.other_predicted * total.size:
        raise ValueError(
            f"{truth}: {total.n_planes:,} of the planes or images hold only zeros, though about as much is "
            "predicted there as in the others; pass --empty unlabelled if nobody labelled them, or "
            "--empty background if they show nothing"
        )


def refuse_scribbles(masks: MaskSet, canvas: int | None, scores: list[metrics.ClassScores]) -> None:
    """Refuse a truth whose ``canvas`` seems to be unlabelled. Without class ``scores``, only its shapes can tell."""
    if canvas is None or len(masks.legend.classes) <= 2:
        return
    if scores:
        total = metrics.pool_classes(scores)
        n_pixels = total.actual.total()
        share = total.actual[canvas] / n_pixels
        n_painted = n_pixels - total.actual[canvas]
        n_predicted = total.predicted.total() - total.predicted[canvas]
        finds_the_painted = 2 * (total.correct.total() - total.correct[canvas]) > n_painted
        is_sparse = (share > 0.1 and not total.predicted[canvas]) or (
            finds_the_painted and n_predicted > 4 * n_painted
        )
    else:
        censuses = [census for census, _ in masks.censuses()]
        painted = [value for value in masks.legend.classes if value != canvas]
        n_painted = sum(census.pixels[value] for census in censuses for value in painted)
        n_on_edges = sum(census.on_edge[value] for census in censuses for value in painted)
        n_bare = sum(census.pixels[canvas] for census in censuses)
        share = n_bare / (n_bare + n_painted)
        is_sparse = share > 0.9 or (share > 0.5 and n_on_edges > 0.5 * n_painted)
    if is_sparse:
        name = f"'{masks.legend.name(canvas)}'" if canvas and masks.legend.colours else canvas
        raise ValueError(
            f"{share:.0%} of the truth is {name}, and the rest looks like scribbles; pass --ignore {name} if "
            "that means unlabelled, or --ignore none if it is a class"
        )
