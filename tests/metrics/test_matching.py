import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from hypothesis.extra.numpy import arrays
from scipy.optimize import linear_sum_assignment

from gpuseg import metrics

MAPS = arrays(np.int32, (3, 6), elements=st.integers(0, 5), fill=st.nothing())


def by_assignment(labels, truth, threshold):
    """The count and the IoUs of the pairs, from the dense table of all objects."""
    found, actual = ([image == value for value in np.unique(image) if value] for image in (labels, truth))
    iou = np.array([[(a & b).sum() / (a | b).sum() for a in found] for b in actual])
    iou = iou.reshape(len(actual), len(found))
    gains = (iou >= threshold) * (1 + iou / (2 * max(min(iou.shape), 1)))
    paired = iou[linear_sum_assignment(gains, maximize=True)]
    return paired[paired >= threshold], len(found), len(actual)


@pytest.mark.parametrize("threshold", [0, 0.1, 0.2, 0.5])
@given(MAPS, MAPS)
def test_matches_an_optimal_assignment(threshold, labels, truth):
    paired, n_found, n_actual = by_assignment(labels, truth, threshold)
    scores = metrics.matching(labels, truth, threshold, device="cpu")
    assert scores.true_positives == len(paired)
    assert scores.false_positives == n_found - len(paired)
    assert scores.false_negatives == n_actual - len(paired)
    assert scores.panoptic_quality == pytest.approx(2 * paired.sum() / max(n_found + n_actual, 1))


def test_an_object_cut_in_halves_is_found_once(backend):
    scores = metrics.matching([[1, 1, 2, 2, 0]], [[9, 9, 9, 9, 0]], device=backend)
    assert (scores.precision, scores.recall, scores.mean_matched_iou) == (0.5, 1, 0.5)
    assert scores.f1 == pytest.approx(2 / 3)


def test_unlabelled_pixels_are_not_scored_and_images_pool_by_object():
    first = metrics.matching([[1, 1, 1, 2, -1]], [[4, -1, -1, -1, 5]])
    assert first == metrics.ObjectScores(1, 0, 1, 1.0)
    empty = metrics.matching([[0]], [[0]])
    assert (empty.f1, empty.panoptic_quality) == (0, 0)
    assert metrics.pool_objects([first, first, empty]) == metrics.ObjectScores(2, 0, 2, 2.0)
    with pytest.raises(ValueError, match="threshold is 50"):
        metrics.matching([[1]], [[1]], 50)
