import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from hypothesis.extra.numpy import arrays
from sklearn.metrics import accuracy_score, f1_score, jaccard_score, recall_score

from gpuseg import metrics

CLASSES = [0, 3, 200, 0x9B9B9B]
LABELS, TRUTH = np.random.default_rng(0).choice(CLASSES, (2, 30, 41), p=[0.6, 0.3, 0.09, 0.01])


def test_scores_match_scikit_learn(backend):
    scores = metrics.class_scores(LABELS, TRUTH, device=backend)
    for ours, theirs in ((scores.iou, jaccard_score), (scores.dice, f1_score), (scores.recall, recall_score)):
        assert ours == pytest.approx(
            dict(zip(CLASSES, theirs(TRUTH.ravel(), LABELS.ravel(), average=None), strict=True))
        )


@given(arrays(np.uint8, (2, 9), elements=st.integers(0, 4)))
def test_means_cover_every_class_in_either_map(pair):
    labels, truth = pair
    assert metrics.iou(labels, truth) == pytest.approx(jaccard_score(truth, labels, average="macro"))
    assert metrics.dice(labels, truth) == pytest.approx(f1_score(truth, labels, average="macro"))
    assert metrics.accuracy(labels, truth) == pytest.approx(accuracy_score(truth, labels))


def test_unlabelled_truth_is_not_scored_and_an_unlabelled_prediction_is_wrong(backend):
    scores = metrics.class_scores([1, -1, 9, 2, 2, 5], [1, 1, 1, 2, 9, -4], ignore=9, device=backend)
    assert (scores.iou, scores.accuracy) == ({1: 1 / 3, 2: 1}, 0.5)


def test_pooling_equals_scoring_all_pixels_at_once():
    rows = (metrics.class_scores(*pair) for pair in zip(LABELS, TRUTH, strict=True))
    assert metrics.pool_classes(rows) == metrics.class_scores(LABELS, TRUTH)


def test_nothing_to_score():
    with pytest.raises(ValueError, match="nothing to score"):
        metrics.iou([1, 2], [-1, 0], ignore=0)
    with pytest.raises(ValueError, match="scores is empty"):
        metrics.pool_classes([])
