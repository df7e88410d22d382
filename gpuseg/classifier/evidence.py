"""What held-out scores say about the masks: whether their zeros are a class, and whether they fit their images."""

from typing import TYPE_CHECKING

import numpy as np

from gpuseg.classifier.calibration import probabilities
from gpuseg.classifier.folds import count_patches
from gpuseg.classifier.misplacement import explain_misplacement

if TYPE_CHECKING:
    from gpuseg.classifier.survey import Survey

_FEWEST_SAMPLES = 20
_MOSTLY = 0.6
_OUTNUMBERED = 2.5
_SOME_SKILL = 0.15
_GOOD_SKILL = 0.6
_MANY_PATCHES = 30
_MANY_PIXELS = 2000


class Evidence:
    """LightGBM's ``scores``, (n_classes, n), of the samples ``rows``, from folds that did not see them."""

    def __init__(self, found: "Survey", rows: np.ndarray, scores: np.ndarray) -> None:
        self._found = found
        self._rows = rows
        self._labels = found.samples.labels[rows]
        self._chances = probabilities(scores)

    def refuse_unlabelled_planes(self) -> None:
        """Raise ValueError if the planes that hold only zeros show as much of the classes as the others do."""
        found = self._found
        is_zero = self._labels == 0
        in_empty = found.in_empty_plane[self._rows] & is_zero
        if found.classes[0] != 0 or min(in_empty.sum(), (~is_zero).sum()) < _FEWEST_SAMPLES:
            return
        drawn_zeros = is_zero & ~in_empty
        n_labelled = found.counts[1:].sum()
        expected = n_labelled / (n_labelled + found.counts[0] * drawn_zeros.sum() / is_zero.sum())
        mistaken = _resemblance(1 - self._chances[0], ~is_zero, drawn_zeros)
        shown = _resemblance(1 - self._chances[0], ~is_zero, in_empty)
        if shown > 0.4 * expected + 2 * mistaken * (1 - expected) + 4 / in_empty.sum():
            share = found.counts[0] * in_empty.sum() / is_zero.sum() / found.counts.sum()
            raise ValueError(
                f"about {share:.0%} of the masks are images or planes with only zeros, which look like those "
                "that hold labels; pass empty='unlabelled' (--empty unlabelled) if nobody labelled them, or "
                "empty='background' if they truly show none of the other classes"
            )

    def refuse_unlabelled_zeros(self, canvas: int) -> None:
        """Raise ValueError if the value ``canvas`` seems to be what scribbles were drawn on."""
        found = self._found
        zero = int(np.searchsorted(found.classes, canvas))
        sizes = np.bincount(self._labels, minlength=len(found.classes))
        others = [label for label in np.flatnonzero(sizes >= _FEWEST_SAMPLES).tolist() if label != zero]
        is_most = 2 * found.counts[zero] > found.counts.sum()
        if not others or sizes[zero] < _FEWEST_SAMPLES:
            # With no evidence, only their share can speak.
            is_unlabelled = len(found.classes) > 2 and found.counts[zero] > 0.9 * found.counts.sum()
        else:
            shares = np.array(
                [_resemblance(self._chances[k], self._labels == k, self._labels == zero) for k in others]
            )
            outnumber = np.median(shares * found.counts[zero] / found.counts[others]) > _OUTNUMBERED
            if len(found.classes) > 2:
                is_unlabelled = (outnumber or shares.sum() > _MOSTLY) and self._skill(others) > _SOME_SKILL
                is_unlabelled |= len(others) == 1 and outnumber
            else:
                is_unlabelled = is_most and outnumber and shares[0] < _MOSTLY
        if is_unlabelled:
            own = "" if len(found.classes) > 2 else "give the background a value of its own and "
            raise ValueError(
                f"{found.counts[zero] / found.counts.sum():.1%} of the masks are {canvas}, and much of that looks "
                f"like the labelled classes, as with scribbles; if {canvas} means unlabelled, {own}pass "
                f"ignore={canvas} (--ignore {canvas}), or else pass ignore=() (--ignore none) to learn it as a class"
            )

    def refuse_misplaced_masks(self) -> None:
        """Raise ValueError if little can be learnt, and the masks fit their images far better in another way."""
        if self._skill() < _GOOD_SKILL and (cause := explain_misplacement(self._found.thumbnails)):
            raise ValueError(f"little can be learnt from the masks: {cause}")

    def refuse_chance(self) -> list[str]:
        """Raise ValueError if plenty of labels teach nothing. With few, return a note."""
        found = self._found
        if not len(self._rows) or self._skill() >= _SOME_SKILL:
            return []
        message = (
            "on held-out pixels, the model does little better than chance; check that each mask belongs to its "
            "image, that it is not transposed, flipped or shifted, and that the classes look different"
        )
        patches = count_patches(found.samples.places[self._rows], self._labels, len(found.classes))
        if np.median(patches) >= _MANY_PATCHES or (
            not found.scribbles and found.counts.sum() >= _MANY_PIXELS
        ):
            raise ValueError(f"nothing can be learnt from the masks: {message}")
        return [message]

    def _skill(self, classes: list[int] | None = None) -> float:
        """How well the scores rank each of ``classes`` above the others: 0 by chance, and 1 at best."""
        from scipy.stats import rankdata

        classes = np.unique(self._labels).tolist() if classes is None else classes
        among = np.isin(self._labels, classes)
        labels = self._labels[among]
        chances = self._chances[classes][:, among]
        chances /= chances.sum(axis=0) + np.float32(1e-30)
        skills = []
        for label, own in zip(classes[:32], chances, strict=False):
            is_own = labels == label
            if 0 < is_own.sum() < len(labels):
                ranks = rankdata(own)
                skills.append(2 * (ranks[is_own].mean() - ranks[~is_own].mean()) / len(labels))
        return float(np.mean(skills)) if skills else 1.0


def _resemblance(scores: np.ndarray, known: np.ndarray, unknown: np.ndarray) -> float:
    """The share of the ``unknown`` samples that are of the ``known`` kind, whose clearer half scores highest."""
    if not unknown.any():
        return 0.0
    is_clear = scores >= np.median(scores[known])
    return float(is_clear[unknown].mean() / is_clear[known].mean())
