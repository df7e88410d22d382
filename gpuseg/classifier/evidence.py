"""What held-out scores say about the masks: whether their zeros are a class, and whether they fit their images."""

from collections.abc import Callable
from typing import TYPE_CHECKING, Literal

import numpy as np

from gpuseg.classifier.calibration import probabilities
from gpuseg.classifier.folds import count_patches
from gpuseg.classifier.misplacement import explain_misplacement

if TYPE_CHECKING:
    from gpuseg.classifier.survey import Survey

_FEWEST_SAMPLES = 20
_JUDGED_CLASSES = 32
_SIDES: tuple[Literal["left", "right"], ...] = ("left", "right")
_MOSTLY = 0.6
_CLEAR = 0.75
_EXCESS = 1.5  # Zeros that look like a class, for each pixel that is labelled as it.
_LONE_EXCESS = 4  # Where there is one class, which may just be hard to find.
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

    def refuse_unlabelled_planes(self, score_plainly: Callable[[np.ndarray], np.ndarray]) -> None:
        """Raise ValueError if the planes that hold only zeros show as much of the classes as the others do.

        A strong learner may know such planes by their neighbours. So ``score_plainly`` gives a second opinion,
        on which of the samples are marked, from one that is too weak for that.
        """
        found = self._found
        is_zero = self._labels == 0
        in_empty = found.in_empty_plane[self._rows] & is_zero
        if found.classes[0] != 0 or min(in_empty.sum(), (~is_zero).sum()) < _FEWEST_SAMPLES:
            return
        drawn_zeros = is_zero & ~in_empty
        n_labelled = found.counts[1:].sum()
        expected = n_labelled / (n_labelled + found.counts[0] * drawn_zeros.sum() / is_zero.sum())

        def resemblances(scores: np.ndarray) -> list[float]:
            return [_resemblance(scores, ~is_zero, zeros, _CLEAR) for zeros in (in_empty, drawn_zeros)]

        shown, mistaken = resemblances(1 - self._chances[0])
        chance = 2 * np.sqrt(shown / in_empty.sum() + shown / max(drawn_zeros.sum(), 1))
        # Things seldom lie in single planes of a stack, so there less evidence will do.
        is_unlabelled = shown > (
            0.1 * expected if found.has_lonely_planes else 0.2 * expected + mistaken + chance
        )
        if not is_unlabelled:
            shown, mistaken = resemblances(score_plainly(~is_zero))
            is_unlabelled = mistaken < 0.1 * expected and shown > 0.4 * expected + 4 / in_empty.sum()
        if is_unlabelled:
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
        if not others or sizes[zero] < _FEWEST_SAMPLES:
            # With no evidence, only their share can speak.
            is_unlabelled = len(found.classes) > 2 and found.counts[zero] > 0.9 * found.counts.sum()
        else:
            is_unlabelled = self._looks_unlabelled(zero, others)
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

    def _looks_unlabelled(self, zero: int, others: list[int]) -> bool:
        """Whether the class ``zero`` is a mixture of the others, or holds more of them than is labelled."""
        counts = self._found.counts
        is_zero = self._labels == zero

        def shares(clear: float) -> np.ndarray:
            return np.array(
                [_resemblance(self._chances[k], self._labels == k, is_zero, clear) for k in others]
            )

        excess = np.median(shares(_CLEAR) * counts[zero] / counts[others])
        if len(others) == 1:
            return excess > _LONE_EXCESS and 2 * counts[zero] > counts.sum() and shares(0.5)[0] < _MOSTLY
        skill = self._skill(others)
        is_mixture = shares(0.5).sum() > _MOSTLY or _separation(self._chances[zero], is_zero) < skill / 3
        return skill > 2 * _SOME_SKILL and (is_mixture or excess > _EXCESS)

    def _skill(self, classes: list[int] | None = None) -> float:
        """How well the scores rank each of ``classes`` above the others."""
        classes = np.unique(self._labels).tolist() if classes is None else classes
        among = np.isin(self._labels, classes)
        labels = self._labels[among]
        chances = self._chances[classes][:, among]
        chances /= chances.sum(axis=0) + np.float32(1e-30)
        if len(classes) < 2:
            return 1.0
        some = zip(classes[:_JUDGED_CLASSES], chances, strict=False)
        return float(np.mean([_separation(own, labels == label) for label, own in some]))


def _separation(scores: np.ndarray, is_own: np.ndarray) -> float:
    """Twice the area under the ROC curve, less 1: 0 by chance, and 1 at best."""
    others = np.sort(scores[~is_own])
    ranks = sum(np.searchsorted(others, scores[is_own], side).mean() for side in _SIDES)
    return float(ranks / len(others) - 1)


def _resemblance(scores: np.ndarray, known: np.ndarray, unknown: np.ndarray, clear: float) -> float:
    """The share of the ``unknown`` samples that are of the ``known`` kind, from the share ``clear`` of that kind."""
    if not unknown.any():
        return 0.0
    is_clear = scores >= np.quantile(scores[known], 1 - clear)
    return float(is_clear[unknown].mean() / is_clear[known].mean())
